"""A temporary, writable copy of the SQLite database, including its write-ahead log."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from sqlite3 import OperationalError, connect

from django import db

from apps.experiments.outages import OutageError


@contextmanager
def use_database_copy(parent_directory: os.PathLike[str] | None) -> Iterator[None]:
    """Point this thread's connection at a copy, which is deleted afterwards."""
    original_settings = db.connection.settings_dict
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        copy_path = Path(directory) / "copy.sqlite3"
        _copy_database(Path(original_settings["NAME"]), copy_path)
        db.connection.close()
        db.connection.settings_dict = {**original_settings, "NAME": copy_path}
        try:
            yield
        finally:
            db.connection.close()
            db.connection.settings_dict = original_settings


def _copy_database(source: Path, target: Path) -> None:
    uri = f"{source.as_uri()}?mode=ro"
    try:
        with closing(connect(uri, uri=True, timeout=30)) as reader, closing(connect(target)) as writer:
            reader.backup(writer)
    except OperationalError:
        # To read a log in place, SQLite must be able to create its index beside it.
        _copy_database_files(source, target)


def _copy_database_files(source: Path, target: Path) -> None:
    versions = _get_file_versions(source)
    for suffix in versions:
        shutil.copyfile(f"{source}{suffix}", f"{target}{suffix}")
    if _get_file_versions(source) != versions:
        raise OutageError("Another process changed the database while it was being copied. Try again.")


def _get_file_versions(database: Path) -> dict[str, tuple[int, int]]:
    """Return the size and modification time of the database and of each journal, by file name suffix."""
    paths = {suffix: Path(f"{database}{suffix}") for suffix in ("", "-wal", "-journal")}
    statuses = {suffix: path.stat() for suffix, path in paths.items() if path.exists()}
    return {suffix: (status.st_size, status.st_mtime_ns) for suffix, status in statuses.items()}
