from collections.abc import Iterable
from contextlib import suppress
from enum import nonmember
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models, transaction
from django.db.models.functions import Now
from django.urls import reverse
from django.utils import timezone

from apps.engine.execution.records import FORMAT_VERSION, ArrayRecord, CorruptRecordError
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import parse_experiment
from apps.engine.studies.result import ExperimentResult
from apps.engine.studies.study import parse_result
from apps.experiments import storage
from apps.experiments.fields import ExactJSONField


class ExecutionStatus(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    ACTIVE = nonmember((QUEUED, RUNNING))
    RETRYABLE = nonmember((FAILED, CANCELLED))


class DeviceQueue(models.TextChoices):
    CPU = "cpu", "CPU"
    GPU = "gpu", "GPU"


class WorkerQuerySet(models.QuerySet["Worker"]):
    def filter_alive(self) -> "WorkerQuerySet":
        """Select the workers that have compute slots and an unexpired lease."""
        return self.filter(lease_until__gt=Now(), slots__gt=0)

    def count_alive_gpus(self) -> int:
        return self.filter_alive().filter(queue=DeviceQueue.GPU).count()


class Worker(models.Model):
    """A process that claims work. Its claims are released when `lease_until` passes."""

    id = models.UUIDField(primary_key=True)
    name = models.CharField(max_length=300)
    device = models.CharField(max_length=50)
    queue = models.CharField(max_length=3, choices=DeviceQueue)
    slots = models.PositiveIntegerField(
        help_text="Training processes; 0 for `serve` and `run`, which take no units."
    )
    started_at = models.DateTimeField(default=timezone.now)
    lease_until = models.DateTimeField()

    objects = WorkerQuerySet.as_manager()
    exclude_from_backup = True

    def __str__(self) -> str:
        return f"{self.name} ({self.device})"


class ExperimentQuerySet(models.QuerySet["Experiment"]):
    def select_list_fields(self) -> "ExperimentQuerySet":
        """Prefetch owners and labels, and defer the large columns."""
        experiments = self.defer("keys", "versions", "environments")
        return experiments.select_related("owner").prefetch_related("labels")

    def filter_by_label(self, facet: str, value: str) -> "ExperimentQuerySet":
        return self.filter(pk__in=Label.objects.filter(facet=facet, value=value).values("experiment"))


class ExistingExperimentManager(models.Manager["Experiment"]):
    def get_queryset(self) -> models.QuerySet["Experiment"]:
        return super().get_queryset().filter(deleted_at=None)


ExperimentManager = ExistingExperimentManager.from_queryset(ExperimentQuerySet)


class Experiment(models.Model):
    """Workers update this row while it runs: save with `update_fields`."""

    title = models.CharField(max_length=200)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True)
    kind = models.CharField(max_length=20)
    recipe = models.CharField(max_length=20)
    cloned_from = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="clones")
    archived = models.BooleanField(default=False)
    deleted_at = models.DateTimeField(null=True, blank=True, help_text="Set on the tombstone of a deletion.")

    status = models.CharField(
        max_length=10, choices=ExecutionStatus, default=ExecutionStatus.QUEUED, db_index=True
    )
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)
    seconds = models.FloatField(default=0, help_text="Wall time while running, over all attempts.")
    error = models.FloatField(
        null=True,
        blank=True,
        db_index=True,
        help_text="Mean error; of the best method, if there are several.",
    )
    headline_error = models.FloatField(
        null=True, blank=True, help_text="Mean error of the method that the conclusion names."
    )
    headline_measure = models.CharField(max_length=20, default="error")
    device = models.CharField(max_length=200, blank=True)

    queue = models.CharField(max_length=3, choices=DeviceQueue, default=DeviceQueue.CPU)
    work = models.FloatField(default=0, help_text="Estimated seconds of one core.")
    share = models.FloatField(
        default=0, help_text="Work received. The running experiment with least goes next."
    )
    worker = models.ForeignKey(Worker, models.SET_NULL, null=True, blank=True, related_name="experiments")
    attempt = models.PositiveIntegerField(default=0, help_text="Fences out the writes of earlier holders.")
    interruptions = models.PositiveIntegerField(default=0)
    command_line = models.BooleanField(default=False, help_text="Held by `pinnweb run`, not by the queue.")
    activity = models.CharField(max_length=300, blank=True)
    fraction = models.FloatField(default=0)
    waiting = models.BooleanField(default=False, help_text="Running, but none of its units has a core.")
    estimated_seconds = models.FloatField(
        null=True, blank=True, help_text="Wall time, as estimated at submission."
    )
    seconds_left = models.FloatField(null=True, blank=True)

    conclusion = models.TextField(blank=True)
    failure = models.TextField(blank=True)
    notes = models.TextField(blank=True)
    remarks = ExactJSONField(default=list, help_text="What the checks before queuing had to say.")
    format_version = models.PositiveSmallIntegerField(default=FORMAT_VERSION)
    versions = ExactJSONField(default=dict, help_text="Of the packages that ran it.")
    environments = ExactJSONField(
        default=dict, help_text="Every version of each component that has worked on it."
    )
    keys = ExactJSONField(help_text="The experiment file's keys, with the defaults filled in.")

    objects = ExperimentManager()
    all_objects = ExperimentQuerySet.as_manager()
    """Including the tombstones of deleted experiments."""

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("results:detail", args=[self.pk])

    @cached_property
    def spec(self) -> ExperimentSpec:
        return parse_experiment(self.keys)

    @property
    def is_active(self) -> bool:
        return self.status in ExecutionStatus.ACTIVE

    @property
    def status_label(self) -> str:
        is_waiting = self.status == ExecutionStatus.RUNNING and self.waiting
        return "Waiting" if is_waiting else self.get_status_display()

    @property
    def tasks(self) -> list[str]:
        return self._get_label_values(LabelFacet.TASK)

    @property
    def materials(self) -> list[str]:
        return self._get_label_values(LabelFacet.MATERIAL)

    @property
    def tags(self) -> list[str]:
        return self._get_label_values(LabelFacet.TAG)

    def _get_label_values(self, facet: str) -> list[str]:
        return [label.value for label in self.labels.all() if label.facet == facet]

    @transaction.atomic
    def set_labels(self, facet: str, values: Iterable[str]) -> None:
        self.labels.filter(facet=facet).delete()
        unique_values = dict.fromkeys(value[:200] for value in values)
        Label.objects.bulk_create(Label(experiment=self, facet=facet, value=value) for value in unique_values)

    def read_uploads(self) -> dict[str, bytes]:
        return {name: storage.read_file(path) for name, path in self._get_upload_paths().items()}

    def read_available_uploads(self) -> dict[str, bytes]:
        """Like `read_uploads`, but skip the missing files."""
        uploads = {}
        for name, path in self._get_upload_paths().items():
            with suppress(storage.StoredFileError):
                uploads[name] = storage.read_file(path)
        return uploads

    def _get_upload_paths(self) -> dict[str, str]:
        return {name: storage.get_upload_path(self.pk, name) for name in self.spec.upload_names}

    def find_missing_files(self) -> list[str]:
        """Return the names of its uploads and result files that are not in the storage."""
        paths = self._get_upload_paths()
        if hasattr(self, "outcome"):
            paths |= {name: self.outcome.get_path(name) for name in self.outcome.files}
        stored_paths = {file.path for file in storage.scan_files(storage.get_experiment_directory(self.pk))}
        return [name for name, path in paths.items() if path not in stored_paths]


