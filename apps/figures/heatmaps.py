"""Heatmaps of fields on a plane, and point overlays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from apps.engine.geometry.axes import Axis, to_physical_coordinates
from apps.figures.plotly_builders import (
    DIVERGING_COLOUR_SCALE,
    SEQUENTIAL_COLOUR_SCALE,
    PlotlyJson,
    TraceValues,
    build_axis_layout,
    build_panel,
    encode_typed_array,
    escape_plotly_text,
    format_axis_label,
)

FloatingArray = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class PlotCoordinate:
    name: str
    values: FloatingArray
    unit: str = ""
    log: bool = False

    @classmethod
    def from_axis(cls, axis: Axis, count: int) -> "PlotCoordinate":
        """Return `count` nodes that span `axis`, evenly spaced in unit coordinates."""
        values = to_physical_coordinates((axis,), np.linspace(0, 1, count)[:, None])[:, 0]
        return cls(axis.name, values, axis.unit, axis.logarithmic)

    @property
    def labels(self) -> list[str]:
        return [f"{value:.5g} {self.unit}".strip() for value in self.values]


def build_sequential_scale(*fields: FloatingArray, colours: Any = SEQUENTIAL_COLOUR_SCALE) -> PlotlyJson:
    """Return one colour scale that spans all `fields`."""
    finite_values = np.concatenate([field[np.isfinite(field)] for field in fields])
    low, high = (float(finite_values.min()), float(finite_values.max())) if finite_values.size else (0.0, 1.0)
    return {"colorscale": colours, "zmin": low, "zmax": high}


def build_diverging_scale(*deviations: FloatingArray) -> PlotlyJson:
    """Return one colour scale, centred on zero, that spans all `deviations`."""
    limit = max(float(np.abs(field[np.isfinite(field)]).max(initial=0.0)) for field in deviations) or 1.0
    return {"colorscale": DIVERGING_COLOUR_SCALE, "zmin": -limit, "zmax": limit}


def build_heatmap_panel(
    title: str,
    horizontal: PlotCoordinate,
    vertical: PlotCoordinate,
    values: FloatingArray,
    scale: PlotlyJson,
    quantity: str = "u",
    unit: str = "",
    overlays: Iterable[PlotlyJson] = (),
) -> PlotlyJson:
    """`values[row, column]` is at `(horizontal[column], vertical[row])`. Space axes are to scale."""
    x_name, y_name, z_name, z_unit = map(escape_plotly_text, (horizontal.name, vertical.name, quantity, unit))
    heatmap = {
        "type": "heatmap",
        "x": encode_typed_array(horizontal.values),
        "y": encode_typed_array(vertical.values),
        "z": encode_typed_array(values),
        "zsmooth": "fast" if _is_evenly_spaced(horizontal) and _is_evenly_spaced(vertical) else False,
        "colorbar": {
            "title": {"text": format_axis_label(quantity, unit), "side": "top", "font": {"size": 12}},
            "thickness": 10,
            "outlinewidth": 0,
            "xpad": 6,
            "ypad": 0,
            "exponentformat": "e",
        },
        "hovertemplate": f"{x_name} = %{{x:.4~g}}, {y_name} = %{{y:.4~g}}<br>"
        f"{z_name} = %{{z:.6~g}} {z_unit}<extra></extra>",
        **scale,
    }
    is_spatial = {horizontal.name, vertical.name} <= set("xyz") and horizontal.unit == vertical.unit
    traces = [heatmap, *overlays]
    has_colour_bar = scale.get("showscale", True)
    has_legend = any(trace.get("showlegend") for trace in traces)
    return build_panel(
        traces,
        title,
        xaxis=_build_heatmap_axis(horizontal) | {"automargin": "bottom"},
        yaxis=_build_heatmap_axis(vertical)
        | {"automargin": "left"}
        | ({"scaleanchor": "x"} if is_spatial else {}),
        uirevision=f"{horizontal.name} {vertical.name}",
        margin={"l": 54, "r": 66 if has_colour_bar else 12, "t": 42 if has_legend else 16, "b": 48},
        aspect=float(np.ptp(vertical.values) / np.ptp(horizontal.values)) if is_spatial else 0.85,
    )


def build_point_overlay(
    horizontal: TraceValues,
    vertical: TraceValues,
    name: str,
    colour: str,
    symbol: str = "circle",
    size: float = 4.5,
) -> PlotlyJson:
    """The markers have an outline, so that they are visible on any colour."""
    return {
        "type": "scatter",
        "mode": "markers",
        "x": encode_typed_array(horizontal),
        "y": encode_typed_array(vertical),
        "name": escape_plotly_text(name),
        "showlegend": True,
        "hoverinfo": "skip",
        "marker": {
            "color": colour,
            "size": size,
            "symbol": symbol,
            "line": {"color": "#18202b", "width": 0.5},
        },
    }


def _is_evenly_spaced(coordinate: PlotCoordinate) -> bool:
    steps = np.diff(coordinate.values)
    return not coordinate.log and bool(np.allclose(steps, steps[:1], rtol=1e-3, atol=0))


def _build_heatmap_axis(coordinate: PlotCoordinate) -> PlotlyJson:
    bounds = coordinate.values[[0, -1]]
    axis_range = (np.log10(bounds) if coordinate.log else bounds).tolist()
    return build_axis_layout(
        coordinate.name,
        coordinate.unit,
        coordinate.log,
        range=axis_range,
        constrain="domain",
        showgrid=False,
        zeroline=False,
    )
