"""Reading an experiment from a TOML file, or from a zip that also holds its reference data."""

import lzma
import posixpath
import zlib
from typing import IO
from zipfile import BadZipFile, ZipFile, ZipInfo

from apps.engine.datafiles.table import MAX_UPLOAD_BYTES
from apps.engine.problems.experiment_validation import MAX_EXPERIMENT_FILE_BYTES, parse_experiment_toml
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_base import ExperimentSpec

ZIP_SIGNATURE = b"PK\x03\x04"
MAX_EXTRACTED_BYTES = 500_000_000
# zipfile raises RuntimeError for an encrypted member or an unknown compression method.
ZIP_ERRORS = (BadZipFile, EOFError, OSError, RuntimeError, UnicodeDecodeError, lzma.LZMAError, zlib.error)


def read_experiment_file(file: IO[bytes]) -> tuple[ExperimentSpec, dict[str, bytes]]:
    """Return the experiment in `file` and, from a zip, the contents of its data files by name."""
    header = file.read(MAX_EXPERIMENT_FILE_BYTES + 1)
    if not header.startswith(ZIP_SIGNATURE):
        return parse_experiment_toml(header), {}
    try:
        with ZipFile(file) as archive:
            return _read_archive(archive)
    except ZIP_ERRORS as error:
        raise InputValidationError({"": f"The zip file cannot be read: {error}"}) from None


def _read_archive(archive: ZipFile) -> tuple[ExperimentSpec, dict[str, bytes]]:
    members = {_normalize_path(member.filename): member for member in archive.infolist()}
    toml_path = _find_toml_path(list(members))
    spec = parse_experiment_toml(_read_member(archive, members[toml_path], MAX_EXPERIMENT_FILE_BYTES))
    directory = posixpath.dirname(toml_path)
    paths = {name: _normalize_path(posixpath.join(directory, name)) for name in spec.upload_names}
    data_members = {name: members[path] for name, path in paths.items() if path in members}
    total_bytes = sum(member.file_size for member in data_members.values())
    if total_bytes > MAX_EXTRACTED_BYTES:
        message = f"The zip's data files may hold at most {MAX_EXTRACTED_BYTES:,} bytes, not {total_bytes:,}."
        raise InputValidationError({"": message})
    uploads = {name: _read_member(archive, member, MAX_UPLOAD_BYTES) for name, member in data_members.items()}
    return spec, uploads


def _normalize_path(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def _find_toml_path(paths: list[str]) -> str:
    # macOS adds a metadata member "._NAME" for each file.
    visible_paths = [path for path in paths if not posixpath.basename(path).startswith("._")]
    toml_paths = [path for path in visible_paths if path.lower().endswith(".toml")]
    if len(toml_paths) != 1:
        message = f"A zip must hold exactly one .toml file, and this one holds {len(toml_paths)}."
        raise InputValidationError({"": message})
    return toml_paths[0]


def _read_member(archive: ZipFile, member: ZipInfo, max_bytes: int) -> bytes:
    if member.file_size > max_bytes:
        message = f"{member.filename} holds {member.file_size:,} bytes. The limit is {max_bytes:,}."
        raise InputValidationError({"": message})
    with archive.open(member) as file:
        return file.read(member.file_size)
