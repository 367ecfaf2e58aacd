"""Authentication by personal token or by browser session."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from django import db
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from ninja.security import HttpBearer, SessionAuth

from apps.accounts.models import Token, hash_token


class PersonalTokenAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> User | None:
        tokens = Token.objects.filter(digest=hash_token(token), owner__is_active=True)
        stored_token = tokens.select_related("owner").first()
        if stored_token is None:
            return None
        today = timezone.localdate()
        if stored_token.last_used != today:
            with suppress(db.DatabaseError):  # A full or read-only database still serves reads.
                tokens.update(last_used=today)
        request.user = stored_token.owner
        return stored_token.owner


class BrowserSessionAuth(SessionAuth):
    def __call__(self, request: HttpRequest) -> Any:
        """Skip the CSRF check if there is no session, so that an invalid token gets 401 and not 403."""
        return super().__call__(request) if request.user.is_authenticated else None


def require_token_or_session(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Protect the API's schema and reference page: a script gets 401, and a browser the sign-in page."""

    @wraps(view)
    def call_authenticated_view(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        if PersonalTokenAuth()(request) or request.user.is_authenticated:
            return view(request, **kwargs)
        if "Authorization" in request.headers or request.path.endswith(".json"):
            return JsonResponse({"detail": "Unauthorized"}, status=401)
        return redirect_to_login(request.get_full_path())

    return call_authenticated_view
