"""Migration of the database, claim of the storage, and write checks for both."""

import errno
import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django import db
from django.conf import settings
from django.core.management import call_command
from django.db.migrations.loader import MigrationLoader

from apps.experiments import storage
from apps.experiments.mounts import find_network_mount
from apps.experiments.outages import DATABASE_READ_ONLY, OutageError, check_directory_writable, find_outage
from apps.experiments.sqlite_copy import use_database_copy
from apps.experiments.storage_ownership import check_marker, claim_storage, verify_secret_key, verify_storage

logger = logging.getLogger(__name__)

ADVISORY_LOCK_ID = int.from_bytes(b"pinnweb")


def prepare_installation() -> None:
    """For commands that write: migrate the database, and claim or verify the storage."""
    _check_network_mount()
    with _acquire_setup_lock():
        _apply_migrations()
        claim_storage()
        verify_secret_key()


@contextmanager
def open_installation_read_only(temporary_directory: os.PathLike[str] | None = None) -> Iterator[None]:
    """For commands that only read, and so work on a full or read-only data directory.

    A SQLite database that cannot be opened in place, or needs a migration, is read from a copy in
    `temporary_directory`.
    """
    with ExitStack() as stack:
        if db.connection.vendor == "postgresql":
            if _has_pending_migrations():
                with _acquire_setup_lock():
                    _apply_migrations()
        elif not _is_schema_current():
            stack.enter_context(use_database_copy(temporary_directory))
            _apply_migrations()
        verify_storage()
        yield


def is_database_uninitialized() -> bool:
    """Whether the database has no tables. False if it cannot be opened in place."""
    try:
        return not db.connection.introspection.table_names()
    except db.OperationalError:
        return False


def check_database_writable() -> None:
    """Raise the error that a write to the database would raise."""
    if db.connection.vendor == "sqlite":
        check_directory_writable(settings.PINNWEB_HOME)
        database_file = db.connection.settings_dict["NAME"]
        if not os.access(database_file, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(database_file))
        return
    with db.connection.cursor() as cursor:
        cursor.execute("SHOW transaction_read_only")
        if cursor.fetchone()[0] == "on":
            raise OutageError(DATABASE_READ_ONLY)


def check_storage_writable() -> None:
    """Raise the error that a write to the storage would raise. For S3, only reading is checked."""
    check_marker()
    if directory := storage.get_directory():
        check_directory_writable(directory)


def find_write_outage() -> OutageError | None:
    try:
        check_database_writable()
        check_storage_writable()
    except Exception as error:
        if outage := find_outage(error):
            return outage
        raise
    return None


def _check_network_mount() -> None:
    mount = find_network_mount(settings.PINNWEB_HOME) if db.connection.vendor == "sqlite" else None
    if mount is None:
        return
    cause = f"PINNWEB_HOME is on a network file system ({mount.file_system})"
    remedy = "Move it to a local disk, or set DATABASE_URL to use PostgreSQL."
    if not mount.shares_locks:
        raise OutageError(f"{cause} without shared locks, so SQLite could be corrupted. {remedy}")
    logger.warning("%s, so SQLite uses the slower rollback journal, not WAL. %s", cause, remedy)


@contextmanager
def _acquire_setup_lock() -> Iterator[None]:
    """Serialize setup across processes with a file lock, and across machines with an advisory lock."""
    with open(settings.PINNWEB_HOME / "setup.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if db.connection.vendor != "postgresql":
            yield
            return
        with db.connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_lock(%s)", [ADVISORY_LOCK_ID])
        try:
            yield
        finally:
            db.connection.close()


def _is_schema_current() -> bool:
    try:
        return not _has_pending_migrations()
    except db.OperationalError:
        return False


def _has_pending_migrations() -> bool:
    loader = MigrationLoader(db.connection)
    if unknown_migrations := loader.applied_migrations.keys() - loader.disk_migrations.keys():
        detail = f"Unknown migrations: {', '.join(sorted(map('.'.join, unknown_migrations)))}."
        raise OutageError("The database was last used by a newer pinnweb. Upgrade this one.", detail)
    return bool(loader.disk_migrations.keys() - loader.applied_migrations.keys())


def _apply_migrations() -> None:
    if _has_pending_migrations():
        call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
