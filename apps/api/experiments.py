"""API operations that submit, list, cancel, delete and download experiments."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any, cast
from zipfile import is_zipfile

from django.contrib.auth.models import User
from django.http import FileResponse, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Body, File, Query, Router, Status, UploadedFile
from ninja.errors import HttpError

from apps.api.schemas import (
    ConfirmationRequiredResponse,
    ExperimentDetail,
    ExperimentFilters,
    ExperimentPage,
    ValidationErrorResponse,
)
from apps.engine.datafiles.experiment_archive import read_experiment_file
from apps.engine.datafiles.table import MAX_UPLOAD_BYTES
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import dump_experiment_toml
from apps.experiments import deletion, service
from apps.experiments.models import Experiment, Outcome
from apps.experiments.progress import ConfirmationRequiredError
from apps.gallery import exports
from apps.gallery.filters import GalleryFilterForm
from apps.submissions.concurrency import FILE_REQUEST_QUEUE, TooManyRequestsError

router = Router(tags=["experiments"])
SUBMISSION_RESPONSES = {201: ExperimentDetail, 422: ConfirmationRequiredResponse | ValidationErrorResponse}
EXAMPLE_SPEC = {"kind": "search", "task": "thin-ring", "budget": 40}
CONFIRM_PARAMETER = Query(False, description="Queue the experiment even if its estimate exceeds one day.")
MAX_UNQUEUED_BYTES = 1_000_000
"""A user's submissions with more bytes of data files than this are processed one at a time."""


@router.post("/experiments", response=SUBMISSION_RESPONSES)
def submit_experiment(
    request: HttpRequest,
    experiment: dict[str, Any] = Body(..., examples=[EXAMPLE_SPEC]),
    confirm: bool = CONFIRM_PARAMETER,
) -> Status[Any]:
    """Queue an experiment. The body holds the keys of an experiment file."""
    return _submit_spec(request, validate_experiment(experiment), {}, confirm)


@router.post("/experiments/from-file", response=SUBMISSION_RESPONSES)
def submit_experiment_file(
    request: HttpRequest,
    file: File[UploadedFile],
    references: list[UploadedFile] = File([]),
    confirm: bool = CONFIRM_PARAMETER,
) -> Status[Any]:
    """Queue an experiment file, with the data files that it names as `task.reference`, or a zip of both."""
    is_archive = is_zipfile(file)
    file.seek(0)
    is_large = sum(reference.size or 0 for reference in references) > MAX_UNQUEUED_BYTES
    try:
        with FILE_REQUEST_QUEUE.acquire_slot(request.user.pk) if is_archive or is_large else nullcontext():
            spec, uploads = read_experiment_file(file)
            return _submit_spec(request, spec, uploads | _read_references(spec, references), confirm)
    except TooManyRequestsError as error:
        raise HttpError(429, str(error)) from None


def _read_references(spec: ExperimentSpec, references: list[UploadedFile]) -> dict[str, bytes]:
    data_by_filename = {reference.name: reference.read(MAX_UPLOAD_BYTES + 1) for reference in references}
    filenames = {name: PurePosixPath(name).name for name in spec.upload_names}
    if len(set(filenames.values())) < len(filenames):
        message = f"The paths {', '.join(filenames)} do not have distinct file names. Rename the duplicates."
        raise InputValidationError({"references": message})
    return {
        name: data_by_filename[filename]
        for name, filename in filenames.items()
        if filename in data_by_filename
    }


def _submit_spec(
    request: HttpRequest, spec: ExperimentSpec, uploads: dict[str, bytes], confirmed: bool
) -> Status[Any]:
    try:
        experiment = service.submit_experiment(spec, cast(User, request.user), uploads, confirmed=confirmed)
    except ConfirmationRequiredError as error:
        message = f"{error} Repeat the request with ?confirm=true to queue it."
        body = {"detail": message, "faults": {"confirm": message}, "estimated_seconds": error.seconds}
        return Status(422, body)
    return Status(201, experiment)


