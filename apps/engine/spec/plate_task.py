"""The laser plate and its materials. Lengths are in mm, the rest in SI units."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationInfo, model_serializer, model_validator

from apps.engine.spec.base import InputValidationError, SpecTable, append_invalid_value, suggest_closest_name

MATERIAL_PROPERTIES = ("density", "heat_capacity", "conductivity")
PLATE_PARAMETERS = (*MATERIAL_PROPERTIES, "power", "speed")
"""The parameters that accept a range."""
PARAMETER_UNITS = dict(zip(PLATE_PARAMETERS, ("kg/m³", "J/(kg K)", "W/(m K)", "W", "mm/s"), strict=True))
_LIMITS = ((20, 1e5), (20, 1e5), (0.01, 1e4), (1e-3, 1e6), (0, 1e5))
PARAMETER_LIMITS = dict(zip(PLATE_PARAMETERS, _LIMITS, strict=True))
BEAM_CUTOFF_RADII = 2.0
"""Radii from the beam's centre beyond which it delivers under 0.01% of its power to a half plane."""
MAX_TRACK_LENGTH_RADII = 300
"""The longest track on the plate, in beam radii."""
NO_LIQUIDUS = "none"
"""TOML has no null, and a built-in name supplies an omitted liquidus."""

BUILT_IN_ALLOY_PROPERTIES = {
    name: dict(zip((*MATERIAL_PROPERTIES, "liquidus"), values, strict=True))
    for name, values in {
        "Ti-6Al-4V": (4430.0, 560.0, 6.7, 1928.0),
        "Inconel 718": (8220.0, 435.0, 11.4, 1609.0),
        "SS 316L": (8000.0, 500.0, 16.0, 1723.0),
        "AlSi10Mg": (2670.0, 950.0, 150.0, 867.0),
        "Copper": (8960.0, 385.0, 401.0, 1358.0),
    }.items()
}


def _parse_temperature(value: Any) -> Any:
    match = re.fullmatch(r"\s*(-?\d+\.?\d*)\s*(?:°|deg)?\s*([CK])\s*", str(value))
    return float(match[1]) + (273.15 if match[2] == "C" else 0) if match else value


TemperatureKelvin = Annotated[float, Field(gt=0, le=1e4), BeforeValidator(_parse_temperature)]
LengthMillimetres = Annotated[float, Field(ge=1e-3, le=1e4)]
_FLOAT_ADAPTER: TypeAdapter[float] = TypeAdapter(float)


def _validate_parameter_value(raw_value: Any, info: ValidationInfo) -> float:
    unit, (low, high) = PARAMETER_UNITS[str(info.field_name)], PARAMETER_LIMITS[str(info.field_name)]
    try:
        value = _FLOAT_ADAPTER.validate_python(None if isinstance(raw_value, bool) else raw_value)
    except ValueError:
        raise ValueError(append_invalid_value(f"Give a number in {unit}.", raw_value)) from None
    if value <= 0 < low:
        raise ValueError(f"It must be positive, and is {value:g}.")
    if not low <= value <= high:
        raise ValueError(f"{value:g} is outside {low:g} to {high:g} {unit}. Check the unit.")
    return value


def _validate_value_or_range(value: Any, info: ValidationInfo) -> float | tuple[float, float]:
    if not isinstance(value, list | tuple):
        return _validate_parameter_value(value, info)
    if len(value) != 2:
        raise ValueError(f"Give one number, or a range as [low, high], not {len(value)} entries.")
    low, high = (_validate_parameter_value(bound, info) for bound in value)
    if low == high:
        raise ValueError(f"The range is empty. For a fixed value, give the one number {low:g}.")
    if low > high:
        raise ValueError(f"The range is reversed: its low end {low:g} is above its high end {high:g}.")
    return low, high


ParameterValue = Annotated[float, BeforeValidator(_validate_parameter_value)]
ParameterValueOrRange = Annotated[float | tuple[float, float], BeforeValidator(_validate_value_or_range)]


class MaterialSpec(SpecTable):
    """An alloy. A built-in name supplies the omitted properties."""

    name: Annotated[str, Field(min_length=1, max_length=100)]
    """The alloy's name in tables and figures."""
    density: ParameterValue
    """kg/m³."""
    heat_capacity: ParameterValue
    """J/(kg K)."""
    conductivity: ParameterValue
    """W/(m K)."""
    liquidus: TemperatureKelvin | None = None
    """The melting point in K, or as "1450 C". Without one, or with `"none"`, no melt pool is measured."""
    power: ParameterValue | None = None
    """W. The power at which to evaluate a model with a power range; by default the range's midpoint."""
    speed: ParameterValue | None = None
    """mm/s. The speed at which to evaluate a model with a speed range; by default the range's midpoint."""

    @model_validator(mode="before")
    @classmethod
    def _apply_alloy_defaults(cls, data: Any) -> Any:
        table = {"name": data} if isinstance(data, str) else data
        if not isinstance(table, dict) or not isinstance(table.get("name"), str):
            return table
        name = table["name"]
        if str(table.get("liquidus", "")).strip().lower() == NO_LIQUIDUS:
            table = {**table, "liquidus": None}
        alloy_names = {alloy.lower(): alloy for alloy in BUILT_IN_ALLOY_PROPERTIES}
        if alloy := alloy_names.get(name.strip().lower()):
            table = {**BUILT_IN_ALLOY_PROPERTIES[alloy], **table, "name": alloy}
        elif isinstance(data, str):
            hint = suggest_closest_name(name, list(alloy_names))
            hint = re.sub("|".join(alloy_names), lambda match: alloy_names[match[0]], hint)
            raise ValueError(
                f'"{name}" is not built in. {hint} '
                "Another alloy needs its name, density, heat_capacity and conductivity."
            )
        # A cleared property is reported as missing. It never falls back to the built-in value.
        cleared = [key for key in MATERIAL_PROPERTIES if table.get(key) is None]
        return {key: value for key, value in table.items() if key not in cleared}

    @model_serializer(mode="wrap", when_used="json")
    def _serialize_cleared_liquidus(self, serialize: Any) -> Any:
        table = serialize(self)
        if self.liquidus is None and self.name in BUILT_IN_ALLOY_PROPERTIES:
            table["liquidus"] = NO_LIQUIDUS
        return table


