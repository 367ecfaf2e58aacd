"""Derivatives of real expressions. Unlike `sympy.diff`, shared subexpressions are differentiated once."""

from functools import cache

import sympy

from apps.engine.formulas.symbols import (
    U,
    create_derivative_symbol,
    create_symbol,
    find_unknowns,
    set_unknowns_to_zero,
)

ZERO, ONE = sympy.S.Zero, sympy.S.One
STEP_FUNCTIONS = (sympy.Heaviside, sympy.sign, sympy.floor)
"""Piecewise constant functions."""


def compute_partial_derivative(expression: sympy.Expr, variable: sympy.Symbol) -> sympy.Expr:
    """Differentiate with respect to `variable`, treating all other symbols as constants."""
    return _apply_chain_rule(expression, {variable: ONE})


def compute_derivative_coefficient(expression: sympy.Expr, *axis_names: str) -> sympy.Expr:
    """Differentiate `expression` with respect to the derivative of u along `axis_names`."""
    return compute_partial_derivative(expression, create_derivative_symbol(*axis_names))


def compute_total_derivative(expression: sympy.Expr, axis: str) -> sympy.Expr:
    """Differentiate along the coordinate `axis`, treating u and its derivatives as functions of it."""
    derivatives = {
        unknown: create_derivative_symbol(*axis_names, axis)
        for unknown, axis_names in find_unknowns(expression).items()
    }
    return _apply_chain_rule(expression, {create_symbol(axis): ONE, **derivatives})


def extract_dirichlet_value(residual: sympy.Expr) -> sympy.Expr | None:
    """Return g if `residual` is linear in u and free of derivatives, so that it prescribes u = g."""
    coefficient = compute_partial_derivative(residual, U)
    if list(find_unknowns(residual)) != [U] or find_unknowns(coefficient) or coefficient == ZERO:
        return None
    return -set_unknowns_to_zero(residual) / coefficient


def get_derivative_order(expression: sympy.Expr, axis: str) -> int:
    return max((axis_names.count(axis) for axis_names in find_unknowns(expression).values()), default=0)


def _apply_chain_rule(expression: sympy.Expr, derivatives: dict[sympy.Symbol, sympy.Expr]) -> sympy.Expr:
    @cache
    def differentiate(node: sympy.Expr) -> sympy.Expr:
        if not node.args:
            return derivatives.get(node, ZERO)
        if isinstance(node, sympy.Piecewise):
            return sympy.Piecewise(*((differentiate(branch), condition) for branch, condition in node.args))
        if isinstance(node, (*STEP_FUNCTIONS, sympy.DiracDelta)):
            return ZERO
        terms = []
        for index, derivative in enumerate(map(differentiate, node.args)):
            if derivative != ZERO:
                terms.append(sympy.Mul(*_compute_derivative_factors(node, index), derivative))
        return sympy.Add(*terms)

    return differentiate(expression)


def _compute_derivative_factors(node: sympy.Expr, index: int) -> tuple[sympy.Expr, ...]:
    """Return the factors of the partial derivative of `node` with respect to `node.args[index]`."""
    if node.is_Add or isinstance(node, sympy.re):
        return ()
    if node.is_Mul:
        return (*node.args[:index], *node.args[index + 1 :])
    if node.is_Pow:
        return (node, sympy.log(node.base)) if index else (node.exp, node.base ** (node.exp - 1))
    if isinstance(node, sympy.im):
        return (ZERO,)
    return (node.fdiff(index + 1),)
