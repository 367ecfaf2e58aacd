from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.utils import timezone

from apps.experiments.backups import create_backup
from apps.experiments.command_errors import InvalidArgumentError
from apps.experiments.installation import is_database_uninitialized, open_installation_read_only
from apps.experiments.storage_ownership import verify_secret_key


class Command(BaseCommand):
    help = "Write the database, the stored files and the secret key to one zip file."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, nargs="?", default=Path(), help="a new file, or a directory")

    def handle(self, *_: Any, file: Path, **__: Any) -> None:
        path = file / f"pinnweb-{timezone.localtime():%Y%m%d-%H%M%S}.zip" if file.is_dir() else file
        if path.exists():
            raise InvalidArgumentError(f"{path} exists already, and a backup replaces nothing.")
        if is_database_uninitialized():
            # A scheduled backup that lacks the server's variables must not succeed with an empty archive.
            raise InvalidArgumentError(
                "No backup was written: the database has no tables. "
                f"Check PINNWEB_HOME, which is {settings.PINNWEB_HOME}, and DATABASE_URL."
            )
        try:
            with open_installation_read_only(temporary_directory=path.parent):
                verify_secret_key()
                experiment_count = create_backup(path)
        except OSError as error:
            raise CommandError(f"No backup was written to {path}: {error.strerror or error}.") from None
        self.stdout.write(
            f"{path} holds {experiment_count:,} experiment(s) and the secret key: keep it private."
        )
