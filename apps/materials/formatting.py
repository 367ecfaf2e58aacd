"""Labels and number formatting for the plate's parameters."""

from typing import Any

from apps.engine.spec.plate_task import MATERIAL_PROPERTIES, PARAMETER_UNITS, PLATE_PARAMETERS

PARAMETER_TITLES = dict(
    zip(PLATE_PARAMETERS, ("Density", "Heat capacity", "Conductivity", "Power", "Scan speed"), strict=True)
)
PARAMETER_LABELS = {name: f"{title}, {PARAMETER_UNITS[name]}" for name, title in PARAMETER_TITLES.items()}
MATERIAL_LABELS = {
    "name": "Name",
    **{name: PARAMETER_LABELS[name] for name in MATERIAL_PROPERTIES},
    "liquidus": "Liquidus, K",
    **{name: PARAMETER_LABELS[name] for name in ("power", "speed")},
}


def convert_integral_floats(value: Any) -> Any:
    """Convert the integral floats in `value` to int, recursively, so that they render as 40, not 40.0."""
    if isinstance(value, dict):
        return {key: convert_integral_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [convert_integral_floats(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
