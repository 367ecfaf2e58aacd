import hashlib
import json
from datetime import timedelta
from typing import Self

from django.conf import settings
from django.db import models
from django.utils import timezone
from pydantic import TypeAdapter

from apps.engine.execution.records import JsonObject
from apps.engine.spec.plan import Plan, PlanSteps, format_plan_label
from apps.experiments.fields import ExactJSONField

PLAN_ADAPTER: TypeAdapter[PlanSteps] = TypeAdapter(Plan)
LOADED_EXPERIMENT_RETENTION = timedelta(days=30)


class SavedPlan(models.Model):
    """A named plan that all users may use."""

    name = models.CharField(max_length=80, unique=True)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    keys = ExactJSONField(help_text="The plan as the experiment file writes it.")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def steps(self) -> PlanSteps:
        return PLAN_ADAPTER.validate_python(self.keys)

    @property
    def label(self) -> str:
        return format_plan_label(self.steps)

    @property
    def steps_json(self) -> str:
        return json.dumps(self.keys)


class LoadedExperiment(models.Model):
    """The spec data of a loaded experiment file. A form's URL refers to it by `digest`."""

    digest = models.CharField(max_length=64, primary_key=True)
    keys = ExactJSONField()
    loaded_at = models.DateTimeField(auto_now=True)

    exclude_from_backup = True

    def __str__(self) -> str:
        return self.digest

    @classmethod
    def store_spec_data(cls, spec_data: JsonObject) -> Self:
        cls.objects.filter(loaded_at__lt=timezone.now() - LOADED_EXPERIMENT_RETENTION).delete()
        digest = hashlib.sha256(json.dumps(spec_data).encode()).hexdigest()
        return cls.objects.update_or_create(digest=digest, defaults={"keys": spec_data})[0]
