"""Recognition of infrastructure failures, and the one message that pages, the API and commands give for each.

It works before `django.setup()`, since loading the settings can itself fail on a full or read-only disk.
"""

import errno
import sqlite3
import tempfile
from pathlib import Path

from django.conf import settings

DISK_FULL = "The disk is full, so nothing can be saved. Delete experiments, or free space on it."
DISK_READ_ONLY = "The disk is read-only, so nothing can be saved. Mount it read-write."
PERMISSION_DENIED = (
    "pinnweb has no permission for a file or directory that it needs. Check its owner and mode."
)
DISK_UNREACHABLE = "The disk reports an input/output error. Check the disk, or the mount of a network share."
DATABASE_UNREACHABLE = (
    "The database cannot be reached, or refuses the connection. Check PostgreSQL and DATABASE_URL."
)
DATABASE_READ_ONLY = "The database is read-only, so nothing can be saved."
DATABASE_DAMAGED = "The database file is damaged. Restore a backup into a new PINNWEB_HOME."

MESSAGES_BY_ERRNO = {
    errno.ENOSPC: DISK_FULL,
    errno.EDQUOT: "The disk quota is full, so nothing can be saved. Delete experiments, or raise the quota.",
    errno.EFBIG: "A file has reached the size limit of the process or the disk, so it cannot be saved.",
    errno.EROFS: DISK_READ_ONLY,
    errno.EACCES: PERMISSION_DENIED,
    errno.EPERM: PERMISSION_DENIED,
    errno.EIO: DISK_UNREACHABLE,
    errno.ESTALE: DISK_UNREACHABLE,
    errno.ENOLCK: "The disk provides no file locks, which SQLite needs. Put PINNWEB_HOME on a local disk.",
}
MESSAGES_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: DISK_FULL,
    sqlite3.SQLITE_READONLY: DATABASE_READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: "The database file cannot be opened. Check PINNWEB_HOME and its permissions.",
    sqlite3.SQLITE_IOERR: DISK_UNREACHABLE,
    sqlite3.SQLITE_BUSY: "The database is locked by another process, which has not released it in time.",
    sqlite3.SQLITE_CORRUPT: DATABASE_DAMAGED,
    sqlite3.SQLITE_NOTADB: DATABASE_DAMAGED,
}
AMBIGUOUS_SQLITE_CODES = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)
"""SQLite reports a full or read-only disk under each of these, depending on the file that it was opening."""
MESSAGES_BY_SQLSTATE_PREFIX = {
    "53100": "The database server's disk is full, so nothing can be saved.",
    "25006": DATABASE_READ_ONLY,
    "53300": "The database server has no free connection. Raise its max_connections.",
    "08": DATABASE_UNREACHABLE,
    "57P": DATABASE_UNREACHABLE,
}
PROBE_BYTES = 256 * 1024


class OutageError(Exception):
    """The database or the storage cannot be used.

    `message` is safe for any client. `detail` can name paths and hosts, and is for commands and the log.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(f"{message}\n{detail}".strip())
        self.message, self.detail = message, detail


def find_outage(error: BaseException | None) -> OutageError | None:
    """Return the outage behind `error` or its chained exceptions, or None if it has another cause."""
    while error is not None:
        if isinstance(error, OutageError):
            return error
        if message := _describe_error(error):
            return OutageError(message, detail=" ".join(str(error).split()))
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return None


def check_directory_writable(directory: Path) -> None:
    """Raise `OSError` unless a file can be written in `directory`. This also detects quotas."""
    existing_directory = next(path for path in (directory, *directory.parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing_directory) as probe:
            probe.write(bytes(PROBE_BYTES))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(directory)) from None


def _describe_error(error: BaseException) -> str | None:
    package = type(error).__module__.partition(".")[0]  # psycopg and botocore are slow to import.
    if isinstance(error, sqlite3.Error):
        return _describe_sqlite_error(error)
    if package == "psycopg":
        return _describe_postgresql_error(error)
    if package in ("botocore", "boto3"):
        return "The S3 storage cannot be reached, or refuses the request. Check PINNWEB_STORAGE and AWS_*."
    if isinstance(error, OSError):
        return MESSAGES_BY_ERRNO.get(error.errno or 0)
    return None


def _describe_sqlite_error(error: sqlite3.Error) -> str | None:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if primary_code in AMBIGUOUS_SQLITE_CODES:
        try:
            check_directory_writable(settings.PINNWEB_HOME)
        except OSError as probe_error:
            return _describe_error(probe_error) or MESSAGES_BY_SQLITE_CODE[primary_code]
    return MESSAGES_BY_SQLITE_CODE.get(primary_code)


def _describe_postgresql_error(error: BaseException) -> str | None:
    import psycopg

    sqlstate = getattr(error, "sqlstate", None)
    if sqlstate is None:  # The server has not answered.
        return DATABASE_UNREACHABLE if isinstance(error, psycopg.OperationalError) else None
    for prefix, message in MESSAGES_BY_SQLSTATE_PREFIX.items():
        if sqlstate.startswith(prefix):
            return message
    return None
