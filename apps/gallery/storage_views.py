"""The page of disk usage, and the deletion of experiments."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST, require_safe

from apps.experiments.deletion import CHECKPOINT_RETENTION, delete_experiment
from apps.experiments.models import Experiment
from apps.experiments.service import can_modify_experiment
from apps.experiments.usage import measure_experiment, measure_storage
from apps.gallery.filters import parse_experiment_ids
from apps.submissions.middleware import idempotency_exempt

PAGE_SIZE = 50


@require_safe
def show_disk_usage(request: HttpRequest) -> HttpResponse:
    usage = measure_storage()
    is_owner_filtered = "mine" in request.GET
    experiments = (
        Experiment.objects.filter(owner=request.user.pk) if is_owner_filtered else Experiment.objects.all()
    )
    experiment_ids = set(experiments.values_list("pk", flat=True))
    listed_usages = [entry for entry in usage.experiments if entry.id in experiment_ids]
    page = Paginator(listed_usages, PAGE_SIZE).get_page(request.GET.get("p"))
    experiments_by_id = experiments.select_list_fields().in_bulk([entry.id for entry in page])
    rows = [
        (experiment, entry, can_modify_experiment(request.user, experiment))
        for entry in page
        if (experiment := experiments_by_id.get(entry.id))
    ]
    context = {
        "usage": usage,
        "page": page,
        "rows": rows,
        "is_owner_filtered": is_owner_filtered,
        "can_delete_any": any(can_delete for _, _, can_delete in rows),
        "retention_days": CHECKPOINT_RETENTION.days,
    }
    return render(request, "gallery/storage.html", context)


@idempotency_exempt  # Recording the request would need space, which a full disk lacks.
@require_POST
def delete_experiments(request: HttpRequest) -> HttpResponse:
    """Delete every experiment in the `id` field, or none if the user may not delete one of them."""
    experiment_ids = parse_experiment_ids(request.POST)
    experiments = list(Experiment.objects.select_list_fields().filter(pk__in=experiment_ids).order_by("pk"))
    for experiment in experiments:
        if not can_modify_experiment(request.user, experiment):
            raise PermissionDenied(
                f"Nothing was deleted: only its owner or an administrator may delete no. {experiment.pk}."
            )

    freed_bytes = 0
    for experiment in experiments:
        freed_bytes += measure_experiment(experiment.pk).total_bytes
        delete_experiment(experiment)
    if experiments:
        count = len(experiments)
        subject = f"“{experiments[0]}”" if count == 1 else f"{count} experiments"
        messages.success(request, f"Deleted {subject}, and freed {filesizeformat(freed_bytes)}.")
    else:
        messages.warning(
            request, "That was already deleted." if experiment_ids else "No experiment was selected."
        )

    next_url = request.POST.get("next", "")
    is_local = next_url.startswith("/") and url_has_allowed_host_and_scheme(next_url, allowed_hosts=None)
    return redirect(next_url if is_local else reverse("gallery:index"))
