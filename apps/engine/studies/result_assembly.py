"""Combining the outputs of a study's runs into its result."""

from collections.abc import Sequence
from typing import Any

from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.reports import TaskReport
from apps.engine.studies.result import ExperimentResult
from apps.engine.studies.task import AnyTask, RunOutput, TaskSummary, Trial

EXCLUSION_PHRASE = "is left out of the means and verdicts"
SEARCH_PAIRING_NOTE = (
    "Every method starts from the weights of the search's final pair, those of seed + 1000003. A search "
    "has already judged that pair on other points, so only fresh seeds tell a better plan from a luckier run."
)


def assemble_result(
    experiment: ExperimentSpec,
    tasks: Sequence[AnyTask],
    summaries: Sequence[TaskSummary[Any]],
    outputs: Sequence[RunOutput[Any]],
) -> ExperimentResult[Any]:
    trials = [trial for task in tasks for trial in task.trials]
    task_reports = [summary.report for summary in summaries]
    cells = [output.cell for output in outputs]
    comparable_trials, exclusion_notes = _select_comparable_trials(trials, task_reports)
    pooled_keys = {(trial.task_name, trial.method) for trial in comparable_trials}
    # Some tasks lack the methods that need two axes.
    methods = list(map(_describe_method, max(tasks, key=lambda task: len(task.trials)).trials))
    analysis = analyze_cells(cells, methods, task_reports, pooled_keys)
    notes = [note for summary in summaries for note in summary.notes]
    notes += exclusion_notes + analysis.notes
    if len(methods) > 1 and any(method.is_search for method in methods):
        notes.append(SEARCH_PAIRING_NOTE)
    models = [model for output in outputs for model in output.models]
    models.sort(
        key=lambda model: (model.has_fixed_parameters, model.method != analysis.default_method.method)
    )
    analysis.notes = list(dict.fromkeys(notes))
    return tasks[0].result_class(
        **dict(analysis),
        family=experiment.family,
        kind=experiment.kind,
        settings=[trial.resolve_settings() for trial in trials],
        runs=[output.report for output in outputs if output.report],
        models=models,
        probes=list(summaries[0].probes),
        details=summaries[0].details,
    )


def _describe_method(trial: Trial) -> ComparedMethod:
    space = trial.search_space
    return ComparedMethod(
        trial.method,
        trial.title,
        is_baseline=trial.is_baseline,
        is_search=space is not None,
        control_methods=trial.control_methods,
        guard_threshold=space.config.guard_threshold if space and not space.repeats_fixed_plans else None,
    )


def _select_comparable_trials(trials: list[Trial], tasks: list[TaskReport]) -> tuple[list[Trial], list[str]]:
    """Return the trials whose errors are of one metric and scale, and a note on each of the others."""
    if any(task.has_reference for task in tasks):
        excluded_names = [task.name for task in tasks if not task.has_reference]
        notes = [f"{name} {EXCLUSION_PHRASE}." for name in excluded_names]
        return [trial for trial in trials if trial.task_name not in excluded_names], notes

    first_losses: dict[str, tuple[object, ...]] = {}
    comparable, notes = [], []
    for trial in trials:
        training = trial.setup.training
        loss = training.recipe, training.constraints, training.boundary_weight
        if first_losses.setdefault(trial.task_name, loss) == loss:
            comparable.append(trial)
        else:
            notes.append(f"{trial.title} {EXCLUSION_PHRASE}: its residual has another scale.")
    return comparable, notes
