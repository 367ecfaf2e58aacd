import uuid
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import AnonymousUser, User
from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone

from apps.engine.spec.equation_task import EquationTask
from apps.experiments import storage
from apps.experiments.fields import ExactJSONField

UNUSED_FILE_RETENTION = timedelta(days=7)


class ReferenceFile(models.Model):
    """An upload. It is stored on selection, so that the editor can preview it before the task is saved."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=255)
    last_used = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name

    @property
    def path(self) -> str:
        return f"{self.directory}/data"

    @property
    def directory(self) -> str:
        return f"references/{self.id}"

    @classmethod
    def store_upload(cls, name: str, data: bytes) -> "ReferenceFile":
        """Store `data`, and delete the files of no task that are older than `UNUSED_FILE_RETENTION`."""
        cutoff = timezone.now() - UNUSED_FILE_RETENTION
        for expired_file in cls.objects.filter(tasks=None, last_used__lt=cutoff):
            directory = expired_file.directory
            expired_file.delete()
            storage.remove_directory(directory)
        file = cls(name=name)
        storage.write_file(file.path, data)
        file.save()
        return file

    def read_bytes(self) -> bytes:
        return storage.read_file(self.path)


class SavedTask(models.Model):
    """A user-defined task, which all users may use. An experiment stores a copy of it."""

    name = models.CharField(max_length=200)
    keys = ExactJSONField()
    """The `[task]` table."""
    file = models.ForeignKey(ReferenceFile, models.PROTECT, null=True, blank=True, related_name="tasks")
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = [Lower("name")]
        constraints = [models.UniqueConstraint(Lower("name"), name="one_task_a_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("problems:edit", args=[self.pk])

    @property
    def task(self) -> EquationTask:
        return EquationTask.model_validate(self.keys)

    def read_uploads(self) -> dict[str, bytes]:
        return {self.file.name: self.file.read_bytes()} if self.file else {}

    def is_editable_by(self, user: User | AnonymousUser) -> bool:
        return user.is_superuser or (user.is_authenticated and self.owner_id == user.pk)
