"""Password reset links, of which only a user's latest is valid."""

import secrets
from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from apps.accounts.models import PasswordResetNonce


class RevocableTokenGenerator(PasswordResetTokenGenerator):
    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        nonce = PasswordResetNonce.objects.filter(user=user).first()
        return super()._make_hash_value(user, timestamp) + (nonce.value if nonce else "")


reset_token_generator = RevocableTokenGenerator()


def rotate_reset_nonce(user: User, issued_by: User | None = None) -> None:
    """Invalidate every reset link that exists for `user`."""
    columns = {"value": secrets.token_hex(16), "issued_by": issued_by}
    PasswordResetNonce.objects.update_or_create(user=user, defaults=columns)


def issue_reset_path(user: User, issued_by: User) -> str:
    """Return the URL path of a new reset link for `user`, and invalidate the earlier ones."""
    rotate_reset_nonce(user, issued_by)
    encoded_id = urlsafe_base64_encode(str(user.pk).encode())
    return reverse("accounts:reset", args=[encoded_id, reset_token_generator.make_token(user)])
