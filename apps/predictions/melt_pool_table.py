"""The table that compares a model's field metrics with the reference's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from apps.engine.laser.field_metrics import compute_field_metrics, measure_peak_and_pool
from apps.engine.laser.melt_pool import MIN_BOILING_POINT_KELVIN
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.plate_model import PlateModel
from apps.engine.laser.report import FieldMetrics, MeltPool


@dataclass(frozen=True)
class PoolOnlyMetrics:
    """The metrics without the energy balance, which needs a costly integral over space and time."""

    peak: float
    pool: MeltPool | None
    energy: None = None


ModelMetrics = FieldMetrics | PoolOnlyMetrics
MetricGetter = Callable[[ModelMetrics], float | None]


@lru_cache(maxsize=64)
def compute_model_metrics(
    model: PlateModel, instance: PlateInstance, time: float, with_energy: bool
) -> ModelMetrics:
    field = model.build_temperature_field([instance])
    if with_energy:
        return compute_field_metrics(field, instance, time)
    return PoolOnlyMetrics(*measure_peak_and_pool(field, instance, time))


def _create_pool_getter(name: str) -> MetricGetter:
    return lambda metrics: getattr(metrics.pool, name) if metrics.pool else None


def _create_energy_getter(name: str) -> MetricGetter:
    return lambda metrics: getattr(metrics.energy, name) if metrics.energy else None


def _compute_imbalance_percent(metrics: ModelMetrics) -> float | None:
    fraction = _create_energy_getter("imbalance")(metrics)
    return None if fraction is None else 100 * fraction


METRIC_GROUPS: dict[str, tuple[tuple[str, str, MetricGetter], ...]] = {
    "Melt pool": (
        ("Length", "mm", _create_pool_getter("length")),
        ("Width", "mm", _create_pool_getter("width")),
        ("Depth", "mm", _create_pool_getter("depth")),
        ("Peak temperature", "K", lambda metrics: metrics.peak),
    ),
    "Solidification front, at the pool's tail": (
        ("Cooling rate", "K/s", _create_pool_getter("cooling_rate")),
        ("Thermal gradient", "K/mm", _create_pool_getter("gradient")),
    ),
    "Energy since the start": (
        ("Absorbed", "J", _create_energy_getter("absorbed")),
        ("Stored", "J", _create_energy_getter("stored")),
        ("Lost at the surface", "J", _create_energy_getter("surface_loss")),
        ("Lost through the bottom", "J", _create_energy_getter("bottom_loss")),
        ("Imbalance", "%", _compute_imbalance_percent),
    ),
}


@dataclass(frozen=True)
class MetricComparisonRow:
    title: str
    unit: str
    model: float | None
    reference: float | None

    @property
    def difference(self) -> float | None:
        """In percent of the reference. None if a value is missing or the reference is near 0."""
        if self.model is None or self.reference is None or self.unit == "%" or abs(self.reference) < 1e-3:
            return None
        return 100 * (self.model / self.reference - 1)


def build_metric_groups(
    model: ModelMetrics, reference: FieldMetrics | None
) -> dict[str, list[MetricComparisonRow]]:
    return {
        group: [
            MetricComparisonRow(title, unit, get_value(model), get_value(reference) if reference else None)
            for title, unit, get_value in rows
        ]
        for group, rows in METRIC_GROUPS.items()
    }


def exceeds_boiling_point(*metrics: ModelMetrics | None) -> bool:
    return any(field_metrics.peak > MIN_BOILING_POINT_KELVIN for field_metrics in metrics if field_metrics)