@router.get("/experiments", response={200: ExperimentPage, 422: ValidationErrorResponse})
def list_experiments(request: HttpRequest, filters: Query[ExperimentFilters]) -> dict[str, Any]:
    """List experiments, with the gallery's filters."""
    form = GalleryFilterForm(filters.model_dump(exclude_none=True))
    if form.errors:
        raise InputValidationError({name: str(messages[0]) for name, messages in form.errors.items()})
    experiments = form.filter_experiments(error_column="error").select_list_fields()
    return {"count": experiments.count(), "items": experiments[filters.offset :][: filters.limit]}


@router.get("/experiments/{int:id}", response=ExperimentDetail)
def get_experiment(request: HttpRequest, id: int) -> Experiment:
    """Return the experiment's status and progress, and its runs if it is done."""
    return get_object_or_404(Experiment, pk=id)


@router.delete("/experiments/{int:id}", response={204: None})
def delete_experiment(request: HttpRequest, id: int) -> Status[None]:
    """Delete the experiment and its files, in any status. Its frozen decisions and their logs are kept."""
    deletion.delete_experiment(_get_modifiable_experiment(request, id))
    return Status(204, None)


@router.post("/experiments/{int:id}/cancel", response=ExperimentDetail)
def cancel_experiment(request: HttpRequest, id: int) -> Experiment:
    """Cancel the experiment. Its finished work units are kept for a retry."""
    experiment = _get_modifiable_experiment(request, id)
    if not service.cancel_experiment(experiment):
        raise HttpError(409, f"Experiment {id} cannot be cancelled: its status is {experiment.status}.")
    return experiment


@router.post("/experiments/{int:id}/retry", response=ExperimentDetail)
def retry_experiment(request: HttpRequest, id: int) -> Experiment:
    """Resume a failed or cancelled experiment from its finished work units."""
    experiment = _get_modifiable_experiment(request, id)
    if not service.retry_experiment(experiment):
        raise HttpError(409, f"Experiment {id} is {experiment.status}. A retry needs failed or cancelled.")
    return experiment


@router.get("/experiments/{int:id}/experiment.toml")
def download_experiment_file(request: HttpRequest, id: int) -> HttpResponse:
    """Return the experiment file, which `pinnweb run` accepts."""
    text = dump_experiment_toml(service.build_renamed_spec(get_object_or_404(Experiment, pk=id)))
    return HttpResponse(text, content_type="application/toml; charset=utf-8")


@router.get("/experiments/{int:id}/report")
def get_report(request: HttpRequest, id: int) -> dict[str, Any]:
    """Return the experiment's result: errors, decisions and statistics."""
    return _get_outcome(id).result.to_api_report()


@router.get("/experiments/{int:id}/files/{path:name}")
def download_result_file(request: HttpRequest, id: int, name: str) -> HttpResponse:
    """Return the result file `name` as safetensors: weights, fields, points or curves."""
    outcome = _get_outcome(id)
    if name not in outcome.files:
        raise HttpError(404, f"Experiment {id} has no file {name!r}.")
    return HttpResponse(outcome.read_file(name), content_type="application/octet-stream")


@router.get("/experiments/{int:id}/exports")
def list_exports(request: HttpRequest, id: int) -> list[dict[str, Any]]:
    """List the experiment's exports: tables, fields, weights and the reproduction bundle."""
    return [asdict(option) for option in exports.list_export_options(get_object_or_404(Experiment, pk=id))]


@router.get("/experiments/{int:id}/exports/{filename}")
def download_export(request: HttpRequest, id: int, filename: str) -> FileResponse:
    return exports.build_export_response(get_object_or_404(Experiment, pk=id), filename)


def _get_modifiable_experiment(request: HttpRequest, id: int) -> Experiment:
    experiment = get_object_or_404(Experiment, pk=id)
    if not service.can_modify_experiment(request.user, experiment):
        raise HttpError(403, f"Only the owner of experiment {id} or an administrator may modify it.")
    return experiment


def _get_outcome(id: int) -> Outcome:
    experiment = get_object_or_404(Experiment, pk=id)
    if not hasattr(experiment, "outcome"):
        raise HttpError(409, f"Experiment {id} has no result: its status is {experiment.status}.")
    return experiment.outcome
