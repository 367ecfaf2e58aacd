"""A solution as a piecewise polynomial on the unit box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import JsonObject, NamedArrays
from apps.engine.reference.solver.interval_mesh import IntervalMesh, TensorMesh, multiply_along_axis

MAX_GATHERED_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class PiecewisePolynomialField:
    meshes: TensorMesh
    values: FloatArray

    def evaluate_points(self, points: FloatArray) -> FloatArray:
        chunk_size = max(1, MAX_GATHERED_VALUES // math.prod(mesh.degree + 1 for mesh in self.meshes))
        values = np.empty(len(points))
        for start in range(0, len(points), chunk_size):
            values[start : start + chunk_size] = self._evaluate_chunk(points[start : start + chunk_size])
        return values

    def _evaluate_chunk(self, points: FloatArray) -> FloatArray:
        bases = [mesh.evaluate_basis(column) for mesh, column in zip(self.meshes, points.T, strict=True)]
        indices = np.zeros((len(points), 1), np.intp)
        for mesh, (nodes, _) in zip(self.meshes, bases, strict=True):
            indices = (indices[:, :, None] * mesh.size + nodes[:, None, :]).reshape(len(points), -1)
        values = self.values.ravel()[indices]
        for _, weights in bases:
            values = weights[:, None, :] @ values.reshape(len(points), weights.shape[1], -1)
        return values.reshape(-1)

    def evaluate_grid(self, coordinates: Sequence[FloatArray]) -> FloatArray:
        values = self.values
        growth = [len(points) / mesh.size for mesh, points in zip(self.meshes, coordinates, strict=True)]
        for axis in np.argsort(growth).tolist():
            matrix = self.meshes[axis].build_interpolation_matrix(coordinates[axis])
            values = multiply_along_axis(matrix, values, axis)
        return values

    def compute_mean(self, values: FloatArray, kept_axis: int | None = None) -> FloatArray:
        """Average the nodal `values` over every axis except `kept_axis`."""
        for axis in reversed(range(len(self.meshes))):
            if axis != kept_axis:
                values = np.tensordot(values, self.meshes[axis].weights, (axis, 0))
        return values

    @property
    def variation(self) -> float:
        """The standard deviation over the box, with a lower bound for a constant field's rounding error."""
        mean = self.compute_mean(self.values)
        deviation = float(np.sqrt(self.compute_mean((self.values - mean) ** 2)))
        return max(deviation, 1e-5 * abs(float(mean)), 1e-290)

    def compute_error_indicators(self, axis: int) -> FloatArray:
        """Return the L2 norm of the two highest Legendre modes along `axis`, for each element."""
        mesh = self.meshes[axis]
        highest = multiply_along_axis(mesh.build_mode_matrix(-1), self.values, axis)
        second_highest = multiply_along_axis(mesh.build_mode_matrix(-2), self.values, axis)
        mean_squares = self.compute_mean(highest**2 + 0.04 * second_highest**2, axis)
        return np.sqrt(mean_squares * mesh.widths / (2 * mesh.degree + 1))

    def to_record_data(self, prefix: str) -> tuple[JsonObject, NamedArrays]:
        arrays = {f"{prefix}/breaks-{axis}": mesh.breakpoints for axis, mesh in enumerate(self.meshes)}
        attributes = {"lines": [[mesh.degree, mesh.periodic] for mesh in self.meshes]}
        return attributes, {**arrays, f"{prefix}/values": self.values}

    @classmethod
    def from_record_data(cls, prefix: str, attributes: JsonObject, arrays: NamedArrays) -> Self:
        meshes = [
            IntervalMesh(arrays[f"{prefix}/breaks-{axis}"], degree, periodic)
            for axis, (degree, periodic) in enumerate(attributes["lines"])
        ]
        return cls(tuple(meshes), arrays[f"{prefix}/values"])
