"""One worker for one device: a lease, a dispatcher and, with Redis, a Celery consumer."""

import logging
import os
from multiprocessing import forkserver
from threading import Thread

from django.conf import settings

from apps.engine.spec.experiment_file import SPEC_CLASSES
from apps.experiments.models import DeviceQueue
from workers.dispatcher import WorkDispatcher
from workers.lease import WorkerLease
from workers.worker_supervisor import register_stop_handler

logger = logging.getLogger(__name__)


def run_worker(device: str, slot_count: int, attached: bool) -> None:
    """Run until a stop signal arrives or, if `attached`, stdin closes. Then requeue the claimed work."""
    lease = WorkerLease(device, slot_count)
    dispatcher = WorkDispatcher(lease.worker)
    forkserver.ensure_running()
    register_stop_handler(dispatcher.request_shutdown)
    # The first experiment would otherwise wait for this table's imports.
    Thread(target=list, args=[SPEC_CLASSES], daemon=True).start()
    if settings.REDIS_URL:
        Thread(target=_run_celery_consumer, args=[dispatcher], daemon=True).start()
    if attached:
        Thread(target=_watch_parent_process, args=[dispatcher], daemon=True).start()
    with lease:
        logger.info("A worker is ready on %s, with %s training process(es).", device, slot_count)
        dispatcher.run_loop()


def _watch_parent_process(dispatcher: WorkDispatcher) -> None:
    os.read(0, 1)
    dispatcher.request_shutdown()


def _run_celery_consumer(dispatcher: WorkDispatcher) -> None:
    """Block this thread, and wake `dispatcher` for each message in its worker's queues."""
    from apps.experiments.celery_app import WAKE_TASK_NAME, app  # Celery is slow to import.

    @app.task(name=WAKE_TASK_NAME)
    def wake_dispatcher() -> None:
        dispatcher.request_reconciliation()

    worker = dispatcher.worker
    logging.getLogger("celery.worker.strategy").setLevel(logging.ERROR)
    app.WorkController(
        hostname=f"{worker.device}@{worker.name}",
        pool_cls="solo",
        concurrency=1,
        prefetch_multiplier=1,
        # A CPU worker also serves the GPU queue while no GPU worker is alive.
        queues=DeviceQueue.values if worker.queue == DeviceQueue.CPU else [DeviceQueue.GPU.value],
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    ).start()
