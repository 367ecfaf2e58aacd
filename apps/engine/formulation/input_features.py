"""Symbolic input features of a network."""

from collections.abc import Callable

import sympy

from apps.engine.geometry.axes import Axis, Face


def build_unit_coordinate(axis: Axis) -> sympy.Expr:
    """Return the expression that maps `axis` to [0, 1]."""
    if axis.logarithmic:
        return sympy.log(axis.symbol / axis.low) / sympy.log(axis.high / axis.low)
    return (axis.symbol - axis.low) / axis.length


def build_face_distance(axes: tuple[Axis, ...], face: Face) -> sympy.Expr:
    """Return the distance to `face` in unit-box coordinates."""
    coordinate = build_unit_coordinate(face.get_axis(axes))
    return 1 - coordinate if face.side else coordinate


def build_centered_coordinate(axis: Axis) -> sympy.Expr:
    return 2 * build_unit_coordinate(axis) - 1


def build_input_features(
    axes: tuple[Axis, ...], build_feature: Callable[[Axis], sympy.Expr]
) -> tuple[sympy.Expr, ...]:
    """Return `build_feature(axis)` per axis, or a cosine and a sine that enforce its periodicity."""
    features: list[sympy.Expr] = []
    for axis in axes:
        angle = 2 * sympy.pi * build_unit_coordinate(axis)
        features += [sympy.cos(angle), sympy.sin(angle)] if axis.periodic else [build_feature(axis)]
    return tuple(features)
