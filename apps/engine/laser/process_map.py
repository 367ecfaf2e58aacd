"""An alloy's melt pool over power and speed, and the process window: the steady pools within given limits."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray
from apps.engine.laser.melt_pool import evaluate_temperature_field, find_peak_temperatures, measure_melt_pools
from apps.engine.laser.physics import PlateInstance, TemperatureField, stack_instance_attribute
from apps.engine.laser.plate_model import PlateModel
from apps.engine.laser.report import MeltPool
from apps.engine.spec.plate_task import BEAM_CUTOFF_RADII

GRID_POINTS_PER_AXIS = 30
MAX_STEADY_DRIFT = 0.03
"""The largest result of `compute_pool_drift` for which a pool is steady."""
CSV_COLUMN_NAMES = {
    "length": "length_mm",
    "width": "width_mm",
    "depth": "depth_mm",
    "peak": "peak_K",
    "cooling_rate": "cooling_rate_K_per_s",
    "gradient": "gradient_K_per_mm",
}
MeasureLimits = Mapping[str, tuple[float, float]]
"""The inclusive minimum and maximum, by measure name."""


@dataclass(frozen=True)
class ProcessMap:
    instance: PlateInstance
    time: float
    speeds: FloatArray
    powers: FloatArray
    measures: dict[str, FloatArray]
    """Each has shape (powers, speeds). The measures of a pool are NaN where nothing melts."""

    @property
    def is_molten(self) -> NDArray[np.bool_]:
        return np.isfinite(self.measures["depth"])

    @property
    def is_steady(self) -> NDArray[np.bool_]:
        return self.measures["drift"] <= MAX_STEADY_DRIFT

    def compute_window_mask(self, limits: MeasureLimits) -> NDArray[np.bool_]:
        """Return the mask of the settings whose pool is steady and within `limits`."""
        mask = self.is_molten & self.is_steady
        for name, (minimum, maximum) in limits.items():
            mask &= (minimum <= self.measures[name]) & (self.measures[name] <= maximum)
        return mask

    def interpolate_grid(self, count: int) -> "ProcessMap":
        """Return the bilinear interpolant on `count` values of each range."""
        speeds = np.unique(np.linspace(self.speeds[0], self.speeds[-1], count))
        powers = np.unique(np.linspace(self.powers[0], self.powers[-1], count))
        measures = {}
        for name, values in self.measures.items():
            rows = np.array([np.interp(speeds, self.speeds, row) for row in values])
            measures[name] = np.column_stack([np.interp(powers, self.powers, column) for column in rows.T])
        return replace(self, speeds=speeds, powers=powers, measures=measures)

    def format_csv(self, limits: MeasureLimits) -> str:
        speeds, powers = np.meshgrid(self.speeds, self.powers)
        columns = {
            "power_W": powers,
            "speed_mm_per_s": speeds,
            "melts": self.is_molten,
            **{heading: self.measures[name] for name, heading in CSV_COLUMN_NAMES.items()},
            "in_window": self.compute_window_mask(limits),
            "steady": self.is_steady,
        }
        cells = (map(_format_cell, column.ravel().tolist()) for column in columns.values())
        output = io.StringIO()
        csv.writer(output).writerows([columns, *zip(*cells, strict=True)])
        return output.getvalue()


def _format_cell(value: bool | float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if np.isfinite(value) else ""


def compute_pool_drift(
    field: TemperatureField,
    instances: Sequence[PlateInstance],
    time: float,
    pools: Sequence[MeltPool | None],
    peak_x: FloatArray,
) -> FloatArray:
    """Return the relative change of the temperature rise around each pool, in the frame of the beam.

    `pools` and `peak_x` were measured at `time`. The rise at the tail, the side and the bottom of each pool
    is compared between the last time at which the whole beam is on the plate and half of that time. The
    result is 0 if nothing melts at any of these times, and 1 if the beam reaches the far end before `time`.
    """
    task, speed = instances[0].task, stack_instance_attribute(instances, "speed")
    max_travel = task.length - BEAM_CUTOFF_RADII * task.radius - task.start_x
    exit_time = np.divide(max_travel, speed, out=np.full_like(speed, np.inf), where=speed > 0)
    last_time = np.clip(exit_time, time, task.duration)
    extents = [
        (pool.tail, pool.length, pool.width, pool.depth) if pool else (x, 0, 0, 0)
        for pool, x in zip(pools, peak_x.ravel(), strict=True)
    ]
    tail, length, width, depth = np.hsplit(np.array(extents), 4)
    stations = tail + length * np.linspace(0.1, 0.9, 9)
    side = task.centre_line + np.copysign(width / 2, task.width / 2 - task.centre_line)
    probes = (
        (tail, task.centre_line, task.thickness),
        (stations, side, task.thickness),
        (stations, task.centre_line, task.thickness - depth),
    )

    def compute_rises(probe_time: FloatArray) -> FloatArray:
        maxima = []
        for x, y, z in probes:
            shifted_x = np.clip(x + speed * (probe_time - time), 0, task.length)
            maxima.append(evaluate_temperature_field(field, shifted_x, y, z, probe_time).max(axis=1))
        return np.column_stack(maxima) - task.ambient

    early_rise, late_rise = compute_rises(last_time / 2), compute_rises(last_time)
    max_rise = np.maximum(early_rise, late_rise)
    drift = (np.abs(late_rise - early_rise) / np.maximum(max_rise, 1e-30)).max(axis=1)
    melts = (length > 0) | (task.ambient + max_rise > stack_instance_attribute(instances, "liquidus"))
    return np.where(exit_time.ravel() < time, 1.0, np.where(melts.any(axis=1), drift, 0.0))


@lru_cache(maxsize=16)
def compute_process_map(model: PlateModel, instance: PlateInstance) -> ProcessMap:
    """Measure the pools at mid-scan over the trained ranges. A fixed power or speed has one value."""
    task, time = instance.task, instance.task.duration / 2
    powers = np.unique(np.linspace(*task.get_parameter_bounds("power"), GRID_POINTS_PER_AXIS))
    speeds = np.unique(np.linspace(*task.get_parameter_bounds("speed"), GRID_POINTS_PER_AXIS))
    instances = [replace(instance, power=power, speed=speed) for power, speed in product(powers, speeds)]
    field = model.build_temperature_field(instances)
    peak_x, peak = find_peak_temperatures(field, instances, time)
    pools = measure_melt_pools(field, instances, time, (peak_x, peak))
    measures = {"peak": peak, "drift": compute_pool_drift(field, instances, time, pools, peak_x)}
    for name in CSV_COLUMN_NAMES.keys() & MeltPool.model_fields:
        measures[name] = np.array([getattr(pool, name, np.nan) for pool in pools])
    grids = {name: values.reshape(len(powers), len(speeds)) for name, values in measures.items()}
    return ProcessMap(instance, time, speeds, powers, grids)
