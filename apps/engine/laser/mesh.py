"""The reference solver's mesh and time steps, derived from the beam and the material."""

import math

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.laser.physics import PlateInstance
from apps.engine.spec.plate_task import BEAM_CUTOFF_RADII

ELEMENT_DEGREE = 5
ELEMENT_SIZE_RADII = 0.85
ELEMENT_GROWTH_RATE = 0.5
"""An element's size grows by this fraction of its distance from the refined interval."""
MAX_UNSEGMENTED_TRACK_RADII = 40
"""A longer track is split into segments, each refined only near the beam, which bounds a step's cost."""
SEGMENT_LENGTH_RADII = 8
STEPS_PER_RADIUS = 24
MIN_TIME_STEPS = 240
OUTPUT_INTERVAL_COUNT = 120
"""Steps end on the boundaries of this many equal intervals, at which fields and histories are stored."""


class PlateMesh:
    """The element edges. Those along x depend on the track segment."""

    def __init__(self, instance: PlateInstance) -> None:
        task, radius = instance.task, instance.task.radius
        first, last = task.compute_track_extent(instance.speed)
        size, radii = ELEMENT_SIZE_RADII * radius, (last - first) / radius
        self._instance = instance
        self._x = _build_graded_edges(task.length, (first - radius, last + radius), size)
        self.y = _build_graded_edges(task.width, (task.track_y - radius, task.track_y + radius), size)
        self.z = _build_graded_edges(
            task.thickness, (task.thickness, task.thickness), instance.skin_depth / 2
        )
        self.segment_count = (
            1 if radii <= MAX_UNSEGMENTED_TRACK_RADII else math.ceil(radii / SEGMENT_LENGTH_RADII)
        )
        self._segment_ends = np.linspace(first, last, self.segment_count + 1)

    def find_segment_index(self, time: float) -> int:
        return int(np.searchsorted(self._segment_ends[1:-1], self._instance.compute_beam_x(time)))

    def compute_x_edges(self, segment: int) -> FloatArray:
        """Return a subset of the whole track's edges, so that successive segments share most elements.

        The start of the track stays refined, because the wake ends abruptly there.
        """
        if self.segment_count == 1:
            return self._x
        edges, radius = self._x, self._instance.task.radius
        start, (low, high) = self._segment_ends[0], self._segment_ends[segment : segment + 2]
        distance = np.minimum(np.abs(edges - start), np.abs(edges - np.clip(edges, low, high)))
        # Twice the growth, since strides are rounded down to powers of two.
        max_size = ELEMENT_SIZE_RADII * radius + 2 * ELEMENT_GROWTH_RATE * np.maximum(distance - radius, 0)
        stride = 2 ** np.log2(np.maximum(max_size / np.gradient(edges), 1)).astype(int)
        return np.union1d(edges[np.arange(len(edges)) % stride == 0], edges[-1:])


def _build_graded_edges(end: float, fine_interval: tuple[float, float], size: float) -> FloatArray:
    """Return edges on [0, `end`], about `size` apart in `fine_interval` and graded outside it."""
    low, high = np.clip(fine_interval, 0, end)
    count_below, count_above = (
        np.log1p(ELEMENT_GROWTH_RATE * np.array([low, end - high]) / size) / ELEMENT_GROWTH_RATE
    )
    fine_count = (high - low) / size
    indices = np.linspace(
        -count_below,
        fine_count + count_above,
        max(3, int(np.ceil(count_below + fine_count + count_above))) + 1,
    )
    graded_indices = indices - np.clip(indices, 0, fine_count)
    edges: FloatArray = low + size * (
        indices
        - graded_indices
        + np.sign(graded_indices) * np.expm1(ELEMENT_GROWTH_RATE * abs(graded_indices)) / ELEMENT_GROWTH_RATE
    )
    edges[[0, -1]] = 0, end
    return edges


def compute_time_steps(instance: PlateInstance, step_factor: float = 1.0) -> list[float]:
    """Return step sizes: graded from t = 0, constant under the beam, and doubling after its exit."""
    task, cutoff = instance.task, 1.5 * BEAM_CUTOFF_RADII * instance.task.radius
    max_step = step_factor * task.duration / MIN_TIME_STEPS
    travel_radii = instance.speed * task.duration / task.radius
    steps_per_interval = math.ceil(travel_radii * STEPS_PER_RADIUS / OUTPUT_INTERVAL_COUNT)
    transit_step = (
        step_factor * task.duration / max(MIN_TIME_STEPS, OUTPUT_INTERVAL_COUNT * steps_per_interval)
    )
    entry_time = -(task.start_x + cutoff) / instance.speed if instance.speed else 0.0
    exit_time = (task.length + cutoff - task.start_x) / instance.speed if instance.speed else np.inf
    steps = [entry_time] if entry_time > 0 else [transit_step / 2**halvings for halvings in (4, 4, 3, 2, 1)]
    time, step = sum(steps), transit_step
    while time < task.duration:
        if time - exit_time > 16 * step and 2 * step <= max_step:
            step *= 2
        steps.append(step)
        time += step
    return steps


def count_node_steps(instance: PlateInstance) -> int:
    """Return nodes times steps, to which the solver's run time is proportional."""
    mesh = PlateMesh(instance)
    nodes = math.prod(
        ELEMENT_DEGREE * len(edges)
        for edges in (mesh.compute_x_edges(mesh.segment_count // 2), mesh.y, mesh.z)
    )
    return nodes * len(compute_time_steps(instance))
