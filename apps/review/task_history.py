"""The other searches of a decision's task, and the earlier reads of its final test set."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from django import db
from django.db.models import Exists, Min, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce, Concat

from apps.experiments.models import ExecutionStatus, Experiment, LabelFacet, TaskIndexEntry
from apps.experiments.task_identity import build_index_entries
from apps.review.models import DecisionEvent, Entry, FrozenDecision, restore_frozen_keys


@dataclass(frozen=True)
class PriorTestSetReads:
    """The reads that precede a decision's `frozen_at`."""

    experiment_ids: list[int]
    """The other experiments that read the same final test set, newest first."""
    sibling_count: int
    """The searches of the decision's own experiment that did."""
    other_test_set_count: int
    """The experiments that read another final test set of the same task."""
    unidentified_count: int
    """The experiments whose test set cannot be compared, because they or their uploads are deleted."""


class TaskHistory:
    def __init__(self, decision: FrozenDecision) -> None:
        self.unindexed_ids = _index_pending_experiments()
        self.decision = decision
        entries = decision.experiment.task_index.all()
        matches = (entry for entry in entries if decision.name.startswith(f"{entry.name}/"))
        self.task = max(matches, key=lambda entry: len(entry.name), default=None)

    @cached_property
    def experiment_by_decision(self) -> dict[int, int]:
        """The ids of this task's decisions and their experiments. Unindexed ones match by `statement`."""
        decisions = FrozenDecision.objects.values_list("pk", "experiment")
        if self.task is None:
            return dict(decisions.filter(statement=self.decision.statement))
        same_content = decisions.filter(
            experiment__task_index__digest=self.task.digest,
            name__startswith=Concat("experiment__task_index__name", Value("/")),
        )
        unindexed = decisions.filter(experiment__in=self.unindexed_ids, statement=self.decision.statement)
        return dict([*same_content, *unindexed])

    def find_earlier_reads(self) -> PriorTestSetReads:
        """A read is a search's `FINAL_SET_READ` entry, or else the completion of an experiment."""
        decision = self.decision
        logged_reads = Entry.objects.filter(event=DecisionEvent.FINAL_SET_READ, at__lt=decision.frozen_at)
        read_ids = set(logged_reads.values_list("decision", flat=True))
        search_reads = Counter(
            experiment_id for pk, experiment_id in self.experiment_by_decision.items() if pk in read_ids
        )
        sibling_count = search_reads.pop(decision.experiment_id, 0)
        finished = Experiment.all_objects.filter(
            status=ExecutionStatus.DONE, finished_at__lt=decision.frozen_at
        )
        reader_ids = {*search_reads, *finished.exclude(kind="reference").values_list("pk", flat=True)}
        if self.task is None:
            return PriorTestSetReads([], sibling_count, 0, len(reader_ids))
        same_task = TaskIndexEntry.objects.filter(digest=self.task.digest).values_list(
            "experiment", flat=True
        )
        same_test_set = reader_ids.intersection(same_task.filter(test_set_digest=self.task.test_set_digest))
        other_test_set = reader_ids.intersection(same_task.exclude(test_set_digest=self.task.test_set_digest))
        unidentified = reader_ids.intersection(self.unindexed_ids)
        return PriorTestSetReads(
            sorted(same_test_set, reverse=True),
            sibling_count,
            len(other_test_set - same_test_set),
            len(unidentified),
        )

    def count_undecided_searches(self) -> int:
        """Count the searches of this task that were cancelled or failed before freezing a decision."""
        stopped_statuses = [ExecutionStatus.CANCELLED, ExecutionStatus.FAILED]
        searches = Experiment.all_objects.filter(kind="search", status__in=stopped_statuses, decisions=None)
        task_name = self.decision.name.rsplit("/", 2)[0]
        count = searches.filter(task_index=None).filter_by_label(LabelFacet.TASK, task_name).count()
        return count + (searches.filter(task_index__digest=self.task.digest).count() if self.task else 0)


def load_experiments_with_reads(experiment_ids: Iterable[int]) -> QuerySet[Experiment]:
    """Load the experiments, newest first, with the time of their first read as `read_at`."""
    logged_at = Min("decisions__log__at", filter=Q(decisions__log__event=DecisionEvent.FINAL_SET_READ))
    experiments = Experiment.all_objects.filter(pk__in=experiment_ids).select_related("owner").defer("keys")
    return experiments.annotate(read_at=Coalesce(logged_at, "finished_at")).order_by("-pk")


def _index_pending_experiments() -> list[int]:
    """Index the experiments that predate the index, and return the ids of those that cannot be indexed."""
    unindexed = Experiment.all_objects.filter(task_index=None)
    entries = []
    has_keys = Q(deleted_at=None) | Exists(FrozenDecision.objects.filter(experiment=OuterRef("pk")))
    for experiment in unindexed.filter(has_keys).iterator():
        with suppress(ValueError):  # The keys are invalid.
            restore_frozen_keys(experiment)
            entries += build_index_entries(experiment)
    with suppress(db.DatabaseError):  # A full or read-only database still serves the page.
        TaskIndexEntry.objects.bulk_create(entries, ignore_conflicts=True)
    return list(unindexed.values_list("pk", flat=True))
