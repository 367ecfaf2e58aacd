"""Optimistic locking for forms that edit a stored row. The form carries the version that it was opened on."""

import hashlib

from django.db.models import Model
from django.shortcuts import get_object_or_404


class VersionConflictError(Exception):
    """The row was changed after the form was opened."""

    def __init__(self, stored_row: Model) -> None:
        super().__init__(f"{stored_row} was changed after the form was opened.")
        self.stored_row = stored_row
        self.version = compute_row_version(stored_row)


def compute_version(*stored_values: object) -> str:
    return hashlib.sha256(repr(stored_values).encode()).hexdigest()


def compute_row_version(row: Model) -> str:
    """Digest the row's editable columns. A save that changes none of them keeps the version."""
    return compute_version(*(field.value_from_object(row) for field in row._meta.fields if field.editable))


def lock_unchanged_row(row: Model, posted_version: str | None) -> None:
    """Lock the stored row for this transaction, and raise `VersionConflictError` if its version differs."""
    if row.pk is None or not posted_version:
        return
    stored_row = get_object_or_404(type(row)._default_manager.select_for_update(), pk=row.pk)
    if compute_row_version(stored_row) != posted_version:
        raise VersionConflictError(stored_row)
