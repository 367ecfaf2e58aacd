"""Interpolation over parameter ranges on a dimension-adaptive Smolyak grid of nested Chebyshev points."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from itertools import product

import numpy as np

from apps.engine.array_types import FloatArray

LevelMultiIndex = tuple[int, ...]
SparseGridNode = tuple[float, ...]
"""The unit coordinate of each parameter."""
MAX_GRID_LEVEL = 6


@cache
def _compute_chebyshev_nodes(level: int) -> tuple[float, ...]:
    if not level:
        return (0.5,)
    return tuple(round(float(np.sin(np.pi / 2 * k / 2**level) ** 2), 14) for k in range(2**level + 1))


def _list_grid_nodes(levels: LevelMultiIndex) -> list[SparseGridNode]:
    return list(product(*map(_compute_chebyshev_nodes, levels)))


def compute_interpolation_weights(
    grid: Iterable[LevelMultiIndex], unit_parameters: FloatArray
) -> dict[SparseGridNode, FloatArray]:
    """Return each node's weight at each row of `unit_parameters`, in the sum of the increments of `grid`."""
    coefficients: Counter[LevelMultiIndex] = Counter()
    for levels in grid:
        for offsets in product(*((0, 1) if level else (0,) for level in levels)):
            coefficients[tuple(np.subtract(levels, offsets).tolist())] += (-1) ** sum(offsets)

    @cache
    def evaluate_basis(axis: int, level: int) -> FloatArray:
        from scipy.interpolate import BarycentricInterpolator

        nodes = _compute_chebyshev_nodes(level)
        signs = (-1.0) ** np.arange(len(nodes)) * np.where(np.isin(nodes, (0, 1)), 0.5, 1)
        return BarycentricInterpolator(nodes, np.eye(len(nodes)), wi=signs)(unit_parameters[:, axis]).T

    weights: dict[SparseGridNode, FloatArray] = {}
    for levels, coefficient in coefficients.items():
        if coefficient:
            bases = [evaluate_basis(axis, level) for axis, level in enumerate(levels)]
            for node, factors in zip(_list_grid_nodes(levels), product(*bases), strict=True):
                weights[node] = weights.get(node, 0) + coefficient * np.prod(factors, axis=0)
    return weights


def refine_sparse_grid(
    evaluate_node: Callable[[SparseGridNode], FloatArray],
    unit_parameters: FloatArray,
    target_error: float,
    is_within_budget: Callable[[set[SparseGridNode]], bool],
) -> tuple[list[LevelMultiIndex], float]:
    """Return the grid's multi-indices, and the norm of its outermost increments as an error estimate.

    `evaluate_node` returns a node's solution at test points, whose parameters are `unit_parameters`.
    """
    centre = (0,) * unit_parameters.shape[1]
    accepted: list[LevelMultiIndex] = []
    frontier = {centre: np.inf}
    total = evaluate_node(_list_grid_nodes(centre)[0])
    while True:
        error = float(np.linalg.norm(list(frontier.values())))
        # Three values of a parameter can agree by chance, so its first level is always refined.
        coarse = [levels for levels in frontier if sum(levels) <= 1]
        if not (coarse or error > target_error * np.std(total)):
            break
        selected = coarse[0] if coarse else max(frontier, key=frontier.__getitem__)
        successors = _list_admissible_successors(selected, {selected, *accepted})
        nodes = {node for levels in successors for node in _list_grid_nodes(levels)}
        if max(selected) == MAX_GRID_LEVEL or (accepted and not is_within_budget(nodes)):
            break
        accepted.append(selected)
        increment_norm = frontier.pop(selected)
        for levels in successors:
            weights = compute_interpolation_weights([levels], unit_parameters)
            increment = sum(weight * evaluate_node(node) for node, weight in weights.items())
            frontier[levels] = float(np.sqrt(np.mean(increment**2)))
            total = total + increment
        if not frontier:
            return accepted, increment_norm
    return [*accepted, *frontier], error


def _list_admissible_successors(levels: LevelMultiIndex, grid: set[LevelMultiIndex]) -> list[LevelMultiIndex]:
    """Return the forward neighbours of `levels` whose backward neighbours are all in `grid`."""
    axes = range(len(levels))
    return [
        successor
        for successor in (_shift_level(levels, axis, 1) for axis in axes)
        if all(_shift_level(successor, axis, -1) in grid for axis in axes if successor[axis])
    ]


def _shift_level(levels: LevelMultiIndex, axis: int, offset: int) -> LevelMultiIndex:
    return (*levels[:axis], levels[axis] + offset, *levels[axis + 1 :])
