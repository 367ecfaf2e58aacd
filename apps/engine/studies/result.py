"""The result of an experiment. Every page, export, review and API reply is made from it."""

from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import JsonValue

from apps.engine.execution.records import ArrayRecord, JsonObject
from apps.engine.spec.experiment_base import ExperimentKind
from apps.engine.studies.comparison.reports import ComparisonAnalysis
from apps.engine.studies.reports import (
    ModelReport,
    SearchRunReport,
    TaskReport,
    TrainingRunReport,
    TrialSettings,
)

type Thumbnail = list[list[float]]
"""A coarse image of the main field, in rows from the bottom up."""


class ExperimentResult[Details](ComparisonAnalysis):
    """Every kind of experiment is a comparison of zero or more methods, with the runs that it stores."""

    format: Literal[2] = 2
    family: str
    kind: ExperimentKind
    settings: list[TrialSettings] = []
    """Of each method on each task. A report of format 1 has at most `training`."""
    runs: list[SearchRunReport | TrainingRunReport] = []
    """The runs whose networks and fields are stored. A comparison of equations has only `cells`."""
    models: list[ModelReport] = []
    """The first is the default of `predict` and what-if."""
    probes: list[float | None] = []
    """In an experiment of the kind `reference`, the reference's value at each probe."""
    details: Details
    """What only this kind of task reports, such as the plate's melt pools."""

    @property
    def task(self) -> TaskReport:
        """The first task; only a comparison has others."""
        return self.tasks[0]

    @property
    def is_comparison(self) -> bool:
        """True for several methods, and for one method whose runs are not stored."""
        return len(self.methods) > 1 or (bool(self.methods) and not self.runs)

    @property
    def searches(self) -> list[SearchRunReport]:
        return [run for run in self.runs if isinstance(run, SearchRunReport)]

    @property
    def has_all_settings(self) -> bool:
        """False for a training whose report is of format 1."""
        return not self.methods or any(entry.plan or entry.search for entry in self.settings)

    def to_api_report(self) -> JsonObject:
        """Return the body of `GET /experiments/ID/report`, in which the keys of `details` are top-level."""
        report = self.model_dump(mode="json")
        report["task"] = report["tasks"][0]
        if self.settings:
            report["training"] = report["settings"][0]["training"]
        details = report.pop("details") or {}
        return {**report, **details}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle imports classes by name, which fails for a parametrized `ExperimentResult[Details]`."""
        (details_type,) = self.__pydantic_generic_metadata__["args"] or (Any,)
        return _allocate_result, (details_type,), self.__getstate__()


def _allocate_result(details_type: Any) -> object:
    return object.__new__(ExperimentResult[details_type])


class RunEntry(TypedDict):
    """An element of `runs` in `pinnweb run --json` and the API. A kind of task may add keys."""

    task: str
    seed: int
    method: str
    error: float | None
    probes: list[float | None]
    plan: NotRequired[list[JsonValue]]
    plans_screened: NotRequired[int]
    baseline_error: NotRequired[float | None]


@dataclass(frozen=True, repr=False)
class StudyOutput:
    """It has no repr of its fields: `asyncio.run` formats its result twice, and arrays print slowly."""

    conclusion: str
    runs: list[RunEntry]
    result: ExperimentResult[Any]
    files: dict[str, ArrayRecord]
    """Arrays for figures and exports. Networks are named `model-*`."""
    thumbnail: Thumbnail | None
