"""The sliders of a what-if page, and the parsing of their values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apps.engine.geometry.axes import Axis
from apps.engine.spec.base import InputValidationError

EXTRAPOLATION_MARGIN_FRACTION = 0.2
"""The extension of a parameter's slider beyond each end of the trained range, as a fraction of it."""


@dataclass(frozen=True)
class Slider:
    name: str
    label: str
    axis: Axis
    value: float
    bounds: tuple[float, float]
    """The ends of the range input."""
    limits: tuple[float, float] | None
    """The minimum and maximum of the number input."""

    @classmethod
    def from_coordinate(cls, axis: Axis, value: float) -> "Slider":
        bounds = axis.low, axis.high
        return cls(f"at-{axis.name}", axis.name, axis, value, bounds, bounds)

    @classmethod
    def from_parameter(
        cls,
        name: str,
        label: str,
        axis: Axis,
        value: float,
        limits: tuple[float, float] | None = None,
        included_values: Sequence[float] = (),
    ) -> "Slider":
        """The bounds cover the range of `axis` with a margin, and `included_values`, within `limits`."""
        if axis.logarithmic:
            factor = (axis.high / axis.low) ** EXTRAPOLATION_MARGIN_FRACTION
            low, high = axis.low / factor, axis.high * factor
        else:
            margin = EXTRAPOLATION_MARGIN_FRACTION * (axis.high - axis.low)
            low, high = axis.low - margin, axis.high + margin
            low = max(low, axis.low / 2) if axis.low >= 0 else low
        low, high = min([low, *included_values]), max([high, *included_values])
        bounds = (max(low, limits[0]), min(high, limits[1])) if limits else (low, high)
        return cls(name, label, axis, value, bounds, limits)


def compute_axis_midpoint(axis: Axis) -> float:
    value = math.sqrt(axis.low * axis.high) if axis.logarithmic else (axis.low + axis.high) / 2
    rounded = float(f"{value:.4g}")
    return rounded if abs(rounded - value) < (axis.high - axis.low) / 20 else value


def parse_query_number(query: Mapping[str, str], name: str, default: float) -> float:
    try:
        value = float(query.get(name, default))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        suffix = f', not "{query[name]}"' if query.get(name) else ""
        raise InputValidationError({name.removeprefix("at-"): f"Give a number{suffix}."})
    return value
