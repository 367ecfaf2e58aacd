"""One attempt at an experiment. Every write is fenced: it is a no-op once the claim is lost."""

import platform
import time
from functools import cache
from importlib.metadata import version
from math import inf
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from apps import __version__
from apps.engine.execution.records import JsonObject
from apps.engine.studies.result import StudyOutput
from apps.experiments import storage
from apps.experiments.error_columns import compute_error_columns
from apps.experiments.models import ExecutionStatus, Experiment, LiveView, Outcome, UnitTicket
from workers.study_runner import ProgressSnapshot, StudyInputs

RECORDED_PACKAGES = ("torch", "numpy", "scipy", "sympy")
WAITING_THRESHOLD_SECONDS = 2.0
"""An experiment counts as waiting once its ready units have had no core for this long."""


class ExperimentAttempt:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.experiment_id, self.number = experiment.pk, experiment.attempt
        self._tickets = UnitTicket.objects.filter(experiment=experiment)
        self._started_at = time.monotonic()
        self._live_data: JsonObject = {}
        self.is_waiting = False
        self._fraction = 0.0
        self._computed_at = -inf

    @property
    def fenced_row(self) -> QuerySet[Experiment]:
        running = Experiment.objects.filter(status=ExecutionStatus.RUNNING)
        return running.filter(pk=self.experiment_id, attempt=self.number)

    @property
    def elapsed_seconds(self) -> float:
        return self.experiment.seconds + time.monotonic() - self._started_at

    def lock_fenced_row(self) -> bool:
        """Lock the experiment's row until the transaction ends. Return False if the claim is lost."""
        return bool(self.fenced_row.select_for_update(no_key=True).values_list("pk"))

    @transaction.atomic
    def create_tickets(self, costs: dict[str, float]) -> None:
        """Existing tickets of an earlier attempt are kept, so that a running unit is not started twice."""
        tickets = [UnitTicket(experiment=self.experiment, key=key, cost=cost) for key, cost in costs.items()]
        if self.lock_fenced_row():
            UnitTicket.objects.bulk_create(tickets, ignore_conflicts=True)

    @transaction.atomic
    def record_progress(self, snapshot: ProgressSnapshot) -> bool:
        self._update_waiting_state(snapshot.fraction)
        updated_count = self.fenced_row.update(
            activity=snapshot.activity[:300],
            fraction=snapshot.fraction,
            waiting=self.is_waiting,
            seconds_left=None if self.is_waiting else snapshot.seconds_left,
            seconds=self.elapsed_seconds,
        )
        if updated_count and snapshot.live != self._live_data:
            LiveView(experiment_id=self.experiment_id, facts=snapshot.live).save()
            self._live_data = snapshot.live
        return bool(updated_count)

    def _update_waiting_state(self, fraction: float) -> None:
        computing_tickets = self._tickets.filter(status=ExecutionStatus.RUNNING, suspended=False)
        if fraction != self._fraction or computing_tickets.exists():
            self._fraction, self._computed_at = fraction, time.monotonic()
        is_idle = time.monotonic() - self._computed_at >= WAITING_THRESHOLD_SECONDS
        self.is_waiting = is_idle and self._tickets.filter(status__in=ExecutionStatus.ACTIVE).exists()

    def reset_interruptions(self) -> None:
        self.fenced_row.update(interruptions=0)

    def mark_done(self, output: StudyOutput) -> bool:
        """Store `output` and set the status to done. `save_files(output)` must have returned."""
        with transaction.atomic():
            columns = {"conclusion": output.conclusion, "fraction": 1, **compute_error_columns(output)}
            if not self._set_final_status(ExecutionStatus.DONE, **columns):
                return False
            LiveView.objects.filter(experiment_id=self.experiment_id).delete()
            Outcome.objects.create(
                experiment_id=self.experiment_id,
                attempt=self.number,
                thumbnail=output.thumbnail,
                files=list(output.files),
                runs=output.runs,
                report=output.result.model_dump(mode="json"),
            )
        return True

    def mark_failed(self, error_message: str) -> bool:
        return self._set_final_status(ExecutionStatus.FAILED, failure=error_message.replace("\0", ""))

    def mark_cancelled(self) -> bool:
        return self._set_final_status(ExecutionStatus.CANCELLED)

    @transaction.atomic
    def _set_final_status(self, status: ExecutionStatus, **columns: Any) -> bool:
        updated_count = self.fenced_row.update(
            status=status,
            worker=None,
            finished_at=Now(),
            seconds=self.elapsed_seconds,
            seconds_left=None,
            **columns,
        )
        if updated_count:
            self._tickets.delete()
        return bool(updated_count)

    def save_files(self, output: StudyOutput) -> None:
        for index, record in enumerate(output.files.values()):
            path = storage.get_result_path(self.experiment_id, self.number, index)
            storage.write_file(path, record.to_bytes())

    def remove_intermediate_files(self) -> None:
        """After `mark_done`, remove the unit store and the result directories of earlier attempts."""
        storage.remove_directory(storage.get_unit_directory(self.experiment_id))
        for number in range(1, self.number):
            storage.remove_directory(storage.get_result_directory(self.experiment_id, number))
        storage.trim_cache()

    def load_study_inputs(self) -> StudyInputs:
        store, references = storage.open_unit_store(self.experiment_id), storage.open_reference_cache()
        return StudyInputs(self.experiment.keys, self.experiment.read_uploads(), store, references)


@cache
def get_package_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in RECORDED_PACKAGES}
    return {"python": platform.python_version(), "pinnweb": __version__, **libraries}
