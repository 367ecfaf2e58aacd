"""The queue page: workers, running experiments and waiting experiments."""

from collections import defaultdict

from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from apps.experiments.models import ExecutionStatus, Experiment, UnitTicket, Worker

MAX_LISTED_EXPERIMENTS = 100


@require_safe
def show_queue(request: HttpRequest) -> HttpResponse:
    experiments = Experiment.objects.select_list_fields().order_by("pk")
    running = experiments.filter(status=ExecutionStatus.RUNNING, waiting=False)
    is_waiting = Q(status=ExecutionStatus.RUNNING, waiting=True) | Q(status=ExecutionStatus.QUEUED)
    queued = experiments.filter(is_waiting).order_by("-status", "pk")  # Those that have started come first.
    tickets = UnitTicket.objects.filter(status=ExecutionStatus.RUNNING, suspended=False)
    claims = tickets.values("worker", "experiment", "experiment__title").annotate(unit_count=Count("pk"))
    claims_by_worker = defaultdict(list)
    for claim in claims.order_by("experiment"):
        claims_by_worker[claim["worker"]].append(claim)
    workers = Worker.objects.filter_alive().order_by("started_at")
    waiting, waiting_count = list(queued[:MAX_LISTED_EXPERIMENTS]), queued.count()
    context = {
        "workers": [(worker, claims_by_worker[worker.pk]) for worker in workers],
        "running": list(running),
        "waiting": waiting,
        "waiting_count": waiting_count,
        "omitted_count": waiting_count - len(waiting),
        "paused": "paused" in request.GET,
    }
    return render(request, "gallery/queue.html", context)
