"""The interface of reference solutions. Points are rows of unit-box coordinates."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.flux_balance import has_constant_nullspace
from apps.engine.problems.problem import Problem
from apps.engine.reference.measurement_sets import MeasurementSetName, generate_measurement_points

MIN_ERROR_RATIO = 5


@dataclass(frozen=True, eq=False)
class ReferenceSolution:
    interpolated: ClassVar[bool] = False
    """Whether `evaluate_points` interpolates data, and so is suitable only for plotting."""

    problem: Problem
    seed: int
    """The scramble seed of the measurement sets."""

    @property
    def source(self) -> str:
        """A description of the values' origin and accuracy, shown to the user."""
        raise NotImplementedError

    @property
    def estimated_error(self) -> float | None:
        """The relative L2 error of a computed reference."""
        return None

    @property
    def converged(self) -> bool:
        """Whether the reference is accurate enough to rank plans."""
        return True

    def evaluate_points(self, unit_points: FloatArray) -> FloatArray:
        raise NotImplementedError

    def get_measurement_set(self, name: str) -> tuple[FloatArray, FloatArray]:
        points = generate_measurement_points(len(self.problem.axes), self.seed, name)
        return points, self.evaluate_points(points)

    def get_test_set(self, decision_sets: Collection[MeasurementSetName]) -> tuple[FloatArray, FloatArray]:
        """Return the points and values for a final error, disjoint from the `decision_sets` already read."""
        return self.get_measurement_set("U")

    def describe_test_set(self, decision_sets: Collection[MeasurementSetName]) -> str:
        """Name the points that `get_test_set` returns for `decision_sets`."""
        return "set U"

    def evaluate_grid(self, unit_coordinates: Sequence[FloatArray]) -> FloatArray:
        """Return the values on the tensor grid of `unit_coordinates`, which has one array per axis."""
        grid = np.stack(np.meshgrid(*unit_coordinates, indexing="ij"), axis=-1)
        return self.evaluate_points(grid.reshape(-1, len(unit_coordinates))).reshape(grid.shape[:-1])

    def align_prediction(self, prediction: FloatArray, expected: FloatArray) -> FloatArray:
        """Shift `prediction` to the mean of `expected`, if the solution is unique only up to a constant."""
        if has_constant_nullspace(self.problem):
            return prediction - np.mean(prediction - expected)
        return prediction

    def can_resolve_error(self, error: float) -> bool:
        """Whether a network's relative `error` is at least `MIN_ERROR_RATIO` times `estimated_error`."""
        return error >= MIN_ERROR_RATIO * (self.estimated_error or 0.0)


class ExactReference(ReferenceSolution):
    @property
    def source(self) -> str:
        return "The task's exact solution."

    def evaluate_points(self, unit_points: FloatArray) -> FloatArray:
        return DomainEvaluator(self.problem).evaluate_expression(self.problem.exact, unit_points)
