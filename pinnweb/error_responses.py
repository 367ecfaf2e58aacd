"""HTTP responses for outages, missing stored files and unexpected errors: JSON for scripts, else a page."""

import sys
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from django import db
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.cache import add_never_cache_headers
from django.utils.deprecation import MiddlewareMixin
from django.utils.log import log_response

from apps.experiments.outages import OutageError, find_outage
from apps.experiments.storage import StoredFileError
from apps.experiments.storage_ownership import check_marker

TITLES_BY_STATUS = {
    HTTPStatus.GONE: "A stored file is missing",
    HTTPStatus.SERVICE_UNAVAILABLE: "The lab's database or storage cannot be used",
    HTTPStatus.INTERNAL_SERVER_ERROR: "An unexpected error occurred",
}


class OutageMiddleware(MiddlewareMixin):
    """It precedes `LoginRequiredMiddleware`, whose exceptions would not reach `process_exception`."""

    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_: Any) -> HttpResponse | None:
        if getattr(view, "login_required", True):
            try:
                request.user.is_authenticated  # noqa: B018 (Loads the session and the user.)
            except db.Error as error:
                return self.process_exception(request, error)
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, StoredFileError):
            try:
                check_marker()  # On a share that is not mounted, every file appears to be missing.
            except Exception as marker_error:
                error = marker_error
            else:
                return _build_error_response(request, HTTPStatus.GONE, str(error))
        outage = find_outage(error)
        return _build_outage_response(request, outage) if outage else None


def handle_server_error(request: HttpRequest) -> HttpResponse:
    """Django's `handler500`, which also receives the exceptions of middleware."""
    if outage := find_outage(sys.exception()):
        return _build_outage_response(request, outage)
    message = "The request failed with an unexpected error. The server's log has the details."
    return _build_error_response(request, HTTPStatus.INTERNAL_SERVER_ERROR, message)


def _build_outage_response(request: HttpRequest, outage: OutageError) -> HttpResponse:
    response = _build_error_response(request, HTTPStatus.SERVICE_UNAVAILABLE, outage.message)
    # Django then logs no traceback for the same response.
    log_response("%s: %s %s", request.path, outage.message, outage.detail, response=response, request=request)
    return response


def _build_error_response(request: HttpRequest, status: HTTPStatus, message: str) -> HttpResponse:
    is_api_page = request.path.startswith(("/api/tokens/", "/api/docs"))
    is_api_call = request.path.startswith("/api/") and not is_api_page
    response: HttpResponse
    if is_api_call or request.get_preferred_type(["text/html", "application/json"]) == "application/json":
        response = JsonResponse({"detail": message}, status=status)
    else:
        # Rendered without the request, since its context processors read the database.
        context = {"title": TITLES_BY_STATUS[status], "message": message}
        response = HttpResponse(render_to_string("error.html", context), status=status)
    response["X-Error-Message"] = quote(message)  # For the pages' scripts, whatever the content type.
    add_never_cache_headers(response)
    return response
