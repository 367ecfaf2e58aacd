"""Permanent revocation of sessions, API tokens and one-time links when an account changes."""

from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.utils import timezone

from apps.accounts.models import Invitation, PasswordResetNonce
from apps.accounts.password_reset import rotate_reset_nonce


@transaction.atomic
def revoke_credentials_on_change(instance: User, raw: bool, **_: Any) -> None:
    """Receiver of `pre_save`, so that the pages, `changepassword` and the shell behave alike."""
    stored_user = User.objects.filter(pk=instance.pk).first()
    if raw or stored_user is None:
        return
    # Reactivation counts too: a stored account may be suspended and still have credentials.
    access_changed = stored_user.is_active != instance.is_active
    # Django leaves `_password` unset when it only rehashes the same password at sign-in.
    password_changed = getattr(instance, "_password", None) is not None
    demoted = stored_user.is_superuser and not instance.is_superuser

    if access_changed:
        _delete_sessions(instance)  # After a password change, Django's session hash rejects them.
        rotate_reset_nonce(instance)
    if access_changed or password_changed:
        instance.tokens.all().delete()
    if access_changed or password_changed or demoted:
        _revoke_links_issued_by(instance)


def _delete_sessions(user: User) -> None:
    for session in Session.objects.filter(expire_date__gt=timezone.now()):
        if session.get_decoded().get(SESSION_KEY) == str(user.pk):
            session.delete()


def _revoke_links_issued_by(administrator: User) -> None:
    Invitation.objects.filter(invited_by=administrator).delete()
    for nonce in PasswordResetNonce.objects.filter(issued_by=administrator):
        rotate_reset_nonce(nonce.user)
