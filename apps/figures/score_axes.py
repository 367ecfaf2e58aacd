"""Axes of errors and residuals."""

from collections.abc import Iterable
from typing import Any

from apps.engine.studies.reports import RankingMetric
from apps.figures.plotly_builders import PlotlyJson, build_axis_layout

MEASURE_TITLES: dict[RankingMetric, str] = {
    "error": "Relative L2 error",
    "rise_error": "Error on the rise",
    "residual": "Held-out residual",
}
TRIVIAL_PREDICTIONS: dict[RankingMetric, str] = {"error": "zero", "rise_error": "a constant"}
"""The prediction whose error is 100%."""


def build_score_axis(measure: RankingMetric, **settings: Any) -> PlotlyJson:
    """A relative error is formatted as a percentage, as in the page's text and tables."""
    axis = build_axis_layout(MEASURE_TITLES[measure], hoverformat=".4~g", **settings)
    return axis if measure == "residual" else axis | {"tickformat": ".4~p", "hoverformat": ".4~p"}


def format_trivial_error_note(measure: RankingMetric, errors: Iterable[float]) -> str:
    """Return an empty string unless one of `errors` is a relative error above 1."""
    if measure in TRIVIAL_PREDICTIONS and max(errors, default=0) > 1:
        return f"An error above 100% is worse than predicting {TRIVIAL_PREDICTIONS[measure]}."
    return ""
