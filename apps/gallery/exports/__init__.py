"""The downloads of an experiment, for the pages and the API."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from django.http import FileResponse, Http404
from django.utils.text import slugify

from apps.experiments.models import Experiment
from apps.gallery.contents import load_result_contents
from apps.gallery.contents.artifacts import ExportTable, LazyArtifact
from apps.gallery.exports import bundle, fields, latex, tables, weights


@dataclass(frozen=True)
class ExportFormat:
    label: str
    content_type: str
    serialize: Callable[[Any], bytes]


type ExportGroup = tuple[Mapping[str, LazyArtifact[Any]], dict[str, ExportFormat]]
"""Artifacts by file stem, and their formats by file suffix."""

CSV_CONTENT_TYPE = "text/csv; charset=utf-8"
TABLE_FORMATS = {
    "csv": ExportFormat("CSV", CSV_CONTENT_TYPE, tables.export_csv),
    "tex": ExportFormat("LaTeX", "application/x-tex", latex.export_latex),
}
FIELD_FORMATS = {
    "csv": ExportFormat("CSV", CSV_CONTENT_TYPE, fields.export_csv),
    "vtu": ExportFormat("VTK", "model/vnd.vtu", fields.export_vtk),
}
WEIGHT_FORMATS = {
    "safetensors": ExportFormat("safetensors", "application/octet-stream", weights.export_safetensors),
    "onnx": ExportFormat("ONNX", "application/octet-stream", weights.export_onnx),
}
BUNDLE_FORMATS = {"zip": ExportFormat("ZIP", "application/zip", bundle.export_bundle)}


@dataclass(frozen=True)
class ExportOption:
    group: str
    title: str
    files: dict[str, str]
    """Filenames for `build_export_response`, by format label."""


def list_export_options(experiment: Experiment) -> list[ExportOption]:
    options = []
    for group, (artifacts, formats) in _build_export_groups(experiment).items():
        for stem, artifact in artifacts.items():
            filenames = {export_format.label: f"{stem}.{suffix}" for suffix, export_format in formats.items()}
            options.append(ExportOption(group, artifact.title, filenames))
    return options


def build_export_response(experiment: Experiment, filename: str) -> FileResponse:
    stem, _, suffix = filename.rpartition(".")
    for artifacts, formats in _build_export_groups(experiment).values():
        if stem in artifacts and suffix in formats:
            download_name = f"{experiment.pk}-{slugify(experiment.title)[:40]}-{filename}"
            return _build_file_response(artifacts[stem].build(), formats[suffix], download_name)
    raise Http404(f"Experiment {experiment.pk} has no export {filename!r}.")


def build_table_response(table: ExportTable, stem: str, suffix: str) -> FileResponse:
    if suffix not in TABLE_FORMATS:
        raise Http404(f"The suffix of a table must be one of {', '.join(TABLE_FORMATS)}, not {suffix!r}.")
    return _build_file_response(table, TABLE_FORMATS[suffix], f"{stem}.{suffix}")


def _build_file_response(content: object, export_format: ExportFormat, filename: str) -> FileResponse:
    file = io.BytesIO(export_format.serialize(content))
    response = FileResponse(
        file, as_attachment=True, filename=filename, content_type=export_format.content_type
    )
    response.block_size = 2**20
    return response


def _build_export_groups(experiment: Experiment) -> dict[str, ExportGroup]:
    bundle_artifact = LazyArtifact("The experiment file, uploads, settings and results", lambda: experiment)
    groups: dict[str, ExportGroup] = {"Rerun": ({"bundle": bundle_artifact}, BUNDLE_FORMATS)}
    if contents := load_result_contents(experiment):
        groups["Tables"] = contents.list_tables(), TABLE_FORMATS
        groups["Weights"] = contents.list_networks(), WEIGHT_FORMATS
        groups["Fields"] = contents.list_fields(), FIELD_FORMATS
    return groups
