"""Errors, melt pool and energy balance of a temperature field, from a network or from the reference."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray
from apps.engine.laser.energy_balance import iterate_energy_balances
from apps.engine.laser.melt_pool import evaluate_temperature_field, find_peak_temperatures, measure_melt_pools
from apps.engine.laser.physics import GridTemperatureField, PlateInstance, TemperatureField
from apps.engine.laser.report import EnergyBalance, FieldMetrics, MeltPool, TemperatureErrors

ENERGY_PANEL_ENDS = np.array([1, 2, 4, 7, 11, 16, 23, 30])
"""The ends of the time panels of an energy balance, in thirtieths of its end time."""


def compute_temperature_errors(
    predicted: FloatArray, reference: NDArray[np.floating], ambient: float, weights: FloatArray | float = 1.0
) -> TemperatureErrors:
    """Return the errors of `predicted`. The L2 norms use the quadrature `weights`."""
    reference, root_weights = reference.astype(np.float64), np.sqrt(weights)

    def compute_norm(values: NDArray[np.floating]) -> float:
        return float(np.linalg.norm(root_weights * values))

    deviation = predicted - reference
    deviation_norm = compute_norm(deviation)
    return TemperatureErrors(
        error=deviation_norm / compute_norm(reference),
        rise_error=deviation_norm / max(compute_norm(reference - ambient), 1e-30),
        worst=np.abs(deviation).max(),
    )


def build_grid_evaluator(field: TemperatureField) -> GridTemperatureField:
    def evaluate_on_grid(x: FloatArray, y: FloatArray, z: FloatArray, time: float) -> FloatArray:
        mesh = np.meshgrid(x, y, z, indexing="ij")
        values = evaluate_temperature_field(field, *(axis.reshape(1, -1) for axis in mesh), time)
        return values.reshape(mesh[0].shape)

    return evaluate_on_grid


def measure_peak_and_pool(
    field: TemperatureField, instance: PlateInstance, time: float
) -> tuple[float, MeltPool | None]:
    peak_x, peak = find_peak_temperatures(field, [instance], time)
    (pool,) = measure_melt_pools(field, [instance], time, (peak_x, peak))
    return peak.item(), pool


def compute_field_metrics(
    field: TemperatureField,
    instance: PlateInstance,
    time: float,
    grid_field: GridTemperatureField | None = None,
) -> FieldMetrics:
    """`grid_field` is an optional faster evaluation of `field` on tensor-product grids."""
    times = time * ENERGY_PANEL_ENDS / 30
    *_, energy = iterate_energy_balances(grid_field or build_grid_evaluator(field), instance, times)
    return _build_field_metrics(field, instance, time, energy)


def iterate_field_metrics(
    field: TemperatureField, instance: PlateInstance, times: FloatArray, grid_field: GridTemperatureField
) -> Iterator[FieldMetrics]:
    for time, energy in zip(times, iterate_energy_balances(grid_field, instance, times), strict=True):
        yield _build_field_metrics(field, instance, time, energy)


def _build_field_metrics(
    field: TemperatureField, instance: PlateInstance, time: float, energy: EnergyBalance
) -> FieldMetrics:
    peak, pool = measure_peak_and_pool(field, instance, time)
    return FieldMetrics(peak=peak, pool=pool, energy=energy)
