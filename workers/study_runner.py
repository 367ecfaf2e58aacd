"""Running a study and measuring its progress, without a database."""

import json
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass

from apps.engine.execution.records import JsonObject, KeyValueStore
from apps.engine.execution.study_context import MAX_CONCURRENT_SEARCHES, DecisionLog, StudyContext
from apps.engine.execution.work_units import (
    WorkUnit,
    WorkUnitError,
    WorkUnitExecutor,
    load_result,
    save_result,
)
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.base import InputValidationError
from apps.engine.studies.result import StudyOutput
from apps.engine.studies.study import estimate_runtime, run_study
from apps.experiments.outages import find_outage
from workers.remaining_time import RemainingTimeEstimator

logger = logging.getLogger(__name__)

REPORT_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class ProgressSnapshot:
    activity: str
    fraction: float
    seconds_left: float | None
    live: JsonObject


@dataclass(frozen=True)
class StudyInputs:
    spec_data: JsonObject
    uploads: Mapping[str, bytes]
    store: KeyValueStore
    cache: KeyValueStore


class StudyRunner:
    """Wraps `executor` to use the shared cache, and to count only the work that was not in the store."""

    def __init__(
        self, inputs: StudyInputs, executor: WorkUnitExecutor, decision_log: DecisionLog, core_count: int
    ) -> None:
        self.spec = validate_experiment(inputs.spec_data)
        self.executor, self.store, self.cache = executor, inputs.store, inputs.cache
        self.context = StudyContext(self, self.store, decision_log, inputs.uploads)
        self.context.checkpoints_runs = True
        # A search retains its units until it ends, and leaves cores idle between its rounds.
        self.context.max_concurrent_searches = min(max(2 * core_count - 1, 1), MAX_CONCURRENT_SEARCHES)
        self.estimate = estimate_runtime(self.spec)
        self.executed_cost = 0.0
        self.is_waiting = False
        """True while no unit has a core. That time is excluded from the measured throughput."""
        initial_seconds = max(self.estimate.compute_wall_seconds(core_count), 1e-3)
        self._time_estimator = RemainingTimeEstimator(initial_seconds)
        self._elapsed_seconds = 0.0
        self._snapshot_at = time.monotonic()

    async def execute_unit(self, unit: WorkUnit) -> None:
        if unit.job.cacheable and _copy_result(unit.key, self.cache, self.store):
            return
        await self.executor.execute_unit(unit)
        self.executed_cost += unit.cost
        if unit.job.cacheable:
            _copy_result(unit.key, self.store, self.cache)

    async def run_study(self) -> StudyOutput:
        return await run_study(self.spec, self.context)

    def capture_snapshot(self) -> ProgressSnapshot:
        """Thread-safe: the JSON encoder copies `live` without releasing the GIL."""
        progress, now = self.context.progress, time.monotonic()
        if not self.is_waiting:
            self._elapsed_seconds += now - self._snapshot_at
        self._snapshot_at = now
        total_work = max(progress.expected or self.estimate.work, 1e-3)
        seconds_left = self._time_estimator.estimate_remaining_seconds(
            run_seconds=self._elapsed_seconds,
            performed_work=self.executed_cost,
            remaining_work=max(total_work - progress.spent, 0.0),
            total_work=total_work,
            stage=progress.activity,
        )
        live = json.loads(json.dumps(progress.live))
        return ProgressSnapshot(progress.activity, progress.fraction, seconds_left, live)


def _copy_result(key: str, source: KeyValueStore, target: KeyValueStore) -> bool:
    result = load_result(source, key)
    if result:
        save_result(target, key, result)
    return result is not None


def describe_study_error(error: BaseException) -> str:
    """Return the failure message for `error` that the experiment's owner sees."""
    if isinstance(error, BaseExceptionGroup):
        return describe_study_error(error.exceptions[0])
    if isinstance(error, WorkUnitError | InputValidationError):
        return str(error)
    if outage := find_outage(error):
        return outage.message
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error.strerror or error}."
    if isinstance(error, MemoryError):
        return "The machine ran out of memory."
    logger.error("A study failed unexpectedly.", exc_info=error)
    return f"An unexpected error stopped the run: {type(error).__name__}: {error}"
