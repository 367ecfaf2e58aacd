"""How a job refers to a network and evaluates it without importing torch."""

from typing import Protocol

from apps.engine.array_types import FloatArray
from apps.engine.execution.serialization import ArrayField, RecordModel
from apps.engine.execution.work_units import Job, JobContext, WorkUnitResult
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.formulation.training_setup import TrainingSetup


class NetworkId(RecordModel):
    setup: TrainingSetup
    seed: int
    key: str | None = None
    """The training unit whose state holds the weights; None for the initial weights."""


class NetworkEvaluator(Protocol):
    """A network with fixed weights. Points are rows in the unit box."""

    def predict_solution(self, points: FloatArray) -> FloatArray: ...

    def compute_residual(self, points: FloatArray, term: str = INTERIOR_TERM_NAME) -> FloatArray:
        """The signed, unweighted residual of `term`."""

    def compute_condition_loss(self) -> float:
        """The mean squared residual of the boundary and initial penalties; 0 if there are none."""


class NetworkJobContext(JobContext, Protocol):
    def build_evaluator(self, network: NetworkId) -> NetworkEvaluator: ...


class EvaluationResult(RecordModel):
    values: ArrayField
    condition_loss: float
    """0 unless `include_condition_loss` is set."""


class EvaluationJob(Job):
    """Evaluate the residual of `term` at `points`, or the solution if `term` is None."""

    tag = "evaluate"

    network: NetworkId
    points: ArrayField
    term: str | None = None
    include_condition_loss: bool = False

    def compute_result(self, context: NetworkJobContext) -> WorkUnitResult:
        evaluator = context.build_evaluator(self.network)
        if self.term is None:
            values = evaluator.predict_solution(self.points)
        else:
            values = evaluator.compute_residual(self.points, self.term)
        condition_loss = evaluator.compute_condition_loss() if self.include_condition_loss else 0.0
        return WorkUnitResult(EvaluationResult(values=values, condition_loss=condition_loss).to_record())
