"""The views that only the equation form uses: its choices, stage previews and saved plans."""

from contextlib import suppress
from http import HTTPStatus
from typing import Any

from django import forms
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_POST, require_safe
from pydantic import ValidationError

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.plan import dump_plan
from apps.figures.plotly_builders import build_figure
from apps.plan_builder.equations.choices import build_choices_context
from apps.plan_builder.equations.forms import EquationForm
from apps.plan_builder.equations.stage_previews import build_stage_preview_figure
from apps.plan_builder.models import PLAN_ADAPTER, SavedPlan
from apps.submissions.middleware import idempotency_exempt


@idempotency_exempt
@require_POST
def render_choices(request: HttpRequest) -> HttpResponse:
    """Render the current tasks, methods and saved plans, including the posted `tasks` and `methods`."""
    form = EquationForm(request.POST)
    context = build_choices_context(form.get_posted_entries("tasks"), form.get_posted_entries("methods"))
    return render(request, f"{form.page_template}#choices", context)


@require_safe
def preview_plan_stages(request: HttpRequest) -> JsonResponse:
    spec = EquationForm(request.GET).build_spec()
    if spec and spec.kind == "train":
        with suppress(InputValidationError):  # `check_experiment` reports the error beside its field.
            return JsonResponse(build_stage_preview_figure(spec))
    return JsonResponse(build_figure(note="The preview returns when the settings are valid."))


class SavePlanForm(forms.Form):
    name = forms.CharField(max_length=80, error_messages={"required": "Give the plan a name."})
    plan = forms.JSONField(error_messages={"required": "There is no plan to save."})

    def clean_plan(self) -> list[Any]:
        try:
            return dump_plan(PLAN_ADAPTER.validate_python(self.cleaned_data["plan"]))
        except ValidationError as error:
            faults = InputValidationError.from_pydantic_error(error).faults
            raise forms.ValidationError(list(faults.values())) from None


@require_POST
def save_plan(request: HttpRequest) -> JsonResponse:
    form = SavePlanForm(request.POST)
    if form.is_valid():
        name, steps = form.cleaned_data["name"], form.cleaned_data["plan"]
        defaults = {"owner_id": request.user.pk, "keys": steps}
        plan, _ = SavedPlan.objects.get_or_create(name=name, defaults=defaults)
        if plan.keys == steps:
            return JsonResponse({"id": plan.pk})
        form.add_error("name", f"Another plan is called “{name}”. Choose a new name.")
    return JsonResponse({"errors": [message for messages in form.errors.values() for message in messages]})


@require_POST
def delete_plan(request: HttpRequest, pk: int) -> HttpResponse:
    plan = get_object_or_404(SavedPlan, pk=pk)
    if not (request.user.is_superuser or plan.owner_id == request.user.pk):
        raise PermissionDenied(f"Only its owner or an administrator may delete the plan “{plan.name}”.")
    plan.delete()
    return HttpResponse(status=HTTPStatus.NO_CONTENT)
