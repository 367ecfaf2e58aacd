from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import transaction
from django.http import FileResponse, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from apps.engine.spec.experiment_file import dump_experiment_toml
from apps.experiments.models import Experiment
from apps.experiments.service import build_renamed_spec, can_modify_experiment
from apps.gallery import exports
from apps.gallery.compare.selection import MAX_COMPARED_EXPERIMENTS
from apps.gallery.exports.listing import build_listing_table
from apps.gallery.filters import GalleryFilterForm, parse_experiment_ids
from apps.gallery.forms import NotesForm
from apps.gallery.thumbnails import build_thumbnail_urls
from apps.review.review_status import compute_review_statuses

PAGE_SIZES = {"": 24, "table": 50}


@require_safe
def show_gallery(request: HttpRequest) -> HttpResponse:
    filters = GalleryFilterForm(request.GET)
    view, query = filters.parameters.get("view", ""), filters.build_query()
    # Paginate ids, so that the sort does not load whole rows. `list` avoids repeating a search for its count.
    ids = filters.filter_experiments().values_list("pk", flat=True)
    page = Paginator(list(ids) if "q" in query else ids, PAGE_SIZES[view]).get_page(request.GET.get("p"))
    page_ids, selected_ids = list(page), parse_experiment_ids(request.GET)[:MAX_COMPARED_EXPERIMENTS]
    experiments = Experiment.objects.select_list_fields().in_bulk([*page_ids, *selected_ids])
    listed = [experiments[pk] for pk in page_ids if pk in experiments]
    selected = [experiments[pk] for pk in selected_ids if pk in experiments]
    thumbnails = {} if view else build_thumbnail_urls(listed)
    review_statuses = compute_review_statuses(listed)
    query.setlist("id", [str(experiment.pk) for experiment in selected])
    context = {
        "filters": filters,
        "menus": filters.build_filter_menus(),
        "query": query,
        "page": page,
        "rows": [(row, thumbnails.get(row.pk), review_statuses.get(row.pk)) for row in listed],
        "selected": selected,
        "selected_off_page": [experiment for experiment in selected if experiment not in listed],
        "remaining_count": MAX_COMPARED_EXPERIMENTS - len(selected),
    }
    response = render(request, "gallery/index.html", context)
    page_query = query.copy()
    page_query.setlist("p", [str(page.number)] if page.has_previous() else [])
    response["HX-Replace-Url"] = f"{request.path}?{page_query.urlencode()}".removesuffix("?")
    return response


@require_safe
def download_listing(request: HttpRequest, suffix: str) -> FileResponse:
    table = build_listing_table(GalleryFilterForm(request.GET).filter_experiments())
    return exports.build_table_response(table, "experiments", suffix)


@require_safe
def download_export(request: HttpRequest, pk: int, filename: str) -> FileResponse:
    return exports.build_export_response(get_object_or_404(Experiment, pk=pk), filename)


def _lock_editable_experiment(request: HttpRequest, pk: int) -> Experiment:
    experiment = get_object_or_404(Experiment.objects.select_for_update(), pk=pk)
    if not can_modify_experiment(request.user, experiment):
        raise PermissionDenied(f"Only its owner or an administrator may change experiment no. {pk}.")
    return experiment


@require_POST
@transaction.atomic
def update_notes(request: HttpRequest, pk: int) -> HttpResponse:
    experiment = _lock_editable_experiment(request, pk)
    form = NotesForm(experiment, request.POST)
    context: dict[str, object] = {"experiment": experiment, "form": form}
    if form.is_valid():
        form.save(request.user)
        experiment_file = dump_experiment_toml(build_renamed_spec(experiment))
        context |= {"form": NotesForm(experiment), "saved": True, "file": experiment_file}
    return render(request, "gallery/notes.html", context)


@require_POST
@transaction.atomic
def set_archived_state(request: HttpRequest, pk: int) -> HttpResponse:
    experiment = _lock_editable_experiment(request, pk)
    experiment.archived = "restore" not in request.POST
    experiment.save(update_fields=["archived"])
    archived_message = "Archived. Its links still work, and the gallery lists it under Archived."
    messages.success(request, archived_message if experiment.archived else "Restored to the gallery.")
    return redirect(experiment)
