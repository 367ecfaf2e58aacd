"""The trials of an experiment on equations, and their validation before queuing."""

from collections.abc import Iterator

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.spec.method_variant import MethodVariant
from apps.engine.spec.plan import collect_plan_rules, format_plan_label
from apps.engine.studies.equations.plan_family import count_plans
from apps.engine.studies.equations.search_config import is_planar_task
from apps.engine.studies.equations.trial import EquationTrial
from apps.engine.studies.formatting import format_count_with_noun, format_task_name
from apps.engine.studies.training.rule_probing import is_probing_rule


def list_candidate_trials(experiment: EquationExperiment, name: str | None = None) -> list[EquationTrial]:
    """Return every method on every task, or on the task `name` only, whether or not it is applicable."""
    variants = [] if experiment.kind == "reference" else experiment.variants
    tasks = experiment.named_tasks if name is None else {name: experiment.named_tasks[name]}
    return [
        EquationTrial(task_name, task, variant) for task_name, task in tasks.items() for variant in variants
    ]


def is_trial_applicable(trial: EquationTrial) -> bool:
    variant = trial.variant
    rules = {variant.method} if variant.method else collect_plan_rules(variant.plan or ())
    return is_planar_task(trial.task) or not any(map(is_probing_rule, rules))


def check_trials(experiment: EquationExperiment) -> list[str]:
    """Raise `InputValidationError`, or return warnings."""
    candidates = list_candidate_trials(experiment)
    trials = list(filter(is_trial_applicable, candidates))
    if candidates and not trials:
        message = "The diagnostics and the router need a task with two axes."
        raise InputValidationError({"methods" if experiment.methods else "plan": message})
    for trial in trials:
        try:
            _check_trial(trial)
        except InputValidationError as error:
            for index, method in enumerate(experiment.methods or ()):
                if isinstance(method, MethodVariant) and method.label == trial.method:
                    raise error.prefix_paths(f"methods.{index}") from None
            raise
    return list(dict.fromkeys(warning for trial in candidates for warning in iterate_trial_warnings(trial)))


def _check_trial(trial: EquationTrial) -> None:
    if trial.search_space:
        trial.search_space.count_plans()
    if trial.setup.training.steps < trial.stage_count:
        message = f"A plan of {trial.stage_count} stages needs at least as many steps."
        raise InputValidationError({"training.steps": message})


def iterate_trial_warnings(trial: EquationTrial) -> Iterator[str]:
    task_name = format_task_name(trial.task_name)
    if not is_trial_applicable(trial):
        yield f"{trial.title} needs two axes, so it is left out of {task_name}."
        return
    space, training = trial.search_space, trial.setup.training
    if space is None:
        return
    if not is_planar_task(trial.task):
        yield f"The two diagnostics need two axes, so the bank for {task_name} leaves them out."
    if count_plans(space.config).fixed > len(space.config.bank):
        yield (
            f"The default plan, {format_plan_label(space.anchor_plan)}, is not among the bank's fixed plans. "
            "It is screened and confirmed beside them, since the choice must beat it."
        )
    if space.screening_steps < training.steps:
        reruns = format_count_with_noun(space.config.confirmations, "rerun")
        yield (
            f"Plans are screened on a shortened training of {space.screening_steps:,} steps. The finalists' "
            f"{reruns}, the guard and the anchor take the full {training.steps:,}."
        )
    if training.finish:
        yield "Decisions and T are measured without the finish, as are fresh seeds outside a comparison."
