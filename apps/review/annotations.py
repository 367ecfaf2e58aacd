"""An experiment's title, tags and notes: the fields that stay editable after a decision is frozen."""

from django.contrib.auth.models import User
from django.db import transaction

from apps.experiments.models import Experiment, LabelFacet
from apps.review.models import FIELD_CHANGES, DecisionEvent, FieldChange


@transaction.atomic
def update_annotations(experiment: Experiment, editor: User, title: str, tags: list[str], notes: str) -> None:
    """Save the fields, and append their changes to the log of each frozen decision of `experiment`."""
    fields = [
        FieldChange("title", experiment.title, title),
        FieldChange("tags", ", ".join(experiment.tags), ", ".join(tags)),
        FieldChange("notes", experiment.notes, notes),
    ]
    experiment.title, experiment.notes = title, notes
    experiment.save(update_fields=["title", "notes"])
    experiment.set_labels(LabelFacet.TAG, tags)
    if changes := [change for change in fields if change.old != change.new]:
        for decision in experiment.decisions.order_by("pk"):
            decision.append_log_entry(DecisionEvent.EDITED, editor, FIELD_CHANGES.dump_json(changes).decode())
