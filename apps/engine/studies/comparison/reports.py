"""The records of a comparison of methods."""

from collections.abc import Sequence
from math import inf
from statistics import fmean
from typing import Literal, Self

from pydantic import BaseModel

from apps.engine.spec.plan import SamplingPlan
from apps.engine.studies.reports import (
    AuxiliaryErrors,
    RankingMetric,
    ReplicationReport,
    RunCost,
    SearchRunReport,
    TaskReport,
    TrainingRunReport,
    Verdict,
)
from apps.engine.studies.statistics import WinLossCounts, compute_gain_percent

ErrorBasis = Literal["final", "auxiliary", "fresh"]
"""The final test set U; the auxiliary set T, as in the paper's tables; U after training on fresh seeds."""
DIVERGENCE_MESSAGE = (
    "Training diverged by step {step}: the loss ran away or became NaN. Try a lower training.learning_rate, "
    "and check that the equation is defined throughout the domain."
)


class SearchSummary(BaseModel):
    plan: SamplingPlan
    label: str
    plans_screened: int
    digest: str
    baseline_error: float | None = None
    replications: list[ReplicationReport] = []
    auxiliary: AuxiliaryErrors
    guard_gain: float | None
    """The composed finalist's gain over the fixed one on the guard set."""
    auxiliary_gain: float | None
    """The gain of the same pair on the auxiliary set."""
    guard_accepted: bool
    anchor_accepted: bool

    @classmethod
    def from_report(cls, report: SearchRunReport) -> Self:
        decision, auxiliary = report.decision, report.auxiliary
        return cls(
            plan=report.plan,
            label=report.label,
            plans_screened=len(decision.plans),
            digest=report.digest,
            baseline_error=report.baseline.get_metric(decision.measure),
            replications=report.replications,
            auxiliary=auxiliary,
            guard_gain=decision.guard.gain if decision.guard else None,
            auxiliary_gain=compute_gain_percent(auxiliary.fixed, auxiliary.composed),
            guard_accepted=bool(decision.guard and decision.guard.accepted),
            anchor_accepted=decision.anchor.accepted,
        )


class ComparisonCell(BaseModel):
    """One method on one task and seed."""

    task: str
    seed: int
    method: str
    error: float | None = None
    """On the final test set, by the task's ranking metric. None if the run failed."""
    rise_error: float | None = None
    auxiliary_error: float | None = None
    fresh_errors: list[float | None] = []
    failure: str = ""
    cost: RunCost
    """Of a search, its whole cost without the replication."""
    probes: list[float | None] = []
    search: SearchSummary | None = None

    @classmethod
    def from_report(cls, report: TrainingRunReport, measure: RankingMetric) -> Self:
        error = report.accuracy.get_metric(measure)
        cell = cls(
            task=report.task,
            seed=report.seed,
            method=report.method,
            error=error,
            rise_error=report.accuracy.rise_error,
            failure=DIVERGENCE_MESSAGE.format(step=report.steps) if error is None else "",
            cost=report.cost,
            probes=report.probes,
        )
        if isinstance(report, SearchRunReport):
            cell.search = SearchSummary.from_report(report)
            cell.auxiliary_error = report.auxiliary.candidate
            cell.fresh_errors = report.replications[0].errors if report.replications else []
        return cell

    def get_error(self, basis: ErrorBasis) -> float | None:
        """The fresh seeds of a cell test one selection, so they count as their mean."""
        if basis != "fresh":
            return self.error if basis == "final" else self.auxiliary_error
        errors = [error for error in self.fresh_errors if error is not None]
        return fmean(errors) if errors and len(errors) == len(self.fresh_errors) else None


def list_errors(
    cells: Sequence[ComparisonCell], basis: ErrorBasis, is_single_run: bool
) -> list[float | None]:
    """Return one observation for each cell, or for each fresh seed if a method has only one run."""
    if basis == "fresh" and is_single_run:
        return [error for cell in cells for error in cell.fresh_errors or [None]]
    return [cell.get_error(basis) for cell in cells]


class ErrorStatistics(BaseModel):
    mean: float
    deviation: float | None
    count: int


