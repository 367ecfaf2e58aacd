from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import pre_save


class AccountsConfig(AppConfig):
    name = "apps.accounts"

    def ready(self) -> None:
        from apps.accounts.revocation import revoke_credentials_on_change

        pre_save.connect(revoke_credentials_on_change, sender=settings.AUTH_USER_MODEL)
