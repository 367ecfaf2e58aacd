"""The nodes and quadrature weights on which a temperature field is compared with the reference."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray
from apps.engine.laser.physics import GridTemperatureField, PlateInstance
from apps.engine.spec.plate_task import BEAM_CUTOFF_RADII, PlateTask

EVALUATION_GRID_SHAPE = (151, 31, 19, 31)
"""The node counts along x, y, z and t. Each is odd, as Simpson's rule requires."""
SAMPLED_NODE_COUNT = 65536
MAX_SPACING_RADII = 0.5
MAX_SPACING_SKIN_DEPTHS = 2.0
MIN_TRANSIT_FRACTION = 1 / 3
"""Uniform times resolve the beam's transit if it lasts at least this fraction of the scan."""

Quadrature = tuple[FloatArray, FloatArray]
"""Nodes and weights on one axis."""


@dataclass(frozen=True)
class EvaluationNodes:
    """A tensor-product grid for each time. Fields on it have shape (t, x, y, z)."""

    x: FloatArray
    """Shape (t, x), because the nodes may move with the beam."""
    y: FloatArray
    z: FloatArray
    t: FloatArray
    weight_factors: tuple[FloatArray, FloatArray] | None = None
    """The weights of shape (t, x) and (y, z). None if all nodes have equal weight."""

    def compute_weights(self) -> FloatArray | float:
        return np.multiply.outer(*self.weight_factors) if self.weight_factors else 1.0

    def evaluate_field(self, field: GridTemperatureField) -> FloatArray:
        return np.stack([field(x, self.y, self.z, time) for x, time in zip(self.x, self.t, strict=True)])

    def select_sample(self, count: int) -> tuple[FloatArray, FloatArray | float]:
        """Return the points x, y, z, t and the weights of the first `count` sampled nodes."""
        t, x, y, z = (indices[:count] for indices in get_sample_indices())
        points = np.column_stack([self.x[t, x], self.y[y], self.z[z], self.t[t]])
        if self.weight_factors is None:
            return points, 1.0
        return points, self.weight_factors[0][t, x] * self.weight_factors[1][y, z]


@cache
def get_sample_indices() -> tuple[NDArray[np.intp], ...]:
    """Return the indices t, x, y, z of a fixed random subset of the nodes, for repeated error estimates."""
    rng = np.random.default_rng(0)
    flat_indices = rng.choice(math.prod(EVALUATION_GRID_SHAPE), SAMPLED_NODE_COUNT, replace=False)
    x, y, z, t = np.unravel_index(flat_indices, EVALUATION_GRID_SHAPE)
    return t, x, y, z


def build_uniform_grid(task: PlateTask) -> list[FloatArray]:
    """Return x, y, z and t of the paper's grid."""
    ends = (*task.size, task.duration)
    return [np.linspace(0, end, count) for end, count in zip(ends, EVALUATION_GRID_SHAPE, strict=True)]


def build_evaluation_nodes(instance: PlateInstance) -> EvaluationNodes:
    """Return the uniform grid if it resolves the beam and the skin depth, else nodes graded toward them."""
    task = instance.task
    x, y, z, t = build_uniform_grid(task)
    entry_time, exit_time = _compute_transit_interval(instance)
    resolves_transit = exit_time - entry_time >= MIN_TRANSIT_FRACTION * task.duration
    resolves_beam = max(x[1], y[1]) <= MAX_SPACING_RADII * task.radius
    resolves_skin = z[1] <= MAX_SPACING_SKIN_DEPTHS * instance.skin_depth
    if resolves_transit and resolves_beam and resolves_skin:
        return EvaluationNodes(np.tile(x, (len(t), 1)), y, z, t)

    t_weights = _build_simpson_weights(len(t))
    if not resolves_transit:
        midpoint, half_length = (entry_time + exit_time) / 2, (exit_time - entry_time) / 2
        t, t_weights = _build_sinh_quadrature([midpoint], half_length, task.duration, len(t))
    # The wake ends abruptly at the start of the track, so x is refined there as well as at the beam.
    x_quadratures = [
        _build_sinh_quadrature(
            [task.start_x, instance.compute_beam_x(time)], task.radius, task.length, len(x)
        )
        for time in t
    ]
    x, x_weights = np.stack(x_quadratures, axis=1)
    y, y_weights = _build_sinh_quadrature([task.track_y], task.radius / 2, task.width, len(y))
    z, z_weights = _build_sinh_quadrature([task.thickness], instance.skin_depth / 2, task.thickness, len(z))
    return EvaluationNodes(x, y, z, t, (t_weights[:, None] * x_weights, np.outer(y_weights, z_weights)))


def _compute_transit_interval(instance: PlateInstance) -> tuple[float, float]:
    """Return the first and the last time of the scan at which the beam overlaps the plate."""
    task, cutoff = instance.task, BEAM_CUTOFF_RADII * instance.task.radius
    if instance.speed == 0:
        return 0.0, task.duration
    entry_time = (-cutoff - task.start_x) / instance.speed
    exit_time = (task.length + cutoff - task.start_x) / instance.speed
    return max(entry_time, 0.0), min(exit_time, task.duration)


def _build_simpson_weights(count: int) -> FloatArray:
    weights = np.where(np.arange(count) % 2, 4.0, 2.0)
    weights[[0, -1]] = 1
    return weights


def _build_sinh_quadrature(centres: list[float], scale: float, end: float, count: int) -> Quadrature:
    """Return `count` nodes on [0, `end`] and weights that sum to 1.

    The nodes are uniform in s(x) = sum of asinh((x - centre) / scale), so their spacing grows in proportion
    to the distance from `centres`. The weights are those of Simpson's rule in s, times dx/ds.
    """
    clipped_centres = np.clip(centres, 0, end)[:, None]
    offsets = scale * np.sinh(np.arcsinh(end / scale) * np.linspace(-1, 1, 1001))
    table = np.unique(np.clip(clipped_centres + offsets, 0, end))
    stretched = np.arcsinh((table - clipped_centres) / scale).sum(axis=0)
    nodes = np.interp(np.linspace(stretched[0], stretched[-1], count), stretched, table)
    weights = _build_simpson_weights(count) / (1 / np.hypot(nodes - clipped_centres, scale)).sum(axis=0)
    return nodes, weights / weights.sum()
