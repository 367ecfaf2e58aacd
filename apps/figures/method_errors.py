"""The errors of a comparison's methods: on each task, and against their cost."""

from collections.abc import Sequence

from apps.engine.studies.comparison.reports import ErrorStatistics
from apps.engine.studies.formatting import format_count_with_noun
from apps.figures.comparison_selection import ContrastSelection
from apps.figures.figure_context import FigureContext, ResultFigure
from apps.figures.method_traces import build_method_trace, build_per_task_trace, build_task_row_layout
from apps.figures.plotly_builders import (
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_panel,
    encode_typed_array,
    get_series_colour,
    join_notes,
)
from apps.figures.score_axes import build_score_axis, format_trivial_error_note


def build_task_errors_figure(context: FigureContext) -> PlotlyJson:
    result, basis = context.result, ContrastSelection(context).basis
    task_names = [task.name for task in result.tasks]
    traces = []
    plotted_means: list[float] = []
    for index, method in enumerate(result.methods):
        statistics = [method.by_task.get(name, {}).get(basis) for name in task_names]
        means = [entry.mean if entry else None for entry in statistics]
        trace = build_per_task_trace(result, index, means, task_names)
        trace |= {"error_x": _build_error_bars(statistics, index), "hovertemplate": "%{text}<br>%{x}"}
        traces.append(trace)
        plotted_means += filter(None, means)
    xaxis = build_score_axis(result.measure, log=True)
    trivial_note = format_trivial_error_note(result.measure, plotted_means)
    if len({task.measure for task in result.tasks}) > 1:
        xaxis = build_axis_layout("Error (a fraction) or residual", log=True, hoverformat=".4~g")
        trivial_note = ""
    note = join_notes("Mean and standard deviation over the seeds. Failed runs are left out.", trivial_note)
    panel = build_panel(traces, xaxis=xaxis, showlegend=True, **build_task_row_layout(result))
    return build_figure(panel, note=note)


def build_cost_figure(context: FigureContext) -> PlotlyJson:
    result, basis = context.result, ContrastSelection(context).basis
    traces = []
    for index, method in enumerate(result.methods):
        if basis in method.errors:
            seconds, error = method.seconds, method.errors[basis].mean
            traces.append(build_method_trace(result, index, [seconds], [error], [f"{seconds:.3g} s"]))
    xaxis = build_axis_layout("Time of one run", "s", log=True)
    panel = build_panel(
        traces, xaxis=xaxis, yaxis=build_score_axis(result.measure, log=True), showlegend=True
    )
    note = (
        "The table's means. Time is summed over the cores, and a search's includes every plan that it tried."
    )
    return build_figure(panel, note=note)


def build_budget_figure(context: FigureContext) -> PlotlyJson:
    result, basis = context.result, ContrastSelection(context).basis
    error_traces, time_traces = [], []
    for index, method in enumerate(result.methods):
        plan_count, statistics = method.plans_screened, method.errors.get(basis)
        if plan_count is not None and statistics:
            labels = [format_count_with_noun(round(plan_count), "plan")]
            trace = build_method_trace(result, index, [plan_count], [statistics.mean], labels)
            error_traces.append(trace | {"error_y": _build_error_bars([statistics], index)})
            time_traces.append(build_method_trace(result, index, [plan_count], [method.seconds], labels))
    xaxis = build_axis_layout("Plans screened", rangemode="tozero")
    error_axis = build_score_axis(result.measure, rangemode="nonnegative")
    time_axis = build_axis_layout("Time of one search", "s", rangemode="tozero")
    return build_figure(
        build_panel(error_traces, "Error", xaxis=xaxis, yaxis=error_axis),
        build_panel(time_traces, "Cost", xaxis=xaxis, yaxis=time_axis),
        note="The table's means. Whiskers are one standard deviation of the runs.",
    )


def _has_several_budgets(context: FigureContext) -> bool:
    return len({method.plans_screened for method in context.result.methods} - {None}) > 1


def _build_error_bars(statistics: Sequence[ErrorStatistics | None], index: int) -> PlotlyJson:
    deviations = encode_typed_array([entry.deviation if entry else None for entry in statistics])
    return {
        "type": "data",
        "array": deviations,
        "color": get_series_colour(index),
        "thickness": 1,
        "width": 0,
    }


COST_FIGURE = ResultFigure(build_cost_figure, "Error against time", section="comparison")
TASK_ERRORS_FIGURE = ResultFigure(build_task_errors_figure, "Error on each task", section="comparison")
BUDGET_FIGURE = ResultFigure(
    build_budget_figure, "Candidate budget", _has_several_budgets, section="comparison", style="wide"
)
