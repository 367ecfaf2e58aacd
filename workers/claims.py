"""Scheduling of experiments and their units. Each claim is one conditional update."""

from bisect import bisect
from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, inf
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, Min, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce, Now

from apps import __version__
from apps.experiments.models import DeviceQueue, ExecutionStatus, Experiment, UnitTicket, Worker
from workers.environment import describe_environment, extend_history
from workers.experiment_attempt import ExperimentAttempt, get_package_versions

MAX_CPU_BATCH_SIZE = 16
MAX_CPU_BATCH_SECONDS = 0.05
"""A core claims cheap units in batches, because a claim takes about as long as one of them."""
MAX_SHARE_DEFICIT_SECONDS = 12.0
"""Bounds how far an experiment's `share` can lag, so that it cannot monopolize the slots after idling."""


@dataclass(frozen=True)
class TicketBatch:
    experiment_id: int
    tickets: list[UnitTicket]

    @property
    def cost(self) -> float:
        return sum(ticket.cost for ticket in self.tickets)


def get_served_queues(worker: Worker) -> list[str]:
    if worker.queue == DeviceQueue.GPU or Worker.objects.count_alive_gpus():
        return [worker.queue]
    return [DeviceQueue.CPU, DeviceQueue.GPU]


def find_oldest_queued_experiment(queues: list[str]) -> int | None:
    """FIFO, except that owners with no running experiment have priority."""
    queued_ids = _filter_queued_experiments(queues).order_by("pk").values_list("pk", flat=True)
    running = Experiment.objects.filter(status=ExecutionStatus.RUNNING, owner__isnull=False)
    return queued_ids.exclude(owner__in=running.values("owner")).first() or queued_ids.first()


def find_shortest_queued_experiment(queues: list[str], max_work: float) -> int | None:
    experiments = _filter_queued_experiments(queues).filter(work__lt=max_work)
    return experiments.order_by("work", "pk").values_list("pk", flat=True).first()


def _filter_queued_experiments(queues: list[str]) -> QuerySet[Experiment]:
    return Experiment.objects.filter(status=ExecutionStatus.QUEUED, queue__in=queues)


@transaction.atomic
def claim_experiment(experiment_id: int, worker: Worker) -> ExperimentAttempt | None:
    running = Experiment.objects.filter(status=ExecutionStatus.RUNNING, command_line=False)
    claimed_count = Experiment.objects.filter(pk=experiment_id, status=ExecutionStatus.QUEUED).update(
        status=ExecutionStatus.RUNNING,
        worker=worker,
        attempt=F("attempt") + 1,
        started_at=Coalesce("started_at", Now()),
        share=running.aggregate(Min("share"))["share__min"] or 0,
        waiting=False,
        command_line=False,
    )
    if not claimed_count:
        return None
    experiment = Experiment.objects.get(pk=experiment_id)
    history = extend_history(experiment.environments, experiment.versions, describe_environment())
    experiment.environments, experiment.versions = history, get_package_versions()
    experiment.save(update_fields=["environments", "versions"])
    # The resumed study reads the store, where a result may have been corrupted since its ticket ended.
    experiment.tickets.filter(status__in=[ExecutionStatus.DONE, ExecutionStatus.FAILED]).delete()
    return ExperimentAttempt(experiment)


def claim_units(
    worker: Worker, queues: list[str], capacity: int, reserved_experiment_id: int | None
) -> TicketBatch | None:
    """Claim up to `capacity` ready units of the running experiment with the lowest `share`.

    If `reserved_experiment_id` has the lowest `share` and no ready unit yet, claim nothing. Otherwise a
    short experiment would queue behind a long unit at each of its steps.
    """
    experiments = _list_claimable_experiments(queues, reserved_experiment_id)
    if not experiments:
        return None
    min_share = experiments[-1].share - MAX_SHARE_DEFICIT_SECONDS
    return _claim_batch(worker, experiments[0], capacity, min_share)


