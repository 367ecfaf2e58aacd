"""The template context of a completed experiment's page, for every kind of experiment and task."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from apps.engine.studies.comparison.analysis import summarize_error_values
from apps.engine.studies.formatting import BASELINE_LABELS
from apps.engine.studies.reports import SearchRunReport
from apps.figures.figure_context import FigureContext, PageSection
from apps.figures.registry import RESULT_FIGURES
from apps.figures.score_axes import MEASURE_TITLES
from apps.predictions.model_cache import get_parametric_models
from apps.results import field_context, plate_context, point_values
from apps.results.comparison_context import build_comparison_context
from apps.results.settings_table import build_settings_table


@dataclass(frozen=True)
class TaskSection:
    """The part of the page that depends on the kind of task. The defaults need only axes and field files."""

    template: str = "results/fields.html"
    build_context: Callable[[FigureContext], dict[str, Any]] = field_context.build_field_context
    evaluate_point: Callable[[FigureContext], list[point_values.PointValue]] = point_values.evaluate_model


TASK_SECTIONS = {
    "equation": TaskSection(build_context=field_context.build_equation_context),
    "plate": TaskSection(
        "results/plate.html", plate_context.build_plate_context, point_values.evaluate_materials
    ),
}


def get_task_section(context: FigureContext) -> TaskSection:
    return TASK_SECTIONS.get(context.result.family, TaskSection())


def build_page_context(context: FigureContext) -> dict[str, Any]:
    result, run, task_section = context.result, context.run, get_task_section(context)
    page: dict[str, Any] = {
        "result": result,
        "run": run,
        "measure_title": MEASURE_TITLES[result.measure],
        "notes": list(
            dict.fromkeys([*context.experiment.remarks, *result.notes, *(run.notes if run else ())])
        ),
        "figures": _group_figures_by_section(context),
        "settings": build_settings_table(result),
        "has_what_if": bool(get_parametric_models(context.experiment)),
    }
    if result.is_comparison:
        page["comparison"] = build_comparison_context(context)
    elif len(result.runs) > 1:
        rise_errors = [cell.rise_error for cell in result.cells if cell.rise_error is not None]
        page["mean_rise_error"] = summarize_error_values(rise_errors) if rise_errors else None
    if context.search:
        page["search"] = _build_search_context(context.search)
    return page | {"task_template": task_section.template, **task_section.build_context(context)}


def _group_figures_by_section(context: FigureContext) -> dict[PageSection, list[dict[str, Any]]]:
    sections = defaultdict(list)
    for name, figure in RESULT_FIGURES.items():
        if figure.is_applicable(context):
            sections[figure.section].append(
                {"name": name, "figure": figure, "controls": figure.list_controls(context)}
            )
    return dict(sections)


def _build_search_context(run: SearchRunReport) -> dict[str, Any]:
    decision = run.decision
    records = {record.index: record for record in decision.plans}
    tests = {"Guard": decision.guard, "Safety anchor": decision.anchor}
    return {
        "anchor": BASELINE_LABELS[run.anchor],
        "baseline": BASELINE_LABELS["standard" if run.anchor == "default" else run.anchor],
        "baseline_error": run.baseline.get_metric(decision.measure),
        "tests": {title: test for title, test in tests.items() if test},
        "replications": [
            (BASELINE_LABELS[replication.against], replication) for replication in run.replications
        ],
        "plans": sorted(
            decision.plans, key=lambda record: (record.rank is None, record.rank or 0, record.index)
        ),
        "dropped_count": sum(record.status == "dropped" for record in decision.plans),
        "finalists": [(records[finalist.index], finalist) for finalist in decision.finalists],
        "finalist_indices": {finalist.index for finalist in decision.finalists},
        "has_reruns": any(finalist.errors for finalist in decision.finalists),
        "has_dropped_finalists": any(finalist.dropped for finalist in decision.finalists),
    }
