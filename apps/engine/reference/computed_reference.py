"""A reference solution computed by the spectral-element solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord
from apps.engine.geometry.axes import get_coordinate_axes
from apps.engine.number_format import format_percentage
from apps.engine.reference.base import ReferenceSolution
from apps.engine.reference.solver.polynomial_field import PiecewisePolynomialField
from apps.engine.reference.solver.sparse_grid import SparseGridNode, compute_interpolation_weights

CONVERGENCE_TOLERANCE = 5e-5
"""The largest error, relative to the solution's variation, at which plans may be ranked."""


@dataclass(frozen=True, eq=False)
class ComputedReference(ReferenceSolution):
    record: ArrayRecord

    @cached_property
    def fields(self) -> dict[SparseGridNode, PiecewisePolynomialField]:
        """Empty if the solver found no solution."""
        arrays = self.record.arrays
        return {
            tuple(member["setting"]): PiecewisePolynomialField.from_record_data(str(index), member, arrays)
            for index, member in enumerate(self.record.attributes["members"])
        }

    @property
    def estimated_error(self) -> float | None:
        return self.record.attributes.get("error")

    @property
    def converged(self) -> bool:
        return bool(self.fields) and self.record.attributes["variation_error"] <= CONVERGENCE_TOLERANCE

    @property
    def source(self) -> str:
        attributes = self.record.attributes
        if not self.fields:
            return f"The classical solver found no reference: {attributes['stopped_by']}."
        if not self.converged:
            change = format_percentage(attributes["variation_error"])
            return (
                f"The classical solver did not converge: {attributes['stopped_by']}. "
                f"Its last refinement still changed the solution by {change} of its variation."
            )
        shape = max((field.values for field in self.fields.values()), key=np.size).shape
        sweep = f" at each of {len(self.fields)} settings of the ranges" if len(self.fields) > 1 else ""
        return (
            f"Computed by spectral elements on {' × '.join(map(str, shape))} nodes{sweep}, "
            f"with an estimated error of {format_percentage(attributes['error'])}."
        )

    def evaluate_points(self, unit_points: FloatArray) -> FloatArray:
        if not self.fields:
            return np.full(len(unit_points), np.nan)
        points, unit_parameters = np.hsplit(unit_points, [len(get_coordinate_axes(self.problem.axes))])
        values = np.zeros(len(points))
        for node, weights in self._compute_weights(unit_parameters).items():
            values += weights * self.fields[node].evaluate_points(points)
        return values

    def evaluate_grid(self, unit_coordinates: Sequence[FloatArray]) -> FloatArray:
        shape = tuple(map(len, unit_coordinates))
        if not self.fields:
            return np.full(shape, np.nan)
        coordinate_count = len(get_coordinate_axes(self.problem.axes))
        unit_parameters = np.array(list(product(*unit_coordinates[coordinate_count:])))
        weights = self._compute_weights(unit_parameters)
        grids = [self.fields[node].evaluate_grid(unit_coordinates[:coordinate_count]) for node in weights]
        weight_matrix = np.array([np.broadcast_to(row, len(unit_parameters)) for row in weights.values()])
        return (np.stack(grids, axis=-1) @ weight_matrix).reshape(shape)

    def _compute_weights(self, unit_parameters: FloatArray) -> dict[SparseGridNode, FloatArray]:
        return compute_interpolation_weights(map(tuple, self.record.attributes["grid"]), unit_parameters)
