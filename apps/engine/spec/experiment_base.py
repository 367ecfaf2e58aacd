"""The keys that every kind of experiment has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, JsonValue, StrictInt

from apps.engine.spec.base import SpecTable
from apps.engine.spec.search import ReplicateCount
from apps.engine.spec.training import RecipeName, TrainingOverrides
from apps.engine.spec.validators import NO_DUPLICATES

MAX_PROBES = 10_000
DEFAULT_REPLICATE_COUNT = 5
ExperimentKind = Literal["train", "search", "compare", "cfm", "reference"]
RandomSeed = Annotated[StrictInt, Field(ge=0, lt=2**31)]


@dataclass(frozen=True)
class TaskContent:
    """The JSON that identifies a task, without any name."""

    definition: JsonValue
    test_set: JsonValue = None
    """The keys that select the final test set."""


class ExperimentSpec(SpecTable):
    family: ClassVar[str]
    """The key of this kind of task in the tables of forms, studies and pages: "equation" or "plate"."""

    kind: ExperimentKind
    """The study to run on the task."""
    name: Annotated[str, Field(max_length=200)] = ""
    """The title in the gallery."""
    recipe: RecipeName = "accurate"
    """A named set of network, optimizer, precision, constraint and budget settings."""
    seeds: Annotated[tuple[RandomSeed, ...], Field(min_length=1, max_length=100), NO_DUPLICATES] = (29,)
    """The experiment is repeated once for each."""
    training: TrainingOverrides = TrainingOverrides()
    """Overrides of the recipe's settings."""
    probes: Annotated[tuple[dict[str, float], ...], Field(max_length=MAX_PROBES)] = ()
    """Points at which to report the solution. On an equation, a value may be a formula: `"L/2"`."""
    replicate: ReplicateCount = DEFAULT_REPLICATE_COUNT
    """The number of fresh paired seeds on which a search's frozen choice is retrained."""
    device: Literal["auto", "cpu"] = "auto"
    """`auto` uses a GPU if one is available."""

    @classmethod
    def matches_data(cls, data: dict[str, Any]) -> bool:
        """Return whether `data` names this family as its task or as the task's `base`."""
        task = data.get("task") or data.get("tasks")
        base = task.get("base") if isinstance(task, dict) else task
        return base == cls.family or task == [cls.family]

    @property
    def task_names(self) -> list[str]:
        """The task names that `runs` and the gallery use."""
        raise NotImplementedError

    @property
    def task_descriptions(self) -> list[str]:
        """A short text for each task, for generated titles."""
        return self.task_names

    @property
    def material_names(self) -> list[str]:
        return []

    @property
    def upload_names(self) -> list[str]:
        """The names of the data files that must be uploaded with the experiment."""
        return []

    def dump_task_statement(self, name: str) -> JsonValue:
        """Return the keys of the task `name` that a frozen decision's `statement` hashes."""
        return self.model_dump(mode="json", include={"task"}, exclude_none=True).get("task")

    def dump_task_contents(self, upload_digests: Mapping[str, str]) -> dict[str, TaskContent]:
        """Return each task's content by name. `upload_digests` has a hash for each of `upload_names`."""
        definition = self.model_dump(mode="json", include={"task"})
        return dict.fromkeys(self.task_names, TaskContent([self.family, definition]))
