"""A worker's lease. Its threads also reclaim other workers' expired leases, and remove unneeded files."""

import logging
import os
import socket
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self
from uuid import uuid4

from django import db
from django.conf import settings
from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.functions import Now

from apps.experiments.deletion import remove_stale_files
from apps.experiments.models import DeviceQueue, Worker
from apps.experiments.outages import find_outage
from workers import recovery

logger = logging.getLogger(__name__)

CLEANUP_INTERVAL_SECONDS = 60


def format_worker_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


class WorkerLease:
    def __init__(self, device: str, slot_count: int) -> None:
        queue = DeviceQueue.CPU if device == "cpu" else DeviceQueue.GPU
        name = format_worker_name(os.getpid())
        self.worker = Worker(id=uuid4(), name=name, device=device, queue=queue, slots=slot_count)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run_heartbeat_loop, daemon=True)

    def __enter__(self) -> Self:
        connection_created.connect(_set_idle_transaction_timeout)
        db.connection.close()
        _reserve_space()
        self._renew_lease()
        self._thread.start()
        threading.Thread(target=self._run_cleanup_loop, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join(timeout=2)
        with suppress(db.Error):  # The lease then expires, and another worker reclaims it.
            recovery.deregister_worker(self.worker.pk)

    def _renew_lease(self) -> None:
        """If the lease has been reclaimed, this inserts a new row without claims."""
        self.worker.lease_until = Now() + timedelta(seconds=settings.LEASE_SECONDS)
        self.worker.save()

    def _run_heartbeat_loop(self) -> None:
        interval = settings.HEARTBEAT_SECONDS
        last_heartbeat_at, on_time_count = time.time(), 0
        while not self._stopped.wait(interval):
            try:
                self._renew_lease()
                # After an outage or a system suspend all leases have expired: wait for their renewal.
                is_on_time = abs(time.time() - last_heartbeat_at) < 2 * interval
                on_time_count = on_time_count + 1 if is_on_time else 0
                last_heartbeat_at = time.time()
                if on_time_count >= 2:
                    recovery.reclaim_expired_leases()
            except db.Error as error:
                logger.warning("No heartbeat was recorded. %s", find_outage(error) or error)
                on_time_count = 0
                db.connection.close()
        db.connection.close()

    def _run_cleanup_loop(self) -> None:
        """Needs a dedicated thread: removing many files would delay a heartbeat."""
        while not self._stopped.is_set():
            try:
                remove_stale_files()
            except Exception as error:
                logger.warning("Unneeded files were not removed: %s", find_outage(error) or error)
            finally:
                db.connection.close()
            self._stopped.wait(CLEANUP_INTERVAL_SECONDS)


def _reserve_space() -> None:
    """Preallocate SQLite's free pages and write-ahead log, so that it can record a full disk."""
    if db.connection.vendor == "sqlite":
        with suppress(db.Error), transaction.atomic(), db.connection.cursor() as cursor:
            cursor.execute("CREATE TABLE reserve AS SELECT zeroblob(6000000) AS space")
            cursor.execute("DROP TABLE reserve")


def _set_idle_transaction_timeout(connection: BaseDatabaseWrapper, **_: Any) -> None:
    """A worker that hangs inside a transaction must not keep its row locks past its lease."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SET idle_in_transaction_session_timeout = {int(settings.LEASE_SECONDS * 1000)}")
