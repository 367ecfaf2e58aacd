from typing import Any

from django.contrib.auth.management.commands import changepassword

from apps.experiments.installation import prepare_installation


class Command(changepassword.Command):
    help = "Set a user's password, and revoke their sessions, API tokens and links."
    requires_migrations_checks = False

    def handle(self, *arguments: Any, **options: Any) -> str | None:
        prepare_installation()  # The revocation needs the current tables.
        return super().handle(*arguments, **options)
