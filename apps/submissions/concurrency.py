"""Limits on one user's concurrent slow requests, so that they cannot occupy all of the server's threads."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import wraps
from http import HTTPStatus
from typing import Any

from django.http import HttpRequest, HttpResponseBase

from apps.submissions.failures import build_failure_response

ViewFunction = Callable[..., HttpResponseBase]


class TooManyRequestsError(Exception):
    """A request was rejected, or superseded while it waited."""


class UserRequestQueue:
    """Runs one request of each user at a time, in the order of arrival."""

    def __init__(self, max_waiting: int, message: str, *, supersede: bool = False) -> None:
        """A request beyond `max_waiting` is rejected; with `supersede`, the oldest waiting one is instead."""
        self._max_waiting, self._message, self._supersede = max_waiting, message, supersede
        self._condition = threading.Condition()
        self._tickets: dict[Hashable, deque[object]] = {}
        """By user. The first ticket is that of the running request."""

    @contextmanager
    def acquire_slot(self, user_id: Hashable) -> Iterator[None]:
        ticket = object()
        with self._condition:
            tickets = self._tickets.setdefault(user_id, deque())
            if len(tickets) > self._max_waiting:
                if not self._supersede:
                    raise TooManyRequestsError(self._message)
                del tickets[1]
                self._condition.notify_all()
            tickets.append(ticket)
            self._condition.wait_for(lambda: ticket not in tickets or tickets[0] is ticket)
            if ticket not in tickets:
                raise TooManyRequestsError(self._message)
        try:
            yield
        finally:
            with self._condition:
                tickets.popleft()
                if not tickets:
                    del self._tickets[user_id]
                self._condition.notify_all()

    def limit_view(self, view: ViewFunction) -> ViewFunction:
        @wraps(view)
        def call_limited_view(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            try:
                with self.acquire_slot(request.user.pk):
                    return view(request, *args, **kwargs)
            except TooManyRequestsError as error:
                response = build_failure_response(request, HTTPStatus.TOO_MANY_REQUESTS, str(error), "busy")
                response["Retry-After"] = "1"
                return response

        return call_limited_view


def create_preview_queue() -> UserRequestQueue:
    """Return a queue that keeps only the newest waiting preview: the server cannot detect aborted ones."""
    return UserRequestQueue(1, "A newer preview of yours replaced this one.", supersede=True)


FILE_REQUEST_QUEUE = UserRequestQueue(
    5, "Six requests of yours that read a data file are in progress. Try again after them."
)
"""For the requests that may parse an uploaded file, other than previews."""
