"""A whole installation as one zip file, which restores to SQLite or PostgreSQL and to any storage."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import User
from django.core import serializers
from django.core.management.color import no_style
from django.core.serializers.json import DjangoJSONEncoder
from django.db import connection, models, transaction
from django.db.migrations.loader import MigrationLoader
from pydantic import BaseModel, ValidationError

from apps import __version__
from apps.engine.execution.records import FORMAT_VERSION
from apps.experiments import storage
from apps.experiments.error_columns import backfill_headline_errors
from apps.experiments.models import ExecutionStatus, Experiment, Installation
from apps.experiments.storage_ownership import MARKER_FILENAME, compute_key_digest

MANIFEST_FILENAME = "manifest.json"
DATABASE_FILENAME = "database.jsonl"
SECRET_KEY_FILENAME = "secret-key"
FILES_PREFIX = "files/"


class RestoreError(Exception):
    """The backup was rejected before any write."""


class BackupManifest(BaseModel):
    format: int
    pinnweb: str
    migrations: list[tuple[str, str]]


class MicrosecondJSONEncoder(DjangoJSONEncoder):
    def default(self, o: Any) -> Any:
        """Django truncates datetimes to milliseconds, which would invalidate the decisions' HMACs."""
        return o.isoformat() if isinstance(o, datetime) else super().default(o)


def _list_backup_models() -> list[type[models.Model]]:
    app_models = [model for model in apps.get_models() if model.__module__.startswith("apps.")]
    table_models = [model for model in app_models if not model._meta.proxy]
    return [User, *(model for model in table_models if not getattr(model, "exclude_from_backup", False))]


def create_backup(path: Path) -> int:
    """Write the backup to `path` with mode 0600, and return the experiment count. Workers need not stop."""
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory) / path.name
        temporary_path.touch(mode=0o600)
        with ZipFile(temporary_path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            with _open_database_snapshot(), archive.open(DATABASE_FILENAME, "w", force_zip64=True) as rows:
                experiment_count = Experiment.objects.count()
                with io.TextIOWrapper(rows, encoding="utf-8") as stream:
                    serializers.serialize("jsonl", _iterate_rows(), stream=stream, cls=MicrosecondJSONEncoder)
            # Files come second, since they are written before the rows that name them.
            for name in storage.walk_directory(""):
                if name != MARKER_FILENAME and not name.startswith(storage.CACHE_DIRECTORY):
                    with suppress(FileNotFoundError):  # A checkpoint whose experiment has just ended.
                        archive.writestr(FILES_PREFIX + name, storage.read_file(name))
            migrations = sorted(MigrationLoader(connection).applied_migrations)
            manifest = BackupManifest(format=FORMAT_VERSION, pinnweb=__version__, migrations=migrations)
            archive.writestr(MANIFEST_FILENAME, manifest.model_dump_json())
            archive.writestr(SECRET_KEY_FILENAME, settings.SECRET_KEY)
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    return experiment_count


@contextmanager
def _open_database_snapshot() -> Iterator[None]:
    """Open a read transaction that sees one consistent snapshot and blocks no writer."""
    mode = "DEFERRED" if connection.vendor == "sqlite" else "ISOLATION LEVEL REPEATABLE READ"
    with connection.cursor() as cursor:
        cursor.execute(f"BEGIN {mode}")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def _iterate_rows() -> Iterator[models.Model]:
    for model in _list_backup_models():
        for row in model._base_manager.order_by("pk").iterator(chunk_size=200):
            if isinstance(row, Experiment):
                row.worker_id, row.command_line = None, False
                row.status = ExecutionStatus.QUEUED if row.is_active else row.status
            yield row


def restore_backup(path: Path) -> int:
    """Restore `path` into an empty installation, and return the experiment count."""
    with ZipFile(path) as archive:
        secret_key = _validate_backup(archive)
        for name in archive.namelist():
            if name.startswith(FILES_PREFIX):
                storage.write_file(name.removeprefix(FILES_PREFIX), archive.read(name))
        with transaction.atomic(), archive.open(DATABASE_FILENAME) as rows:
            for row in serializers.deserialize("jsonl", io.TextIOWrapper(rows, encoding="utf-8")):
                row.save()
            backfill_headline_errors(Experiment.all_objects.all())
            with connection.cursor() as cursor:
                for statement in connection.ops.sequence_reset_sql(no_style(), _list_backup_models()):
                    cursor.execute(statement)
            Installation.objects.update(key_digest=compute_key_digest(secret_key))
            if secret_key != settings.SECRET_KEY:
                (settings.PINNWEB_HOME / SECRET_KEY_FILENAME).write_text(secret_key)
    return Experiment.objects.count()


def _validate_backup(archive: ZipFile) -> str:
    """Return the secret key of `archive`, or raise `RestoreError` if it cannot be restored here."""
    names = archive.namelist()
    for name in (MANIFEST_FILENAME, DATABASE_FILENAME, SECRET_KEY_FILENAME):
        if name not in names:
            raise RestoreError(f"The archive is not a pinnweb backup: it has no {name}.")
    for name in names:
        if ".." in PurePosixPath(name).parts:
            raise RestoreError(f"The archive is not a pinnweb backup: the path {name!r} contains '..'.")
    if corrupt_name := archive.testzip():
        raise RestoreError(f"The archive's {corrupt_name} is damaged.")
    try:
        manifest = BackupManifest.model_validate_json(archive.read(MANIFEST_FILENAME))
    except ValidationError:
        raise RestoreError(f"The archive's {MANIFEST_FILENAME} is damaged.") from None
    unknown_migrations = set(manifest.migrations) - MigrationLoader(None).disk_migrations.keys()
    if unknown_migrations or manifest.format > FORMAT_VERSION:
        raise RestoreError(f"The backup is from pinnweb {manifest.pinnweb}, which is newer. Upgrade first.")
    if User.objects.exists() or Experiment.all_objects.exists():
        raise RestoreError("This installation already holds data. Use a new PINNWEB_HOME or DATABASE_URL.")
    secret_key = archive.read(SECRET_KEY_FILENAME).decode()
    if os.environ.get("PINNWEB_SECRET_KEY", "") not in ("", secret_key):
        raise RestoreError(f"PINNWEB_SECRET_KEY must equal the archive's file `{SECRET_KEY_FILENAME}`.")
    return secret_key
