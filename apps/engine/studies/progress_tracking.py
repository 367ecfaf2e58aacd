"""The cost of each run, and the study's progress."""

import asyncio
from typing import Any

from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit
from apps.engine.sampling.training_job import TrainingJob, TrainingResult
from apps.engine.studies.reports import LiveProgress, RunCost

MAX_LIVE_CURVE_POINTS = 200
PUBLISH_INTERVAL_SECONDS = 0.2
PLANS_PER_PUBLISH_INTERVAL = 150
"""A longer table of plans is published proportionally less often."""


class CostCounter(StudyContext):
    """A view of `parent` that sums the cost of the distinct work units requested through it."""

    def __init__(self, parent: StudyContext) -> None:
        super().__init__(parent.executor, parent.store, parent.decision_log, parent.uploads)
        self.progress = parent.progress
        self.seconds = 0.0
        self.steps = 0
        self.stages: set[str | None] = set()
        self._parent = parent
        self._counted_keys: set[str] = set()

    @property
    def cost(self) -> RunCost:
        return RunCost(seconds=self.seconds, steps=self.steps, stages=len(self.stages))

    async def run_unit(self, unit: WorkUnit) -> ArrayRecord:
        record = await self._parent.run_unit(unit)
        if unit.key not in self._counted_keys:
            self._counted_keys.add(unit.key)
            self._record_unit_cost(unit, record)
        return record

    def report_training_phase(self, phase: str) -> None:
        """Show `phase` on the progress page, if the run is a single training."""
        if isinstance(self._parent, CostCounter):
            self._parent.report_training_phase(phase)

    def _record_unit_cost(self, unit: WorkUnit, record: ArrayRecord) -> None:
        self.seconds += record.attributes.get("seconds", unit.cost)
        if isinstance(unit.job, TrainingJob):
            self.steps += unit.job.stop - unit.job.start


class ProgressAggregator:
    """Combines the runs' trackers into `context.progress`."""

    def __init__(self, context: StudyContext) -> None:
        self.progress = context.progress
        self.active_trackers: dict[RunTracker, None] = {}
        self.run_count = 0
        self.distinct_fraction = 1.0
        """The fraction of the runs' summed work that remains once shared work units count once."""
        self._remaining_seconds = 0.0
        self._pending_update: asyncio.TimerHandle | None = None

    def add_remaining_seconds(self, seconds: float) -> None:
        self._remaining_seconds += seconds
        self.progress.expected = self.progress.spent + max(self._remaining_seconds, 0.0)

    def schedule_progress_update(self) -> None:
        """Publishing the table of plans whenever one finishes would take quadratic time."""
        if not self._pending_update:
            plan_count = len(self.progress.live.get("plans", ()))
            delay = PUBLISH_INTERVAL_SECONDS * max(1, plan_count / PLANS_PER_PUBLISH_INTERVAL)
            self._pending_update = asyncio.get_running_loop().call_later(delay, self.publish_progress)

    def publish_progress(self) -> None:
        if self._pending_update:
            self._pending_update.cancel()
            self._pending_update = None
        if self.active_trackers:
            live = next(iter(self.active_trackers)).live
        else:
            live = LiveProgress(phase="Writing the report" if self.run_count else "Solving the reference")
        live.finished, live.total = self.run_count - len(self.active_trackers), self.run_count
        self.progress.live = live.model_dump(mode="json")
        suffix = f" ({live.finished} of {live.total} runs done)" if live.total > 1 else ""
        self.progress.activity = live.phase + suffix


class RunTracker(CostCounter):
    """The progress of one method on one task and seed."""

    def __init__(
        self,
        aggregator: ProgressAggregator,
        task: str,
        seed: int,
        expected_seconds: float,
        scope: StudyContext,
    ) -> None:
        super().__init__(scope)
        self.live = LiveProgress(task=task, seed=seed, phase="Training")
        self.follows_loss = False
        self._aggregator = aggregator
        self._curve: list[tuple[int, float]] = []
        self._remaining_seconds = 0.0
        aggregator.active_trackers[self] = None
        aggregator.run_count += 1
        self.add_expected_seconds(expected_seconds)

    def add_expected_seconds(self, seconds: float) -> None:
        change = max(self._remaining_seconds + seconds, 0.0) - max(self._remaining_seconds, 0.0)
        self._remaining_seconds += seconds
        self._aggregator.add_remaining_seconds(change * self._aggregator.distinct_fraction)

    def update_live_progress(self, **changes: Any) -> None:
        self.live = self.live.model_copy(update=changes)
        if self._is_displayed:
            self._aggregator.schedule_progress_update()

    def set_phase(self, phase: str) -> None:
        self.live.phase = phase
        if self._is_displayed:
            self._aggregator.publish_progress()

    def report_training_phase(self, phase: str) -> None:
        if self.follows_loss:
            self.set_phase(phase)

    def mark_finished(self) -> None:
        """Calling it again has no effect."""
        self.add_expected_seconds(-self._remaining_seconds)
        self._aggregator.active_trackers.pop(self, None)
        self._aggregator.schedule_progress_update()

    @property
    def _is_displayed(self) -> bool:
        return next(iter(self._aggregator.active_trackers), None) is self

    def _record_unit_cost(self, unit: WorkUnit, record: ArrayRecord) -> None:
        super()._record_unit_cost(unit, record)
        self.add_expected_seconds(-unit.cost)
        if not self.follows_loss or not isinstance(unit.job, TrainingJob):
            return
        result = TrainingResult.from_record(record)
        if not result.diverged:
            steps, losses = result.curves["step"].tolist(), result.curves["loss"].tolist()
            # After a warm start, the next training begins at step 0 again.
            self._curve = [point for point in self._curve if point[0] < steps[0]]
            self._curve += zip(steps, losses, strict=True)
            self.update_live_progress(curve=self._curve[:: len(self._curve) // MAX_LIVE_CURVE_POINTS + 1])