def claim_short_units(
    worker: Worker, queues: list[str], capacity: int, max_cost: float, excluded_ids: Collection[int]
) -> TicketBatch | None:
    """As `claim_units`, among the experiments whose next batch costs at most `max_cost`."""
    for experiment in _list_claimable_experiments(queues):
        if experiment.pk in excluded_ids:
            continue
        if batch := _claim_batch(worker, experiment, capacity, max_cost=max_cost):
            return batch
    return None


def _list_claimable_experiments(queues: list[str], reserved_id: int | None = None) -> list[Experiment]:
    """Return this release's running experiments with ready tickets or `reserved_id`, lowest `share` first."""
    ready = UnitTicket.objects.filter(status=ExecutionStatus.QUEUED, experiment=OuterRef("pk"))
    running = Experiment.objects.filter(status=ExecutionStatus.RUNNING, queue__in=queues, command_line=False)
    claimable = running.filter(Exists(ready) | Q(pk=reserved_id)).order_by("share", "-pk")
    rows = claimable.only("versions", "share", "device", "environments")
    return [row for row in rows if row.versions.get("pinnweb", __version__) == __version__]


def _claim_batch(
    worker: Worker, experiment: Experiment, capacity: int, min_share: float = 0.0, max_cost: float = inf
) -> TicketBatch | None:
    with transaction.atomic():
        ready = UnitTicket.objects.filter(status=ExecutionStatus.QUEUED, experiment=experiment.pk)
        ready_tickets = ready.order_by("pk").select_for_update(skip_locked=True)
        if capacity > 1:
            tickets = list(ready_tickets[: min(_compute_gpu_batch_size(experiment), capacity)])
        else:
            tickets = _select_cpu_tickets(ready_tickets)
        batch = TicketBatch(experiment.pk, tickets)
        if not tickets or batch.cost > max_cost:
            return None
        UnitTicket.objects.filter(pk__in=[ticket.pk for ticket in tickets]).update(
            status=ExecutionStatus.RUNNING, worker=worker, attempt=F("attempt") + 1, suspended=False
        )
    for ticket in tickets:
        ticket.attempt += 1
    changes: dict[str, Any] = {"share": F("share") + max(min_share - experiment.share, 0) + batch.cost}
    # Written only when they change, so that a concurrent claim by another worker does not undo the change.
    devices = experiment.device.split(", ")
    if worker.device not in devices:
        changes["device"] = ", ".join([*filter(None, devices), worker.device])[:200]
    history = extend_history(experiment.environments, describe_environment())
    if history != experiment.environments:
        changes["environments"] = history
    Experiment.objects.filter(pk=experiment.pk).update(**changes)
    return batch


def _select_cpu_tickets(ready_tickets: QuerySet[UnitTicket]) -> list[UnitTicket]:
    tickets = list(ready_tickets[:MAX_CPU_BATCH_SIZE])
    cumulative_costs = list(accumulate(ticket.cost for ticket in tickets))
    return tickets[: max(bisect(cumulative_costs, MAX_CPU_BATCH_SECONDS), 1)]


def _compute_gpu_batch_size(experiment: Experiment) -> int:
    """Divide the active tickets of `experiment` equally among the live GPUs."""
    ticket_count = experiment.tickets.filter(status__in=ExecutionStatus.ACTIVE).count()
    return ceil(ticket_count / max(Worker.objects.count_alive_gpus(), 1))


def filter_claimed_tickets(tickets: list[UnitTicket]) -> QuerySet[UnitTicket]:
    """Fencing: select the `tickets` that are still running with the `attempt` of their claim."""
    claims = Q(pk__in=[])
    for attempt in {ticket.attempt for ticket in tickets}:
        claims |= Q(attempt=attempt, pk__in=[ticket.pk for ticket in tickets if ticket.attempt == attempt])
    return UnitTicket.objects.filter(claims, status=ExecutionStatus.RUNNING)
