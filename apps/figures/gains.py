"""The gains of a comparison: overall, on each task, and on the guard set against the auxiliary set."""

from collections.abc import Iterable

from apps.engine.studies.comparison.reports import MethodSummary
from apps.engine.studies.formatting import format_count_with_noun, format_gain
from apps.figures.comparison_selection import ContrastSelection
from apps.figures.figure_context import FigureContext, RadioGroup, ResultFigure
from apps.figures.method_traces import build_per_task_trace, build_row_layout, build_task_row_layout
from apps.figures.plotly_builders import (
    MUTED_COLOUR,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_marker_trace,
    build_panel,
    build_vertical_line,
    get_series_colour,
    join_notes,
)

VERDICT_COLOURS = {"better": get_series_colour(0), "worse": get_series_colour(1)}


class GainScale:
    """An axis in percent or, if one of `gains` is large, a logarithmic axis of error ratios."""

    def __init__(self, gains: Iterable[float | None]) -> None:
        self.is_logarithmic = any(gain is not None and not -200 < gain < 80 for gain in gains)

    def to_axis_value(self, gain: float | None) -> float | None:
        return 100 / max(100 - gain, 1e-12) if self.is_logarithmic and gain is not None else gain

    def build_layout(self, comparator_title: str) -> PlotlyJson:
        xaxis = build_axis_layout(f"Gain over {comparator_title}", "%", zeroline=False)
        if self.is_logarithmic:
            xaxis = build_axis_layout(f"Times more accurate than {comparator_title}", log=True)
        return {"xaxis": xaxis, "shapes": [build_vertical_line(1 if self.is_logarithmic else 0)]}


def _format_gain_tooltip(subject: str, gain: float | None) -> str:
    return subject if gain is None else f"{subject}: {format_gain(gain)}"


def _format_method_title(method: MethodSummary) -> str:
    if method.plans_screened is None or f"{round(method.plans_screened)} plan" in method.title:
        return method.title
    return f"{method.title} ({format_count_with_noun(round(method.plans_screened), 'plan')})"


def build_gains_figure(context: FigureContext) -> PlotlyJson:
    """Plot the gain and interval that the methods table shows beside each verdict."""
    selection = ContrastSelection(context)
    estimates = list(map(selection.get_estimate, selection.contrasts))
    scale = GainScale(gain for estimate in estimates for gain in (estimate.gain, *(estimate.interval or ())))
    traces, titles = [], []
    for row, (contrast, estimate) in enumerate(zip(selection.contrasts, estimates, strict=True)):
        title, verdict = _format_method_title(context.result.get_method(contrast.method)), contrast.verdict
        titles.append(f"{title}: {verdict}" if verdict.startswith(("fail", "not tested")) else title)
        colour = VERDICT_COLOURS.get(verdict, MUTED_COLOUR)
        if estimate.interval:
            bounds = list(map(scale.to_axis_value, estimate.interval))
            line = build_line_trace(bounds, [row, row], "95% interval", colour, hovertemplate="%{x:.3~g}")
            traces.append(line | {"mode": "lines+markers", "marker": {"symbol": "line-ns-open"}})
        label = _format_gain_tooltip(title, estimate.gain)
        marker = build_marker_trace(
            [scale.to_axis_value(estimate.gain)], [row], verdict, colour, [label], size=10
        )
        traces.append(marker | {"hovertemplate": "%{text}"})
    layout = scale.build_layout(selection.comparators[selection.comparator]) | build_row_layout(titles, 28)
    note = join_notes(
        "Typical gains" if selection.has_typical_gains else "Gains of the mean errors",
        "and their 95% intervals. Blue has the verdict better, and orange worse.",
    )
    return build_figure(build_panel(traces, showlegend=False, **layout), note=note)


def build_task_gains_figure(context: FigureContext) -> PlotlyJson:
    result, selection = context.result, ContrastSelection(context)
    scale = GainScale(gain for contrast in selection.contrasts for gain in contrast.task_gains.values())
    traces = []
    for contrast in selection.contrasts:
        gains = {task.name: contrast.task_gains.get(task.name) for task in result.tasks}
        labels = [_format_gain_tooltip(name, gain) for name, gain in gains.items()]
        index = result.methods.index(result.get_method(contrast.method))
        traces.append(
            build_per_task_trace(result, index, list(map(scale.to_axis_value, gains.values())), labels)
        )
    layout = scale.build_layout(selection.comparators[selection.comparator]) | build_task_row_layout(result)
    note = "Gains of each task's mean errors. They are descriptive, and decide no verdict."
    return build_figure(build_panel(traces, showlegend=True, **layout), note=note)


def build_guard_figure(context: FigureContext) -> PlotlyJson:
    thresholds = {guard.method: guard.threshold for guard in context.result.guards}
    method = context.select_option("search", list(thresholds))
    searches = {
        f"{cell.task}, seed {cell.seed}": cell.search
        for cell in context.result.cells
        if cell.method == method and cell.search
    }
    guard_gains = [search.guard_gain for search in searches.values() if search.guard_gain is not None]
    bounds = [min(guard_gains, default=0), max(guard_gains, default=0)]
    traces = [build_line_trace(bounds, bounds, "Equality", MUTED_COLOUR, "dash")]
    for index, (title, symbol) in enumerate((("Accepted", "circle"), ("Rejected", "diamond-open"))):
        group = {label: search for label, search in searches.items() if search.guard_accepted == (index == 0)}
        x = [search.guard_gain for search in group.values()]
        y = [search.auxiliary_gain for search in group.values()]
        trace = build_marker_trace(x, y, title, get_series_colour(index), group, symbol)
        traces.append(trace | {"hovertemplate": "%{text}<br>G %{x:+.3~g}%, T %{y:+.3~g}%"})
    panel = build_panel(
        traces,
        xaxis=build_axis_layout("Gain on the guard set G", "%"),
        yaxis=build_axis_layout("Gain on the auxiliary set T", "%"),
        shapes=[build_vertical_line(thresholds[method])],
        uirevision=method,
    )
    note = "The composed finalist over the fixed one. The dotted line is the guard's threshold."
    return build_figure(panel, note=note)


def _list_guard_controls(context: FigureContext) -> list[RadioGroup]:
    titles = {guard.method: context.result.get_method(guard.method).title for guard in context.result.guards}
    return [RadioGroup("search", "Search", titles)]


def _has_contrasts(context: FigureContext) -> bool:
    return bool(ContrastSelection(context).contrasts)


GAINS_FIGURE = ResultFigure(
    build_gains_figure, "Gains and their intervals", _has_contrasts, section="comparison"
)
TASK_GAINS_FIGURE = ResultFigure(
    build_task_gains_figure, "Gain on each task", _has_contrasts, section="comparison"
)
GUARD_FIGURE = ResultFigure(
    build_guard_figure,
    "Does the guard predict the auxiliary set?",
    lambda context: context.result.guards,
    section="comparison",
    parameters="search",
    list_controls=_list_guard_controls,
)
