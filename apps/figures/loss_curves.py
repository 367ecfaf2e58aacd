"""The loss against the step, from a run's `curves-TAG` file."""

from collections.abc import Sequence

from apps.engine.execution.records import NamedArrays
from apps.engine.studies.reports import LiveProgress, SearchRunReport
from apps.figures.figure_context import FigureContext, RadioGroup, ResultFigure
from apps.figures.plotly_builders import (
    TEXT_COLOUR,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_line_trace,
    build_panel,
    build_vertical_line,
    escape_plotly_text,
    get_series_colour,
)
from apps.figures.screening import PLAN_KIND_STYLES

SEARCH_CURVES = RadioGroup(
    "curves", "Curves", {"pair": "Final pair", "terms": "Terms", "plans": "Every plan"}
)
NETWORK_TITLES = {"selected": "Selected plan", "baseline": "Standard PINN"}


def build_loss_figure(context: FigureContext) -> PlotlyJson:
    run, curves = context.run, context.load_run_record("curves").arrays
    assert run
    view = context.select_option("curves", list(SEARCH_CURVES.options)) if context.search else "terms"
    if context.search and view == "plans":
        return _build_screening_loss_figure(context.search, curves)
    if "selected/step" not in curves:
        return build_figure(note="Training ended before a loss was recorded.")
    if view == "pair":
        traces = [
            build_line_trace(curves[f"{name}/step"], curves[f"{name}/loss"], title, get_series_colour(index))
            for index, (name, title) in enumerate(NETWORK_TITLES.items())
            if f"{name}/step" in curves
        ]
        note = "Each loss is on that network's own points, so the lower loss need not be the smaller error."
    else:
        terms = {name.removeprefix("selected/") for name in curves if name.startswith("selected/")}
        steps = curves["selected/step"]
        traces = [build_line_trace(steps, curves["selected/loss"], "Weighted loss", get_series_colour(0))]
        for index, term in enumerate(sorted(terms - {"step", "loss"}), start=1):
            traces.append(
                build_line_trace(steps, curves[f"selected/{term}"], term, get_series_colour(index), "dot")
            )
        note = "Dotted curves are each term's mean square, before its weight."
    stage_ends = [stage.stop for stage in run.stages if stage.stop < run.steps]
    return build_figure(build_step_panel(traces, marked_steps=stage_ends, uirevision=view), note=note)


def build_live_loss_figure(live: LiveProgress) -> PlotlyJson:
    steps, losses = [step for step, _ in live.curve], [loss for _, loss in live.curve]
    trace = build_line_trace(steps, losses, "Weighted loss", get_series_colour(0))
    return build_figure(build_step_panel([trace], uirevision=str(live.seed)))


def _build_screening_loss_figure(run: SearchRunReport, curves: NamedArrays) -> PlotlyJson:
    traces, legend_titles = [], set()
    for record in sorted(run.decision.plans, key=lambda record: record.plan == run.plan):
        name, is_selected = f"plan-{record.index}", record.plan == run.plan
        if f"{name}/step" not in curves:
            continue
        title, colour = ("Selected plan", TEXT_COLOUR) if is_selected else PLAN_KIND_STYLES[record.kind][:2]
        trace = build_line_trace(
            curves[f"{name}/step"], curves[f"{name}/loss"], title, colour, legendgroup=title
        )
        trace["showlegend"] = title not in legend_titles
        trace["hovertemplate"] = f"{escape_plotly_text(record.label)}<extra></extra>"
        traces.append(
            trace if is_selected else trace | {"opacity": 0.4, "line": {"color": colour, "width": 1}}
        )
        legend_titles.add(title)
    note = "The screening runs. Plans that begin alike share a curve."
    return build_figure(build_step_panel(traces, uirevision="plans"), note=note)


def build_step_panel(
    traces: list[PlotlyJson],
    title: str = "",
    quantity: str = "Loss",
    marked_steps: Sequence[int] = (),
    **layout: object,
) -> PlotlyJson:
    """Plot `quantity` on a logarithmic axis against the step, with a line at each of `marked_steps`."""
    return build_panel(
        traces,
        title,
        xaxis=build_axis_layout("Step", zeroline=False, exponentformat="none"),
        yaxis=build_axis_layout(quantity, log=True),
        shapes=list(map(build_vertical_line, marked_steps)),
        **{"showlegend": True} | layout,
    )


LOSS_FIGURE = ResultFigure(
    build_loss_figure,
    "Loss",
    lambda context: context.find_run_file("curves"),
    parameters="seed curves",
    list_controls=lambda context: [SEARCH_CURVES] if context.search else [],
)
