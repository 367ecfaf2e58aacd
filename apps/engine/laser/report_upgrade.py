"""Reading the reports and frozen decisions that format 1 stored for the plate."""

from apps.engine.execution.records import JsonObject
from apps.engine.laser.report import MixtureDecision, PlateReport, PlateVariant
from apps.engine.laser.report_summary import build_task_report, compute_mean_accuracy, list_models
from apps.engine.laser.trial import select_distinct_variants
from apps.engine.spec.plan import MixtureStep
from apps.engine.spec.plate_experiment import PLATE_METHODS, PlateExperiment
from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.reports import ComparisonCell
from apps.engine.studies.formatting import describe_decision_steps
from apps.engine.studies.reports import (
    AcceptanceTest,
    FinalistScore,
    RunCost,
    ScreeningRecord,
    SearchDecision,
    SearchRunReport,
    TrainingRunReport,
)
from apps.engine.studies.result import ExperimentResult
from apps.engine.studies.statistics import compute_gain_percent


def parse_plate_decision(decision: JsonObject) -> SearchDecision:
    if "screened" in decision:
        return _upgrade_decision(MixtureDecision.model_validate(decision))
    return SearchDecision.model_validate(decision)


def _upgrade_decision(decision: MixtureDecision) -> SearchDecision:
    errors = sorted(score.rise_error for score in decision.screened if score.rise_error is not None)
    records = [
        ScreeningRecord(
            index=index,
            plan=(score.variant.step,),
            label=score.variant.label,
            kind="fixed",
            status="diverged" if score.rise_error is None else "screened",
            error=score.rise_error,
            rank=None if score.rise_error is None else errors.index(score.rise_error) + 1,
        )
        for index, score in enumerate(decision.screened)
    ]
    test = AcceptanceTest(
        holder=(decision.baseline.step,),
        challenger=(decision.candidate.step,),
        holder_error=decision.baseline_error,
        challenger_error=decision.candidate_error,
        gain=compute_gain_percent(decision.baseline_error, decision.candidate_error),
        threshold=100 * decision.required_gain,
        accepted=decision.chosen != decision.baseline,
        shared=decision.candidate.step == decision.baseline.step,
    )
    finalists = [
        FinalistScore(index=record.index, errors=[], score=record.error)
        for record in records
        if record.plan == test.challenger
    ]
    return SearchDecision(
        measure="rise_error",
        plans=records,
        shortlist=[],
        finalists=finalists,
        guard=None,
        anchor=test,
        plan=test.winner,
        final_seed=decision.seed,
    )


def upgrade_plate_report(experiment: PlateExperiment, report: JsonObject) -> ExperimentResult[PlateReport]:
    details = PlateReport.model_validate(report)
    runs: list[TrainingRunReport] = []
    if details.searches:
        methods = [ComparedMethod("cfm", "Mixture search", is_search=True)]
        for search in details.searches:
            decision, seed = _upgrade_decision(search.decision), search.decision.seed
            run = _build_run_report(details, search.decision.chosen, seed)
            baseline = _build_run_report(details, search.decision.baseline, seed)
            run.method, run.cost.seconds = "cfm", search.seconds
            # Format 1 stored the step counts of the final trainings only, and screened at their length.
            run.cost.steps = len(decision.plans) * baseline.steps
            search_run = SearchRunReport(
                **dict(run),
                decision=decision,
                digest=search.digest,
                anchor="static",
                trail=describe_decision_steps(decision, "static"),
                baseline=baseline.accuracy,
                gain=compute_gain_percent(baseline.accuracy.rise_error, run.accuracy.rise_error),
                plain_steps=run.cost.steps,
            )
            runs.append(search_run)
    else:
        variants = select_distinct_variants(details.variants).values()
        static = MixtureStep(base=experiment.mixture.baseline_distribution)
        methods = [ComparedMethod(variant.key, variant.label, variant.step == static) for variant in variants]
        for seed in experiment.seeds:
            runs += [_build_run_report(details, variant, seed) for variant in variants]
    cells = [ComparisonCell.from_report(run, "rise_error") for run in runs]
    analysis = analyze_cells(cells, methods, [build_task_report(experiment, details.materials)])
    material_labels = [material.label for material in details.materials]
    models = list_models(details, material_labels, "cfm" if details.searches else None)
    if runs and not details.searches:
        # Scripts that name no model keep the one that format 1 made the default.
        default = min(
            details.variants,
            key=lambda variant: (-PLATE_METHODS.index(variant.method), abs(variant.alpha - 0.6)),
        )
        models.sort(key=lambda model: (model.method != default.key, model.has_fixed_parameters))
    return ExperimentResult[PlateReport](
        **dict(analysis), family="plate", kind=experiment.kind, runs=runs, models=models, details=details
    )


def _build_run_report(details: PlateReport, variant: PlateVariant, seed: int) -> TrainingRunReport:
    variant_runs = details.select_variant_runs(variant)
    runs = [run for run in variant_runs if details.trainings[run.trained].seed == seed]
    trainings = [details.trainings[index] for index in dict.fromkeys(run.trained for run in runs)]
    seconds = sum(training.seconds for training in trainings)
    for generator in details.generators:
        if variant.alpha < 1 and (generator.base, generator.seed) == (variant.base, seed):
            seconds += generator.warm_seconds + generator.flow_seconds + generator.sampling_seconds
    return TrainingRunReport(
        task="plate",
        method=variant.key,
        tag=str(seed),
        seed=seed,
        plan=(variant.step,),
        label=variant.label,
        accuracy=compute_mean_accuracy(runs),
        diverged=any(training.model_file is None for training in trainings),
        steps=trainings[0].steps,
        stop_reason=trainings[0].stop_reason,
        cost=RunCost(seconds=seconds, steps=sum(training.steps for training in trainings), stages=0),
    )
