from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_file import dump_experiment_toml
from apps.engine.studies.reports import LiveProgress
from apps.experiments import service
from apps.experiments.deletion import CHECKPOINT_RETENTION
from apps.experiments.models import ExecutionStatus, Experiment
from apps.experiments.progress import get_experiment_progress
from apps.experiments.storage import StoredFileError
from apps.figures.figure_context import FigureContext
from apps.figures.plotly_builders import build_figure
from apps.figures.registry import LIVE_FIGURES, RESULT_FIGURES
from apps.predictions import model_cache
from apps.results.page_context import build_page_context, get_task_section


def _build_progress_context(experiment: Experiment) -> dict[str, Any]:
    progress = get_experiment_progress(experiment)
    live = LiveProgress.model_validate(progress.live)
    plans = [record for record in live.plans if record.status != "waiting"]
    plans.sort(key=lambda record: (record.status != "screened", record.error is None, record.error))
    return {"experiment": experiment, "progress": progress, "live": live, "plans": plans}


def _build_figure_context(request: HttpRequest, experiment: Experiment) -> FigureContext:
    return FigureContext(
        experiment,
        request.GET.dict(),
        read_record=partial(model_cache.load_result_record, experiment),
        load_predictor=partial(model_cache.load_predictor, experiment),
    )


@require_safe
def show_experiment(request: HttpRequest, pk: int) -> HttpResponse:
    experiment = get_object_or_404(Experiment.all_objects.select_related("owner"), pk=pk)
    if experiment.deleted_at:
        return render(request, "results/deleted.html", {"experiment": experiment}, status=HTTPStatus.GONE)
    context = {
        "experiment": experiment,
        "can_modify": service.can_modify_experiment(request.user, experiment),
        "experiment_toml": dump_experiment_toml(service.build_renamed_spec(experiment)),
    }
    if experiment.is_active:
        return render(request, "results/running.html", context | _build_progress_context(experiment))
    if experiment.status != ExecutionStatus.DONE:
        context["retention_days"] = CHECKPOINT_RETENTION.days
        return render(request, "results/stopped.html", context)
    try:
        context |= build_page_context(_build_figure_context(request, experiment))
    except StoredFileError as error:
        return render(request, "results/missing_files.html", context | {"file_error": error})
    return render(request, "results/result.html", context)


@require_safe
def render_live_progress(request: HttpRequest, pk: int) -> HttpResponse:
    experiment = get_object_or_404(Experiment.all_objects, pk=pk)
    if not experiment.is_active:
        return HttpResponse(headers={"HX-Refresh": "true"})
    return render(request, "results/running.html#update", _build_progress_context(experiment))


@require_safe
def serve_live_figure(request: HttpRequest, pk: int, name: str) -> JsonResponse:
    if name not in LIVE_FIGURES:
        raise Http404(f"There is no live figure {name!r}.")
    progress = get_experiment_progress(get_object_or_404(Experiment, pk=pk))
    return JsonResponse(LIVE_FIGURES[name](LiveProgress.model_validate(progress.live)))


@require_safe
def serve_result_figure(request: HttpRequest, pk: int, name: str) -> JsonResponse:
    if name not in RESULT_FIGURES:
        raise Http404(f"There is no figure {name!r}.")
    figure, context = RESULT_FIGURES[name], _build_figure_context(request, model_cache.load_experiment(pk))
    if not figure.is_applicable(context):
        return JsonResponse(build_figure(note=f"Experiment {pk} has no data for the figure “{name}”."))
    return JsonResponse(figure.build(context))


@require_safe
def render_point_values(request: HttpRequest, pk: int) -> HttpResponse:
    context = _build_figure_context(request, model_cache.load_experiment(pk))
    try:
        values = get_task_section(context).evaluate_point(context)
    except InputValidationError as error:
        return render(request, "results/result.html#point-values", {"errors": error.faults})
    coordinates = [f"{key[3:]} = {text}" for key, text in context.query.items() if key.startswith("at-")]
    return render(request, "results/result.html#point-values", {"values": values, "coordinates": coordinates})


@require_POST
def apply_action(request: HttpRequest, pk: int, action: Callable[[Experiment], object]) -> HttpResponse:
    experiment = get_object_or_404(Experiment, pk=pk)
    if not service.can_modify_experiment(request.user, experiment):
        raise PermissionDenied("Only its owner or an administrator may change an experiment.")
    action(experiment)
    return redirect(experiment)