class LabelFacet(models.TextChoices):
    TASK = "task"
    MATERIAL = "material"
    TAG = "tag"


class Label(models.Model):
    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="labels")
    facet = models.CharField(max_length=10, choices=LabelFacet)
    value = models.CharField(max_length=200)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["facet", "value", "experiment"], name="one_label")]

    def __str__(self) -> str:
        return self.value


class TaskIndexEntry(models.Model):
    """The `TaskIdentity` of one task of an experiment. It is kept when the experiment is deleted."""

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="task_index")
    name = models.TextField()
    digest = models.CharField(max_length=64, db_index=True)
    test_set_digest = models.CharField(max_length=64)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "name"], name="unique_task_index_entry")]

    def __str__(self) -> str:
        return self.name


class LiveView(models.Model):
    """The intermediate results of a running study, for its progress page."""

    experiment = models.OneToOneField(Experiment, models.CASCADE, primary_key=True)
    facts = ExactJSONField(default=dict)

    def __str__(self) -> str:
        return f"Live view of experiment {self.pk}"


class Outcome(models.Model):
    """The result of a finished experiment. A separate table keeps `Experiment` rows small."""

    experiment = models.OneToOneField(Experiment, models.CASCADE, primary_key=True, related_name="outcome")
    attempt = models.PositiveIntegerField()
    thumbnail = ExactJSONField(default=None)
    files = ExactJSONField(default=list, help_text="The names that `record` takes.")
    runs = ExactJSONField(default=list)
    report = ExactJSONField(default=dict)

    def __str__(self) -> str:
        return f"Outcome of experiment {self.pk}"

    @cached_property
    def result(self) -> ExperimentResult[Any]:
        return parse_result(self.report, self.experiment.keys)

    @cached_property
    def brief_result(self) -> ExperimentResult[Any]:
        """`result` without the plans that a search screened, which take nine tenths of the parsing time."""
        if self.report.get("kind") != "search":
            return self.result
        runs = [{**run, "decision": {**run["decision"], "plans": []}} for run in self.report["runs"]]
        return parse_result({**self.report, "runs": runs}, self.experiment.keys)

    def get_path(self, name: str) -> str:
        """Return a result file's path in the storage; `KeyError` if there is none of that name."""
        if name not in self.files:
            raise KeyError(name)
        return storage.get_result_path(self.pk, self.attempt, self.files.index(name))

    def read_file(self, name: str) -> bytes:
        """Return the safetensors bytes of the result file `name`, after verifying its checksum."""
        return self._read_verified_file(name)[0]

    def read_record(self, name: str) -> ArrayRecord:
        return self._read_verified_file(name)[1]

    def _read_verified_file(self, name: str) -> tuple[bytes, ArrayRecord]:
        path = self.get_path(name)
        data = storage.read_file(path)
        try:
            return data, ArrayRecord.from_bytes(data)
        except CorruptRecordError:
            raise storage.StoredFileError(path, "damaged") from None


