"""The errors of a search's plans on the screening set, and of its selection on fresh seeds."""

from collections.abc import Collection

from django.utils.text import capfirst

from apps.engine.studies.formatting import BASELINE_LABELS
from apps.engine.studies.reports import LiveProgress, RankingMetric, ScreeningRecord
from apps.figures.figure_context import FigureContext, ResultFigure
from apps.figures.plotly_builders import (
    MUTED_COLOUR,
    TEXT_COLOUR,
    PlotlyJson,
    build_axis_layout,
    build_figure,
    build_marker_trace,
    build_panel,
    get_series_colour,
    join_notes,
)
from apps.figures.score_axes import build_score_axis

PLAN_KIND_STYLES = {
    "fixed": ("Fixed", get_series_colour(1), "square"),
    "switch": ("Switched", get_series_colour(2), "diamond"),
    "blend": ("Blended", get_series_colour(0), "circle"),
}
"""The legend title, colour and marker symbol."""


def build_screening_figure(context: FigureContext) -> PlotlyJson:
    assert context.search
    decision = context.search.decision
    finalist_indices = {finalist.index for finalist in decision.finalists}
    return _build_ranking_figure(decision.plans, decision.measure, finalist_indices)


def build_live_screening_figure(live: LiveProgress) -> PlotlyJson:
    return _build_ranking_figure(live.plans, live.measure, finalist_indices=())


def _build_ranking_figure(
    records: list[ScreeningRecord], measure: RankingMetric, finalist_indices: Collection[int]
) -> PlotlyJson:
    traces = []

    def add_trace(group: list[ScreeningRecord], name: str, colour: str, symbol: str, size: int = 6) -> None:
        if group:
            x, y = [record.index + 1 for record in group], [record.error for record in group]
            traces.append(
                build_marker_trace(x, y, name, colour, (record.label for record in group), symbol, size)
            )

    scored = [record for record in records if record.error is not None]
    for kind, style in PLAN_KIND_STYLES.items():
        add_trace([record for record in scored if (record.kind, record.status) == (kind, "screened")], *style)
    dropped = [record for record in scored if record.status == "dropped"]
    add_trace(dropped, "Dropped", MUTED_COLOUR, "x-thin-open")
    finalists = [record for record in scored if record.index in finalist_indices]
    add_trace(finalists, "Finalist", TEXT_COLOUR, "circle-open", 13)
    diverged_count = sum(record.status == "diverged" for record in records)
    unscored_count = sum(record.status == "dropped" for record in records) - len(dropped)
    note = join_notes(
        f"Diverged, and not drawn: {diverged_count}." if diverged_count else "",
        "A dropped plan stands at its score when it was dropped." if dropped else "",
        f"Dropped without a score, and not drawn: {unscored_count}." if unscored_count else "",
    )
    xaxis = build_axis_layout("Plan no.", zeroline=False, dtick=1 if len(records) < 10 else None)
    panel = build_panel(traces, xaxis=xaxis, yaxis=build_score_axis(measure, log=True), showlegend=True)
    return build_figure(panel, note=note)


def build_replication_figure(context: FigureContext) -> PlotlyJson:
    assert context.search
    replications = context.search.replications
    seeds = [str(seed) for seed in replications[0].seeds]
    x, labels = list(range(len(seeds))), [f"Seed {seed}" for seed in seeds]
    traces = [
        build_marker_trace(x, replications[0].errors, "Selected plan", get_series_colour(0), labels, size=9)
    ]
    for index, replication in enumerate(replications, start=1):
        name, colour = capfirst(BASELINE_LABELS[replication.against]), get_series_colour(index)
        traces.append(
            build_marker_trace(x, replication.other_errors, name, colour, labels, "diamond-open", 9)
        )
    xaxis = build_axis_layout("Fresh seed", tickvals=x, ticktext=seeds, zeroline=False)
    return build_figure(
        build_panel(traces, xaxis=xaxis, yaxis=build_score_axis(context.result.measure, log=True))
    )


SCREENING_FIGURE = ResultFigure(build_screening_figure, "Screening set V", section="search")
REPLICATION_FIGURE = ResultFigure(
    build_replication_figure,
    "Errors on fresh seeds",
    lambda context: context.search and context.search.replications,
    section="search",
)
