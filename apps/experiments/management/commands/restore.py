import zlib
from argparse import ArgumentParser
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from django.core.management import BaseCommand, CommandError
from django.core.serializers.base import DeserializationError

from apps.experiments.backups import RestoreError, restore_backup
from apps.experiments.command_errors import InvalidArgumentError
from apps.experiments.installation import prepare_installation


class Command(BaseCommand):
    help = "Fill an empty installation from a backup."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="a file that `pinnweb backup` wrote")

    def handle(self, *_: Any, file: Path, **__: Any) -> None:
        prepare_installation()
        try:
            experiment_count = restore_backup(file)
        except RestoreError as error:
            raise InvalidArgumentError(f"{file} was not restored. {error}") from None
        except (BadZipFile, zlib.error, DeserializationError):
            raise InvalidArgumentError(f"{file} is damaged, or is not a pinnweb backup.") from None
        except OSError as error:
            error_class = CommandError if file.is_file() else InvalidArgumentError
            raise error_class(f"{file} was not restored: {error}") from None
        self.stdout.write(f"Restored {experiment_count:,} experiment(s). Unfinished ones are queued again.")
