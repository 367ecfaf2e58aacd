"""Experiments on equations: train one plan, search for one, compare methods, or solve classically."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, StrictBool, model_serializer, model_validator
from pydantic_core.core_schema import ValidationInfo

from apps.engine.spec.base import InputValidationError, SpecTable, append_invalid_value
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS, POISSON_SUITE
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.experiment_base import ExperimentSpec, TaskContent
from apps.engine.spec.method_variant import MethodVariant, validate_method_name
from apps.engine.spec.plan import Plan
from apps.engine.spec.search import PlanBudget, SearchSettings
from apps.engine.spec.validators import NOT_EMPTY, build_choice_validator, build_name_or_table_validator

POISSON_SUITE_NAME = "poisson-suite"
DEFAULT_TASK_NAME = "custom"
MAX_RUNS = 20_000
KINDS_BY_KEY = {
    "plan": ("train",),
    "tasks": ("compare",),
    "methods": ("compare",),
    "replicate": ("search", "compare"),
    "budget": ("search", "compare"),
    "race": ("search", "compare"),
    "search": ("search", "compare"),
    "training": ("train", "search", "compare"),
}


def _coerce_to_list(value: Any) -> Any:
    """Wrap a single `value` in a list, and expand `poisson-suite` to its task names."""
    entries = [value] if isinstance(value, str | dict) else value
    if not isinstance(entries, list | tuple):
        raise ValueError(append_invalid_value("Give a list.", value))
    return [item for entry in entries for item in (POISSON_SUITE if entry == POISSON_SUITE_NAME else [entry])]


COERCE_TO_LIST = BeforeValidator(_coerce_to_list)
_validate_task_name = build_choice_validator(BUILTIN_TASKS.keys, "built-in task")
TaskNameOrTable = Annotated[
    str | EquationTask,
    build_name_or_table_validator(_validate_task_name, EquationTask, "a task's name or a table"),
]
MethodNameOrVariant = Annotated[
    str | MethodVariant,
    build_name_or_table_validator(validate_method_name, MethodVariant, "a method's name or a table"),
]
TaskList = Annotated[tuple[TaskNameOrTable, ...], Field(max_length=100), NOT_EMPTY, COERCE_TO_LIST]
MethodList = Annotated[tuple[MethodNameOrVariant, ...], Field(max_length=40), NOT_EMPTY, COERCE_TO_LIST]


class EquationExperiment(ExperimentSpec):
    family = "equation"

    task: TaskNameOrTable | None = None
    """A built-in task's name, or a table that states an equation."""
    plan: Plan | None = None
    """The rule or blend that sets the points in each stage. The default is the recipe's plan."""
    tasks: TaskList | None = None
    """The tasks of a comparison, or `poisson-suite`."""
    methods: MethodList | None = None
    """The methods that a comparison runs on each task and seed."""
    budget: PlanBudget | None = None
    """The number of plans that a search screens. The default is the recipe's."""
    race: StrictBool = False
    """Stop the worst plans early, by successive halving."""
    search: SearchSettings = SearchSettings()
    """Overrides of the search's settings."""

    @property
    def named_tasks(self) -> dict[str, EquationTask]:
        """The tasks, by their names in results."""
        return dict(self._resolve_named_task(index, task) for index, task in enumerate(self._task_entries))

    @property
    def task_paths(self) -> dict[str, EquationTask]:
        """The tasks, by their paths in validation errors."""
        tasks = self.named_tasks.values()
        return {f"tasks.{index}" if self.tasks else "task": task for index, task in enumerate(tasks)}

    @property
    def task_names(self) -> list[str]:
        return list(self.named_tasks)

    @property
    def task_descriptions(self) -> list[str]:
        """Each task's name or, if it has none, its equation truncated to 60 characters."""
        descriptions = []
        for name, task in self.named_tasks.items():
            equation = " ".join(task.equation.split())
            if task.name or not name.startswith(DEFAULT_TASK_NAME):
                descriptions.append(name)
            else:
                descriptions.append(equation if len(equation) <= 60 else f"{equation[:59]}…")
        return descriptions

    @property
    def upload_names(self) -> list[str]:
        return sorted({name for task in self.named_tasks.values() for name in task.upload_names})

    def dump_task_statement(self, name: str) -> JsonValue:
        definition = self.named_tasks[name].dump_definition()
        return {key: value for key, value in definition.items() if key != "units"}

    def dump_task_contents(self, upload_digests: Mapping[str, str]) -> dict[str, TaskContent]:
        return {
            name: TaskContent(task.dump_content(upload_digests), task.paper.measurement_seed)
            for name, task in self.named_tasks.items()
        }

    @property
    def variants(self) -> list[MethodVariant]:
        """The methods to run on each task and seed, with the experiment's settings as defaults."""
        if self.methods:
            variants = [
                MethodVariant(label=method, method=method) if isinstance(method, str) else method
                for method in self.methods
            ]
        elif self.kind == "search":
            variants = [MethodVariant(label="search", method="search")]
        else:
            method_name = None if self.plan else "default"
            variants = [MethodVariant(label=self.kind, plan=self.plan, method=method_name)]
        return [self._apply_variant_defaults(variant) for variant in variants]

    def _apply_variant_defaults(self, variant: MethodVariant) -> MethodVariant:
        training = _merge_overrides(self.training, variant.training)
        updates = {"recipe": variant.recipe or self.recipe, "training": training}
        if variant.is_search:
            updates["budget"] = variant.budget or self.budget
            updates["race"] = self.race if variant.race is None else variant.race
            updates["search"] = _merge_overrides(self.search, variant.search)
        return variant.model_copy(update=updates)

    @property
    def _task_entries(self) -> tuple[str | EquationTask, ...]:
        return self.tasks or ((self.task,) if self.task else ())

    def _resolve_named_task(self, index: int, task: str | EquationTask) -> tuple[str, EquationTask]:
        if isinstance(task, str):
            return task, BUILTIN_TASKS[task].task
        suffix = f"-{index + 1}" if len(self._task_entries) > 1 else ""
        return task.name or DEFAULT_TASK_NAME + suffix, task

    @model_serializer(mode="wrap")
    def _serialize_applicable_keys(self, serialize: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        items = serialize(self).items()
        return {key: value for key, value in items if self.kind in KINDS_BY_KEY.get(key, [self.kind])}

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if errors := self._find_inapplicable_keys() or self._find_missing_keys() or self._find_conflicts():
            raise InputValidationError(errors)
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _resolve_probes(cls, data: Any, handler: Callable[[Any], Self], info: ValidationInfo) -> Self:
        """Apply the context's `resolve_probes` after the other keys, since it needs the tasks' constants."""
        resolve_probes = info.context and info.context["resolve_probes"]
        if not (resolve_probes and isinstance(data, dict) and data.get("probes")):
            return handler(data)
        tasks = handler({**data, "probes": ()}).task_paths
        return handler({**data, "probes": resolve_probes(data["probes"], tasks)})

    def _find_inapplicable_keys(self) -> dict[str, str]:
        fields = type(self).model_fields
        changed_keys = [key for key in KINDS_BY_KEY if getattr(self, key) != fields[key].default]
        errors = {
            key: f'This does not apply to kind "{self.kind}", only to {" and ".join(KINDS_BY_KEY[key])}.'
            for key in changed_keys
            if self.kind not in KINDS_BY_KEY[key]
        }
        if not errors and self.methods and not any(variant.is_search for variant in self.variants):
            unused_keys = [key for key in changed_keys if key in ("budget", "race", "search")]
            return dict.fromkeys(unused_keys, "This applies only to a search, and no method here is one.")
        return errors

    def _find_missing_keys(self) -> dict[str, str]:
        errors = {}
        if not self._task_entries:
            errors["tasks" if self.kind == "compare" else "task"] = 'Name a task, such as "thin-ring".'
        if self.kind == "compare" and not self.methods:
            errors["methods"] = 'List the methods, such as ["standard", "search"].'
        return errors

    def _find_conflicts(self) -> dict[str, str]:
        if self.task and self.tasks:
            return {"task": "Give either task or tasks."}
        if len(self.named_tasks) < len(self._task_entries):
            return {"tasks": "Two tasks have the same name."}
        labels = [variant.label for variant in self.variants]
        if duplicates := [label for label in labels if labels.count(label) > 1]:
            return {"methods": f'"{duplicates[0]}" is listed twice. Give each variant a unique label.'}
        run_count = len(self._task_entries) * len(labels) * len(self.seeds)
        if run_count > MAX_RUNS:
            message = f"Tasks, methods and seeds make {run_count:,} runs. The limit is {MAX_RUNS:,}."
            return {"methods": message}
        return {}


def _merge_overrides(defaults: SpecTable, overrides: SpecTable) -> Any:
    return defaults.model_copy(update={key: value for key, value in overrides if value is not None})
