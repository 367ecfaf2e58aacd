"""Responses to requests that are rejected before their view runs. Each names the cause."""

from http import HTTPStatus
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import BadRequest, RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.csrf import requires_csrf_token


def is_script_request(request: HttpRequest) -> bool:
    """Return whether htmx or `static/js/forms/requests.js` sent the request, and not a navigation."""
    return "HX-Request" in request.headers or request.headers.get("X-Requested-With") == "fetch"


def get_referring_path(request: HttpRequest) -> str:
    """Return the path and query of the page that sent `request`, or "/" if it is not on this host."""
    referrer = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(referrer, request.get_host()):
        return "/"
    parts = urlsplit(referrer)
    path = "/" + parts.path.lstrip("/\\")
    return f"{path}?{parts.query}" if parts.query else path


def build_failure_response(
    request: HttpRequest, status: HTTPStatus, message: str, code: str = ""
) -> HttpResponse:
    """Return JSON for a script, which shows `message` beside the form, or a page for a navigation."""
    if is_script_request(request):
        return JsonResponse({"detail": message, "code": code}, status=status)
    context = {"message": message, "form_url": get_referring_path(request)}
    return render(request, "submissions/rejected.html", context, status=status)


@requires_csrf_token
def handle_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    if reason.startswith(("Origin", "Referer")):
        message = f"The form was not sent from this server's URL. Check PINNWEB_URL. {reason}"
        return build_failure_response(request, HTTPStatus.FORBIDDEN, message)
    get_token(request)  # Sets the CSRF cookie if it is missing, so that a script can retry.
    message = (
        "The form's CSRF token is missing or belongs to an earlier sign-in. "
        "Allow cookies for this site, open the form again and submit it."
    )
    return build_failure_response(request, HTTPStatus.FORBIDDEN, message, "csrf")


@requires_csrf_token
def handle_bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    if isinstance(exception, RequestDataTooBig):
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        message = f"The form is too large: its fields may hold at most {limit:,} bytes of text in total."
        return build_failure_response(request, status, message, "too_large")
    if isinstance(exception, TooManyFieldsSent):
        limit = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
        message = f"The form has more than {limit:,} fields. Remove some rows."
        return build_failure_response(request, status, message)
    if isinstance(exception, TooManyFilesSent):
        message = f"At most {settings.DATA_UPLOAD_MAX_NUMBER_FILES:,} files may be uploaded at once."
        return build_failure_response(request, status, message)
    if isinstance(exception, BadRequest):
        return build_failure_response(request, HTTPStatus.BAD_REQUEST, str(exception))
    # The Host header may be what was rejected, and a page cannot be rendered without it.
    message = "The request is malformed, or its host name is neither localhost nor that of PINNWEB_URL."
    return HttpResponse(message, content_type="text/plain; charset=utf-8", status=HTTPStatus.BAD_REQUEST)
