"""Builders of Plotly JSON. `static/js/figures.js` renders it, and resolves `var(--token)` colours."""

import base64
import colorsys
import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

PlotlyJson = dict[str, Any]
TraceValues = ArrayLike | Sequence[float | None]

TEXT_COLOUR, MUTED_COLOUR = "var(--text)", "var(--muted)"
SERIES_PALETTE = (*(f"var(--c{number})" for number in range(1, 11)), "#96663a", "#8791a0")
GOLDEN_ANGLE_TURNS = 0.381966
NO_TOOLTIP: PlotlyJson = {"hoverinfo": "skip", "hovertemplate": None}
SEQUENTIAL_COLOUR_SCALE = "Viridis"
HEAT_COLOUR_SCALE = [
    [index / 5, colour]
    for index, colour in enumerate(("#000004", "#420a68", "#932667", "#dd513a", "#fca50a", "#fcffa4"))
]
DIVERGING_COLOUR_SCALE = [
    [index / 6, colour]
    for index, colour in enumerate(
        ("#2166ac", "#67a9cf", "#d1e5f0", "#f7f7f7", "#fddbc7", "#ef8a62", "#b2182b")
    )
]


def get_series_colour(index: int) -> str:
    """Return a colour that is unique to `index`. The first eight are safe for colour-blind readers."""
    if index < len(SERIES_PALETTE):
        return SERIES_PALETTE[index]
    # Steps of the golden angle never repeat a hue. Both lightness values are legible in both themes.
    channels = colorsys.hls_to_rgb(index * GOLDEN_ANGLE_TURNS % 1, (0.4, 0.6)[index % 2], 0.6)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def escape_plotly_text(text: str) -> str:
    """Escape HTML tags and `%{...}` in `text`, for a label or a tooltip."""
    return html.escape(text, quote=False).replace("%{", "%&#123;")


def format_axis_label(name: str, unit: str = "") -> str:
    return escape_plotly_text(f"{name} ({unit})" if unit else name)


def encode_typed_array(values: TraceValues) -> PlotlyJson:
    """Encode `values` in single precision if that resolves their range. A non-finite value is a gap."""
    array = np.asarray(values, np.float64)
    finite_values = array[np.isfinite(array)]
    magnitude = np.abs(finite_values).max(initial=0.0)
    is_single_precision = magnitude == 0 or (
        1e-30 < magnitude < 1e30 and np.ptp(finite_values) > 1e-3 * magnitude
    )
    dtype = "f4" if is_single_precision else "f8"
    data = np.where(np.isfinite(array), array, np.nan).astype(f"<{dtype}").tobytes()
    return {
        "dtype": dtype,
        "bdata": base64.b64encode(data).decode(),
        "shape": ",".join(map(str, array.shape)),
    }


def build_axis_layout(name: str, unit: str = "", log: bool = False, **settings: Any) -> PlotlyJson:
    return {
        "title": {"text": format_axis_label(name, unit)},
        **({"type": "log", "nticks": 4} if log else {}),
        **settings,
    }


def build_line_trace(
    x: TraceValues, y: TraceValues, name: str, colour: str, dash: str = "solid", **settings: Any
) -> PlotlyJson:
    return {
        "type": "scatter",
        "mode": "lines",
        "x": encode_typed_array(x),
        "y": encode_typed_array(y),
        "name": escape_plotly_text(name),
        "line": {"color": colour, "width": 1.75, "dash": dash},
        "hovertemplate": "%{x:.5~g}, %{y:.4~g}",
        **settings,
    }


def build_marker_trace(
    x: TraceValues,
    y: TraceValues,
    name: str,
    colour: str,
    labels: Iterable[str],
    symbol: str = "circle",
    size: float = 7,
) -> PlotlyJson:
    """`labels` are the points' tooltips. A point with a coordinate of None is omitted."""
    return {
        "type": "scatter",
        "mode": "markers",
        "x": encode_typed_array(x),
        "y": encode_typed_array(y),
        "name": escape_plotly_text(name),
        "text": [escape_plotly_text(text) for text in labels],
        "marker": {"color": colour, "symbol": symbol, "size": size},
        "hovertemplate": "%{text}<br>%{y}",
    }


def build_vertical_line(x: float) -> PlotlyJson:
    """Return a dotted line for a layout's `shapes`."""
    line = {"color": MUTED_COLOUR, "width": 1, "dash": "dot"}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def build_panel(traces: Iterable[PlotlyJson], title: str = "", **layout: Any) -> PlotlyJson:
    """`title` is rendered as plain text, and needs no escaping."""
    return {"title": title, "data": list(traces), "layout": layout}


def build_figure(*panels: PlotlyJson, note: str = "", linked: bool = False) -> PlotlyJson:
    """`note` is plain text below `panels`. If `linked`, the panels zoom together."""
    return {"panels": panels, "note": note, "linked": linked}


def join_notes(*notes: str) -> str:
    return " ".join(filter(None, notes))
