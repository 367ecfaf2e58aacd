import hashlib
import secrets
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.accounts.roles import Role, has_administrator

INVITATION_LIFETIME = timedelta(days=7)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class InvitationQuerySet(models.QuerySet["Invitation"]):
    def filter_valid(self) -> "InvitationQuerySet":
        """Select unexpired invitations by active administrators, and bootstrap links while there is none."""
        is_authorized = models.Q(invited_by__is_active=True, invited_by__is_superuser=True)
        if not has_administrator():
            is_authorized |= models.Q(invited_by=None)
        return self.filter(is_authorized, created_at__gt=timezone.now() - INVITATION_LIFETIME)


class Invitation(models.Model):
    """A one-time link that creates an account. Only a hash of its token is stored."""

    token_hash = models.CharField(max_length=64, unique=True)
    role = models.CharField(max_length=20, choices=Role, default=Role.MEMBER)
    invitee = models.CharField(max_length=150, blank=True)
    invited_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    objects = InvitationQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Invitation to be {self.role}"

    def issue_link(self) -> str:
        """Save the invitation, and return its link's path, which is not recoverable afterwards."""
        token = secrets.token_urlsafe(24)
        self.token_hash = hash_token(token)
        self.save()
        return reverse("accounts:join", args=[token])

    def redeem_link(self) -> bool:
        """Delete the invitation, or all bootstrap links if it is one. One concurrent call returns True."""
        lookup = {"pk": self.pk} if self.invited_by_id else {"invited_by": None}
        return Invitation.objects.filter(**lookup).delete()[0] > 0

    @property
    def expires_at(self) -> datetime:
        return self.created_at + INVITATION_LIFETIME


class PasswordResetNonce(models.Model):
    """Hashed into a user's password reset tokens, so that a new value invalidates the earlier tokens."""

    user = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    value = models.CharField(max_length=32)
    issued_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")

    def __str__(self) -> str:
        return f"Password reset nonce of user {self.pk}"


class Token(models.Model):
    """Authenticates API requests as `owner`. Only a hash of the secret is stored."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField("what it is for", max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(default=timezone.now)
    last_used = models.DateField(null=True)

    class Meta:
        app_label = "api"  # Databases and backups store this label. The migrations are in `apps.api`.

    def __str__(self) -> str:
        return self.name

    def issue_secret(self) -> str:
        """Save the token and return its secret, which is not recoverable afterwards."""
        secret = f"pinnweb_{secrets.token_urlsafe(32)}"
        self.digest = hash_token(secret)
        self.save()
        return secret


class SignInAttempt(models.Model):
    """A recent attempt that has not succeeded."""

    name_hash = models.CharField(max_length=64)
    """Hashed, because users sometimes type their password into the username field."""
    address = models.CharField(max_length=64)
    at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return f"Attempt from {self.address}"


def create_bootstrap_link(base_url: str) -> str | None:
    """Return the first administrator's invitation URL, or None if one exists."""
    if has_administrator():
        return None
    return base_url.rstrip("/") + Invitation(role=Role.ADMINISTRATOR).issue_link()
