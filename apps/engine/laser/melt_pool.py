"""The peak temperature and the melt pool of a temperature field, vectorized over instances of one task."""

from collections.abc import Callable, Sequence

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.laser.columns import SPACE_COLUMNS, TIME_COLUMN
from apps.engine.laser.physics import PlateInstance, TemperatureField, stack_instance_attribute
from apps.engine.laser.report import MeltPool

BISECTION_ITERATIONS = 7
SEARCH_GRID_SIZE = 7
PEAK_SCAN_OFFSETS = np.linspace(-1, 1, 48)
MIN_BOILING_POINT_KELVIN = 2700.0
"""Approximately that of aluminium and copper."""

Profile = Callable[[FloatArray], FloatArray]


def evaluate_temperature_field(field: TemperatureField, *coordinates: FloatArray | float) -> FloatArray:
    """Evaluate `field` at the `coordinates` x, y, z and t, which broadcast to (instances, n)."""
    return field(np.stack(np.broadcast_arrays(*coordinates), axis=-1))


def _take_clipped_indices(values: FloatArray, indices: np.ndarray) -> FloatArray:
    return np.take_along_axis(values, np.clip(indices, 0, values.shape[1] - 1), axis=1)


def _find_unimodal_maximum(
    profile: Profile, positions: FloatArray, iterations: int
) -> tuple[FloatArray, FloatArray]:
    """Return the argmax and the maximum of `profile`, by refining a grid search from `positions`."""
    for _ in range(iterations):
        values = profile(positions)
        best = values.argmax(axis=1, keepdims=True)
        argmax = _take_clipped_indices(positions, best)
        low, high = _take_clipped_indices(positions, best - 1), _take_clipped_indices(positions, best + 1)
        positions = low + (high - low) * np.linspace(0, 1, SEARCH_GRID_SIZE)
    return argmax, _take_clipped_indices(values, best)


def _find_zero_crossing(profile: Profile, inner: FloatArray, outer: FloatArray) -> FloatArray:
    """Bisect a decreasing `profile`. Return `outer` if it stays positive, `inner` if it starts negative."""
    inner, outer = np.broadcast_arrays(inner, outer)
    inner_value, outer_value = profile(inner), profile(outer)
    for _ in range(BISECTION_ITERATIONS):
        middle = (inner + outer) / 2
        value = profile(middle)
        inner, inner_value = np.where(value > 0, middle, inner), np.where(value > 0, value, inner_value)
        outer, outer_value = np.where(value > 0, outer, middle), np.where(value > 0, outer_value, value)
    fraction = np.clip(inner_value / np.maximum(inner_value - outer_value, 1e-30), 0, 1)
    crossing: FloatArray = inner + fraction * (outer - inner)
    return crossing


def find_peak_temperatures(
    field: TemperatureField, instances: Sequence[PlateInstance], time: float
) -> tuple[FloatArray, FloatArray]:
    """Return x and the temperature of the maximum on the track, each of shape (instances, 1)."""
    task = instances[0].task
    beam_x = np.clip(task.start_x + stack_instance_attribute(instances, "speed") * time, 0, task.length)
    end_distance = np.where(PEAK_SCAN_OFFSETS < 0, beam_x, task.length - beam_x)
    offsets = task.radius * np.sinh(PEAK_SCAN_OFFSETS * np.arcsinh(end_distance / task.radius))
    return _find_unimodal_maximum(
        lambda x: evaluate_temperature_field(field, x, task.centre_line, task.thickness, time),
        np.clip(beam_x + offsets, 0, task.length),
        iterations=4,
    )


def measure_melt_pools(
    field: TemperatureField,
    instances: Sequence[PlateInstance],
    time: float,
    peaks: tuple[FloatArray, FloatArray] | None = None,
) -> list[MeltPool | None]:
    """Return each instance's pool, or None. `peaks` is the result of `find_peak_temperatures`, if known."""
    task = instances[0].task
    centre, top = task.centre_line, task.thickness
    liquidus = np.nan_to_num(stack_instance_attribute(instances, "liquidus"), nan=1e30)
    peak_x, peak = peaks or find_peak_temperatures(field, instances, time)
    if not (peak > liquidus).any():
        return [None] * len(instances)

    def find_boundary(superheat: Profile, start: FloatArray, wall: float) -> FloatArray:
        # The search coordinate is stretched, so that a small pool in a large plate is resolved.
        direction, wall_distance = np.sign(wall - start), np.abs(wall - start)

        def to_position(stretched: FloatArray) -> FloatArray:
            distance = np.minimum(np.sinh(stretched) * task.radius / 4, wall_distance)
            position: FloatArray = np.maximum(start + direction * distance, 0)
            return position

        outer = np.arcsinh(wall_distance * 4 / task.radius)
        root = _find_zero_crossing(lambda value: superheat(to_position(value)), np.zeros_like(outer), outer)
        return to_position(root)

    def compute_superheat(x: FloatArray, y: FloatArray | float, z: FloatArray | float) -> FloatArray:
        return evaluate_temperature_field(field, x, y, z, time) - liquidus

    def measure_width(x: FloatArray) -> FloatArray:
        start = np.full_like(x, centre)
        low = find_boundary(lambda y: compute_superheat(x, y, top), start, 0.0)
        return find_boundary(lambda y: compute_superheat(x, y, top), start, task.width) - low

    def measure_depth(x: FloatArray) -> FloatArray:
        return top - find_boundary(lambda z: compute_superheat(x, centre, z), np.full_like(x, top), 0.0)

    tail = find_boundary(lambda x: compute_superheat(x, centre, top), peak_x, 0.0)
    front = find_boundary(lambda x: compute_superheat(x, centre, top), peak_x, task.length)
    stations = tail + (front - tail) * np.linspace(0, 1, SEARCH_GRID_SIZE + 2)[1:-1]
    _, width = _find_unimodal_maximum(measure_width, stations, iterations=2)
    _, depth = _find_unimodal_maximum(measure_depth, stations, iterations=2)
    cooling_rate, gradient = _compute_solidification_conditions(field, instances, tail, time)
    table = np.hstack([front - tail, width, depth, front, tail, cooling_rate, gradient])
    return [
        MeltPool(**dict(zip(MeltPool.model_fields, row, strict=True))) if is_molten else None
        for row, is_molten in zip(table.tolist(), (peak > liquidus)[:, 0], strict=True)
    ]


def _compute_solidification_conditions(
    field: TemperatureField, instances: Sequence[PlateInstance], tail: FloatArray, time: float
) -> tuple[FloatArray, FloatArray]:
    """Return -dT/dt and |grad T| at `tail`, by finite differences that stay in the domain."""
    task = instances[0].task
    point = np.stack(np.broadcast_arrays(tail, task.centre_line, task.thickness, time), axis=-1)
    step = task.radius / 500
    time_step = min(step / max(task.get_parameter_bounds("speed")[1], 1e-9), task.duration / 1e4)
    lower = np.maximum(point - np.diag([step, step, step, 0]), 0)
    upper = np.minimum(point + np.diag([step, step, step, time_step]), [*task.size, np.inf])
    slopes = (field(upper) - field(lower)) / np.diagonal(upper - lower, axis1=1, axis2=2)
    return -slopes[:, [TIME_COLUMN]], np.linalg.norm(slopes[:, SPACE_COLUMNS], axis=1, keepdims=True)
