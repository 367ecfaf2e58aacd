from typing import Any

from django.conf import settings
from django.contrib.auth.models import AnonymousUser, User
from django.db import models
from django.db.models.functions import Lower

from apps.engine.spec.plate_task import BUILT_IN_MATERIALS, MATERIAL_PROPERTIES, MaterialSpec
from apps.experiments.models import Experiment


class Alloy(models.Model):
    """A material that a user added to the library. An experiment stores a copy of its values."""

    name = models.CharField(max_length=100)
    density = models.FloatField()
    heat_capacity = models.FloatField()
    conductivity = models.FloatField()
    liquidus = models.FloatField(null=True, blank=True)
    source = models.CharField(max_length=300, blank=True)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True)

    class Meta:
        ordering = [Lower("name")]
        constraints = [
            models.UniqueConstraint(
                Lower("name"),
                name="one_alloy_a_name",
                violation_error_message="The library has this name already.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def material(self) -> MaterialSpec:
        properties = {name: getattr(self, name) for name in MATERIAL_PROPERTIES}
        return MaterialSpec(name=self.name, liquidus=self.liquidus, **properties)

    def is_editable_by(self, user: User | AnonymousUser) -> bool:
        return user.is_superuser or self.owner_id == user.pk


def list_library_materials() -> list[MaterialSpec]:
    """Return the built-in alloys, then the user-defined ones."""
    return [*BUILT_IN_MATERIALS, *(alloy.material for alloy in Alloy.objects.all())]


def resolve_library_material(material: Any) -> Any:
    """Return the library's alloy if `material` is its name, or else `material` unchanged."""
    if isinstance(material, str):
        for alloy in list_library_materials():
            if alloy.name.lower() == material.strip().lower():
                return alloy
    return material


class ReferenceCheck(models.Model):
    """Maps the digest of a what-if page's settings to the experiment that computes their reference."""

    digest = models.CharField(max_length=64, primary_key=True)
    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return self.digest
