"""Forcing contrast: the excess of the forcing's magnitude over its local and global means."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.problems.problem import TASK_CACHE_SIZE, Problem

MAX_CELLS_PER_AXIS = 12
MAX_CELL_COUNT = 12**4


def compute_finite_magnitudes(values: FloatArray) -> FloatArray:
    return np.where(np.isfinite(values), np.abs(values), 0.0)


@lru_cache(maxsize=TASK_CACHE_SIZE)
def compile_forcing_magnitude(problem: Problem) -> Callable[[FloatArray], FloatArray]:
    """Return a function that evaluates the magnitude of `problem.forcing` at unit-box points."""
    axes = problem.axes
    evaluate = compile_expressions([problem.forcing], [axis.symbol for axis in axes])
    return lambda points: compute_finite_magnitudes(evaluate(*to_physical_coordinates(axes, points).T)[0])


def compute_forcing_contrast(points: FloatArray, magnitudes: FloatArray) -> FloatArray:
    """q = max(f - local mean, 0) + 0.15 max(f - mean, 0), with the local mean over 3 cells per axis."""
    if np.ptp(magnitudes) == 0:  # Normalization would amplify the rounding error of the means.
        return np.zeros(len(points))
    dimensions = points.shape[1]
    cells_per_axis = min(MAX_CELLS_PER_AXIS, max(1, round(MAX_CELL_COUNT ** (1 / dimensions))))
    shape = (cells_per_axis,) * dimensions
    cell_indices = np.ravel_multi_index(tuple((points.T * cells_per_axis).astype(int)), shape, mode="clip")

    def sum_neighbourhood(weights: FloatArray) -> FloatArray:
        cell_sums = np.bincount(cell_indices, weights, cells_per_axis**dimensions).astype(float)
        return _sum_neighbouring_cells(cell_sums.reshape(shape)).ravel()[cell_indices]

    local_means = sum_neighbourhood(magnitudes) / sum_neighbourhood(np.ones(len(points)))
    return np.maximum(magnitudes - local_means, 0) + 0.15 * np.maximum(magnitudes - magnitudes.mean(), 0)


def _sum_neighbouring_cells(cells: FloatArray) -> FloatArray:
    for _ in range(cells.ndim):
        summed = cells.copy()
        summed[1:] += cells[:-1]
        summed[:-1] += cells[1:]
        cells = np.moveaxis(summed, 0, -1)
    return cells
