"""The interface between the study and a kind of task, such as an equation or the laser plate."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel, JsonValue

from apps.engine.execution.records import ArrayRecord, JsonObject
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import Job
from apps.engine.formulation.formulation import Formulation
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.sampling.protocols import PointSampler
from apps.engine.spec.base import SpecTable
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.plan import SamplingPlan, dump_plan
from apps.engine.spec.training import TrainingConfig
from apps.engine.studies.comparison.reports import ComparisonCell
from apps.engine.studies.progress_tracking import CostCounter
from apps.engine.studies.reports import (
    AccuracyMetrics,
    ModelReport,
    SearchDecision,
    SearchRunReport,
    StageReport,
    TaskReport,
    TrainingRunReport,
    TrialSettings,
)
from apps.engine.studies.result import ExperimentResult, RunEntry, Thumbnail
from apps.engine.studies.search_space import SearchSpace
from apps.engine.studies.training.interfaces import EvaluationSets, PlanTrainer, TrainedPlan, ValidationSets


class Trial(ABC):
    """One method on one task, with every setting resolved. The study runs it once for each seed."""

    task_name: str

    @property
    @abstractmethod
    def method(self) -> str:
        """The method's identifier, which is unique among the task's trials."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def setup(self) -> TrainingSetup: ...

    @property
    @abstractmethod
    def plan(self) -> SamplingPlan:
        """The plan to train, if `search_space` is None."""

    @property
    @abstractmethod
    def search_space(self) -> SearchSpace | None: ...

    @property
    def is_baseline(self) -> bool:
        """Whether the other methods are compared with this one. By default they are with the first."""
        return False

    @property
    def control_methods(self) -> tuple[str, ...]:
        """Methods to compare this one with, besides the baseline."""
        return ()

    @property
    def reads_validation_sets(self) -> bool:
        """Whether a trainer of `plan` needs them, and so must wait for the reference."""
        return False

    @abstractmethod
    def create_trainer(
        self, context: CostCounter, seed: int, sets: ValidationSets | None, is_screening: bool = False
    ) -> PlanTrainer: ...

    def describe_sampling(self) -> dict[str, JsonValue]:
        """Return the sampler's resolved settings that `setup.training` and `plan` do not contain."""
        return {}

    def resolve_settings(self) -> TrialSettings:
        space = self.search_space
        return TrialSettings(
            task=self.task_name,
            method=self.method,
            training=self.setup.training,
            plan=None if space else self.plan,
            sampling=self.describe_sampling(),
            search=space.describe_settings() if space else {},
        )


@dataclass(frozen=True)
class TaskWorkload:
    """Estimated seconds on one core."""

    reference_seconds: float
    trial_seconds: Sequence[float]
    """Of each trial on one seed, if it ran alone."""
    seed_seconds: float
    """Of all trials on one seed, with shared work units counted once."""
    critical_path_seconds: float
    overhead_factor: float = 1.0
    """The expected ratio of measured time to the work units' estimated costs."""


@dataclass(frozen=True)
class TrainedRun:
    """The networks of one trial on one seed."""

    trial: Trial
    seed: int
    tag: str
    """The suffix of the run's file names."""
    selected: TrainedPlan
    baseline: TrainedPlan | None = None
    """In a search, the baseline's plan trained from the same initial weights."""
    screened: Mapping[int, TrainedPlan] = field(default_factory=dict)
    """In a search, the screened plans by index."""


@dataclass
class RunQuantities[Details]:
    """What a task measures of a `TrainedRun` on the final test set."""

    accuracy: AccuracyMetrics
    baseline_accuracy: AccuracyMetrics = field(default_factory=AccuracyMetrics)
    probes: Sequence[float | None] = ()
    stages: Sequence[StageReport] = ()
    models: Sequence[ModelReport] = ()
    notes: Sequence[str] = ()
    files: Mapping[str, ArrayRecord] = field(default_factory=dict)
    details: Details | None = None


class RunOutput[Details](BaseModel):
    """All that the result takes from one run. It is the run's checkpoint."""

    cell: ComparisonCell
    report: SearchRunReport | TrainingRunReport | None = None
    """None if the task stores no networks, or a work unit failed."""
    models: list[ModelReport] = []
    details: Details | None = None


