"""Loading files into an experiment form. A response holds control values, which the page's script writes."""

import json
from io import BytesIO

from django.http import HttpRequest, JsonResponse
from django.urls import reverse
from django.views.decorators.http import require_POST

from apps.engine.datafiles.experiment_archive import read_experiment_file
from apps.engine.problems.experiment_validation import parse_experiment_toml
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import dump_experiment
from apps.plan_builder.attachments import match_uploaded_files, store_attachments
from apps.plan_builder.form_registry import get_form_class
from apps.plan_builder.models import LoadedExperiment
from apps.plan_builder.spec_form import ControlValues
from apps.submissions.concurrency import FILE_REQUEST_QUEUE
from apps.submissions.middleware import idempotency_exempt


def _build_error_response(error: InputValidationError) -> JsonResponse:
    return JsonResponse({"errors": {"__all__": str(error).splitlines()}})


def _build_redirect_response(spec: ExperimentSpec, attachments: str = "") -> JsonResponse:
    """Store `spec`, which can be too long for a URL, and respond with the URL of its family's form."""
    url_name = get_form_class(spec.family).page_url_name
    query = {"loaded": LoadedExperiment.store_spec_data(dump_experiment(spec)).digest}
    if attachments:
        query["attachments"] = attachments
    return JsonResponse({"url": reverse(url_name, query=query)})


def _build_values_by_field(spec: ExperimentSpec) -> dict[str, ControlValues]:
    form = get_form_class(spec.family)(spec_data=dump_experiment(spec))
    return {field.name: form.get_control_values(field) for field in form}


@idempotency_exempt
@require_POST
@FILE_REQUEST_QUEUE.limit_view
def load_experiment_file(request: HttpRequest, family: str) -> JsonResponse:
    """Read `file`, a TOML file or a zip, and store the reference data in it or in `uploads`."""
    try:
        spec, contents = read_experiment_file(request.FILES.get("file") or BytesIO())
        contents |= match_uploaded_files(spec.upload_names, request.FILES.getlist("uploads"))
        attachments = json.dumps(store_attachments(contents)) if contents else ""
        if spec.family != family:
            return _build_redirect_response(spec, attachments)
    except InputValidationError as error:
        return _build_error_response(error)
    values = {"from": [""], "attachments": [attachments]}
    for field_values in _build_values_by_field(spec).values():
        values |= field_values
    return JsonResponse({"values": values})


@idempotency_exempt
@require_POST
def apply_edited_toml(request: HttpRequest, family: str) -> JsonResponse:
    """Return the values of only those fields that `edited_text` changes from `original_text`."""
    original = request.POST.get("original_text", "").encode()
    try:
        spec = parse_experiment_toml(request.POST.get("edited_text", "").encode())
        if spec.family != family:
            return _build_redirect_response(spec)
        original_values = _build_values_by_field(parse_experiment_toml(original)) if original else {}
    except InputValidationError as error:
        return _build_error_response(error)
    changed_values: ControlValues = {}
    for name, field_values in _build_values_by_field(spec).items():
        if field_values != original_values.get(name):
            changed_values |= field_values
    file_ids = get_form_class(family)(request.POST).get_saved_file_ids(set(changed_values))
    return JsonResponse({"values": changed_values, "attachments": file_ids})


@idempotency_exempt
@require_POST
@FILE_REQUEST_QUEUE.limit_view
def attach_files(request: HttpRequest) -> JsonResponse:
    """Store the `uploads` that match the experiment's `upload_names`."""
    upload_names = request.POST.getlist("upload_names")
    try:
        contents = match_uploaded_files(upload_names, request.FILES.getlist("uploads"))
        if not contents:
            raise InputValidationError({"": f"No selected file is named {' or '.join(upload_names)}."})
        return JsonResponse({"attachments": store_attachments(contents)})
    except InputValidationError as error:
        return _build_error_response(error)
