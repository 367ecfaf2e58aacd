"""A storage belongs to one database: both hold the same random marker.

Files are named by experiment id, so a second database would overwrite and delete the first one's.
"""

import secrets
from pathlib import Path

from django import db
from django.conf import settings
from django.contrib.auth.models import User
from django.utils.crypto import salted_hmac

from apps.experiments import storage
from apps.experiments.models import Experiment, Installation, Outcome
from apps.experiments.outages import OutageError

MARKER_FILENAME = "installation"
WRONG_STORAGE_MESSAGE = "PINNWEB_STORAGE: this is not the storage that the database's experiments are in."
FOREIGN_STORAGE_MESSAGE = (
    f"{WRONG_STORAGE_MESSAGE} It belongs to another database, and each database needs its own storage."
)
UNMARKED_STORAGE_MESSAGE = (
    f"{WRONG_STORAGE_MESSAGE} Check that it is mounted, and that every machine uses the same location."
)


def claim_storage() -> None:
    """Mark the storage as this database's, or raise `OutageError`. The caller holds the setup lock."""
    if db.connection.vendor == "sqlite":
        _claim_sqlite_storage()
        return
    verify_storage()
    if not Installation.objects.exists():
        marker = secrets.token_hex(16)
        storage.write_file(MARKER_FILENAME, marker.encode())
        Installation.objects.create(marker=marker, key_digest=compute_key_digest(settings.SECRET_KEY))


def verify_storage() -> None:
    """Raise `OutageError` unless the storage is this database's, or can be claimed by it. Writes nothing."""
    installation, marker = Installation.objects.first(), _read_marker()
    if installation and marker == installation.marker:
        return
    if db.connection.vendor == "postgresql":
        if installation:
            raise _build_ownership_error(
                FOREIGN_STORAGE_MESSAGE if marker else UNMARKED_STORAGE_MESSAGE, installation
            )
        if User.objects.exists():
            marker = None  # A restore has deleted the row, and left its own marker.
    if marker:
        raise _build_ownership_error(FOREIGN_STORAGE_MESSAGE, installation)
    _verify_unmarked_storage(installation)


def check_marker() -> None:
    """Raise `OutageError` if the claimed storage has been unmounted or replaced while pinnweb runs."""
    installation, marker = Installation.objects.first(), _read_marker()
    if installation is None or marker == installation.marker:
        return
    if db.connection.vendor == "sqlite":
        is_being_claimed = not installation.storage_location
        if is_being_claimed or (marker is None and _uses_default_storage(installation)):
            return
    raise _build_ownership_error(
        FOREIGN_STORAGE_MESSAGE if marker else UNMARKED_STORAGE_MESSAGE, installation
    )


def verify_secret_key() -> None:
    """A machine with a different `SECRET_KEY` would write HMACs that no other machine can verify."""
    installation = Installation.objects.first()
    if db.connection.vendor != "postgresql" or installation is None:
        return
    if installation.key_digest != compute_key_digest(settings.SECRET_KEY):
        raise OutageError(
            "PINNWEB_SECRET_KEY: this is not the key that the database was set up with. Every machine needs "
            "the same one; a generated key is in the file secret-key in the first machine's data directory."
        )


def compute_key_digest(secret_key: str) -> str:
    return salted_hmac("installation", "", secret=secret_key, algorithm="sha256").hexdigest()


def _claim_sqlite_storage() -> None:
    # The row comes first, so that an error can name its marker and a crash leaves no unknown marker.
    installation = Installation.objects.first() or Installation.objects.create(marker=secrets.token_hex(16))
    verify_storage()
    data_directory, location = str(settings.PINNWEB_HOME), storage.get_location()
    is_marked = _read_marker() == installation.marker
    is_moved = (installation.data_directory, installation.storage_location) != (data_directory, location)
    if is_marked and not is_moved:
        return
    _reject_copied_data_directory(installation)
    if installation.storage_location:
        # A new marker makes a moved or copied installation distinct from its source.
        installation.marker, installation.storage_location = secrets.token_hex(16), ""
        installation.save()
    storage.write_file(MARKER_FILENAME, installation.marker.encode())
    installation.data_directory, installation.storage_location = data_directory, location
    installation.save()


def _reject_copied_data_directory(installation: Installation) -> None:
    """A copy of a data directory has the original's marker, so the marker alone would accept both."""
    if installation.storage_location != storage.get_location():
        return
    database_file = Path(db.connection.settings_dict["NAME"])
    original_file = Path(installation.data_directory) / database_file.name
    if original_file.exists() and not original_file.samefile(database_file):
        raise OutageError(
            FOREIGN_STORAGE_MESSAGE,
            f"{settings.PINNWEB_HOME} is a copy of {installation.data_directory}, which uses "
            f"{installation.storage_location}. Copy the storage too, or remove the original data directory.",
        )


def _verify_unmarked_storage(installation: Installation | None) -> None:
    """Decide by content: the storage is new, or older than the marker, or its marker has been removed."""
    # A running server writes the experiment, its files, then its outcome, so these reads go in reverse.
    expects_files = _expects_stored_files(installation)
    stored_ids = storage.list_experiment_ids(storage.EXPERIMENTS_DIRECTORY)
    stored_ids |= storage.list_experiment_ids(storage.UNITS_DIRECTORY)
    known_ids = set(Experiment.all_objects.values_list("pk", flat=True))
    has_files = bool(stored_ids or storage.list_directory(storage.REFERENCES_DIRECTORY)[0])
    if not known_ids and not User.objects.exists():
        if has_files:
            raise _build_ownership_error(FOREIGN_STORAGE_MESSAGE, installation)
    elif _uses_default_storage(installation):
        return
    elif stored_ids - known_ids:
        raise _build_ownership_error(FOREIGN_STORAGE_MESSAGE, installation)
    elif expects_files and not has_files:
        raise _build_ownership_error(UNMARKED_STORAGE_MESSAGE, installation)


def _uses_default_storage(installation: Installation | None) -> bool:
    """Whether the storage is the SQLite data directory's own `files`, and has never been another."""
    default_location = _get_default_location(settings.PINNWEB_HOME)
    if db.connection.vendor != "sqlite" or storage.get_location() != default_location:
        return False
    if installation is None or not installation.storage_location:
        return True
    return installation.storage_location == _get_default_location(Path(installation.data_directory))


def _get_default_location(data_directory: Path) -> str:
    return str((data_directory / "files").resolve())


def _expects_stored_files(installation: Installation | None) -> bool:
    if installation and installation.storage_location:
        previous_directory = Path(installation.storage_location)
        if any(previous_directory.glob("experiments/*")) or any(previous_directory.glob("references/*")):
            return True
    return Outcome.objects.exclude(files=[]).exists()


def _read_marker() -> str | None:
    try:
        return storage.read_file(MARKER_FILENAME).decode(errors="replace").strip() or None
    except FileNotFoundError:
        return None


def _build_ownership_error(message: str, installation: Installation | None) -> OutageError:
    sentences = [f"The storage is {storage.get_location()}."]
    if installation and installation.storage_location not in ("", storage.get_location()):
        sentences.append(f"This database last used {installation.storage_location}.")
    if installation:
        sentences.append(
            "Only if no other database uses it, "
            f'claim it by writing {installation.marker} to its file "{MARKER_FILENAME}".'
        )
    return OutageError(message, " ".join(sentences))
