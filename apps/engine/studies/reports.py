"""The records of tasks, runs and search decisions. Errors are fractions, and gains are percentages."""

from math import isfinite
from typing import Literal, Self

from pydantic import BaseModel, JsonValue

from apps.engine.spec.plan import PlanKind, SamplingPlan
from apps.engine.spec.training import TrainingConfig

RankingMetric = Literal["error", "rise_error", "residual"]
"""The field of `AccuracyMetrics` that ranks networks. It is `residual` without a converged reference."""
Verdict = Literal[
    "better", "worse", "no clear difference", "failed", "fails more often", "fails less often", "not tested"
]
BaselineName = Literal["standard", "default", "static"]


def convert_nonfinite_to_none(value: float) -> float | None:
    """Strict JSON has no NaN or infinity."""
    return float(value) if isfinite(value) else None


class AxisReport(BaseModel):
    name: str
    low: float
    high: float
    unit: str
    role: Literal["space", "time", "parameter"]
    logarithmic: bool


class TaskReport(BaseModel):
    name: str
    subject: str = ""
    """What a sentence calls the task, if not by its name."""
    axes: list[AxisReport]
    unit: str
    measure: RankingMetric
    reference: str
    """A sentence on the reference's source, or on why there is none."""
    reference_interpolated: bool = False
    reference_error: float | None = None
    """The estimate from refining the grid of a computed reference."""
    test_set: str = "set U"
    """The points on which final errors are measured, as a sentence names them."""

    @property
    def has_reference(self) -> bool:
        return self.measure != "residual"


class TrialSettings(BaseModel):
    """Every setting of one method on one task, after the recipe's defaults are applied."""

    task: str
    method: str
    training: TrainingConfig
    plan: SamplingPlan | None = None
    sampling: dict[str, JsonValue] = {}
    search: dict[str, JsonValue] = {}


class AccuracyMetrics(BaseModel):
    """On the final test set. The first three are None without a reference, and all if training diverged."""

    error: float | None = None
    """Relative L2."""
    rise_error: float | None = None
    """Relative to the reference's variation, so that a large constant offset does not reduce it."""
    worst: float | None = None
    """The maximum absolute deviation, in the unknown's unit."""
    residual: float | None = None

    def get_metric(self, measure: RankingMetric) -> float | None:
        return {"error": self.error, "rise_error": self.rise_error, "residual": self.residual}[measure]


class ModelReport(BaseModel):
    """A stored network, with its own accuracy."""

    file: str
    label: str
    method: str
    seed: int
    accuracy: AccuracyMetrics
    has_fixed_parameters: bool = False
    """Whether it was trained at one value of each of the task's ranges."""

    @classmethod
    def from_seed(cls, file: str, method: str, seed: int, accuracy: AccuracyMetrics) -> Self:
        return cls(file=file, label=f"Seed {seed}", method=method, seed=seed, accuracy=accuracy)


class RunCost(BaseModel):
    seconds: float
    """Measured time of the distinct work units, summed over the cores."""
    steps: int
    """Optimizer steps taken."""
    stages: int
    """Distinct stages trained."""


class StageReport(BaseModel):
    label: str
    """The rule that set the points. A diagnostic also names the rule that it selected."""
    start: int
    stop: int
    points: int
    kept: int
    drawing: bool
    """Whether new points were sampled throughout the stage."""


class TrainingRunReport(BaseModel):
    """One method on one task and seed. In a search, it describes the selected plan."""

    task: str
    method: str
    tag: str
    seed: int
    plan: SamplingPlan
    label: str
    stages: list[StageReport] = []
    accuracy: AccuracyMetrics
    probes: list[float | None] = []
    diverged: bool
    steps: int
    stop_reason: str
    cost: RunCost
    notes: list[str] = []


class ScreeningRecord(BaseModel):
    index: int
    plan: SamplingPlan
    label: str
    kind: PlanKind
    status: Literal["waiting", "screened", "diverged", "dropped"] = "waiting"
    error: float | None = None
    """On the screening set, by the ranking metric. For a dropped plan, at step `dropped_at`."""
    rank: int | None = None
    same_as: int | None = None
    """The index of an earlier plan with the same points, and so the same network."""
    dropped_at: int | None = None


class FinalistScore(BaseModel):
    index: int
    errors: list[float | None]
    """On the confirmation set, one for each seed. A race can drop a finalist after the first."""
    score: float | None
    """Their mean plus standard deviation, or the screening error if there are none. None if one diverged."""
    dropped: bool = False


class AcceptanceTest(BaseModel):
    """The guard or the safety anchor: `challenger` replaces `holder` if its gain reaches `threshold`."""

    holder: SamplingPlan
    challenger: SamplingPlan
    holder_error: float | None
    challenger_error: float | None
    gain: float | None
    threshold: float
    accepted: bool
    shared: bool = False
    """Whether the two plans train the same network."""

    @property
    def winner(self) -> SamplingPlan:
        return self.challenger if self.accepted else self.holder


class SearchDecision(BaseModel):
    """The selection and its inputs. It is sealed before the final test set is read."""

    measure: RankingMetric
    plans: list[ScreeningRecord]
    shortlist: list[str]
    finalists: list[FinalistScore]
    guard: AcceptanceTest | None
    """None if no composed plan reached it."""
    anchor: AcceptanceTest
    plan: SamplingPlan
    final_seed: int


class ReplicationReport(BaseModel):
    """The selected plan against a baseline, on fresh paired seeds and the final test set."""

    against: BaselineName
    seeds: list[int]
    errors: list[float | None]
    other_errors: list[float | None]
    gain: float | None
    """At the geometric mean of the pairs' ratios."""
    interval: tuple[float, float] | None
    """Student's 95% interval of `gain`."""
    p_value: float | None = None
    verdict: Verdict
    sentence: str


class AuxiliaryErrors(BaseModel):
    """Errors on the auxiliary set T, which no decision reads. All are None if the task has no such set."""

    fixed: float | None = None
    composed: float | None = None
    candidate: float | None = None
    """Of the guard's winner, which the paper's tables call STCAS."""
    standard: float | None = None


class SearchRunReport(TrainingRunReport):
    decision: SearchDecision
    digest: str
    anchor: BaselineName
    trail: list[str]
    """One sentence for each step of the decision."""
    baseline: AccuracyMetrics
    """Of the standard PINN, or of a mixture search's static base, from the same initial weights."""
    gain: float | None
    """Over `baseline`, on one pair of networks."""
    auxiliary: AuxiliaryErrors = AuxiliaryErrors()
    replications: list[ReplicationReport] = []
    """The first is against `anchor`."""
    plain_steps: int
    """The steps that training every plan separately would have taken."""


class LiveProgress(BaseModel):
    """The count of finished runs, and the state of the first unfinished one."""

    finished: int = 0
    total: int = 0
    task: str = ""
    seed: int | None = None
    phase: str = ""
    measure: RankingMetric = "error"
    plans_total: int = 0
    plans: list[ScreeningRecord] = []
    shortlist: list[str] = []
    curve: list[tuple[int, float]] = []
    """Step and loss of a training, subsampled to at most 200 points."""
