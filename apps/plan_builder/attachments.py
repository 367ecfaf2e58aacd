"""The reference data of an experiment form.

A file is stored as soon as it is selected, and the form holds its id, so that a draft includes it.
"""

from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any
from uuid import UUID

from django.core.exceptions import BadRequest
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, QueryDict
from pydantic import TypeAdapter, ValidationError

from apps.engine.datafiles.table import MAX_UPLOAD_BYTES
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.plan_builder.initial_data import get_clone_source
from apps.plan_builder.spec_form import SpecForm
from apps.tasks.models import ReferenceFile

ATTACHMENT_IDS_ADAPTER = TypeAdapter(dict[str, UUID])


def match_uploaded_files(upload_names: list[str], files: list[UploadedFile]) -> dict[str, bytes]:
    """Return the files' contents by the name that the experiment gives each. A single file needs no match."""
    contents = {}
    for name in upload_names:
        for file in files:
            if file.name == PureWindowsPath(name).name or len(upload_names) == len(files) == 1:
                if (file.size or 0) > MAX_UPLOAD_BYTES:
                    message = f"{file.name} holds more than {MAX_UPLOAD_BYTES:,} bytes."
                    raise InputValidationError({"": message})
                file.seek(0)
                contents[name] = file.read()
    return contents


def store_attachments(contents: Mapping[str, bytes]) -> dict[str, str]:
    """Return the value of the form's `attachments` field: the stored files' ids by name."""
    return {name: str(ReferenceFile.store_upload(name[-255:], data).pk) for name, data in contents.items()}


def parse_attachment_ids(data: QueryDict) -> dict[str, UUID]:
    try:
        return ATTACHMENT_IDS_ADAPTER.validate_json(data.get("attachments") or "{}")
    except ValidationError:
        raise BadRequest("The field attachments must map file names to ids.") from None


def collect_uploads(request: HttpRequest, form: SpecForm[Any], spec: ExperimentSpec) -> dict[str, bytes]:
    """Return the files that `spec` names: posted or attached, else a saved task's, else the source's."""
    upload_names = spec.upload_names
    if not upload_names:
        return {}
    source = get_clone_source(request)
    contents = source.read_available_uploads() if source else {}
    contents |= form.read_saved_uploads()
    posted_contents = match_uploaded_files(upload_names, request.FILES.getlist("uploads"))
    for name, file_id in parse_attachment_ids(request.POST).items():
        if name in upload_names and name not in posted_contents:
            file = ReferenceFile.objects.filter(pk=file_id).first()
            if file is None:
                raise InputValidationError({"tasks": f'"{name}" is no longer stored. Attach it again.'})
            contents[name] = file.read_bytes()
    contents |= posted_contents
    return {name: contents[name] for name in upload_names if name in contents}
