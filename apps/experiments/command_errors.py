"""The exit status of management commands for invalid input."""

from django.core.management import CommandError

EXIT_INVALID_INPUT = 2


class InvalidArgumentError(CommandError):
    def __init__(self, message: str) -> None:
        super().__init__(message, returncode=EXIT_INVALID_INPUT)
