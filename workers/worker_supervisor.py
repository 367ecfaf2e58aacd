"""Supervision of this machine's workers: one process per device, restarted when it exits."""

import logging
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from django import db

from apps.engine.execution.devices import build_child_environment
from apps.experiments.models import Worker
from workers import recovery
from workers.lease import format_worker_name

logger = logging.getLogger(__name__)


def register_stop_handler(action: Callable[[], object]) -> None:
    """Call `action` on SIGINT, SIGTERM and, unless it is ignored (as under nohup), SIGHUP."""
    hangup_signals = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    for signal_number in (signal.SIGINT, signal.SIGTERM, *hangup_signals):
        signal.signal(signal_number, lambda *_: action())


def supervise_workers(devices: Sequence[str], core_count: int | None) -> None:
    """Run a worker for each of `devices`. After a stop signal, wait for them to requeue their work."""
    stop_requested = threading.Event()
    register_stop_handler(stop_requested.set)
    processes = {device: _start_worker_process(device, core_count) for device in devices}
    while not stop_requested.is_set():
        for device, process in processes.items():
            if process.poll() is not None:
                logger.warning("Restarting the worker on %s (exit status %s).", device, process.returncode)
                _revoke_lease(process.pid)
                time.sleep(1)
                processes[device] = _start_worker_process(device, core_count)
        time.sleep(0.2)
    for process in processes.values():
        process.terminate()
    for process in processes.values():
        try:
            process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            process.kill()


def _start_worker_process(device: str, core_count: int | None) -> subprocess.Popen[bytes]:
    options = ["--device", device, "--attached", *(["--cores", str(core_count)] if core_count else [])]
    # Outside the terminal's process group, so that Ctrl-C reaches only the supervisor.
    return subprocess.Popen(
        [sys.executable, "-m", "pinnweb", "worker", *options],
        stdin=subprocess.PIPE,
        env=build_child_environment(),
        start_new_session=True,
    )


def _revoke_lease(pid: int) -> None:
    """Requeue the work of the exited worker `pid` without waiting for its lease to expire."""
    with suppress(db.Error):
        Worker.objects.filter(name=format_worker_name(pid)).delete()
        recovery.reclaim_expired_leases()
    db.connection.close()
