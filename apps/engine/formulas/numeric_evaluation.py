"""SymPy expressions as vectorised float64 functions."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy
from numpy.typing import ArrayLike

from apps.engine.array_types import FloatArray
from apps.engine.formulas.tape import Tape

ExpressionEvaluator = Callable[..., list[FloatArray]]
POINTS_PER_CHUNK = 8192
"""Small enough for intermediate arrays to fit in the CPU cache."""


def compile_expressions(
    expressions: Sequence[sympy.Expr], symbols: Sequence[sympy.Symbol]
) -> ExpressionEvaluator:
    """Return a function from one array per symbol to one array per expression, all broadcast together.

    At a removable singularity (0/0), the result is the limit.
    """
    tape, expression_count = Tape(expressions, symbols), len(expressions)

    def evaluate_arrays(*inputs: ArrayLike) -> list[FloatArray]:
        arrays = np.broadcast_arrays(*(np.asarray(column, np.float64) for column in inputs))
        shape = arrays[0].shape if arrays else ()
        columns = [array.ravel() for array in arrays]
        results = np.empty((expression_count, int(np.prod(shape))))
        with np.errstate(all="ignore"):
            for start in range(0, results.shape[1], POINTS_PER_CHUNK):
                chunk = [column[start : start + POINTS_PER_CHUNK] for column in columns]
                block = results[:, start : start + POINTS_PER_CHUNK]
                for row, values in zip(block, tape(*chunk), strict=True):
                    row[:] = values
                is_nan = np.isnan(block)
                if chunk and is_nan.any():
                    mask = is_nan.any(axis=0)
                    limits = _estimate_limits(tape, np.array(chunk)[:, mask])
                    block[:, mask] = np.where(is_nan[:, mask], limits, block[:, mask])
        return [row.reshape(shape) for row in results]

    return evaluate_arrays


def _estimate_limits(tape: Tape, points: FloatArray) -> FloatArray:
    """Extrapolate to `points` from several directions. Return NaN where the limits diverge or differ."""
    steps = 10.0 ** -np.arange(1, 16)[:, None]
    base = np.sqrt(np.arange(2, len(points) + 2)) / 3
    scales = np.where(points == 0, 1.0, np.abs(points))
    directional_limits, magnitudes, is_defined = [], [], []
    for direction in (base, -base, base[::-1] ** 3, base * (-1) ** np.arange(len(points))):
        neighbors = points[:, None] + (direction[:, None] * scales)[:, None] * steps
        values = np.array([np.broadcast_to(value, neighbors.shape[1:]) for value in tape(*neighbors)])
        directional_limits.append(_estimate_sequence_limit(values))
        magnitudes.append(np.fmax.reduce(np.abs(values[:, :3]), axis=1))
        is_defined.append(~np.isnan(values[:, 5]))
    limits = np.array(directional_limits)
    highest, lowest = np.fmax.reduce(limits), np.fmin.reduce(limits)
    scale = np.fmax(np.fmax.reduce(magnitudes), np.abs(highest))
    is_consistent = (highest - lowest <= 1e-5 * scale) & ~(np.isnan(limits) & is_defined).any(axis=0)
    return np.where(is_consistent, (highest + lowest) / 2, np.nan)


def _estimate_sequence_limit(values: FloatArray) -> FloatArray:
    """Return the limit along axis 1, at the smallest geometrically decreasing difference of `values`."""
    differences = np.abs(np.diff(values, axis=1))
    first, second, third = differences[:, :-2], differences[:, 1:-1], differences[:, 2:]
    is_converging = (third < 0.6 * second) & (second < 0.6 * first)
    is_constant = third + second + first <= 1e-13 * np.abs(values[:, 3:])
    is_constant &= np.logical_and.accumulate(is_constant, axis=1)
    errors = np.where(is_converging | is_constant, third, np.inf)
    best_index = errors.argmin(axis=1)[:, None]
    error, limit = (np.take_along_axis(array, best_index, axis=1)[:, 0] for array in (errors, values[:, 3:]))
    return np.where(np.isinf(error), np.nan, np.where(np.abs(limit) <= error, 0.0, limit))
