"""Requeuing interrupted work, and failing work that exceeds `MAX_INTERRUPTIONS`."""

from uuid import UUID

from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now

from apps.experiments.models import ExecutionStatus, Experiment, UnitTicket, Worker

MAX_INTERRUPTIONS = 3
"""Consecutive interruptions without progress. A unit or study that has more probably causes them."""

WORKER_UNRESPONSIVE_MESSAGE = "The experiment's worker stopped responding. See that worker's log."
COMMAND_KILLED_MESSAGE = "The experiment's `pinnweb run` process was killed."


def _describe_failure(cause: str, max_interruptions: int) -> str:
    if not max_interruptions:
        return cause
    return f"{cause} The work was interrupted {max_interruptions + 1} times with no progress in between."


@transaction.atomic
def interrupt_experiments(
    experiments: QuerySet[Experiment], cause: str, max_interruptions: int = MAX_INTERRUPTIONS
) -> None:
    release_fields = {"worker": None, "seconds_left": None}
    failed_ids = list(experiments.filter(interruptions__gte=max_interruptions).values_list("pk", flat=True))
    failure = _describe_failure(cause, max_interruptions)
    experiments.filter(pk__in=failed_ids).update(
        status=ExecutionStatus.FAILED, failure=failure, finished_at=Now(), **release_fields
    )
    UnitTicket.objects.filter(experiment__in=failed_ids, experiment__status=ExecutionStatus.FAILED).delete()
    experiments.update(status=ExecutionStatus.QUEUED, interruptions=F("interruptions") + 1, **release_fields)


@transaction.atomic
def interrupt_tickets(tickets: QuerySet[UnitTicket], cause: str) -> None:
    tickets.filter(interruptions__gte=MAX_INTERRUPTIONS).update(
        status=ExecutionStatus.FAILED, failure=_describe_failure(cause, MAX_INTERRUPTIONS), worker=None
    )
    tickets.update(status=ExecutionStatus.QUEUED, interruptions=F("interruptions") + 1, worker=None)


@transaction.atomic
def requeue_work(experiments: QuerySet[Experiment], tickets: QuerySet[UnitTicket]) -> None:
    """Requeue `experiments` and `tickets` without incrementing `interruptions`."""
    running = experiments.filter(status=ExecutionStatus.RUNNING)
    running.update(status=ExecutionStatus.QUEUED, worker=None, seconds_left=None)
    tickets.filter(status=ExecutionStatus.RUNNING).update(status=ExecutionStatus.QUEUED, worker=None)


def deregister_worker(worker_id: UUID) -> None:
    experiments = Experiment.objects.filter(worker=worker_id, command_line=False)
    requeue_work(experiments, UnitTicket.objects.filter(worker=worker_id))
    Worker.objects.filter(pk=worker_id).delete()


def reclaim_expired_leases() -> None:
    """Delete the workers whose lease has expired, and interrupt their experiments and tickets."""
    Worker.objects.filter(lease_until__lt=Now()).delete()
    experiments = Experiment.objects.filter(status=ExecutionStatus.RUNNING, worker=None)
    if experiments.exists():
        command_runs = experiments.filter(command_line=True)
        interrupt_experiments(command_runs, COMMAND_KILLED_MESSAGE, max_interruptions=0)
        interrupt_experiments(experiments.filter(command_line=False), WORKER_UNRESPONSIVE_MESSAGE)
    tickets = UnitTicket.objects.filter(status=ExecutionStatus.RUNNING, worker=None)
    if tickets.exists():
        interrupt_tickets(tickets, WORKER_UNRESPONSIVE_MESSAGE)
