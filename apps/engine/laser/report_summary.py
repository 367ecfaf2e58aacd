"""From the plate's own report to the records that every task has, and to the API's."""

from collections.abc import Sequence
from statistics import fmean
from typing import NotRequired

from apps.engine.laser.columns import build_plate_axes
from apps.engine.laser.mixture_search import sample_validation_sets
from apps.engine.laser.report import (
    FieldMetrics,
    MaterialReport,
    MaterialRunReport,
    MixtureDecision,
    MixtureSearchReport,
    PlateReport,
    PlateVariant,
    TemperatureErrors,
    VariantScore,
)
from apps.engine.laser.trial import list_plate_variants
from apps.engine.number_format import format_percentage
from apps.engine.spec.plan import MixtureStep, SamplingPlan
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.studies.reports import AccuracyMetrics, AxisReport, ModelReport, SearchRunReport, TaskReport
from apps.engine.studies.result import ExperimentResult, RunEntry
from apps.engine.studies.task import RunOutput


class PlateRunEntry(RunEntry):
    material: str
    alpha: float | None
    base: str | None
    rise_error: float | None
    worst_error: float | None
    power: float
    speed: float
    extrapolated: list[str]
    melt_pool: NotRequired[dict[str, float] | None]


def _average_errors(errors: Sequence[TemperatureErrors]) -> TemperatureErrors:
    return TemperatureErrors(
        error=fmean(entry.error for entry in errors),
        rise_error=fmean(entry.rise_error for entry in errors),
        worst=max(entry.worst for entry in errors),
    )


def compute_mean_accuracy(runs: Sequence[MaterialRunReport]) -> AccuracyMetrics:
    """Return the mean errors and the maximum deviation over the materials; none if any run diverged."""
    errors = [run.errors for run in runs if run.errors]
    return AccuracyMetrics(**dict(_average_errors(errors))) if len(errors) == len(runs) else AccuracyMetrics()


def list_models(
    report: PlateReport, material_labels: Sequence[str], method: str | None = None
) -> list[ModelReport]:
    """`method` defaults to each training's variant."""
    models = []
    for index, training in enumerate(report.trainings):
        if training.model_file:
            label = f"{training.variant.label}, seed {training.seed}"
            if training.material is not None:
                label += f", {material_labels[training.material]}"
            model = ModelReport(
                file=training.model_file,
                label=label,
                method=method or training.variant.key,
                seed=training.seed,
                accuracy=compute_mean_accuracy([run for run in report.runs if run.trained == index]),
                has_fixed_parameters=training.material is not None,
            )
            models.append(model)
    return models


def describe_partial_failures(report: PlateReport) -> list[str]:
    """Name the materials on which an N-PINN diverged, since one of them fails its seed's run."""
    labels = dict.fromkeys(
        report.materials[training.material].label
        for training in report.trainings
        if training.material is not None and training.model_file is None
    )
    note = f"N-PINN diverged on {', '.join(labels)}. A seed counts as failed if any material diverged."
    return [note] if labels else []


def build_task_report(experiment: PlateExperiment, materials: Sequence[MaterialReport]) -> TaskReport:
    refinement = _average_errors([material.refinement for material in materials])
    worst = f"{refinement.worst:.0f}" if refinement.worst >= 10 else f"{refinement.worst:.2g}"
    error, rise_error = format_percentage(refinement.error), format_percentage(refinement.rise_error)
    change = f"{error} of the temperature and {rise_error} of its rise, at worst {worst} K"
    axes = build_plate_axes(experiment.task)
    return TaskReport(
        name="plate",
        subject=materials[0].label if len(materials) == 1 else f"{len(materials)} materials",
        axes=[AxisReport.model_validate(axis, from_attributes=True) for axis in axes],
        unit="K",
        measure="rise_error",
        reference=f"Refining the classical solution moves it by {change}.",
        reference_error=refinement.rise_error,
        test_set="the even grid",
    )


def list_run_entries(experiment: PlateExperiment, result: ExperimentResult[PlateReport]) -> list[RunEntry]:
    """Return an entry for each variant, seed and material. A search lists only its selection."""
    report = result.details

    def build_entry(seed: int, variant: PlateVariant | None, index: int) -> PlateRunEntry:
        material = report.materials[index]
        errors: TemperatureErrors | None = material.refinement
        metrics: FieldMetrics | None = material.measures
        probes: list[float | None] = list(material.probes)
        if variant and (variant.step, seed, index) in runs:
            run = runs[variant.step, seed, index]
            errors, metrics, probes = run.errors, run.measures, run.probes
        elif variant:  # A work unit failed.
            errors, metrics, probes = None, None, [None for _ in probes]
        entry = PlateRunEntry(
            task="plate",
            seed=seed,
            method=variant.method if variant and experiment.kind == "compare" else experiment.kind,
            material=experiment.materials[index].name,
            alpha=variant.alpha if variant else None,
            base=variant.base if variant else None,
            error=errors.error if errors else None,
            rise_error=errors.rise_error if errors else None,
            worst_error=errors.worst if errors else None,
            probes=probes,
            power=material.parameters["power"],
            speed=material.parameters["speed"],
            extrapolated=material.extrapolated,
        )
        if experiment.materials[index].liquidus is not None:
            pool = metrics.pool if metrics else None
            entry["melt_pool"] = pool.model_dump(include={"length", "width", "depth"}) if pool else None
        return entry

    runs = {
        (report.trainings[run.trained].variant.step, report.trainings[run.trained].seed, run.material): run
        for run in report.runs
    }
    variants: Sequence[PlateVariant | None] = list_plate_variants(experiment) or [None]
    run_keys = [(seed, variant) for variant in variants for seed in experiment.seeds]
    if report.searches:
        run_keys = [(search.decision.seed, search.decision.chosen) for search in report.searches]
    material_indices = range(len(report.materials))
    return [build_entry(seed, variant, index) for seed, variant in run_keys for index in material_indices]


def list_mixture_searches(
    experiment: PlateExperiment, outputs: Sequence[RunOutput[PlateReport]]
) -> list[MixtureSearchReport]:
    """Restate each search's decision in terms of variants, as the API's report has it."""
    baseline = MixtureStep(base=experiment.mixture.baseline_distribution)

    def get_variant(plan: SamplingPlan) -> PlateVariant:
        assert isinstance(plan[0], MixtureStep)
        return PlateVariant.from_searched_step(plan[0], baseline)

    searches = []
    for run in (output.report for output in outputs if isinstance(output.report, SearchRunReport)):
        test = run.decision.anchor
        decision = MixtureDecision(
            seed=run.seed,
            screened=[
                VariantScore(variant=get_variant(record.plan), rise_error=record.error)
                for record in run.decision.plans
            ],
            candidate=get_variant(test.challenger),
            baseline=get_variant(test.holder),
            candidate_error=test.challenger_error,
            baseline_error=test.holder_error,
            required_gain=experiment.mixture.required_gain,
            chosen=get_variant(run.plan),
            **sample_validation_sets(experiment.task, run.seed).description,
        )
        name, seconds = f"plate/cfm/seed-{run.seed}", run.cost.seconds
        searches.append(MixtureSearchReport(name=name, decision=decision, digest=run.digest, seconds=seconds))
    return searches
