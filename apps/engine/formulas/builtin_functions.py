"""The functions that a formula may call."""

from collections.abc import Callable

import sympy

from apps.engine.formulas.arithmetic import validate_expression
from apps.engine.formulas.tape import TRIGONOMETRIC_NAMES

UNARY, BINARY = range(1, 2), range(2, 3)


def _build_extremum_function(function: type[sympy.Function]) -> Callable[..., sympy.Expr]:
    """SymPy's own evaluation compares every pair of arguments, which is slow."""
    return lambda *arguments: function(*arguments, evaluate=all(argument.is_number for argument in arguments))


def _build_conditional(condition: sympy.Basic, if_true: sympy.Expr, if_false: sympy.Expr) -> sympy.Expr:
    return sympy.Piecewise((if_true, condition), (if_false, True))


def _compute_remainder(dividend: sympy.Expr, divisor: sympy.Expr) -> sympy.Expr:
    """The result has the divisor's sign, as in Python and MATLAB."""
    return dividend - divisor * sympy.floor(validate_expression(dividend / divisor))


BUILTIN_FUNCTIONS: dict[str, tuple[Callable[..., sympy.Expr], range]] = {
    **{name: (getattr(sympy, name), UNARY) for name in ("exp", "log", "sqrt", "sign", "erf", "erfc")},
    **{name: (getattr(sympy, name), UNARY) for name in TRIGONOMETRIC_NAMES},
    **{arc + n: (getattr(sympy, f"a{n}"), UNARY) for n in TRIGONOMETRIC_NAMES for arc in ("a", "arc")},
    "ln": (sympy.log, UNARY),
    "log10": (lambda x: sympy.log(x) / sympy.log(10.0), UNARY),
    "log2": (lambda x: sympy.log(x) / sympy.log(2.0), UNARY),
    "pow": (sympy.Pow, BINARY),
    "power": (sympy.Pow, BINARY),
    "floor": (sympy.floor, UNARY),
    "ceil": (lambda x: -sympy.floor(-x), UNARY),
    "mod": (_compute_remainder, BINARY),
    "sgn": (sympy.sign, UNARY),
    "csc": (lambda x: 1 / sympy.sin(x), UNARY),
    "coth": (lambda x: 1 / sympy.tanh(x), UNARY),
    "sec": (lambda x: 1 / sympy.cos(x), UNARY),
    "cot": (lambda x: sympy.cos(x) / sympy.sin(x), UNARY),
    "sech": (lambda x: 1 / sympy.cosh(x), UNARY),
    "abs": (sympy.Abs, UNARY),
    "step": (sympy.Heaviside, UNARY),
    "heaviside": (sympy.Heaviside, UNARY),
    "j0": (lambda x: sympy.besselj(0, x), UNARY),
    "j1": (lambda x: sympy.besselj(1, x), UNARY),
    "atan2": (sympy.atan2, BINARY),
    "min": (_build_extremum_function(sympy.Min), range(2, 9)),
    "max": (_build_extremum_function(sympy.Max), range(2, 9)),
    "if": (_build_conditional, range(3, 4)),
    "where": (_build_conditional, range(3, 4)),
}
"""Maps each name to its implementation and its allowed argument counts."""
