"""Loading of a file's tables, cached per process by the digest of its content."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from apps.engine.datafiles.cache import SharedCache
from apps.engine.datafiles.column_stacking import build_tables
from apps.engine.datafiles.formats import FileFormat, detect_format, run_reader
from apps.engine.datafiles.reader_process import ReaderProcessError, run_reader_isolated
from apps.engine.datafiles.table import MAX_UPLOAD_BYTES, DataTable, FileFormatError

MAX_CACHE_BYTES = 500_000_000
MAX_IN_PROCESS_BYTES = 50_000
"""A larger file is parsed in a child process, as is any file of a format that has a native parser."""
CachedFailure = tuple[type[FileFormatError], str]
"""An exception is not cached itself, since its traceback holds the file's bytes."""

_table_cache: SharedCache[list[DataTable] | CachedFailure] = SharedCache(
    MAX_CACHE_BYTES,
    lambda result: sum(table.byte_count for table in result) if isinstance(result, list) else 0,
)


@dataclass(frozen=True)
class DataFile:
    """Instances are equal if their content and format are."""

    digest: str
    format: FileFormat
    load: Callable[[], bytes] = field(compare=False)
    """Called only if the file has to be parsed."""


def identify_file(name: str, data: bytes, load: Callable[[], bytes] | None = None) -> DataFile:
    """With `load`, the result does not keep `data` in memory. Raises `FileFormatError`."""
    if len(data) > MAX_UPLOAD_BYTES:
        raise FileFormatError(f"{name} is too large. A file may hold at most {MAX_UPLOAD_BYTES // 10**6} MB.")
    return DataFile(hashlib.sha256(data).hexdigest(), detect_format(name, data), load or (lambda: data))


def read_tables(file: DataFile, decimal_mark: str | None = None) -> list[DataTable]:
    """Return at least one table, whose arrays are shared and read-only, or raise `FileFormatError`."""
    key = (file.digest, file.format, decimal_mark)
    result = _table_cache.get_or_compute(key, partial(_parse_file, file, decimal_mark))
    if isinstance(result, tuple):
        error_type, message = result
        raise error_type(message)
    return result


def _parse_file(file: DataFile, decimal_mark: str | None) -> list[DataTable] | CachedFailure:
    data = file.load()
    is_isolated = len(data) > MAX_IN_PROCESS_BYTES or file.format in ("matlab", "workbook")
    try:
        raw_tables = (run_reader_isolated if is_isolated else run_reader)(file.format, data, decimal_mark)
        tables = [table for raw_table in raw_tables for table in build_tables(raw_table)]
    except ReaderProcessError:
        raise
    except FileFormatError as error:
        return type(error), str(error)
    if not any(table.columns for table in tables):
        return FileFormatError, "The file holds no numbers."
    for table in tables:
        for column in table.columns:
            column.values.setflags(write=False)
    return tables
