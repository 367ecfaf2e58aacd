"""A worker's event loop. It is the only thread that claims and completes work, and does no file I/O."""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from queue import Empty, SimpleQueue

from django import db
from django.conf import settings
from django.db.models import Q

from apps.experiments.models import DeviceQueue, ExecutionStatus, Experiment, UnitTicket, Worker
from apps.experiments.outages import find_outage
from apps.experiments.progress import get_queue_capacity
from workers import claims, recovery
from workers.preemption import SlotStack
from workers.slot import ComputeSlot
from workers.study_messages import UnitsFinishedMessage
from workers.study_supervisor import StudySupervisor

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.1
"""For tickets that other workers change, and for submissions without Redis. Local events wake the loop."""
FAST_POLL_INTERVAL_SECONDS = 0.02
"""For the first second after a slot becomes idle, when more units are likely to follow."""
RECONCILE_INTERVAL_SECONDS = 0.5
"""For cancellations, and for submissions whose Celery message was lost."""
SHORT_EXPERIMENT_WORK_FRACTION = 0.25
"""An experiment starts immediately if its `work` is below this fraction of each claimed experiment's."""


class WorkDispatcher:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.stacks = [SlotStack(worker.device, self.wake_loop) for _ in range(worker.slots)]
        self.supervisors: dict[int, StudySupervisor] = {}
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._queues = [worker.queue]
        self._next_reconciliation_at = 0.0
        self._has_running_experiments = False
        self._stopping = False
        self._queued_count = 0
        self._next_queue_poll_at = 0.0
        self._recorded_suspended_ids: set[int] = set()

    @property
    def slots(self) -> list[ComputeSlot]:
        return [slot for stack in self.stacks for slot in stack.slots]

    def wake_loop(self) -> None:
        self._wakeups.put(None)

    def request_reconciliation(self) -> None:
        self._next_reconciliation_at = 0.0
        self.wake_loop()

    def request_shutdown(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True
        self.wake_loop()

    def run_loop(self) -> None:
        try:
            while not self._stopping:
                self._wait_and_run_iteration()
        finally:
            for supervisor in self.supervisors.values():
                supervisor.stop_study()
            for slot in self.slots:
                slot.close_processes()

    def _wait_and_run_iteration(self) -> None:
        if any(slot.batch is None and slot.idle_seconds < 1 for slot in self.slots):
            timeout = FAST_POLL_INTERVAL_SECONDS
        elif self._has_running_experiments or not settings.REDIS_URL:
            timeout = POLL_INTERVAL_SECONDS
        else:
            timeout = RECONCILE_INTERVAL_SECONDS
        with suppress(Empty):
            self._wakeups.get(timeout=timeout)
            while True:
                self._wakeups.get_nowait()
        try:
            if not self._stopping:
                self.run_iteration()
        except db.Error as error:
            logger.warning("Waiting for the database. %s", find_outage(error) or error)
            for stack in self.stacks:
                stack.resume_top_slot()
            db.connection.close()
            time.sleep(1)

    def run_iteration(self) -> None:
        for slot in self.slots:
            slot.record_batch_result()
        for experiment_id, supervisor in list(self.supervisors.items()):
            supervisor.process_messages()
            if supervisor.is_stopped:
                del self.supervisors[experiment_id]
                self._next_reconciliation_at = 0.0
        if not settings.REDIS_URL:
            self._poll_for_submissions()
        is_reconciliation_due = time.monotonic() >= self._next_reconciliation_at
        if is_reconciliation_due:
            self._next_reconciliation_at = time.monotonic() + RECONCILE_INTERVAL_SECONDS
            self._reconcile_claims()
        if self._has_running_experiments:
            self._collect_finished_tickets()
            self._fill_slots()
            self._preempt_long_batches()
        if is_reconciliation_due:
            self._start_next_experiment()
            for stack in self.stacks:
                stack.close_idle_spare_slot()

    def _poll_for_submissions(self) -> None:
        """Without a broker, reconcile as soon as the queue grows. This check is one query."""
        if time.monotonic() < self._next_queue_poll_at:
            return
        self._next_queue_poll_at = time.monotonic() + POLL_INTERVAL_SECONDS
        queued_count = Experiment.all_objects.filter(status=ExecutionStatus.QUEUED).count()
        if queued_count > self._queued_count:
            self._next_reconciliation_at = 0.0
        self._queued_count = queued_count

    def _reconcile_claims(self) -> None:
        """Stop local work whose claim the database no longer has, and requeue claims without local work."""
        self._queues = claims.get_served_queues(self.worker)
        running = Experiment.objects.filter(status=ExecutionStatus.RUNNING, command_line=False)
        rows = list(running.values_list("pk", "attempt", "worker"))
        self._has_running_experiments = bool(rows)
        claimed_attempts = {pk: attempt for pk, attempt, worker_id in rows if worker_id == self.worker.pk}
        for experiment_id, supervisor in list(self.supervisors.items()):
            if claimed_attempts.get(experiment_id) != supervisor.attempt.number:
                self.supervisors.pop(experiment_id).stop_study()

        tickets = UnitTicket.objects.filter(worker=self.worker)
        ticket_claims = set(tickets.values_list("pk", "attempt"))
        self._record_suspensions()
        for slot in self.slots:
            if slot.batch is None:
                continue
            batch_claims = {(ticket.pk, ticket.attempt) for ticket in slot.batch.tickets}
            if batch_claims.isdisjoint(ticket_claims):
                slot.abort_batch()
            ticket_claims -= batch_claims
        # A claim can commit although the connection drops before the response.
        orphaned_ids = claimed_attempts.keys() - self.supervisors.keys()
        if orphaned_ids or ticket_claims:
            orphaned_tickets = tickets.filter(pk__in=[pk for pk, _ in ticket_claims])
            recovery.requeue_work(running.filter(pk__in=orphaned_ids, worker=self.worker), orphaned_tickets)

    def _record_suspensions(self) -> None:
        """Update `UnitTicket.suspended`, from which `Experiment.waiting` is derived."""
        batches = [slot.batch for slot in self.slots if slot.batch and slot.clock.suspended]
        suspended_ids = {ticket.pk for batch in batches for ticket in batch.tickets}
        if suspended_ids != self._recorded_suspended_ids:
            tickets = UnitTicket.objects.filter(worker=self.worker)
            tickets.update(suspended=Q(pk__in=suspended_ids) if suspended_ids else False)
            self._recorded_suspended_ids = suspended_ids

    def _collect_finished_tickets(self) -> None:
        """Notify each study of its finished units, on any worker, and delete their tickets."""
        if not self.supervisors:
            return
        finished_tickets = UnitTicket.objects.filter(
            experiment__in=self.supervisors,
            experiment__worker=self.worker,
            status__in=[ExecutionStatus.DONE, ExecutionStatus.FAILED],
        )
        rows = list(finished_tickets.values_list("pk", "experiment", "key", "failure"))
        if not rows:
            return
        failures: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for _, experiment_id, key, failure in rows:
            failures[experiment_id][key] = failure
        for experiment_id, error_messages in failures.items():
            self.supervisors[experiment_id].send_message(UnitsFinishedMessage(error_messages))
        finished_tickets.filter(pk__in=[row[0] for row in rows]).delete()

    def _fill_slots(self) -> None:
        for stack in self.stacks:
            if stack.top_slot:
                continue
            slot = stack.base_slot
            reserved_id = slot.reserved_experiment_id
            if batch := claims.claim_units(self.worker, self._queues, slot.capacity, reserved_id):
                slot.start_batch(batch)
            elif reserved_id is None:
                return

    def _preempt_long_batches(self) -> None:
        """Run short batches in place of long ones while no core is free; otherwise resume the long ones."""
        limits = {stack: stack.compute_preemption_limit() for stack in self.stacks}
        no_core_is_free = all(stack.top_slot for stack in self.stacks)
        capacity = self.stacks[0].base_slot.capacity
        # After a claim fails, a stack with the same experiments and a lower limit need not query again.
        exhausted_id_sets: list[set[int]] = []
        for stack in sorted(self.stacks, key=limits.__getitem__, reverse=True):
            experiment_ids = stack.experiment_ids
            if no_core_is_free and limits[stack] and experiment_ids not in exhausted_id_sets:
                batch = claims.claim_short_units(
                    self.worker, self._queues, capacity, limits[stack], experiment_ids
                )
                if batch:
                    stack.preempt_top_slot(batch)
                    continue
                exhausted_id_sets.append(experiment_ids)
            stack.resume_top_slot()

    def _start_next_experiment(self) -> None:
        """Claim a queued experiment if there is spare capacity, or if it is much shorter than all others."""
        work_estimates = [supervisor.attempt.experiment.work for supervisor in self.supervisors.values()]
        has_idle_slot = any(stack.top_slot is None for stack in self.stacks)
        if len(work_estimates) < 2 or (has_idle_slot and len(work_estimates) <= len(self.stacks)):
            experiment_id = claims.find_oldest_queued_experiment(self._queues)
        else:
            max_work = SHORT_EXPERIMENT_WORK_FRACTION * min(work_estimates)
            experiment_id = claims.find_shortest_queued_experiment(self._queues, max_work)
        if experiment_id is None or experiment_id in self.supervisors:
            return
        if attempt := claims.claim_experiment(experiment_id, self.worker):
            logger.info("Experiment %s is starting.", experiment_id)
            core_count = get_queue_capacity(attempt.experiment.queue).core_count or 1
            on_gpu = self.worker.queue == DeviceQueue.GPU
            self.supervisors[experiment_id] = StudySupervisor(attempt, core_count, on_gpu, self.wake_loop)
            self._has_running_experiments = True
        self._next_reconciliation_at = time.monotonic() + POLL_INTERVAL_SECONDS