@dataclass(frozen=True)
class TaskSummary[Details]:
    report: TaskReport
    details: Details
    notes: Sequence[str] = ()
    files: Mapping[str, ArrayRecord] = field(default_factory=dict)
    thumbnail: Thumbnail | None = None
    probes: Sequence[float | None] = ()
    """In an experiment of the kind `reference`, the reference's value at each probe."""


class Task[Spec: ExperimentSpec, Reference, Details](ABC):
    """One task of an experiment. `Details` is the part of the result that only this kind of task has."""

    spec_class: ClassVar[type[ExperimentSpec]]
    task_spec_class: ClassVar[type[SpecTable]]
    """The type of `TrainingSetup.task` in this family."""
    job_classes: ClassVar[Sequence[type[Job]]] = ()
    sampler_classes: ClassVar[Sequence[type[PointSampler]]] = ()
    result_class: ClassVar[type[ExperimentResult[Any]]] = ExperimentResult[None]
    run_output_class: ClassVar[type[RunOutput[Any]]] = RunOutput[None]

    def __init__(self, experiment: Spec, name: str) -> None:
        self.experiment = experiment
        self.name = name

    @staticmethod
    @abstractmethod
    def build_formulation(task: Any, training: TrainingConfig, /) -> Formulation:
        """Build the network and loss of a `TrainingSetup` of this family, from its `task` and `training`."""

    @staticmethod
    def check_experiment(experiment: Spec, uploads: Mapping[str, bytes]) -> list[str]:
        """Raise `InputValidationError`, or return warnings that do not stop the run."""
        return []

    @property
    @abstractmethod
    def trials(self) -> Sequence[Trial]:
        """Empty in an experiment of the kind `reference`."""

    @property
    def stores_networks(self) -> bool:
        return True

    @abstractmethod
    def estimate_workload(self) -> TaskWorkload: ...

    @abstractmethod
    async def compute_reference(self, context: StudyContext) -> Reference: ...

    @abstractmethod
    def build_validation_sets(self, reference: Reference, seed: int) -> ValidationSets: ...

    @abstractmethod
    def build_evaluation_sets(self, reference: Reference) -> EvaluationSets: ...

    @abstractmethod
    async def compute_quantities(
        self, context: StudyContext, reference: Reference, run: TrainedRun
    ) -> RunQuantities[Details]:
        """If `run` is a search, its decision is already sealed."""

    @abstractmethod
    async def summarize_runs(
        self,
        context: StudyContext,
        reference: Reference,
        outputs: Sequence[RunOutput[Details]],
        run_files: Mapping[str, ArrayRecord],
    ) -> TaskSummary[Details]: ...

    @staticmethod
    def list_run_entries(experiment: Spec, result: ExperimentResult[Details]) -> list[RunEntry]:
        """Return `runs` of `pinnweb run --json` and the API."""
        if experiment.kind == "reference":
            name, error = result.task.name, result.task.reference_error
            return [
                RunEntry(task=name, seed=seed, method="reference", error=error, probes=result.probes)
                for seed in experiment.seeds
            ]
        names_with_reference = {task.name for task in result.tasks if task.has_reference}
        entries = []
        for cell in result.cells:
            has_reference = cell.task in names_with_reference
            error = cell.error if has_reference else None
            entry = RunEntry(
                task=cell.task, seed=cell.seed, method=cell.method, error=error, probes=cell.probes
            )
            if cell.search:
                entry["plan"] = dump_plan(cell.search.plan)
                entry["plans_screened"] = cell.search.plans_screened
                entry["baseline_error"] = cell.search.baseline_error if has_reference else None
            entries.append(entry)
        return entries

    @staticmethod
    def upgrade_report(experiment: Spec, report: JsonObject) -> ExperimentResult[Details]:
        """Convert a report of format 1. A kind of task that is newer than that format has none."""
        raise ValueError(f"Tasks of the family {experiment.family!r} have no reports of format 1.")

    @staticmethod
    def parse_decision(decision: JsonObject) -> SearchDecision:
        """Parse a frozen decision of any format."""
        return SearchDecision.model_validate(decision)


type AnyTask = Task[Any, Any, Any]
