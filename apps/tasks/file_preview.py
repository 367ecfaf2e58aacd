"""The editor's preview of an uploaded file: its tables, its first rows and its column mapping."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from apps.engine.datafiles.cache import SharedCache
from apps.engine.datafiles.column_mapping import match_table
from apps.engine.datafiles.loader import DataFile, identify_file, read_tables
from apps.engine.datafiles.table import AmbiguousDecimalError, FileFormatError
from apps.engine.reference.file_points import load_tables
from apps.engine.reference.uploaded_reference import UploadedReference, check_reference, load_reference
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask
from apps.experiments.storage import StoredFileError
from apps.tasks.forms import TaskForm
from apps.tasks.models import ReferenceFile

MAX_PREVIEW_ROWS = 5
MAX_PREVIEW_COLUMNS = 12
DECIMAL_MARK_LABELS = {".": "point: 1.200 is 1.2", ",": "comma: 1.200 is 1200"}
_identified_files: SharedCache[DataFile] = SharedCache(max_bytes=0, count_bytes=lambda file: 0)
"""Keyed by the stored file's id, since its content is immutable."""


def validate_upload(name: str, data: bytes) -> None:
    """Parse `data` into the cache. Raise `FileFormatError` if it is unreadable."""
    with suppress(AmbiguousDecimalError):  # The editor asks for the decimal mark.
        read_tables(identify_file(name, data))


def _identify_stored_file(file: ReferenceFile) -> DataFile:
    try:
        return _identified_files.get_or_compute(
            file.pk, lambda: identify_file(file.name, file.read_bytes(), file.read_bytes)
        )
    except (FileFormatError, StoredFileError) as error:
        raise InputValidationError({"reference": str(error)}) from None


def load_stored_reference(task: EquationTask, file: ReferenceFile) -> UploadedReference:
    return load_reference(task, _identify_stored_file(file))


@dataclass
class ColumnChoice:
    """The selected column and unit of the variable `name`: a coordinate, a parameter or u."""

    name: str
    selected_label: str
    unit: str


@dataclass
class FilePreview:
    file: ReferenceFile
    choices: list[ColumnChoice]
    decimal_mark: str
    selected_table: str
    decimal_marks: dict[str, str] = field(default_factory=dict)
    """Labels by mark. Empty unless the mark is ambiguous or specified."""
    table_names: list[str] = field(default_factory=list)
    """Empty unless the file has several tables, or one is selected."""
    displayed_table: str = ""
    labels: list[str] = field(default_factory=list)
    row_count: int = 0
    headings: list[tuple[str, str]] = field(default_factory=list)
    """Each displayed column's label and role."""
    rows: list[list[float]] = field(default_factory=list)
    column_bounds: list[tuple[float, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    source: str = ""

    @property
    def signature(self) -> str:
        """While this is unchanged, the page does not replace the mapping's fields and their input."""
        names = [choice.name for choice in self.choices]
        return " ".join([str(self.file.pk), *names, str(len(self.labels)), self.displayed_table]).strip()


def build_file_preview(file: ReferenceFile, form: TaskForm, task: EquationTask | None) -> FilePreview:
    """Build the preview of `file`, and add its errors to `form`."""
    choices = [
        ColumnChoice(name, form.data.get(f"column-{name}", ""), form.data.get(f"file-unit-{name}", ""))
        for name in form.mapped_units
    ]
    preview = FilePreview(file, choices, form.get_value("file_decimal"), form.get_value("file_table"))
    if preview.decimal_mark:
        preview.decimal_marks = DECIMAL_MARK_LABELS
    try:
        _populate_table_preview(preview, form)
        if task and not form.errors_by_location:
            reference = load_stored_reference(task, file)
            preview.warnings, preview.source = check_reference(task, reference), reference.source
    except InputValidationError as error:
        if "reference_decimal" in error.faults:
            preview.decimal_marks = DECIMAL_MARK_LABELS
        form.add_spec_errors(error)
    except StoredFileError as error:
        form.add_spec_errors(InputValidationError({"reference": str(error)}))
    return preview


def _populate_table_preview(preview: FilePreview, form: TaskForm) -> None:
    tables = load_tables(_identify_stored_file(preview.file), preview.decimal_mark or None)
    labels = {choice.name: choice.selected_label for choice in preview.choices if choice.selected_label}
    match = match_table(tables, form.mapped_units, labels, preview.selected_table or None)
    if len(tables) > 1 or preview.selected_table:
        preview.table_names, preview.displayed_table = [table.name for table in tables], match.table.name
    # A saved task may refer to a column by an alias of its label, and the menu must still select it.
    for choice in preview.choices:
        if choice.selected_label and choice.name in match.columns:
            choice.selected_label = match.columns[choice.name].label
    columns = match.table.columns
    if not columns:
        return
    roles = {column.label: name for name, column in match.columns.items()}
    displayed_columns = sorted(columns, key=lambda column: column.label not in roles)[:MAX_PREVIEW_COLUMNS]
    preview.labels, preview.row_count = [column.label for column in columns], match.table.row_count
    preview.headings = [(column.label, roles.get(column.label, "")) for column in displayed_columns]
    first_values = [column.values[:MAX_PREVIEW_ROWS] for column in displayed_columns]
    preview.rows = np.column_stack(first_values).tolist()
    preview.column_bounds = [column.bounds for column in displayed_columns]
