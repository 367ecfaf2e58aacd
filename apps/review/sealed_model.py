"""Write-once rows, with an HMAC that detects any later modification."""

import json
from typing import Any, NoReturn

from django.db import models
from django.utils.crypto import constant_time_compare, salted_hmac


class ImmutableRowError(Exception):
    """An update or deletion of a sealed row was attempted."""


def _reject_modification(*_: Any, **__: Any) -> NoReturn:
    raise ImmutableRowError("FrozenDecision and Entry rows cannot be updated or deleted.")


class SealedQuerySet(models.QuerySet[Any]):
    update = bulk_update = bulk_create = delete = _reject_modification


class SealedModel(models.Model):
    seal = models.CharField(max_length=64, editable=False)
    """The HMAC of `get_sealed_values`. Its key is `SECRET_KEY`, which is not in the database."""

    objects = SealedQuerySet.as_manager()
    delete = _reject_modification

    class Meta:
        abstract = True

    def save(self, **options: Any) -> None:
        if self.pk is not None:
            _reject_modification()
        self.seal = self._compute_hmac()
        super().save(**options)

    def get_sealed_values(self) -> list[object]:
        raise NotImplementedError

    @property
    def has_valid_hmac(self) -> bool:
        return constant_time_compare(self.seal, self._compute_hmac())

    def _compute_hmac(self) -> str:
        """The model's label is the salt, so renaming a model invalidates its stored seals."""
        message = json.dumps(self.get_sealed_values())
        return salted_hmac(self._meta.label_lower, message, algorithm="sha256").hexdigest()
