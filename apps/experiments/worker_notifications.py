"""Wakes workers through Celery, from a thread, so that an unresponsive broker never blocks a request."""

import logging
import threading

from django.conf import settings

from apps.experiments.models import DeviceQueue

logger = logging.getLogger(__name__)
_send_locks = {queue: threading.Lock() for queue in DeviceQueue.values}


def notify_workers(queue: str) -> None:
    """Wake the workers of `queue`. A lost message only adds latency, because workers also poll."""
    if settings.REDIS_URL and _send_locks[queue].acquire(blocking=False):
        threading.Thread(target=_send_wake_task, args=[queue], daemon=True).start()


def _send_wake_task(queue: str) -> None:
    try:
        from apps.experiments.celery_app import WAKE_TASK_NAME, app

        app.send_task(WAKE_TASK_NAME, queue=queue, expires=60)
    except Exception as error:
        logger.warning("The broker at REDIS_URL is unreachable, so workers poll for new work: %s", error)
    finally:
        _send_locks[queue].release()
