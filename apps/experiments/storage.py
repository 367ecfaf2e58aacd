"""The layout of experiments' files in Django's default storage: a directory or S3."""

import errno
import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, default_storage

from apps.engine.execution.records import ArrayRecord, CorruptRecordError, DirectoryStore, KeyValueStore
from apps.experiments.outages import check_directory_writable

EXPERIMENTS_DIRECTORY = "experiments"
REFERENCES_DIRECTORY = "references"
UNITS_DIRECTORY = "units"
CACHE_DIRECTORY = "cache"
MAX_CACHE_BYTES = 2 * 10**9
CACHE_ENTRY_PATTERN = re.compile(rf"{CACHE_DIRECTORY}/[^/]+/[0-9a-f]{{32}}(\.state)?")
EXPERIMENT_ID_PATTERN = re.compile(r"[1-9][0-9]{0,14}")


class StoredFileError(FileNotFoundError):
    """A file that the database names is missing from the storage, or damaged."""

    def __init__(self, path: str, condition: str = "missing from the storage") -> None:
        directory, _, remainder = path.partition("/")
        if directory == EXPERIMENTS_DIRECTORY:
            subject = f"experiment {remainder.partition('/')[0]}"
            remedy = "clone the experiment to run it again"
        else:
            subject, remedy = "a saved task", "upload the file again"
        message = f"A file of {subject} is {condition}: {path}. Copy it back from a backup, or {remedy}."
        super().__init__(message)


@dataclass(frozen=True)
class StoredFile:
    path: str
    size: int
    modified_at: float


def get_directory() -> Path | None:
    """Return the storage's root directory, or None for S3."""
    return Path(default_storage.location) if isinstance(default_storage, FileSystemStorage) else None


def get_location() -> str:
    storage: Any = default_storage
    return str(get_directory() or f"s3://{storage.bucket_name}/{storage.location}")


def get_experiment_directory(experiment_id: int) -> str:
    return f"{EXPERIMENTS_DIRECTORY}/{experiment_id}"


def get_upload_path(experiment_id: int, name: str) -> str:
    """`name` is user input, so the path contains only its hash."""
    name_hash = hashlib.sha256(name.encode()).hexdigest()[:16]
    return f"{get_experiment_directory(experiment_id)}/uploads/{name_hash}"


def get_result_directory(experiment_id: int, attempt: int) -> str:
    """One directory per `attempt`, so that a worker that has lost its lease overwrites nothing."""
    return f"{get_experiment_directory(experiment_id)}/result-{attempt}"


def get_result_path(experiment_id: int, attempt: int, index: int) -> str:
    return f"{get_result_directory(experiment_id, attempt)}/{index}.safetensors"


def get_unit_directory(experiment_id: int) -> str:
    return f"{UNITS_DIRECTORY}/{experiment_id}"


def read_file(path: str) -> bytes:
    try:
        with default_storage.open(path) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        raise StoredFileError(path) from None


def write_file(path: str, data: bytes) -> None:
    """Replace `path` with `data`, and fsync it."""
    default_storage.delete(path)
    default_storage.save(path, ContentFile(data))
    if get_directory():
        with open(default_storage.path(path), "rb+") as file:
            os.fsync(file.fileno())


def list_directory(directory: str) -> tuple[list[str], list[str]]:
    """Return the subdirectory names and file names in `directory`; both empty if it does not exist."""
    try:
        return default_storage.listdir(directory)
    except FileNotFoundError:
        return [], []


def walk_directory(directory: str) -> Iterator[str]:
    subdirectories, files = list_directory(directory)
    yield from (posixpath.join(directory, name) for name in files)
    for name in subdirectories:
        yield from walk_directory(posixpath.join(directory, name))


def scan_files(directory: str) -> Iterator[StoredFile]:
    """Yield each file under `directory` with its size, without a request for each file on S3."""
    root = get_directory()
    if root is None:
        storage: Any = default_storage
        prefix = posixpath.join(storage.location, "")
        for entry in storage.bucket.objects.filter(Prefix=f"{prefix}{directory}/"):
            yield StoredFile(entry.key.removeprefix(prefix), entry.size, entry.last_modified.timestamp())
        return
    root_prefix = os.path.join(root, "")
    for parent, _, names in os.walk(root / directory):
        for name in names:
            path = os.path.join(parent, name)
            with suppress(FileNotFoundError):  # Workers delete units concurrently.
                status = os.lstat(path)
                yield StoredFile(path.removeprefix(root_prefix), status.st_size, status.st_mtime)


def list_experiment_ids(directory: str) -> set[int]:
    """Return the ids of the experiments that have a subdirectory in `directory`."""
    return {int(name) for name in list_directory(directory)[0] if EXPERIMENT_ID_PATTERN.fullmatch(name)}


def check_storage_reachable() -> None:
    list_directory("")


def check_storage_deletable() -> None:
    """Raise `OSError` if the storage is read-only. A full disk allows deletion."""
    try:
        if directory := get_directory():
            check_directory_writable(directory)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise


def remove_experiment_files(experiment_id: int) -> None:
    remove_directory(get_unit_directory(experiment_id))
    remove_directory(get_experiment_directory(experiment_id))


def remove_directory(directory: str) -> None:
    if get_directory():
        shutil.rmtree(default_storage.path(directory), ignore_errors=True)
    else:
        for path in list(walk_directory(directory)):
            default_storage.delete(path)


def open_unit_store(experiment_id: int) -> KeyValueStore:
    """Open the store of an experiment's unit results, which are kept until their run ends."""
    return _open_store(get_unit_directory(experiment_id))


def open_reference_cache() -> KeyValueStore:
    """Open the store of reference solutions that experiments share."""
    return _open_store(f"{CACHE_DIRECTORY}/references")


def trim_cache() -> None:
    """Delete the oldest entries beyond `MAX_CACHE_BYTES`. Only pinnweb's own names and checksums qualify."""
    entries = [file for file in scan_files(CACHE_DIRECTORY) if CACHE_ENTRY_PATTERN.fullmatch(file.path)]
    total_bytes = 0
    for entry in sorted(entries, key=lambda entry: entry.modified_at, reverse=True):
        total_bytes += entry.size
        if total_bytes > MAX_CACHE_BYTES:
            # Another worker may have deleted it, or it may be another program's file.
            with suppress(FileNotFoundError, CorruptRecordError):
                ArrayRecord.from_bytes(read_file(entry.path))
                default_storage.delete(entry.path)


def _open_store(directory: str) -> KeyValueStore:
    if get_directory() is None:
        return ObjectStore(directory)
    path = Path(default_storage.path(directory))
    path.mkdir(parents=True, exist_ok=True)
    return DirectoryStore(path)


@dataclass(frozen=True)
class ObjectStore:
    """For storages such as S3, where a save replaces the object atomically.

    Each process opens the storage from the settings, once: an S3 client cannot be pickled.
    """

    directory: str

    def read_object(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return read_file(f"{self.directory}/{key}")
        return None

    def write_object(self, key: str, data: bytes) -> None:
        default_storage.save(f"{self.directory}/{key}", ContentFile(data))

    def delete_object(self, key: str) -> None:
        default_storage.delete(f"{self.directory}/{key}")
