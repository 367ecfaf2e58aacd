"""The executor for scripts and tests."""

from dataclasses import dataclass

from apps.engine.execution.records import KeyValueStore
from apps.engine.execution.work_units import WorkUnit, WorkUnitError


@dataclass(frozen=True)
class InlineExecutor:
    """Executes each unit in this process. The first unit imports torch."""

    store: KeyValueStore
    device: str = "cpu"

    async def execute_unit(self, unit: WorkUnit) -> None:
        from apps.engine.compute.jobs import execute_units

        failures = execute_units([unit.to_serialized_unit()], self.store, self.device)
        if failures:
            raise WorkUnitError(failures[unit.key])
