"""The symbolic form of a differential equation for one unknown on a box."""

from dataclasses import dataclass
from typing import NamedTuple

import sympy

from apps.engine.formulas.symbols import set_unknowns_to_zero
from apps.engine.geometry.axes import Axis, Face

TASK_CACHE_SIZE = 128
"""Exceeds the task limit of a comparison, which cycles through its tasks and would thrash an LRU cache."""


@dataclass(frozen=True)
class ParsedCondition:
    """`residual = 0` on `face`. Normal derivatives are expressed as signed coordinate derivatives."""

    face: Face
    residual: sympy.Expr


class SourceExpression(NamedTuple):
    """An expression, the `path` of the task field that defines it, and its `face` (None: the interior)."""

    path: str
    expression: sympy.Expr
    face: Face | None = None


@dataclass(frozen=True)
class Problem:
    """`equation = 0` in the interior. Fixed constants are substituted by their values."""

    axes: tuple[Axis, ...]
    """Space, time, then parameters. This is the column order of all point arrays."""
    equation: sympy.Expr
    conditions: tuple[ParsedCondition, ...]
    exact: sympy.Expr | None = None
    unit: str = ""

    @property
    def forcing(self) -> sympy.Expr:
        """The right-hand side: `-equation` with u and its derivatives set to zero."""
        return -set_unknowns_to_zero(self.equation)

    @property
    def residuals(self) -> tuple[sympy.Expr, ...]:
        """`equation`, followed by the residual of each condition."""
        return (self.equation, *(condition.residual for condition in self.conditions))
