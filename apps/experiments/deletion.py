"""Deleting experiments, and removing the files that no experiment needs any more."""

from contextlib import suppress
from datetime import timedelta

from django import db
from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from apps.experiments import service, storage
from apps.experiments.models import ExecutionStatus, Experiment, LabelFacet, LiveView, Outcome
from apps.experiments.outages import DISK_FULL, find_outage
from apps.experiments.storage_ownership import check_marker
from apps.experiments.task_identity import index_tasks

CHECKPOINT_RETENTION = timedelta(days=7)
"""How long a failed or cancelled experiment keeps its units for a retry."""


def delete_experiment(experiment: Experiment) -> None:
    """Stop `experiment` if it is active, and remove its content and files. Its frozen decisions stay."""
    check_marker()
    storage.check_storage_deletable()
    try:
        _replace_with_tombstone(experiment.pk)
    except db.OperationalError as error:
        outage = find_outage(error)
        if outage is None or outage.message != DISK_FULL:
            raise
        # The database needs the space of the files to record their deletion.
        storage.remove_experiment_files(experiment.pk)
        _replace_with_tombstone(experiment.pk)
    storage.remove_experiment_files(experiment.pk)


@transaction.atomic
def _replace_with_tombstone(experiment_id: int) -> None:
    """The row reserves the id, also across a backup, and is the target of the decisions' foreign key."""
    experiment = Experiment.objects.select_for_update().filter(pk=experiment_id).first()
    if experiment is None:
        return
    service.cancel_experiment(experiment)
    if not experiment.task_index.exists():
        with suppress(ValueError):  # Invalid keys must not prevent the deletion.
            index_tasks(experiment)
    has_decisions = experiment.decisions.exists()
    outcome = Outcome.objects.filter(experiment=experiment).first()
    if outcome and has_decisions:
        # Reviewers still rank each search of a task by its final error, which is in the report.
        outcome.report = outcome.brief_result.model_dump(mode="json")
        outcome.files, outcome.runs, outcome.thumbnail = [], [], None
        outcome.save()
    elif outcome:
        outcome.delete()
    LiveView.objects.filter(experiment=experiment).delete()
    # Reviewers also count the searches of a task that stopped before deciding.
    retained_facets = [LabelFacet.TASK] if experiment.kind == "search" else []
    experiment.labels.exclude(facet__in=retained_facets).delete()
    title = experiment.title if has_decisions else ""
    Experiment.objects.filter(pk=experiment_id).update(
        deleted_at=Now(), title=title, keys={}, remarks=[], notes="", conclusion="", failure="", activity=""
    )


def remove_stale_files() -> None:
    """Remove expired checkpoints, and what a worker wrote after a deletion or left when it was killed."""
    check_marker()
    is_expired = Q(status__in=ExecutionStatus.RETRYABLE, finished_at__lt=Now() - CHECKPOINT_RETENTION)
    needs_no_units = Q(status=ExecutionStatus.DONE) | Q(deleted_at__isnull=False) | is_expired
    for experiment_id in storage.list_experiment_ids(storage.UNITS_DIRECTORY):
        if Experiment.all_objects.filter(needs_no_units, pk=experiment_id).exists():
            storage.remove_directory(storage.get_unit_directory(experiment_id))
    deleted_ids = Experiment.all_objects.filter(deleted_at__isnull=False).values_list("pk", flat=True)
    if deleted_ids.exists():
        for experiment_id in storage.list_experiment_ids(storage.EXPERIMENTS_DIRECTORY) & set(deleted_ids):
            storage.remove_directory(storage.get_experiment_directory(experiment_id))
