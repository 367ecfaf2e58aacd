"""The plate's page section: errors by material, cost, melt pools and probes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from apps.engine.laser.columns import SPACE_TIME_COLUMNS
from apps.engine.laser.report import (
    FieldMetrics,
    MaterialRunReport,
    PlateReport,
    PlateVariant,
    TemperatureErrors,
)
from apps.engine.studies.comparison.analysis import summarize_error_values
from apps.engine.studies.comparison.reports import ErrorStatistics
from apps.engine.studies.reports import AccuracyMetrics
from apps.engine.studies.result import ExperimentResult
from apps.figures.figure_context import FigureContext
from apps.figures.plate.selection import PlateSelection, format_training_label
from apps.figures.plate.time_steps import build_time_slider
from apps.materials.formatting import PARAMETER_TITLES
from apps.predictions.melt_pool_table import exceeds_boiling_point

POOL_COLUMNS = ("length", "width", "depth", "cooling_rate", "gradient")


def build_plate_context(context: FigureContext) -> dict[str, Any]:
    result, selection = context.result, PlateSelection(context)
    report, task = selection.report, selection.results.task
    runs = selection.select_material_runs() if selection.variants else [None] * len(report.materials)
    materials = [
        {
            "reference": material,
            "liquidus": instance.liquidus,
            "extrapolated": [PARAMETER_TITLES[name].lower() for name in material.extrapolated],
            "run": run,
            **_pair_field_metrics(run.measures if run else None, material.measures),
        }
        for material, instance, run in zip(report.materials, selection.results.instances, runs, strict=True)
    ]
    section = {
        "plate": report,
        "materials": materials,
        "steps": build_time_slider(task),
        "mid_scan_time": task.duration / 2,
        "may_boil": exceeds_boiling_point(*(material.measures for material in report.materials)),
        "probes": _build_probe_rows(context, runs),
    }
    if not selection.variants:
        return section
    training = selection.select_training(selection.variants[0])
    for row, errors in zip(materials, _summarize_material_errors(report), strict=True):
        row["errors"] = errors
    return section | {
        "training": training,
        "training_label": format_training_label(training),
        "comparator": _select_default_comparator(result, training.variant),
        "mean_errors": _summarize_variant_errors(result),
        "costs": _build_cost_rows(report, training.seed),
        "point_axes": result.task.axes[SPACE_TIME_COLUMNS] if result.models else None,
        "has_map": {"power", "speed"} & task.ranges.keys(),
    }


def _pair_field_metrics(model: FieldMetrics | None, reference: FieldMetrics) -> dict[str, Any]:
    pools = model.pool if model else None, reference.pool
    names = POOL_COLUMNS if any(pools) else ()
    return {
        "peaks": (model.peak if model else None, reference.peak),
        "pool_values": [[getattr(pool, name, None) for pool in pools] for name in names],
    }


def _select_default_comparator(
    result: ExperimentResult[PlateReport], selected: PlateVariant
) -> PlateVariant | None:
    """Return the baseline or, if `selected` is the baseline, the best-ranked other variant."""
    ranks = {method.method: method.rank for method in result.methods if method.rank} | {result.baseline: 0}
    others = (variant for variant in result.details.variants if variant != selected)
    return min(others, key=lambda variant: ranks.get(variant.key, len(ranks)), default=None)


def _summarize_errors(
    errors: Sequence[TemperatureErrors | AccuracyMetrics | None],
) -> dict[str, ErrorStatistics]:
    """Summarize each metric over the seeds that did not diverge. Empty if all did."""
    finished = [entry for entry in errors if entry and entry.rise_error is not None]
    names = TemperatureErrors.model_fields if finished else ()
    return {name: summarize_error_values([getattr(entry, name) for entry in finished]) for name in names}


def _summarize_material_errors(report: PlateReport) -> list[list[dict[str, ErrorStatistics]]]:
    """Return a row for each material, with a column for each variant."""
    errors = defaultdict(list)
    for run in report.runs:
        errors[run.material, report.trainings[run.trained].variant].append(run.errors)
    variants = report.variants
    return [
        [_summarize_errors(errors[index, variant]) for variant in variants]
        for index in range(len(report.materials))
    ]


def _summarize_variant_errors(result: ExperimentResult[PlateReport]) -> list[dict[str, ErrorStatistics]]:
    """Summarize the runs' accuracies, which are also the source of the conclusion and the methods table."""
    accuracies = defaultdict(list)
    for run in result.runs:
        accuracies[run.plan].append(run.accuracy)
    for search in result.searches:
        if search.decision.anchor.accepted:
            accuracies[search.decision.anchor.holder].append(search.baseline)
    return [_summarize_errors(accuracies[(variant.step,)]) for variant in result.details.variants]


def _build_cost_rows(report: PlateReport, seed: int) -> list[dict[str, Any]]:
    trainings_by_variant = defaultdict(list)
    for training in report.trainings:
        if training.seed == seed:
            trainings_by_variant[training.variant].append(training)
    return [
        {
            "label": variant.label,
            "seconds": sum(training.seconds for training in trainings),
            "steps": sum(training.steps for training in trainings),
            "evaluations": sum(training.residual_evaluations for training in trainings),
            "stop_reason": "; ".join(dict.fromkeys(training.stop_reason for training in trainings)),
        }
        for variant, trainings in trainings_by_variant.items()
    ]


def _build_probe_rows(
    context: FigureContext, runs: Sequence[MaterialRunReport | None]
) -> list[dict[str, Any]]:
    pairs = list(zip(runs, context.result.details.materials, strict=True))
    return [
        {
            "coordinates": [probe[name] for name in "xyzt"],
            "values": [
                (run.probes[index] if run else None, material.probes[index]) for run, material in pairs
            ],
        }
        for index, probe in enumerate(context.experiment.spec.probes)
    ]
