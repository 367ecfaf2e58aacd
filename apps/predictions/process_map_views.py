"""The process map of a model that was trained over power or speed."""

import math
from collections.abc import Mapping

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from apps.engine.laser.process_map import MeasureLimits
from apps.engine.spec.base import InputValidationError
from apps.figures.plate.process_map import build_process_map_figure
from apps.figures.plotly_builders import build_figure
from apps.predictions.downloads import build_attachment_response
from apps.predictions.sliders import parse_query_number
from apps.predictions.what_if_views import build_page_context, load_query

LIMIT_LABELS = {"depth": "Depth, mm", "width": "Width, mm", "length": "Length, mm", "peak": "Peak, K"}


def _parse_limit(settings: Mapping[str, str], name: str, bound: str, default: float) -> float:
    key, label = f"limit-{name}-{bound}", f"{LIMIT_LABELS[name]}, at {bound}"
    if not settings.get(key, "").strip():
        return default
    try:
        limit = parse_query_number(settings, key, default)
    except InputValidationError:
        message = f'Give a number such as 0.25, not "{settings[key]}", or leave it blank.'
        raise InputValidationError({label: message}) from None
    if limit < 0:
        message = f"A limit cannot be negative, and is {limit:g}. Leave it blank for no limit."
        raise InputValidationError({label: message})
    return limit


def _parse_limits(settings: Mapping[str, str]) -> MeasureLimits:
    limits = {}
    for name, label in LIMIT_LABELS.items():
        minimum = _parse_limit(settings, name, "least", -math.inf)
        maximum = _parse_limit(settings, name, "most", math.inf)
        if minimum > maximum:
            raise InputValidationError(
                {label: f"The minimum, {minimum:g}, is above the maximum, {maximum:g}."}
            )
        if math.isfinite(minimum) or math.isfinite(maximum):
            limits[name] = minimum, maximum
    return limits


@require_safe
def show_process_map(request: HttpRequest, pk: int) -> HttpResponse:
    context = build_page_context(request, pk)
    if not context["query"].has_process_map:
        raise Http404(f"Experiment {pk} has no process map.")
    return render(request, "predictions/process_map.html", context | {"limit_labels": LIMIT_LABELS})


@require_safe
def serve_process_map_figure(request: HttpRequest, pk: int) -> JsonResponse:
    try:
        limits = _parse_limits(request.GET.dict())
        process_map = load_query(pk, request.GET.dict()).compute_process_map()
    except InputValidationError as error:
        # The status is 200, because partly typed limits are often invalid.
        return JsonResponse(build_figure(note=str(error)) | {"invalid": True})
    return JsonResponse(build_process_map_figure(process_map, limits))


@require_safe
def download_process_map_csv(request: HttpRequest, pk: int) -> HttpResponse:
    try:
        limits = _parse_limits(request.GET.dict())
        process_map = load_query(pk, request.GET.dict()).compute_process_map()
    except InputValidationError as error:
        messages.error(request, f"The CSV was not made. {error}")
        return redirect(reverse("predictions:map", args=[pk], query=request.GET))
    return build_attachment_response(f"process-map-{pk}.csv", process_map.format_csv(limits), "text/csv")
