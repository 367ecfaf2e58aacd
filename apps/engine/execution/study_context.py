"""A study's interface to its environment: unit execution, progress and the decision log."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from apps.engine.execution import work_units
from apps.engine.execution.records import ArrayRecord, JsonObject, KeyValueStore
from apps.engine.execution.work_units import WorkUnit, WorkUnitExecutor

MAX_CONCURRENT_SEARCHES = 32
"""Enough to fill a GPU's batches. More would only use more memory and disk space."""


@dataclass
class StudyProgress:
    """A study's live state. The study writes it; pages and the progress bar poll it."""

    activity: str = "Starting"
    spent: float = 0.0
    """Summed cost of the units that have finished."""
    expected: float = 0.0
    """Estimated cost of the whole study, revised as it goes."""
    live: JsonObject = field(default_factory=dict)
    """JSON for the progress page, such as the plans screened so far."""

    @property
    def fraction(self) -> float:
        return min(self.spent / self.expected, 0.99) if self.expected else 0.0


class DecisionLog(Protocol):
    """Stores decisions durably. Its methods are idempotent, since a resumed study repeats its calls."""

    def freeze_decision(self, name: str, decision: JsonObject, digest: str) -> JsonObject | None:
        """Store `decision` and its `digest`. The final test set is read only after this returns.

        Returns a different decision, frozen earlier under `name`, if the study must continue from that one.
        """

    def record_final_set_read(self, name: str) -> None:
        """Record that the final test set is about to be read for the decision `name`."""


class StudyContext:
    def __init__(
        self,
        executor: WorkUnitExecutor,
        store: KeyValueStore,
        decision_log: DecisionLog | None = None,
        uploads: Mapping[str, bytes] | None = None,
    ) -> None:
        self.executor = executor
        self.store = store
        self.decision_log = decision_log
        self.uploads = uploads or {}
        self.progress = StudyProgress()
        self.checkpoints_runs = False
        """Whether a finished run's result replaces its units. The store must then serve one experiment."""
        self.max_concurrent_searches = MAX_CONCURRENT_SEARCHES
        self._unit_futures: dict[str, asyncio.Future[ArrayRecord]] = {}
        self._reference_counts: Counter[str] = Counter()

    async def run_unit(self, unit: WorkUnit) -> ArrayRecord:
        """Return the record of `unit`, executing it only if it is neither requested already nor stored."""
        if unit.key not in self._unit_futures:
            self._unit_futures[unit.key] = asyncio.ensure_future(self._load_or_execute_unit(unit))
        return await asyncio.shield(self._unit_futures[unit.key])

    def load_unit_state(self, key: str) -> ArrayRecord:
        """The `WorkUnitResult.state` of the completed unit `key`."""
        return work_units.load_required_record(self.store, work_units.build_state_key(key))

    def retain_unit(self, key: str) -> None:
        self._reference_counts[key] += 1

    def release_unit(self, key: str) -> None:
        """Undo one `retain_unit`. The last release deletes the result, which a later request recomputes."""
        self._reference_counts[key] -= 1
        if self._reference_counts[key] == 0:
            del self._reference_counts[key], self._unit_futures[key]
            for stored_key in (key, work_units.build_state_key(key), work_units.build_request_key(key)):
                self.store.delete_object(stored_key)

    async def _load_or_execute_unit(self, unit: WorkUnit) -> ArrayRecord:
        stored = work_units.load_result(self.store, unit.key)
        if stored is None:
            await self.executor.execute_unit(unit)
        self.progress.spent += unit.cost
        return stored.record if stored else work_units.load_required_record(self.store, unit.key)
