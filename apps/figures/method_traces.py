"""The markers and row layouts that the figures of a comparison share."""

import textwrap
from collections.abc import Sequence

import numpy as np

from apps.engine.studies.comparison.reports import ComparisonAnalysis
from apps.figures.plotly_builders import (
    PlotlyJson,
    TraceValues,
    build_marker_trace,
    escape_plotly_text,
    get_series_colour,
)

MARKER_SYMBOLS = (
    "circle",
    "square",
    "diamond",
    "triangle-up",
    "triangle-down",
    "cross",
    "x",
    "star",
    "hexagram",
)
TICK_LINE_HEIGHT_PIXELS = 15


def build_method_trace(
    result: ComparisonAnalysis, index: int, x: TraceValues, y: TraceValues, labels: list[str], size: int = 10
) -> PlotlyJson:
    """The method at `index` has the same colour and symbol in every figure."""
    title, symbol = result.methods[index].title, MARKER_SYMBOLS[index % len(MARKER_SYMBOLS)]
    trace = build_marker_trace(x, y, title, get_series_colour(index), labels, symbol, size)
    return trace | {"name": _wrap_label(title, width=32)}


def _wrap_label(label: str, width: int) -> str:
    """Escape `label` and break it into lines of `width` characters."""
    return "<br>".join(map(escape_plotly_text, textwrap.wrap(label, width)))


def build_per_task_trace(
    result: ComparisonAnalysis, index: int, values: Sequence[float | None], labels: list[str]
) -> PlotlyJson:
    """Offset the method's markers from each task's row, so that the methods do not overlap."""
    rows = np.arange(len(values)) + 0.6 * ((index + 0.5) / len(result.methods) - 0.5)
    return build_method_trace(result, index, values, rows.tolist(), labels, 7) | {"hovertemplate": "%{text}"}


def build_task_row_layout(result: ComparisonAnalysis) -> PlotlyJson:
    titles = [task.subject or task.name for task in result.tasks]
    return build_row_layout(titles, min(80, 16 + 5 * len(result.methods)))


def build_row_layout(titles: list[str], row_height: int) -> PlotlyJson:
    """Return the layout of a plot with one labelled row for each of `titles`, from the top down."""
    labels = [_wrap_label(title, width=24) for title in titles]
    ticks = {"tickvals": list(range(len(titles))), "ticktext": labels}
    line_count = 1 + max((label.count("<br>") for label in labels), default=0)
    row_height = max(row_height, TICK_LINE_HEIGHT_PIXELS * line_count)
    return {
        "yaxis": {**ticks, "range": [len(titles) - 0.5, -0.5], "zeroline": False, "fixedrange": True},
        "height": max(300, 110 + row_height * len(titles)),
    }
