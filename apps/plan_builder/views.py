"""The views that all experiment forms share. A posted form gets JSON: `errors` by field, or the result."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.http import require_POST, require_safe

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import dump_experiment, dump_experiment_toml
from apps.experiments import service
from apps.experiments.progress import forecast_runtime
from apps.gallery.exports.bundle import build_experiment_archive
from apps.plan_builder.attachments import collect_uploads, parse_attachment_ids
from apps.plan_builder.examples import load_examples
from apps.plan_builder.form_registry import get_form_class
from apps.plan_builder.initial_data import get_clone_source, load_initial_spec
from apps.plan_builder.spec_form import SpecForm
from apps.submissions.concurrency import FILE_REQUEST_QUEUE
from apps.submissions.middleware import idempotency_exempt

SpecHandler = Callable[[HttpRequest, SpecForm[Any], ExperimentSpec], HttpResponse]


@require_safe
def show_experiment_form(request: HttpRequest, family: str) -> HttpResponse:
    source = get_clone_source(request)
    try:
        spec = load_initial_spec(request.GET, source)
        if spec and spec.family != family:
            return redirect(reverse(get_form_class(spec.family).page_url_name, query=request.GET))
    except InputValidationError as error:
        messages.error(request, f"The settings could not be loaded. {error}")
        spec = source = None
    form_class = get_form_class(family)
    form = form_class(spec_data=dump_experiment(spec) if spec else form_class.build_default_data(request.GET))
    context = {
        "form": form,
        "source": source,
        "attachments": request.GET["attachments"] if parse_attachment_ids(request.GET) else "",
        "has_overrides": any(path.startswith("training.") for path in form.initial),
        "examples": load_examples().values(),
    }
    return render(request, form.page_template, context | form.build_page_context())


def _serialize_spec(spec: ExperimentSpec) -> dict[str, Any]:
    return {"file": dump_experiment_toml(spec), "uploads": spec.upload_names}


def _require_valid_form(handle_spec: SpecHandler) -> Callable[[HttpRequest, str], HttpResponse]:
    @require_POST
    @wraps(handle_spec)
    def handle_request(request: HttpRequest, family: str) -> HttpResponse:
        form = get_form_class(family)(request.POST)
        spec = form.build_spec()
        if spec:
            try:
                return handle_spec(request, form, spec)
            except InputValidationError as error:
                form.add_spec_errors(error.faults)
        # The file's text is sent with the errors because an invalid equation is corrected there.
        file_data = _serialize_spec(spec) if spec else {}
        return JsonResponse({"errors": form.serialize_errors(), **file_data, **form.build_hints(None)})

    return handle_request


@idempotency_exempt
@_require_valid_form
def check_experiment(request: HttpRequest, form: SpecForm[Any], spec: ExperimentSpec) -> HttpResponse:
    context = {
        "warnings": [form.replace_keys_with_labels(warning) for warning in form.check_spec(spec)],
        "forecast": forecast_runtime(spec),
        **form.build_summary_context(spec),
    }
    summary = render_to_string("plan_builder/form_page.html#summary", context)
    return JsonResponse({"summary": summary, **_serialize_spec(spec), **form.build_hints(spec)})


@FILE_REQUEST_QUEUE.limit_view
@_require_valid_form
def submit_experiment_form(request: HttpRequest, form: SpecForm[Any], spec: ExperimentSpec) -> HttpResponse:
    uploads = collect_uploads(request, form, spec)
    owner, source = cast(User, request.user), get_clone_source(request)
    experiment = service.submit_experiment(spec, owner, uploads, source, confirmed="confirm" in request.POST)
    return JsonResponse({"url": experiment.get_absolute_url()})


@idempotency_exempt
@_require_valid_form
def download_experiment_file(request: HttpRequest, form: SpecForm[Any], spec: ExperimentSpec) -> HttpResponse:
    """Return the experiment's TOML file, or a zip of it and its uploads if it has any."""
    stem = slugify(spec.name or f"{spec.kind} {spec.task_names[0]}") or spec.kind
    if uploads := collect_uploads(request, form, spec):
        extension, content = "zip", build_experiment_archive(dump_experiment(spec), uploads)
    else:
        extension, content = "toml", dump_experiment_toml(spec).encode()
    headers = {"Content-Disposition": content_disposition_header(True, f"{stem}.{extension}")}
    return HttpResponse(content, content_type=f"application/{extension}", headers=headers)


@require_POST
def submit_starter_example(request: HttpRequest) -> HttpResponse:
    spec = load_examples()["starter"].parse_spec()
    return redirect(service.submit_experiment(spec, cast(User, request.user)))
