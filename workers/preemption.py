"""Preempting a long batch of units, whatever its job, so that a much shorter one can use its core or GPU.

The long batch's processes are stopped by a signal and keep their memory, so its result is unchanged.
"""

from collections.abc import Callable

from workers.claims import TicketBatch
from workers.slot import ComputeSlot

LONG_BATCH_SECONDS = 8.0
"""A batch that has run this long can be preempted. An ordinary unit of training ends sooner."""
MAX_COST_FRACTION = 0.25
"""Limits a preempting batch's cost relative to the preempted one's, which also bounds their memory."""
SPARE_SLOT_IDLE_TIMEOUT_SECONDS = 30.0
"""An extra process is closed after this long without work."""


class SlotStack:
    """One core or GPU. Only the topmost busy slot computes; the busy slots below it are suspended."""

    def __init__(self, device: str, wake_dispatcher: Callable[[], None]) -> None:
        self.base_slot = ComputeSlot(device, wake_dispatcher)
        self.slots = [self.base_slot]

    @property
    def top_slot(self) -> ComputeSlot | None:
        return next((slot for slot in reversed(self.slots) if slot.batch), None)

    @property
    def experiment_ids(self) -> set[int]:
        return {slot.batch.experiment_id for slot in self.slots if slot.batch}

    def compute_preemption_limit(self) -> float:
        """Return the maximum cost of a batch that may preempt `top_slot` now, or 0 if none may."""
        top_slot = self.top_slot
        if top_slot is None or top_slot.batch is None:
            return 0.0
        top_slot.clock.update_elapsed_time()
        if top_slot.clock.run_seconds < LONG_BATCH_SECONDS or top_slot.clock.credit_seconds <= 0:
            return 0.0
        return MAX_COST_FRACTION * max(top_slot.batch.cost, top_slot.clock.run_seconds)

    def preempt_top_slot(self, batch: TicketBatch) -> None:
        top_slot = self.top_slot
        assert top_slot
        top_slot.set_suspended(True)
        index = self.slots.index(top_slot) + 1
        if index == len(self.slots):
            self.slots.append(ComputeSlot(top_slot.device, top_slot.wake_dispatcher, process_count=1))
        self.slots[index].start_batch(batch)

    def resume_top_slot(self) -> None:
        if top_slot := self.top_slot:
            top_slot.set_suspended(False)

    def close_idle_spare_slot(self) -> None:
        spare_slot = self.slots[-1]
        if spare_slot is self.base_slot or spare_slot.batch:
            return
        if spare_slot.idle_seconds > SPARE_SLOT_IDLE_TIMEOUT_SECONDS:
            self.slots.pop().close_processes()
