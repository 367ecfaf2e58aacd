"""Evaluating a network on a set of points: by its error, or without a reference by its residual."""

from dataclasses import dataclass, replace
from math import ceil, inf, isfinite

import numpy as np

from apps.engine.array_types import FloatArray, IndexArray
from apps.engine.execution.study_context import StudyContext
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.reference.measurement_sets import MEASUREMENT_SET_SIZE
from apps.engine.studies.reports import AccuracyMetrics, convert_nonfinite_to_none
from apps.engine.studies.training.networks import NetworkCheckpoint, evaluate_network, predict_solution


def _compute_rms(values: FloatArray) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean(np.square(values))))


def compute_relative_error(predicted: FloatArray, reference: FloatArray) -> float:
    """Return the relative L2 error, or the absolute one if `reference` is identically zero."""
    return _compute_rms(predicted - reference) / (_compute_rms(reference) or 1.0)


def compute_accuracy(predicted: FloatArray, reference: FloatArray) -> AccuracyMetrics:
    offset = np.clip(0.0, reference.min(), reference.max())
    rise_error = compute_relative_error(predicted - offset, reference - offset) if np.ptp(reference) else inf
    return AccuracyMetrics(
        error=convert_nonfinite_to_none(compute_relative_error(predicted, reference)),
        rise_error=convert_nonfinite_to_none(rise_error),
        worst=convert_nonfinite_to_none(np.abs(predicted - reference).max()),
    )


async def evaluate_loss_components(
    context: StudyContext, network: NetworkCheckpoint, points: FloatArray
) -> tuple[FloatArray, float]:
    """Return the equation's residual at `points`, and the mean square of the penalised conditions."""
    result = await evaluate_network(context, network, points, INTERIOR_TERM_NAME, include_condition_loss=True)
    return result.values, result.condition_loss


@dataclass(frozen=True)
class MeasurementSet:
    points: FloatArray
    values: FloatArray | None
    has_constant_nullspace: bool = False
    """If the solution is determined only up to a constant, the error excludes that constant."""

    def select_subset(self, indices: IndexArray) -> "MeasurementSet":
        values = None if self.values is None else self.values[indices]
        return replace(self, points=self.points[indices], values=values)

    async def _predict_aligned_values(self, context: StudyContext, network: NetworkCheckpoint) -> FloatArray:
        predicted = await predict_solution(context, network, self.points)
        if self.has_constant_nullspace and self.values is not None:
            return predicted - np.mean(predicted - self.values)
        return predicted

    async def score_network(self, context: StudyContext, network: NetworkCheckpoint) -> float:
        if self.values is None:
            score = await self.compute_residual_norm(context, network)
        else:
            score = compute_relative_error(await self._predict_aligned_values(context, network), self.values)
        return score if isfinite(score) else inf

    async def compute_residual_norm(self, context: StudyContext, network: NetworkCheckpoint) -> float:
        """Return the root of the loss, with the conditions, since u = 0 often satisfies the equation."""
        interior_residuals, condition_loss = await evaluate_loss_components(context, network, self.points)
        condition_norm = np.sqrt(network.setup.training.boundary_weight * condition_loss)
        return float(np.hypot(_compute_rms(interior_residuals), condition_norm))

    async def measure_accuracy(self, context: StudyContext, network: NetworkCheckpoint) -> AccuracyMetrics:
        accuracy = AccuracyMetrics()
        if self.values is not None:
            accuracy = compute_accuracy(await self._predict_aligned_values(context, network), self.values)
        # An uploaded file can have millions of points, and a residual costs several predictions.
        stride = ceil(len(self.points) / MEASUREMENT_SET_SIZE)
        subset = self.select_subset(np.arange(0, len(self.points), stride))
        accuracy.residual = convert_nonfinite_to_none(await subset.compute_residual_norm(context, network))
        return accuracy
