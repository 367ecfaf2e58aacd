"""Rate limits on login attempts, stored in the database so that all web processes share them."""

from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.accounts.models import SignInAttempt

THROTTLE_WINDOW = timedelta(minutes=15)
MAX_ATTEMPTS_PER_USERNAME_AND_ADDRESS = 5
MAX_ATTEMPTS_PER_USERNAME = 25
MAX_ATTEMPTS_PER_ADDRESS = 100


def _hash_username(username: str) -> str:
    # The salt is this module's name: moving the module would orphan the stored attempts.
    return salted_hmac(__name__, username.casefold(), algorithm="sha256").hexdigest()


def record_login_attempt(username: str, address: str) -> timedelta | None:
    """Record an attempt and return None, or return the time until the next attempt is allowed.

    Call it before checking the password, so that concurrent attempts cannot exceed a limit.
    """
    SignInAttempt.objects.filter(at__lte=timezone.now() - THROTTLE_WINDOW).delete()
    attempt = SignInAttempt.objects.create(name_hash=_hash_username(username), address=address)
    attempt_times = SignInAttempt.objects.exclude(pk=attempt.pk).order_by("-at").values_list("at", flat=True)
    same_username, same_address = Q(name_hash=attempt.name_hash), Q(address=address)
    limits = (
        (same_username & same_address, MAX_ATTEMPTS_PER_USERNAME_AND_ADDRESS),
        (same_username, MAX_ATTEMPTS_PER_USERNAME),
        (same_address, MAX_ATTEMPTS_PER_ADDRESS),
    )
    blocking_times: list[datetime] = []
    for condition, limit in limits:
        blocking_times += attempt_times.filter(condition)[limit - 1 : limit]
    if not blocking_times:
        return None
    attempt.delete()
    return max(blocking_times) + THROTTLE_WINDOW - attempt.at


def clear_login_attempts(username: str, address: str | None = None) -> None:
    """Delete the attempts for `username` from `address`, or from all addresses if it is None."""
    attempts = SignInAttempt.objects.filter(name_hash=_hash_username(username))
    (attempts if address is None else attempts.filter(address=address)).delete()
