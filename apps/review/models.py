import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from django.contrib.auth.models import User
from django.db import models, transaction
from django.urls import reverse
from django.utils import timezone
from pydantic import TypeAdapter, ValidationError

from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import parse_experiment
from apps.engine.studies.reports import SearchDecision
from apps.engine.studies.study import get_task_class
from apps.experiments.models import Experiment
from apps.review.sealed_model import SealedModel


class DecisionEvent(models.TextChoices):
    FINAL_SET_READ = "final-set-read", "Final test set read"
    CONTRADICTED = "contradicted", "A resumed run decided differently, and was stopped"
    RESUMED = "resumed", "Resumed in another environment, from the frozen decision"
    EDITED = "edited", "Experiment edited"
    APPROVED = "approved", "Approved"
    REJECTED = "rejected", "Rejected"
    RERUN = "rerun", "Rerun requested"


VERDICT_EVENTS = (DecisionEvent.APPROVED, DecisionEvent.REJECTED, DecisionEvent.RERUN)


@dataclass(frozen=True)
class FieldChange:
    field: str
    old: str
    new: str


FIELD_CHANGES = TypeAdapter(list[FieldChange])


def _format_utc_timestamp(timestamp: datetime) -> str:
    return timestamp.astimezone(UTC).isoformat()


class FrozenDecision(SealedModel):
    """A search's selection, stored before the search reads the final test set."""

    experiment = models.ForeignKey(Experiment, models.PROTECT, related_name="decisions")
    name = models.TextField()
    statement = models.CharField(max_length=64, db_index=True)
    """A hash of the task's keys. It identifies the task only if the experiment is not in the task index."""
    text = models.TextField()
    """The decision as JSON. A JSON column could reformat its numbers, which would change the digest."""
    digest = models.CharField(max_length=64)
    """`compute_decision_digest` of the decision, which the result also stores."""
    keys_text = models.TextField()
    """The experiment file's keys when it was frozen."""
    frozen_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "name"], name="one_decision_a_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("admin:review_frozendecision_change", args=[self.pk])

    def get_sealed_values(self) -> list[object]:
        frozen_at = _format_utc_timestamp(self.frozen_at)
        return [
            self.experiment_id,
            self.name,
            self.statement,
            self.text,
            self.digest,
            self.keys_text,
            frozen_at,
        ]

    @cached_property
    def spec(self) -> ExperimentSpec:
        return parse_experiment(json.loads(self.keys_text))

    def parse_selection(self, include_plans: bool = True) -> SearchDecision | None:
        """Return None if the row is corrupt. The screened plans take most of the parsing time."""
        try:
            decision_data = json.loads(self.text) | ({} if include_plans else {"plans": []})
            return get_task_class(self.spec).parse_decision(decision_data)
        except (ValueError, TypeError, AttributeError):
            return None

    @transaction.atomic
    def append_log_entry(
        self, event: DecisionEvent, reviewer: User | None = None, comment: str = ""
    ) -> "Entry":
        """Without a `reviewer` this is idempotent, because a resumed study repeats its calls."""
        FrozenDecision.objects.select_for_update().only("pk").get(pk=self.pk)
        log = Entry.objects.filter(decision=self)
        duplicate = None if reviewer else log.filter(event=event, comment=comment).first()
        if duplicate:
            return duplicate
        is_owner = reviewer is not None and reviewer.pk == self.experiment.owner_id
        last_entry = log.last()
        return log.create(
            decision=self,
            follows=last_entry.seal if last_entry else self.seal,
            event=event,
            reviewer=reviewer,
            self_review=is_owner and event in VERDICT_EVENTS,
            comment=comment,
        )


class Entry(SealedModel):
    """An entry of a decision's log. In an `EDITED` entry, `reviewer` is the editor and `comment` is JSON."""

    decision = models.ForeignKey(FrozenDecision, models.PROTECT, related_name="log")
    follows = models.CharField(max_length=64)
    """The seal of the previous entry, or of the decision, so that removing an entry breaks the chain."""
    event = models.CharField(max_length=20, choices=DecisionEvent)
    reviewer = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    self_review = models.BooleanField(default=False)
    comment = models.TextField(blank=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.get_event_display()

    @property
    def changes(self) -> list[FieldChange]:
        try:
            return FIELD_CHANGES.validate_json(self.comment) if self.event == DecisionEvent.EDITED else []
        except ValidationError:  # The entry is corrupt, which its HMAC reports.
            return []

    def get_sealed_values(self) -> list[object]:
        return [
            self.follows,
            str(self.event),
            self.reviewer_id,
            self.self_review,
            self.comment,
            _format_utc_timestamp(self.at),
        ]


def restore_frozen_keys(experiment: Experiment) -> None:
    """Give a tombstone, in memory only, the `keys` that its decisions froze."""
    decision = None if experiment.keys else experiment.decisions.only("keys_text", "experiment").first()
    if decision:
        experiment.keys = json.loads(decision.keys_text)