class UnitTicket(models.Model):
    """The queue entry of a work unit. The serialized unit is in the experiment's store, under `key`."""

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="tickets")
    key = models.CharField(max_length=64)
    cost = models.FloatField()
    status = models.CharField(max_length=10, choices=ExecutionStatus, default=ExecutionStatus.QUEUED)
    worker = models.ForeignKey(Worker, models.SET_NULL, null=True, blank=True, related_name="tickets")
    attempt = models.PositiveIntegerField(default=0)
    interruptions = models.PositiveIntegerField(default=0)
    failure = models.TextField(blank=True)
    suspended = models.BooleanField(default=False, help_text="Claimed, but paused for a shorter unit.")

    exclude_from_backup = True

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "key"], name="one_ticket")]
        indexes = [models.Index(fields=["experiment", "status"])]

    def __str__(self) -> str:
        return self.key


class Installation(models.Model):
    """Binds the database to its storage and, with PostgreSQL, to its secret key."""

    marker = models.CharField(max_length=32)
    key_digest = models.CharField(max_length=64)
    data_directory = models.TextField(
        blank=True, help_text="With SQLite, its path when it last claimed the storage."
    )
    storage_location = models.TextField(blank=True, help_text="With SQLite, the claimed storage.")

    exclude_from_backup = True

    def __str__(self) -> str:
        return self.marker
