"""One core or GPU: its persistent compute processes, and the batch of units that they execute."""

import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from apps.engine.execution.compute_process import ProcessExitedError
from apps.engine.execution.process_group import ComputeProcessGroup
from apps.engine.execution.records import CorruptRecordError
from apps.engine.execution.work_units import SerializedUnit, WorkUnitError, build_request_key, load_result
from apps.experiments import storage
from apps.experiments.models import ExecutionStatus
from workers import recovery
from workers.claims import TicketBatch, filter_claimed_tickets
from workers.study_runner import describe_study_error

SLOT_RESERVATION_SECONDS = 0.15
MAX_CREDIT_SECONDS = 10.0
"""Bounds how long a preempted batch stays suspended, and how long it then runs without yielding."""


class BatchClock:
    """A batch's `run_seconds`, and its `credit_seconds`: run time minus suspended time, clamped."""

    def __init__(self) -> None:
        self.suspended = False
        self.run_seconds = 0.0
        self.credit_seconds = 0.0
        self._updated_at = time.monotonic()

    def update_elapsed_time(self) -> None:
        now = time.monotonic()
        elapsed_seconds, self._updated_at = now - self._updated_at, now
        if self.suspended:
            self.credit_seconds = max(self.credit_seconds - elapsed_seconds, -MAX_CREDIT_SECONDS)
        else:
            self.run_seconds += elapsed_seconds
            self.credit_seconds = min(self.credit_seconds + elapsed_seconds, MAX_CREDIT_SECONDS)


class ComputeSlot:
    def __init__(
        self, device: str, wake_dispatcher: Callable[[], None], process_count: int | None = None
    ) -> None:
        self.device, self.wake_dispatcher = device, wake_dispatcher
        self.process_group = ComputeProcessGroup(device, process_count)
        self.capacity = self.process_group.capacity
        self.batch: TicketBatch | None = None
        self.clock = BatchClock()
        self._thread = ThreadPoolExecutor(1)
        self._future: Future[dict[str, str]] = Future()
        self._last_experiment_id: int | None = None
        self._last_finished_at = 0.0

    @property
    def reserved_experiment_id(self) -> int | None:
        """The experiment of the last batch, for `SLOT_RESERVATION_SECONDS`: it may submit more units."""
        return self._last_experiment_id if self.idle_seconds < SLOT_RESERVATION_SECONDS else None

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_finished_at

    def start_batch(self, batch: TicketBatch) -> None:
        self.batch, self.clock = batch, BatchClock()
        self._future = self._thread.submit(self._execute_batch, self.process_group, batch)
        self._future.add_done_callback(lambda _: self.wake_dispatcher())

    def set_suspended(self, suspended: bool) -> None:
        if suspended != self.clock.suspended:
            self.clock.update_elapsed_time()
            self.clock.suspended = suspended
            self.process_group.send_signal(signal.SIGSTOP if suspended else signal.SIGCONT)

    def close_processes(self) -> None:
        self.batch = None
        self.process_group.kill_processes()
        self._thread.submit(self.process_group.close)

    def abort_batch(self) -> None:
        """Kill the compute processes, and start their replacements."""
        self.close_processes()
        self.process_group = ComputeProcessGroup(self.device, len(self.process_group.processes))

    def record_batch_result(self) -> None:
        """Record the batch if it has ended. After a database error, call again."""
        if self.batch is None or not self._future.done():
            return
        self.set_suspended(False)  # The batch may have ended just as it was suspended.
        tickets, error = self.batch.tickets, self._future.exception()
        if isinstance(error, ProcessExitedError):
            recovery.interrupt_tickets(filter_claimed_tickets(tickets), str(error))
            self.abort_batch()
            return
        if error:
            failures = dict.fromkeys([ticket.key for ticket in tickets], describe_study_error(error))
        else:
            failures = self._future.result()
        for ticket in tickets:
            if ticket.key in failures:
                claimed = filter_claimed_tickets([ticket])
                claimed.update(status=ExecutionStatus.FAILED, failure=failures[ticket.key], worker=None)
        filter_claimed_tickets(tickets).update(status=ExecutionStatus.DONE, worker=None)
        self._last_experiment_id, self._last_finished_at = self.batch.experiment_id, time.monotonic()
        self.batch = None

    def _execute_batch(self, process_group: ComputeProcessGroup, batch: TicketBatch) -> dict[str, str]:
        store = storage.open_unit_store(batch.experiment_id)
        try:
            requests = (store.read_object(build_request_key(ticket.key)) for ticket in batch.tickets)
            units = [SerializedUnit.from_bytes(request or b"") for request in requests]
        except CorruptRecordError:
            raise WorkUnitError("A queued work unit is missing or corrupt. A retry recreates it.") from None
        # A worker that lost its lease may have stored results without completing their tickets.
        units = [unit for unit in units if not load_result(store, unit.key)]
        return process_group.execute_units(units, store) if units and self.batch is batch else {}
