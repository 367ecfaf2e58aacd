"""The SymPy symbols of coordinates, the unknown and its derivatives."""

import sympy

COORDINATE_NAMES = "xyzt"


def create_symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, real=True)


def create_derivative_symbol(*axes: str) -> sympy.Symbol:
    """Return the symbol of the derivative of u along `axes`, such as `u_xy`; `u` if there are none."""
    return create_symbol("u_" + "".join(sorted(axes, key=COORDINATE_NAMES.index)) if axes else "u")


U = create_derivative_symbol()
NORMAL_DERIVATIVE = create_symbol("u_n")


def find_unknowns(expression: sympy.Expr) -> dict[sympy.Symbol, tuple[str, ...]]:
    """Map u and each derivative of u in `expression` to the names of its differentiation axes."""
    symbols = sorted(expression.free_symbols, key=str)
    unknowns = [symbol for symbol in symbols if symbol == U or symbol.name.startswith("u_")]
    return {unknown: tuple(unknown.name[2:]) for unknown in unknowns}


def set_unknowns_to_zero(expression: sympy.Expr) -> sympy.Expr:
    return expression.xreplace(dict.fromkeys(find_unknowns(expression), sympy.S.Zero))
