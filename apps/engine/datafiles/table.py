"""The tables that every file format is read into, and the limits on their size."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from apps.engine.array_types import FloatArray

MAX_UPLOAD_BYTES = 200_000_000
MAX_ROWS = 5_000_000
MAX_VALUES = 25_000_000
MAX_COLUMNS = 2000


class FileFormatError(ValueError):
    """A file cannot be read. The message names the cause and the fix."""


class AmbiguousDecimalError(FileFormatError):
    """A file can be read once its decimal mark is stated."""


@dataclass(frozen=True)
class RawTable:
    """A format reader's result, whose headings are not parsed yet."""

    columns: list[tuple[str, FloatArray]]
    """Headings with vectors of one length. A zero-dimensional array is a constant column."""
    name: str = ""
    length_unit: str = ""
    """The unit of x, y and z where the file states it outside the headings."""
    text_headings: list[str] = field(default_factory=list)
    """Headings of the columns that were skipped because they hold no numbers."""
    is_secondary: bool = False
    """A secondary table is selected only if its columns match by name."""
    error_message: str = ""
    """Set, in place of `columns`, if this table cannot be read but others in its file can."""


@dataclass(frozen=True, eq=False)
class DataColumn:
    label: str
    """Identifies the column in the editor and in `reference_columns`. Unique in its table."""
    name: str
    """The heading without its unit."""
    values: FloatArray
    unit: str = ""
    """As the file states it; empty if it does not."""
    is_repeated: bool = False
    """In a stacked table, a column that was not stacked. It does not depend on the stacked coordinate."""

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The minimum and maximum, ignoring NaN."""
        is_broadcast = self.values.strides == (0,)
        values = self.values[:1] if is_broadcast else self.values
        return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))

    @property
    def is_varying(self) -> bool:
        return self.bounds[1] > self.bounds[0]


@dataclass(frozen=True, eq=False)
class DataTable:
    """A table with one point per row."""

    name: str
    columns: list[DataColumn]
    text_headings: list[str]
    is_secondary: bool
    error_message: str = ""

    @property
    def row_count(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    @property
    def byte_count(self) -> int:
        return sum(column.values.nbytes for column in self.columns if column.values.strides != (0,))


def check_count(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise FileFormatError(f"The file has {count:,} {noun}. The limit is {limit:,}.")


def check_table_size(row_count: int = 0, value_count: int = 0, column_count: int = 0) -> None:
    check_count(column_count, MAX_COLUMNS, "columns")
    check_count(row_count, MAX_ROWS, "points")
    check_count(value_count, MAX_VALUES, "numbers")


def check_unpacked_size(byte_count: int) -> None:
    if byte_count > MAX_UPLOAD_BYTES:
        raise FileFormatError(
            f"The file unpacks to {byte_count // 10**6:,} MB. The limit is {MAX_UPLOAD_BYTES // 10**6} MB."
        )


@contextmanager
def convert_parser_errors(format_description: str) -> Iterator[None]:
    """Convert any exception that a parser raises on a corrupt file to `FileFormatError`."""
    try:
        yield
    except (FileFormatError, MemoryError):
        raise
    except Exception as error:
        cause = str(error)[:200] or type(error).__name__
        raise FileFormatError(f"This is not {format_description}, or it is damaged: {cause}") from None
