"""Replacing the units of a finished run with its result, so that disk use does not grow with the runs."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from apps.engine.execution import work_units
from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.serialization import ArrayField, RecordModel
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit, WorkUnitResult


@dataclass(frozen=True)
class RunResult:
    data: Any
    """The run's part of the experiment's report, as JSON."""
    files: dict[str, ArrayRecord] = field(default_factory=dict)
    is_final: bool = True
    """False if a retry should repeat a part of the run, which then keeps its units."""


class _RunCheckpoint(RecordModel):
    data_json: str
    """Text, since a record sorts the keys of JSON objects."""
    files: list[tuple[str, ArrayField]]
    cost: float


class RunScope(StudyContext):
    """A view of a context that retains every unit requested through it until the run ends.

    Runs that share most of their units, such as a comparison's methods on one task and seed, share a scope.
    """

    def __init__(self, parent: StudyContext, *identity: str | int) -> None:
        """`identity` is unique among the runs of the experiment."""
        super().__init__(parent.executor, parent.store, parent.decision_log, parent.uploads)
        self.progress = parent.progress
        self._parent = parent
        self._identity = identity
        self._unit_costs: dict[str, float] = {}

    async def run_unit(self, unit: WorkUnit) -> ArrayRecord:
        if unit.key not in self._unit_costs:
            self._unit_costs[unit.key] = unit.cost
            self._parent.retain_unit(unit.key)
        return await self._parent.run_unit(unit)

    async def restore_or_compute_result(
        self, compute_result: Callable[[], Awaitable[RunResult]]
    ) -> RunResult:
        """Load the checkpoint of this code version, or compute and store the result and release the units."""
        if not self._parent.checkpoints_runs:
            return await compute_result()
        checkpoint_key = "run-" + work_units.compute_key(
            json.dumps([work_units.describe_code_version(), self._identity]).encode()
        )
        result = self._load_checkpoint(checkpoint_key)
        if result is None:
            result = await compute_result()
            if result.is_final:
                self._save_checkpoint(checkpoint_key, result)
                for key in self._unit_costs:
                    self._parent.release_unit(key)
        return result

    def _save_checkpoint(self, key: str, result: RunResult) -> None:
        checkpoint = _RunCheckpoint(
            data_json=json.dumps(result.data),
            files=[(name, np.frombuffer(file.to_bytes(), np.uint8)) for name, file in result.files.items()],
            cost=sum(self._unit_costs.values()),
        )
        work_units.save_result(self.store, key, WorkUnitResult(ArrayRecord(), checkpoint.to_record()))

    def _load_checkpoint(self, key: str) -> RunResult | None:
        stored = work_units.load_result(self.store, key)
        if stored is None:
            return None
        checkpoint = _RunCheckpoint.from_record(stored.state)
        self.progress.spent += checkpoint.cost
        files = {name: ArrayRecord.from_bytes(data.tobytes()) for name, data in checkpoint.files}
        return RunResult(json.loads(checkpoint.data_json), files)
