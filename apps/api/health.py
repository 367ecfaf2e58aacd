"""The health endpoint. It is unauthenticated, so its response contains no path or host name."""

from collections.abc import Callable

from django import db
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache

from apps.experiments import storage
from apps.experiments.installation import check_database_writable, check_storage_writable
from apps.experiments.models import Worker
from apps.experiments.outages import find_outage


@login_not_required
@never_cache
def check_health(request: HttpRequest) -> JsonResponse:
    """Report `down` if the database or storage is not writable, and `degraded` without a worker or broker."""
    try:
        worker_count = Worker.objects.filter_alive().count()
    except db.Error as error:
        worker_count, database_error = 0, _describe_error(error)
        storage_error = _run_check(storage.check_storage_reachable)  # A write check needs the database.
    else:
        database_error = _run_check(check_database_writable)
        storage_error = _run_check(check_storage_writable)
    has_broker = _is_broker_reachable()

    if database_error or storage_error:
        status, messages = "down", [database_error, storage_error]
    else:
        status = "ok" if worker_count and has_broker else "degraded"
        messages = [
            "" if worker_count else "No worker is up.",
            "" if has_broker else "Redis does not answer.",
        ]
    report = {
        "status": status,
        "detail": " ".join(dict.fromkeys(filter(None, messages))),
        "database": not database_error,
        "storage": not storage_error,
        "broker": has_broker,
        "workers": worker_count,
    }
    return JsonResponse(report, status=503 if status == "down" else 200)


def _run_check(check: Callable[[], None]) -> str:
    """Return the cause of the failure of `check`, or an empty string."""
    try:
        check()
    except Exception as error:  # The exception types depend on the database and storage backends.
        return _describe_error(error)
    return ""


def _describe_error(error: Exception) -> str:
    outage = find_outage(error)
    return outage.message if outage else f"A check failed with {type(error).__name__}."


def _is_broker_reachable() -> bool:
    if not settings.REDIS_URL:
        return True
    import redis

    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_timeout=1, socket_connect_timeout=1) as broker:
            return bool(broker.ping())
    except redis.RedisError:
        return False
