"""The methods table's errors against alpha, the base's fraction of the mixture."""

from apps.figures.figure_context import FigureContext
from apps.figures.plate.selection import create_plate_figure
from apps.figures.plotly_builders import (
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_panel,
    get_series_colour,
)
from apps.figures.score_axes import build_score_axis

BASE_MARKER_SYMBOLS = {"domain-informed": "circle", "uniform": "square"}


def build_alpha_sweep_figure(context: FigureContext) -> PlotlyJson:
    result, variants = context.result, context.result.details.variants
    errors = {method.method: method.errors["final"] for method in result.methods if method.errors}
    swept = [variant for variant in variants if variant.key in errors and not variant.step.per_material]
    traces = []
    for index, (base, symbol) in enumerate(BASE_MARKER_SYMBOLS.items()):
        errors_by_alpha = {variant.alpha: errors[variant.key] for variant in swept if variant.base == base}
        alphas = sorted(errors_by_alpha)
        trace = {
            "type": "scatter",
            "mode": "lines+markers",
            "x": alphas,
            "y": [errors_by_alpha[alpha].mean for alpha in alphas],
            "error_y": {"array": [errors_by_alpha[alpha].deviation for alpha in alphas], "thickness": 1},
            "name": f"{base.capitalize()} base",
            "line": {"color": get_series_colour(index), "width": 1.75},
            "marker": {"symbol": symbol, "size": 7},
            "hovertemplate": "alpha %{x}: %{y}",
        }
        if alphas:
            traces.append(trace)
    xaxis = build_axis_layout("Alpha, the base's share", range=[-0.04, 1.04], zeroline=False)
    yaxis = build_score_axis(result.measure, rangemode="tozero")
    note = "Alpha 0 is the flow alone, and 1 the static base. Bars are one deviation over the seeds."
    return build_figure(build_panel(traces, xaxis=xaxis, yaxis=yaxis, showlegend=True), note=note)


ALPHA_SWEEP_FIGURE = create_plate_figure(
    build_alpha_sweep_figure,
    "The mixture, swept",
    predicate=lambda context: sum(variant.method == "cfm" for variant in context.result.details.variants) > 1,
    section="comparison",
)
