"""The warnings, run counts and default values that the equation form shows before a submission."""

from dataclasses import asdict
from typing import Any

from apps.engine.execution.records import JsonObject
from apps.engine.reference import task_validation
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.spec.method_variant import MethodVariant
from apps.engine.spec.plan import dump_plan
from apps.engine.studies.equations import trial_planning
from apps.engine.studies.equations.plan_family import count_plans
from apps.engine.studies.equations.search_config import PAPER_BLEND_WEIGHTS, build_search_config
from apps.engine.studies.equations.trial import EquationTrial
from apps.plan_builder.fields import BOOLEAN_LABELS
from apps.plan_builder.spec_form import build_training_defaults


def validate_spec_without_uploads(spec: EquationExperiment) -> list[str]:
    """Run all checks except those of uploads, which are too slow for every keystroke. Return the warnings."""
    builtin_tasks = [entry.task for entry in BUILTIN_TASKS.values()]
    warnings = [
        warning
        for path, task in spec.task_paths.items()
        if task not in builtin_tasks
        for warning in task_validation.validate_task(task.model_copy(update={"reference": None}), {}, path)
    ]
    return [*warnings, *trial_planning.check_trials(spec)]


def compute_experiment_size(spec: EquationExperiment) -> dict[str, Any]:
    """Count the runs, and the plans that the first search would screen on the first task."""
    trials = list(filter(trial_planning.is_trial_applicable, trial_planning.list_candidate_trials(spec)))
    context: dict[str, Any] = {"run_count": len(trials) * len(spec.seeds)}
    titles = {trial.method: trial.title for trial in trials}
    if len(titles) > 1:
        baseline = next(variant for variant in spec.variants if variant.label in titles)
        context["baseline_title"] = titles[baseline.label]
    searches = [variant for variant in spec.variants if variant.is_search]
    if searches:
        first_task = next(iter(spec.named_tasks.values()))
        context["plan_counts"] = count_plans(build_search_config(first_task, searches[0]))
    return context


def resolve_default_values(spec: EquationExperiment) -> JsonObject:
    """Return the values that blank fields and empty stages resolve to on the first task."""
    default = MethodVariant(label="default", method="default", recipe=spec.recipe, training=spec.training)
    name, task = next(iter(spec.named_tasks.items()))
    trial = EquationTrial(name, task, default)
    search = MethodVariant(
        label="search", method="search", recipe=spec.recipe, search=spec.search, budget=spec.budget
    )
    training = trial.setup.training
    values = build_training_defaults(training)
    search_config = build_search_config(trial.task, search)
    values |= {f"search.{key}": value for key, value in asdict(search_config).items()}
    paper_weights = ", ".join(map(str, PAPER_BLEND_WEIGHTS))
    values["search.weights"] = paper_weights if search_config.family == "full" else None
    values["budget"] = search_config.budget or "all"
    values |= {key: BOOLEAN_LABELS[value] for key, value in values.items() if isinstance(value, bool)}
    plan = dump_plan(trial.plan)
    return {"defaults": values, "bank": search_config.bank, "plan": plan, "steps": training.steps}