BUILT_IN_MATERIALS = tuple(MaterialSpec.model_validate(name) for name in BUILT_IN_ALLOY_PROPERTIES)


class PlateTask(SpecTable):
    """A plate under a Gaussian beam that moves along x. Its bottom stays at the ambient temperature."""

    base: Literal["plate"] = "plate"
    """The built-in task whose defaults this table overrides."""
    length: LengthMillimetres = 40.0
    """mm, along x."""
    width: LengthMillimetres = 10.0
    """mm, along y."""
    thickness: LengthMillimetres = 6.0
    """mm, along z. The beam is incident on z = thickness."""
    duration: Annotated[float, Field(ge=1e-5, le=1e4)] = 3.0
    """s."""
    power: ParameterValueOrRange = 500.0
    """W. A number is fixed; [low, high] is a range that the model learns."""
    speed: ParameterValueOrRange = 10.0
    """mm/s, or a range."""
    absorptivity: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The fraction of the power that the plate absorbs."""
    radius: LengthMillimetres = 1.5
    """mm, at which the beam's intensity has fallen to 1/e²."""
    start_x: float = 5.0
    """mm. The beam's centre at t = 0."""
    start_y: float | None = None
    """mm. From 0 to `width`; by default the plate's centre line."""
    ambient: TemperatureKelvin = 300.0
    """K, or as "25 C": the temperature of the surroundings, of the bottom face and at t = 0."""
    convection: Annotated[float, Field(ge=0, le=1e5)] = 50.0
    """W/(m² K), on the top and the sides."""
    emissivity: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The emissivity of the top and the sides."""
    density: ParameterValueOrRange = (3000.0, 10000.0)
    """kg/m³: the range that the model learns, or a fixed number."""
    heat_capacity: ParameterValueOrRange = (300.0, 1000.0)
    """J/(kg K): a range or a fixed number."""
    conductivity: ParameterValueOrRange = (3.0, 100.0)
    """W/(m K): a range or a fixed number."""

    def get_parameter_bounds(self, parameter: str) -> tuple[float, float]:
        """Return the lower and upper bounds of `parameter`, which are equal if it is fixed."""
        value = getattr(self, parameter)
        return value if isinstance(value, tuple) else (value, value)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The bounds of each parameter that is an input of the model."""
        values = {name: getattr(self, name) for name in PLATE_PARAMETERS}
        return {name: value for name, value in values.items() if isinstance(value, tuple)}

    @property
    def size(self) -> tuple[float, float, float]:
        return self.length, self.width, self.thickness

    @property
    def track_y(self) -> float:
        return self.width / 2 if self.start_y is None else self.start_y

    @property
    def centre_line(self) -> float:
        """`track_y`, clamped to the plate's width."""
        return min(max(self.track_y, 0.0), self.width)

    @property
    def beam_exit_time(self) -> float | None:
        """The time at which the fastest beam's centre reaches x = `length`, if less than `duration`."""
        distance, max_speed = self.length - self.start_x, self.get_parameter_bounds("speed")[1]
        return distance / max_speed if 0 < distance < max_speed * self.duration * (1 - 1e-9) else None

    def compute_track_extent(self, speed: float) -> tuple[float, float]:
        """Return the x interval on the plate that the beam's centre covers at `speed`."""
        endpoints = self.start_x, self.start_x + speed * self.duration
        first, last = (min(max(x, 0.0), self.length) for x in endpoints)
        return first, last

    def find_beam_errors(self, min_speed: float, max_speed: float) -> dict[str, str]:
        cutoff_distance, prefix = BEAM_CUTOFF_RADII * self.radius, "The beam never touches the plate"
        first, last = self.compute_track_extent(max_speed)
        if not -cutoff_distance < self.track_y < self.width + cutoff_distance:
            return {"start_y": f"{prefix}: it runs along y = {self.track_y:g}, not 0 to {self.width:g} mm."}
        if self.start_x >= self.length + cutoff_distance:
            return {"start_x": f"{prefix}: it starts past the end, at x = {self.length:g} mm."}
        end_x = self.start_x + min_speed * self.duration
        if end_x <= -cutoff_distance:
            return {"start_x": f"{prefix}: at {min_speed:g} mm/s it gets no further than x = {end_x:g} mm."}
        radii = (last - first) / self.radius
        if radii > MAX_TRACK_LENGTH_RADII:
            limit = f"at most {MAX_TRACK_LENGTH_RADII} can be solved. Shorten the duration or widen the beam."
            return {"radius": f"The track is {radii:.0f} beam radii long, and {limit}"}
        return {}

    @model_validator(mode="after")
    def _validate_beam_path(self) -> Self:
        if errors := self.find_beam_errors(*self.get_parameter_bounds("speed")):
            raise InputValidationError(errors)
        return self
