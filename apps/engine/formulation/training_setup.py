"""A task and its training settings: all that a process needs to rebuild the loss."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ValidationInfo, field_serializer, field_validator

from apps.engine.execution.records import JsonObject
from apps.engine.execution.registry_table import RegistryTable
from apps.engine.formulation.formulation import Formulation
from apps.engine.problems.problem import TASK_CACHE_SIZE
from apps.engine.spec.base import SpecTable
from apps.engine.spec.training import TrainingConfig

TASK_SPECS = RegistryTable[type[SpecTable]]("task_specs")
FORMULATION_BUILDERS = RegistryTable[Callable[[Any, TrainingConfig], Formulation]]("formulation_builders")
UNNESTED_FAMILY = "equation"
"""Model files store this family's task directly, and any other task under its family's name."""


class TrainingSetup(BaseModel, frozen=True):
    """Model files store these field names."""

    family: str
    """A key of `TASK_SPECS` and `FORMULATION_BUILDERS`."""
    task: SpecTable
    training: TrainingConfig

    @field_validator("task", mode="before")
    @classmethod
    def _parse_task(cls, task: Any, info: ValidationInfo) -> SpecTable:
        if isinstance(task, SpecTable):
            return task
        family = info.data["family"]
        if family not in TASK_SPECS:
            raise ValueError(f'The task family "{family}" is not one of {", ".join(TASK_SPECS)}.')
        return TASK_SPECS[family].model_validate(task if family == UNNESTED_FAMILY else task[family])

    @field_serializer("task")
    def _serialize_task(self, task: SpecTable) -> JsonObject:
        data = task.model_dump(mode="json")
        return data if self.family == UNNESTED_FAMILY else {self.family: data}

    def get_task[Spec: SpecTable](self, spec_class: type[Spec]) -> Spec:
        """`task`, narrowed to `spec_class`."""
        assert isinstance(self.task, spec_class), f'The task belongs to the family "{self.family}".'
        return self.task

    @property
    def formulation(self) -> Formulation:
        return _build_cached_formulation(self.model_dump_json())


@lru_cache(maxsize=8 * TASK_CACHE_SIZE)
def _build_cached_formulation(setup_json: str) -> Formulation:
    setup = TrainingSetup.model_validate_json(setup_json)
    return FORMULATION_BUILDERS[setup.family](setup.task, setup.training)
