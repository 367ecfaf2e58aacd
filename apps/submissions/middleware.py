"""Middleware that applies to every form. `static/js/forms/requests.js` is its client."""

import logging
from http import HTTPStatus
from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.utils.cache import add_never_cache_headers
from django.utils.deprecation import MiddlewareMixin
from django.utils.text import normalize_newlines

from apps.submissions.concurrency import ViewFunction
from apps.submissions.failures import build_failure_response, get_referring_path, is_script_request
from apps.submissions.store import SubmissionClaim, SubmissionConflictError, get_idempotency_key

PAGE_USER_HEADER = "X-Page-User"
REDIRECT_STATUSES = (HTTPStatus.FOUND, HTTPStatus.SEE_OTHER)
logger = logging.getLogger(__name__)


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    """Require a sign-in, without redirecting a script or returning the user to a POST-only URL."""

    def process_view(
        self, request: HttpRequest, view_func: ViewFunction, view_args: Any, view_kwargs: Any
    ) -> Any:
        if not getattr(view_func, "login_required", True):
            return None
        if not request.user.is_authenticated:
            if is_script_request(request):
                message = "You have been signed out."
                return build_failure_response(request, HTTPStatus.UNAUTHORIZED, message, "signed_out")
            if request.method not in ("GET", "HEAD"):
                return redirect_to_login(get_referring_path(request))
            return self.handle_no_permission(request, view_func)
        page_user_id = request.headers.get(PAGE_USER_HEADER)
        if request.method == "POST" and page_user_id not in (None, str(request.user.pk)):
            message = (
                f"This browser is now signed in as {request.user}, and another account opened this page. "
                "Reload the page, or sign in with that account again."
            )
            return build_failure_response(request, HTTPStatus.UNAUTHORIZED, message, "other_user")
        return None


class FormRequestMiddleware(MiddlewareMixin):
    """Normalize a form's line breaks, and respond to a duplicate with the first request's response.

    It must follow the CSRF and sign-in checks, so that a stored response is subject to both.
    """

    def process_view(self, request: HttpRequest, view_func: ViewFunction, *_: Any) -> HttpResponse | None:
        if request.method != "POST" or getattr(view_func, "csrf_exempt", False):
            return None
        request.POST = _normalize_line_breaks(request.POST)  # type: ignore[assignment]
        key = get_idempotency_key(request)
        if key is None or getattr(view_func, "idempotency_exempt", False):
            return None
        claim = SubmissionClaim(request, key)
        try:
            first_response = claim.acquire_claim()
        except SubmissionConflictError as error:
            return build_failure_response(request, HTTPStatus.CONFLICT, str(error), "duplicate")
        if first_response is None:
            request.submission_claim = claim  # type: ignore[attr-defined]
        return first_response


class FormResponseMiddleware(MiddlewareMixin):
    """Store the response to a claimed request, and convert a script's redirect to an HX-Redirect header.

    It must precede the session and message middleware, so that the stored response has their cookies.
    """

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        if claim := getattr(request, "submission_claim", None):
            _finish_claim(claim, response)
        if request.method == "POST" and response.status_code in REDIRECT_STATUSES:
            if is_script_request(request):
                # fetch() would follow the redirect, and that GET would consume the page's messages.
                response.status_code = HTTPStatus.NO_CONTENT
                response["HX-Redirect"] = response["Location"]
                del response["Location"]
        elif request.method == "GET" and response.get("Content-Type", "").startswith("text/html"):
            # Otherwise Back shows a cached form, whose values and lists predate the last submission.
            add_never_cache_headers(response)
        return response


def _normalize_line_breaks(fields: QueryDict) -> QueryDict:
    """Browsers submit each line break as CRLF, which would count twice towards a `max_length`."""
    normalized = fields.copy()
    for name, values in fields.lists():
        normalized.setlist(name, [normalize_newlines(value) for value in values])
    return normalized


def _finish_claim(claim: SubmissionClaim, response: HttpResponseBase) -> None:
    status = response.status_code
    may_be_retried = status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    try:
        if isinstance(response, HttpResponse) and not may_be_retried:
            claim.store_response(response)
        else:
            claim.release_claim()
    except DatabaseError as error:
        # The view has committed its work, so its response must still reach the user.
        logger.warning("The response to a form could not be stored for duplicates: %s", error)


def idempotency_exempt[View: ViewFunction](view: View) -> View:
    """Mark a POST view that changes nothing, such as a preview, so that its responses are not stored."""
    view.idempotency_exempt = True  # type: ignore[attr-defined]
    return view
