"""`pinnweb run`: one experiment on a local process pool, without tickets."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from django import db
from django.conf import settings
from django.utils import timezone
from tqdm import tqdm

from apps.engine.execution.devices import count_usable_cores, list_available_devices
from apps.engine.execution.executors import ProcessPool
from apps.engine.execution.records import DirectoryStore, JsonObject
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.studies.result import StudyOutput
from apps.engine.studies.study import estimate_runtime
from apps.experiments import service, storage
from apps.experiments.installation import prepare_installation
from apps.experiments.models import DeviceQueue, ExecutionStatus, Experiment
from apps.experiments.progress import CORES_PER_GPU, select_queue
from apps.review.decision_log import DatabaseDecisionLog
from workers.environment import describe_environment, extend_history
from workers.experiment_attempt import ExperimentAttempt, get_package_versions
from workers.lease import WorkerLease
from workers.study_runner import REPORT_INTERVAL_SECONDS, StudyRunner, describe_study_error
from workers.worker_supervisor import register_stop_handler

BAR_FORMAT = "{percentage:3.0f}% |{bar:24}| {elapsed}{desc}"
MAX_INITIAL_PROCESSES = 8
"""Each process loads torch, so more start only if the experiment has enough parallel work."""


def run_foreground_experiment(
    spec: ExperimentSpec, uploads: Mapping[str, bytes], device: str | None, cores: int | None, confirmed: bool
) -> Experiment:
    """Run `spec` to a final status. Invalid input raises `InputValidationError`, and stores nothing."""
    device = device or (list_available_devices()[0] if select_queue(spec) == DeviceQueue.GPU else "cpu")
    # The processes import torch during validation. `_run_study` replaces the placeholder store.
    default_count = min(count_usable_cores(), MAX_INITIAL_PROCESSES) if device == "cpu" else None
    pool = ProcessPool(DirectoryStore(Path(os.devnull)), device, cores or default_count)
    prepare_installation()
    with WorkerLease(device, slot_count=0) as lease:
        local_core_count = (cores or count_usable_cores()) if device == "cpu" else CORES_PER_GPU
        experiment = service.create_experiment(
            spec,
            uploads,
            confirmed=confirmed,
            core_count=local_core_count,
            started_at=timezone.now(),
            device=device,
            versions=get_package_versions(),
            environments=extend_history({}, describe_environment()),
            status=ExecutionStatus.RUNNING,
            attempt=1,
            worker=lease.worker,
            command_line=True,
        )
        for remark in experiment.remarks:
            print(remark, file=sys.stderr)
        if device == "cpu" and not cores and count_usable_cores() > MAX_INITIAL_PROCESSES:
            pool.scale_to_core_count(min(count_usable_cores(), estimate_runtime(spec).recommended_core_count))
        attempt = ExperimentAttempt(experiment)
        try:
            pool_core_count = len(pool.processes) if device == "cpu" else CORES_PER_GPU
            output = asyncio.run(_run_study(attempt, pool, pool_core_count))
            attempt.save_files(output)
            if _retry_database_write(lambda: attempt.mark_done(output)):
                attempt.remove_intermediate_files()
        except asyncio.CancelledError:
            attempt.mark_cancelled()
        except Exception as error:
            error_message = describe_study_error(error)
            _retry_database_write(lambda: attempt.mark_failed(error_message))
    experiment = Experiment.all_objects.get(pk=experiment.pk)
    if experiment.deleted_at:
        storage.remove_experiment_files(experiment.pk)  # Units may have finished after the deletion.
    return experiment


async def _run_study(attempt: ExperimentAttempt, pool: ProcessPool, core_count: int) -> StudyOutput:
    inputs = attempt.load_study_inputs()
    pool.store = inputs.store
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def cancel_study() -> None:
        if not task.done():
            loop.call_soon_threadsafe(task.cancel)

    register_stop_handler(cancel_study)
    async with pool:
        runner = StudyRunner(inputs, pool, ThreadedDecisionLog(attempt.experiment), core_count)
        with _report_progress(attempt, runner, cancel_study):
            return await runner.run_study()


class ThreadedDecisionLog:
    """Writes on another thread, because Django rejects queries on the event loop's."""

    def __init__(self, experiment: Experiment) -> None:
        self._log, self._thread = DatabaseDecisionLog(experiment), ThreadPoolExecutor(1)

    def freeze_decision(self, name: str, decision: JsonObject, digest: str) -> JsonObject | None:
        write = partial(self._log.freeze_decision, name, decision, digest)
        return self._thread.submit(_retry_database_write, write).result()

    def record_final_set_read(self, name: str) -> None:
        self._thread.submit(_retry_database_write, partial(self._log.record_final_set_read, name)).result()


@contextmanager
def _report_progress(
    attempt: ExperimentAttempt, runner: StudyRunner, cancel_study: Callable[[], None]
) -> Iterator[None]:
    """Write the progress of `runner` to the database and to a progress bar, on a background thread."""
    stopped = threading.Event()
    interval = 0 if sys.stderr.isatty() else 10
    bar = tqdm(total=100, bar_format=BAR_FORMAT, mininterval=interval, miniters=0, dynamic_ncols=True)

    def run_report_loop() -> None:
        while not stopped.wait(REPORT_INTERVAL_SECONDS):
            snapshot = runner.capture_snapshot()
            seconds_left = snapshot.seconds_left
            time_left = f", {tqdm.format_interval(seconds_left)} left" if seconds_left else ""
            bar.desc = f"{time_left}: {snapshot.activity}"
            bar.update(100 * snapshot.fraction - bar.n)
            try:
                if not attempt.record_progress(snapshot):  # The experiment was cancelled.
                    return cancel_study()
            except db.Error:
                db.connection.close()

    with bar:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(run_report_loop)
            try:
                yield
            finally:
                stopped.set()
        bar.n, bar.desc = 100, ""


def _retry_database_write[T](write: Callable[[], T]) -> T:
    """Call `write`, and retry connection errors for up to `LEASE_SECONDS`."""
    deadline = time.monotonic() + settings.LEASE_SECONDS
    while time.monotonic() < deadline:
        with suppress(db.OperationalError, db.InterfaceError):
            return write()
        db.connection.close()
        time.sleep(1)
    return write()
