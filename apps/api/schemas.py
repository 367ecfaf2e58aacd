"""The request and response schemas of the experiment operations."""

from datetime import datetime
from typing import Any, Literal

from ninja import Field, Schema

from apps.engine.spec.experiment_base import ExperimentKind
from apps.experiments import models
from apps.experiments.progress import ExperimentProgress, get_experiment_progress


class ExperimentFilters(Schema):
    status: models.ExecutionStatus | None = None
    kind: ExperimentKind | None = None
    review: Literal["broken", "rejected", "rerun", "waiting", "approved"] | None = Field(
        None, description="The review state of an experiment's frozen decisions."
    )
    task: str | None = None
    material: str | None = None
    tag: str | None = None
    owner: str | None = None
    q: str | None = Field(None, description="Search terms for titles, notes, conclusions and labels.")
    archived: Literal["only", "too"] | None = None
    sort: Literal["oldest", "error", "-error"] | None = Field(
        None, description="The default is newest first."
    )
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


class ExperimentSummary(Schema):
    id: int
    url: str = Field(description="The URL path of the result page.")
    title: str
    kind: str
    recipe: str
    status: models.ExecutionStatus
    owner: str | None = Field(description="Null for an experiment from `pinnweb run`.")
    tasks: list[str]
    materials: list[str]
    tags: list[str]
    created_at: datetime
    finished_at: datetime | None
    seconds: float
    error: float | None = Field(
        description="Mean relative L2 error; of the best method, if there are several."
    )
    conclusion: str
    failure: str

    @staticmethod
    def resolve_url(experiment: models.Experiment) -> str:
        return experiment.get_absolute_url()

    @staticmethod
    def resolve_owner(experiment: models.Experiment) -> str | None:
        return experiment.owner.get_username() if experiment.owner else None


class ExperimentPage(Schema):
    count: int = Field(description="The number of matches, regardless of `limit` and `offset`.")
    items: list[ExperimentSummary]


class ProgressDetail(Schema):
    activity: str
    fraction: float
    waiting: bool = Field(description="True while queued, or running with no core assigned.")
    seconds_left: float | None = Field(description="Null while `waiting`, or if the estimate is exceeded.")
    ahead: int = Field(
        validation_alias="queue_position", description="The number of experiments ahead in the queue."
    )


class ExperimentDetail(ExperimentSummary):
    progress: ProgressDetail
    estimated_seconds: float | None = Field(
        description="Wall time on the workers that were alive at submission."
    )
    estimated_core_seconds: float = Field(validation_alias="work", description="Total CPU time.")
    runs: list[dict[str, Any]] = Field(
        description="As in `pinnweb run --json`; empty until `status` is `done`."
    )
    files: list[str]
    keys: dict[str, Any] = Field(description="The experiment file's keys, with the defaults filled in.")
    remarks: list[str]
    device: str
    versions: dict[str, str]
    format_version: int

    @staticmethod
    def resolve_progress(experiment: models.Experiment) -> ExperimentProgress:
        return get_experiment_progress(experiment)

    @staticmethod
    def resolve_runs(experiment: models.Experiment) -> list[dict[str, Any]]:
        return experiment.outcome.runs if experiment.status == models.ExecutionStatus.DONE else []

    @staticmethod
    def resolve_files(experiment: models.Experiment) -> list[str]:
        return experiment.outcome.files if experiment.status == models.ExecutionStatus.DONE else []


class ValidationErrorResponse(Schema):
    detail: str
    faults: dict[str, str] = Field(description="Error messages by dotted field path.")


class ConfirmationRequiredResponse(ValidationErrorResponse):
    """The estimate exceeds one day, and `confirm` is false."""

    estimated_seconds: float
