"""The axes and faces of a box, and its mapping to the unit box."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import sympy

from apps.engine.array_types import FloatArray
from apps.engine.formulas.symbols import create_symbol


@dataclass(frozen=True)
class Axis:
    """A coordinate, or a parameter (a constant specified as a range). Model files store these fields."""

    name: str
    low: float
    high: float
    unit: str = ""
    periodic: bool = False
    logarithmic: bool = False
    """Whether the unit interval maps linearly to the logarithm of this axis."""

    @property
    def symbol(self) -> sympy.Symbol:
        return create_symbol(self.name)

    @property
    def length(self) -> float:
        return self.high - self.low

    @property
    def role(self) -> Literal["space", "time", "parameter"]:
        return "time" if self.name == "t" else "space" if self.name in ("x", "y", "z") else "parameter"


def get_coordinate_axes(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Return the space and time axes."""
    return tuple(axis for axis in axes if axis.role != "parameter")


def get_parameter_axes(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis.role == "parameter")


def multiply_axis_lengths(axes: tuple[Axis, ...], axis_names: Iterable[str]) -> float:
    """Return the factor that converts a derivative along `axis_names` to unit-box coordinates."""
    lengths = {axis.name: axis.length for axis in axes}
    return math.prod(lengths[name] for name in axis_names)


def to_physical_coordinates(axes: tuple[Axis, ...], unit_points: FloatArray) -> FloatArray:
    """Map `unit_points` to the domain. 0 and 1 map to `low` and `high` without rounding error."""
    points = np.empty(unit_points.shape)
    for column, axis in enumerate(axes):
        fraction = unit_points[..., column]
        if axis.logarithmic:
            points[..., column] = axis.low ** (1 - fraction) * axis.high**fraction
        else:
            points[..., column] = axis.low * (1 - fraction) + axis.high * fraction
    return points


def to_unit_coordinates(axes: tuple[Axis, ...], points: FloatArray) -> FloatArray:
    """The inverse of `to_physical_coordinates`. `points` outside the domain are not clipped."""
    unit_points = np.empty(points.shape)
    for column, axis in enumerate(axes):
        transform = np.log if axis.logarithmic else np.asarray
        low, high = transform(axis.low), transform(axis.high)
        unit_points[..., column] = (transform(points[..., column]) - low) / (high - low)
    return unit_points


@dataclass(frozen=True)
class Face:
    """The lower (`side` 0) or upper (`side` 1) boundary of the axis named `axis`."""

    axis: str
    side: Literal[0, 1]

    @property
    def normal_sign(self) -> int:
        """The component of the outward unit normal along `axis`."""
        return 1 if self.side else -1

    def get_axis_index(self, axes: tuple[Axis, ...]) -> int:
        return [axis.name for axis in axes].index(self.axis)

    def get_axis(self, axes: tuple[Axis, ...]) -> Axis:
        return axes[self.get_axis_index(axes)]

    def get_position(self, axes: tuple[Axis, ...]) -> float:
        axis = self.get_axis(axes)
        return axis.high if self.side else axis.low


def get_axis_faces(axis: Axis) -> tuple[Face, Face]:
    return Face(axis.name, 0), Face(axis.name, 1)


def format_face(axes: tuple[Axis, ...], face: Face) -> str:
    return f"{face.axis} = {face.get_position(axes):.12g}"
