"""The views that only the plate form uses."""

from contextlib import suppress

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe
from pydantic import ValidationError

from apps.engine.spec.plate_task import MaterialSpec
from apps.figures.plate.preview import build_alloy_ranges_figure, build_base_points_figure
from apps.figures.plate.time_steps import compute_step_time, parse_time_step
from apps.figures.plotly_builders import build_figure
from apps.plan_builder.plate.fields import build_alloy_options
from apps.plan_builder.plate.forms import PlateForm

INVALID_TASK_NOTE = "The picture returns when the plate's settings are valid."


@require_safe
def render_alloy_options(request: HttpRequest) -> HttpResponse:
    context = {"alloy_options": build_alloy_options()}
    return render(request, f"{PlateForm.page_template}#alloy_options", context)


@require_safe
def serve_base_points_figure(request: HttpRequest) -> JsonResponse:
    form = PlateForm(request.GET)
    task = form.build_task()
    if task is None:
        return JsonResponse(build_figure(note=INVALID_TASK_NOTE))
    recipe, bases = form.cleaned_data.get("recipe", "accurate"), form.cleaned_data.get("mixture.base", [])
    time = compute_step_time(task, parse_time_step(request.GET.dict()))
    return JsonResponse(build_base_points_figure(task, recipe, list(dict.fromkeys(bases)), time))


@require_safe
def serve_alloy_ranges_figure(request: HttpRequest) -> JsonResponse:
    form = PlateForm(request.GET)
    task = form.build_task()
    if task is None:
        return JsonResponse(build_figure(note=INVALID_TASK_NOTE))
    valid_materials = []
    for row in form.cleaned_data.get("materials", []):
        with suppress(ValidationError):
            valid_materials.append(MaterialSpec.model_validate(row))
    return JsonResponse(build_alloy_ranges_figure(task, valid_materials))
