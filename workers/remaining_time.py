"""Estimating a running study's remaining wall time."""

from math import inf

PRIOR_SECONDS = 5.0
"""The initial estimate weighs as much as this many seconds of measured throughput."""
REVISION_FACTOR = 1.5
REVISION_TOLERANCE_SECONDS = 5.0
"""Within a stage, the time left rises only to correct an error above this factor plus these seconds."""


class RemainingTimeEstimator:
    """Counts down between finished units, and pauses while the estimate is slightly above the shown time."""

    def __init__(self, initial_seconds: float) -> None:
        self.initial_seconds = initial_seconds
        self._completed_work = self._measured_seconds = 0.0
        self._stage = ""
        self._displayed_seconds = inf

    def estimate_remaining_seconds(
        self, run_seconds: float, performed_work: float, remaining_work: float, total_work: float, stage: str
    ) -> float | None:
        """Return None once the running units have exceeded the whole estimate. Work is in core-seconds."""
        if performed_work != self._completed_work:
            # Throughput is measured only when a unit ends. In between it would fall, and the time left rise.
            self._completed_work, self._measured_seconds = performed_work, run_seconds
        prior_work = PRIOR_SECONDS * total_work / self.initial_seconds
        throughput = (performed_work + prior_work) / (self._measured_seconds + PRIOR_SECONDS)
        seconds_left = remaining_work / throughput - (run_seconds - self._measured_seconds)
        if seconds_left < -REVISION_TOLERANCE_SECONDS:
            self._displayed_seconds = inf
            return None
        needs_revision = seconds_left > REVISION_FACTOR * self._displayed_seconds + REVISION_TOLERANCE_SECONDS
        if stage != self._stage or needs_revision or seconds_left < self._displayed_seconds:
            self._stage, self._displayed_seconds = stage, max(seconds_left, 1.0)
        return self._displayed_seconds