class MethodSummary(BaseModel):
    method: str
    title: str
    rank: int | None = None
    """By failed runs, then by the geometric mean over the shared tasks of each task's mean error."""
    errors: dict[ErrorBasis, ErrorStatistics]
    """Of the finished runs on the tasks that every method ran."""
    by_task: dict[str, dict[ErrorBasis, ErrorStatistics]]
    failures: int
    seconds: float
    """The mean cost of a run."""
    steps: float
    plans_screened: float | None = None


class MethodContrast(BaseModel):
    """`method` against `against`. A positive gain means that `method` has the smaller error."""

    method: str
    against: str
    basis: ErrorBasis
    verdict: Verdict
    """It is `not tested` on every basis but `ComparisonAnalysis.basis`."""
    sentence: str
    typical_gain: float | None = None
    """At the geometric mean of the pairs' ratios, so that one task's large errors cannot dominate."""
    typical_interval: tuple[float, float] | None = None
    """Student's 95% interval of `typical_gain`."""
    corrected_p: float | None = None
    """Of the t-test on the log ratios, after Holm's correction. It decides the verdict."""
    pairs: WinLossCounts
    tasks: WinLossCounts
    task_gains: dict[str, float | None]
    gain: float | None
    """Of the mean errors. This and the remaining fields are the STCAS paper's, and decide nothing."""
    interval: tuple[float, float] | None
    """The 95% interval of `gain`, by the hierarchical bootstrap."""
    wilcoxon_p: float | None
    """Two-sided."""
    wilcoxon_one_sided_p: float | None
    wilcoxon_over: Literal["tasks", "pairs"]


class GuardAnalysis(BaseModel):
    """How well a search's guard predicts the auxiliary set. The data points are in the cells."""

    method: str
    threshold: float
    correlation: float | None
    unguarded: WinLossCounts
    """The composed finalist against the fixed one on the auxiliary set."""
    guarded: WinLossCounts


class ComparisonAnalysis(BaseModel):
    tasks: list[TaskReport]
    seeds: list[int] = []
    cells: list[ComparisonCell] = []
    methods: list[MethodSummary] = []
    baseline: str = ""
    """The method that every other is compared with."""
    basis: ErrorBasis = "final"
    """The errors on which ranks and verdicts rest: fresh seeds, if a method is a replicated search."""
    contrasts: list[MethodContrast] = []
    guards: list[GuardAnalysis] = []
    notes: list[str] = []

    @property
    def measure(self) -> RankingMetric:
        """The metric of the means and verdicts."""
        return next((task.measure for task in self.tasks if task.has_reference), "residual")

    @property
    def compared_tasks(self) -> list[TaskReport]:
        """The tasks that some method ran, and whose errors are by `measure`."""
        names, measure = {name for method in self.methods for name in method.by_task}, self.measure
        return [task for task in self.tasks if task.name in names and task.measure == measure]

    @property
    def winner(self) -> MethodSummary | None:
        """The best-ranked method whose verdict against the baseline is `better`."""
        contrasts = self.baseline_contrasts.values()
        winners = [self.get_method(contrast.method) for contrast in contrasts if contrast.verdict == "better"]
        measured = [method for method in winners if self.basis in method.errors]
        return min(measured, key=lambda method: method.rank or inf, default=None)

    @property
    def default_method(self) -> MethodSummary:
        """The method that pages show first: the winner, else the baseline, unless all its runs failed."""
        baseline = self.get_method(self.baseline)
        best_ranked = min(self.methods, key=lambda method: method.rank or inf)
        return self.winner or (baseline if self.basis in baseline.errors else best_ranked)

    @property
    def ranked_methods(self) -> list[MethodSummary]:
        return sorted((method for method in self.methods if method.rank), key=lambda method: method.rank or 0)

    @property
    def baseline_contrasts(self) -> dict[str, MethodContrast]:
        """Each method's contrast against `baseline` on `basis`."""
        return {
            contrast.method: contrast
            for contrast in self.contrasts
            if (contrast.against, contrast.basis) == (self.baseline, self.basis)
        }

    def get_method(self, name: str) -> MethodSummary:
        return next(method for method in self.methods if method.method == name)
