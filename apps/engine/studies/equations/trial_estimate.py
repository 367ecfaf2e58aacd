"""The estimated work of an equation's trials on one seed, in seconds on one core."""

from collections.abc import Sequence

from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.sampling.rule_types import is_per_step_method
from apps.engine.studies.equations.result_files import estimate_field_seconds
from apps.engine.studies.equations.trial import EquationTrial
from apps.engine.studies.equations.work_estimate import (
    SecondsByWorkKey,
    estimate_plan_tree_work,
    estimate_scoring_seconds,
)
from apps.engine.studies.training.cost_model import estimate_training_seconds


def _estimate_finish_seconds(setup: TrainingSetup) -> float:
    """Estimate what a reported network costs after its last stage: the finish and the final test."""
    finish_seconds = estimate_training_seconds(setup, with_finish=True) - estimate_training_seconds(setup)
    test_seconds = estimate_scoring_seconds(setup) + estimate_scoring_seconds(setup, derivatives=True)
    return finish_seconds + test_seconds


def _estimate_trial_work(trial: EquationTrial, replicate_count: int, is_comparison: bool) -> SecondsByWorkKey:
    setup, space = trial.setup, trial.search_space
    plan = space.standard_plan if space else trial.plan
    finish_seconds = _estimate_finish_seconds(setup)
    work = estimate_plan_tree_work(setup, "final", [plan])
    work[setup.training, "finish", plan] = finish_seconds * (1 + replicate_count if is_comparison else 1)
    if not is_comparison:
        work["fields",] = estimate_field_seconds(setup) * (2 if space else 1)
    for seed in range(replicate_count):
        work |= estimate_plan_tree_work(setup, seed, [plan, space.default_plan] if space else [plan])
    if space:
        search_work = space.estimate_work()
        repeat_seconds = sum(search_work.values()) if space.repeats_fixed_plans else 0
        # About half of all searches select the anchor, which leaves no other plan to replicate.
        selection_seconds = finish_seconds + 0.5 * replicate_count * estimate_training_seconds(setup)
        work |= {**search_work, ("selection", trial.method): repeat_seconds + selection_seconds}
    return work


def estimate_seconds(
    trials: Sequence[EquationTrial], replicate_count: int, is_comparison: bool
) -> tuple[list[float], float]:
    """Return each trial's seconds if it ran alone, and the total with shared work counted once."""
    trial_seconds = []
    distinct_work: SecondsByWorkKey = {}
    for trial in trials:
        work = _estimate_trial_work(trial, replicate_count, is_comparison)
        trial_seconds.append(sum(work.values()))
        distinct_work |= {key: max(seconds, distinct_work.get(key, 0.0)) for key, seconds in work.items()}
    return trial_seconds, sum(distinct_work.values())


def estimate_critical_path(trial: EquationTrial, replicate_count: int) -> float:
    """Estimate the seconds of the trainings that must run in sequence, whatever the core count."""
    training_count: float = 2 if replicate_count else 1
    seconds = _estimate_finish_seconds(trial.setup)
    if trial.search_space:
        training_count += 1
        seconds += 2 * estimate_training_seconds(trial.search_space.screening_setup)
    elif is_per_step_method(str(trial.plan[0])):
        training_count *= 1.5
    return seconds + training_count * estimate_training_seconds(trial.setup)
