"""Curves of the mean over seeds, inside a band of one standard deviation."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.figures.plotly_builders import PlotlyJson, build_line_trace, encode_typed_array


def build_error_band_traces(
    x: FloatArray, rows: FloatArray, name: str, colour: str, dash: str = "solid", log: bool = False
) -> list[PlotlyJson]:
    """`rows` has shape (seeds, len(x)). One seed gives no band."""
    mean = rows.mean(axis=0)
    curve = build_line_trace(x, mean, name, colour, dash, legendgroup=name)
    if len(rows) == 1:
        return [curve]
    deviation = rows.std(axis=0, ddof=1)
    # A logarithmic axis cannot show a band that reaches below zero.
    lower_bound = np.maximum(mean - deviation, rows.min(axis=0)) if log else mean - deviation
    outline = {
        "x": encode_typed_array(np.concatenate([x, x[::-1]])),
        "y": encode_typed_array(np.concatenate([mean + deviation, lower_bound[::-1]])),
    }
    band = {"type": "scatter", "mode": "none", "fill": "toself", "fillcolor": colour, "opacity": 0.18}
    return [band | outline | {"legendgroup": name, "showlegend": False, "hoverinfo": "skip"}, curve]


def format_seed_count_note(count: int) -> str:
    return f"Lines are means over {count} seeds, and bands one standard deviation." if count > 1 else ""
