"""Disk usage, and frozen decisions with their logs."""

from datetime import datetime

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from apps.experiments.models import Experiment
from apps.experiments.usage import StorageUsage, measure_storage
from apps.review.models import DecisionEvent, Entry, FieldChange, FrozenDecision
from apps.review.review_status import compute_review_status

router = Router(tags=["experiments"])


class ExperimentUsageResponse(Schema):
    id: int
    total_bytes: int
    result_bytes: int = Field(description="Result files and uploads.")
    checkpoint_bytes: int


class StorageUsageResponse(Schema):
    total_bytes: int
    result_bytes: int
    checkpoint_bytes: int
    cache_bytes: int
    task_file_bytes: int
    database_bytes: int
    free_bytes: int | None = Field(description="Free space on the storage's disk; null for S3.")
    experiments: list[ExperimentUsageResponse] = Field(
        description="The experiments that have files, largest first."
    )


class LogEntry(Schema):
    event: str
    reviewer: str | None
    self_review: bool
    comment: str
    at: datetime
    changes: list[FieldChange] = Field(description="The fields that an `edited` entry changed.")

    @staticmethod
    def resolve_comment(entry: Entry) -> str:
        return "" if entry.event == DecisionEvent.EDITED else entry.comment

    @staticmethod
    def resolve_reviewer(entry: Entry) -> str | None:
        return entry.reviewer.get_username() if entry.reviewer else None


class DecisionRecord(Schema):
    name: str
    digest: str
    frozen_at: datetime
    state: str = Field(description="`broken`, `rejected`, `rerun`, `waiting` or `approved`.")
    changes_since_verdict: list[FieldChange] = Field(
        description="The experiment's title, tags and notes, if they differ from their values at the verdict."
    )
    log: list[LogEntry]

    @staticmethod
    def resolve_changes_since_verdict(decision: FrozenDecision) -> tuple[FieldChange, ...]:
        return compute_review_status(decision).changes

    @staticmethod
    def resolve_state(decision: FrozenDecision) -> str:
        return str(compute_review_status(decision).state)


@router.get("/experiments/{int:id}/decisions", response=list[DecisionRecord])
def list_decisions(request: HttpRequest, id: int) -> list[FrozenDecision]:
    """List the experiment's frozen decisions with their logs, including after its deletion."""
    experiment = get_object_or_404(Experiment.all_objects, pk=id)
    return list(experiment.decisions.order_by("pk").prefetch_related("log__reviewer"))


@router.get("/storage", response=StorageUsageResponse)
def get_storage_usage(request: HttpRequest) -> StorageUsage:
    """Return the disk usage in bytes, in total and by experiment."""
    return measure_storage()
