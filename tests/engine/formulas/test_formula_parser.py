import re

import numpy as np
import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from apps.engine.formulas.calculus import compute_partial_derivative, compute_total_derivative
from apps.engine.formulas.latex import typeset_formula
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.spec.base import InputValidationError
from tests.support.formula_parsing import SYMBOLS, assert_same_values, parse_expression

X, Y = SYMBOLS["x"], SYMBOLS["y"]
HYPOTHESIS_SETTINGS = settings(max_examples=120, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2pi", "2*pi"),
        ("u - u_inf", "u - 2"),
        ("2πx", "2*pi*x"),
        ("sin(pi x)", "sin(pi*x)"),
        ("x^2 + y**3 + t²", "x**2 + y**3 + t**2"),
        ("−x – 1", "-x - 1"),
        ("2·x × y ÷ t", "2*x*y/t"),
        ("-x^2", "-(x**2)"),
        ("2^-x", "2**(-x)"),
        ("2^3^x", "2**(3**x)"),
        ("x^2 y", "x**2*y"),
        ("x⁻¹", "1/x"),
        ("x/y/t", "x/(y*t)"),
        ("x y/t*2", "2*x*y/t"),
        ("x*-y - -t", "-x*y + t"),
        ("x(1 - x)^2", "x*(1 - x)**2"),
        ("u(1 - u)", "u*(1 - u)"),
        ("sin(x)^2 + cos^2(y)", "sin(x)**2 + cos(y)**2"),
        ("1/sin(x)", "1/sin(x)"),
        ("e^(-x) + 2e-1 + 2e", "exp(-x) + 0.2 + 2*E"),
        ("[x + 1]{y + .5}", "(x + 1)*(y + 0.5)"),
        ("Sin(x) + LN(y) + arctan(t) + √x", "sin(x) + log(y) + atan(t) + sqrt(x)"),
        ("ν u_{xx} + T₀ + c", "u_xx/4 + 3.5"),
        ("u_yx + u(x, y, t)", "u_xy + u"),
        ("du/dt + ∂²u/∂x² + d^2u/dxdy", "u_t + u_xx + u_xy"),
        ("lap(u)", "u_xx + u_yy"),
        ("Δu + ∇²u", "2*(u_xx + u_yy)"),
        ("diff(k(u)*u_x, x)", "(1 + u**2)*u_xx + 2*u*u_x**2"),
        ("diff(u^2, x, 2) + diff(u, x, y)", "2*u*u_xx + 2*u_x**2 + u_xy"),
        ("div(q grad(u))", "x*y*(u_xx + u_yy) + y*u_x + x*u_y"),
        ("dot(grad(u), grad(u))", "u_x**2 + u_y**2"),
        ("k(2x) + g(y, t) + q(x, y) + k", "1 + 4*x**2 + y - t*x + x*y + 1 + u**2"),
        ("nu(u_xx + u_yy)", "(u_xx + u_yy)/4"),
        ("if(0.1 < x <= 1, 2, y) + step(x - y)", "Piecewise((2, x <= 1), (y, True)) + Heaviside(x - y)"),
        ("max(x, y, 1) + abs(x - 1) + j0(x)", "Max(x, y, 1) + Abs(x - 1) + besselj(0, x)"),
        ("exp((x - 1.6)/1e-4) + 1", "1"),
    ],
)
def test_parser_accepts_common_notation(text, expected):
    assert_same_values(parse_expression(text), sympy.sympify(expected, locals=SYMBOLS))
    assert typeset_formula(text).count("{") == typeset_formula(text).count("}")


@pytest.mark.parametrize(
    ("text", "position", "fragment"),
    [
        ("sin(pi x", 4, 'Add ")"'),
        ("x + 1)", 6, 'Unmatched ")"'),
        ("(x + 1]", 7, 'Write ")"'),
        ("x + * y", 5, "missing before it"),
        ("x +", 3, "Unexpected end"),
        ("2 sni(x)", 3, '"sin"'),
        ("x + uxx", 5, '"u_xx"'),
        ("T_xx", 1, '"u_xx"'),
        ("sin(pix)", 5, '"pi*x"'),
        ("x + Nu", 5, '"nu"'),
        ("x + z", 5, "Add z to the domain"),
        ("u_xxx", 1, "second order"),
        ("lap(u_x)", 1, "third derivative"),
        ("1/2x", 4, "a/(b*c)"),
        ("e^2x", 4, "exp(...)"),
        ("0,5 x", 2, "0.5"),
        ("1 000", 3, "operator is missing"),
        ("sin x", 1, "brackets"),
        ("sin^-1(x)", 1, "asin"),
        ("|x|", 1, "abs("),
        (r"\frac{1}{2}", 1, "LaTeX"),
        ("nu(u)", 1, "nu*u"),
        ("u(0)", 1, "u alone"),
        ("x/(1 - 1)", 3, "divides by zero"),
        ("sqrt(-2)", 1, "not a real number"),
        ("diff(step(x) u_x, x)", 1, "tanh"),
        ("x + grad(u)", 5, "vector"),
        ("__import__('os')", 1, 'Invalid character "_"'),
    ],
)
def test_formula_error_reports_position_and_hint(text, position, fragment):
    with pytest.raises(InputValidationError, match=f"At character {position}: .*{re.escape(fragment)}"):
        parse_expression(text)


EXPONENTIAL_SIZE_CONSTANTS = {
    "a0": "x",
    **{f"a{n}": f"sin(a{n - 1}) + cos(a{n - 1}) a{n - 1}" for n in range(1, 12)},
}
COMPOSED_FUNCTIONS = {"h0(s)": "(2s)^999", **{f"h{n}(s)": f"h{n - 1}(h{n - 1}(s))" for n in range(1, 9)}}


@pytest.mark.parametrize(
    ("text", "constants"),
    [
        ("9^9^9", {}),
        ("1e999999999", {}),
        ("((999^999)^999)^999", {}),
        ("(((2x)^999)^999)^999", {}),
        ("exp(exp(exp(exp(9))))", {}),
        ("exp(999*999*999*log(2x))", {}),
        ("x⁹⁹⁹⁹⁹⁹⁹⁹⁹", {}),
        ("(" * 900 + "x" + ")" * 900, {}),
        ("x^" * 900 + "x", {}),
        (f"lap({' '.join(f'sin({n}x+y)' for n in range(150))})", {}),
        ("diff(" * 30 + "exp(sin(x)^3)" + ",x)" * 30, {}),
        ("(" + " + ".join(f"(x > {n})" for n in range(40)) + " > 3)", {}),
        ("mod(x, 0)", {}),
        ("a11", EXPONENTIAL_SIZE_CONSTANTS),
        ("h8(x)", COMPOSED_FUNCTIONS),
        ("a", {"a": "b", "b": "a"}),
    ],
    ids=range(16),
)
def test_parser_rejects_formula_exceeding_limits(text, constants):
    with pytest.raises(InputValidationError):
        parse_expression(text, constants)


def _build_binary_formula(components):
    (left, first), (right, second), sign = components
    if sign == "/":
        return f"({left})/(2 + ({right})^2)", first / (2 + second**2)
    return f"({left}){sign}({right})", {"+": first + second, "−": first - second}.get(sign, first * second)


def _build_call_formula(components):
    (text, value), name = components
    if name in ("sqrt", "log"):
        return f"{name}(1 + ({text})**2)", getattr(sympy, name)(1 + value**2)
    return f"{name}({text})", getattr(sympy, name)(value)


LEAVES = st.sampled_from([("x", X), ("y", Y), ("π", sympy.pi), ("2x", 2 * X), ("y²", Y**2)]) | st.integers(
    1, 99
).map(lambda n: (str(n / 20), sympy.Rational(n, 20)))
FORMULAS = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(inner, inner, st.sampled_from(["+", "−", "*", " ", "/"])).map(_build_binary_formula)
        | st.tuples(inner, st.sampled_from(["sin", "cos", "tanh", "atan", "erf", "sqrt", "log"])).map(
            _build_call_formula
        )
    ),
    max_leaves=6,
)


@HYPOTHESIS_SETTINGS
@given(FORMULAS)
def test_random_formulas_match_sympy(formula):
    assert_same_values(parse_expression(formula[0]), formula[1])


@settings(HYPOTHESIS_SETTINGS, max_examples=40)
@given(FORMULAS)
def test_derivatives_of_random_formulas_match_sympy(formula):
    text, value = formula
    assert_same_values(
        parse_expression(f"diff({text}, x, y) + diff({text}, x)"), value.diff(X).diff(Y) + value.diff(X)
    )


@HYPOTHESIS_SETTINGS
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["+", "-", "*", "/", "**", "*-", "**-"]), st.sampled_from(["x", "y", "2", "0.5"])
        ),
        max_size=4,
    )
)
def test_operator_precedence_matches_python(pairs):
    text = "-x" + "".join(sign + operand for sign, operand in pairs)
    assume(text.count("**") < 3)
    assert_same_values(parse_expression(text), sympy.sympify(text, locals=SYMBOLS))


@settings(HYPOTHESIS_SETTINGS, max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [*"xu20.()^*/+-,<=²√Δ ", "sin", "if", "k", "g", "grad", "diff", "lap(", "u_n", "(x)", "(u)", "e"]
        ),
        max_size=9,
    )
)
def test_random_tokens_parse_or_raise_validation_error(tokens):
    try:
        assert isinstance(parse_expression("".join(tokens)), sympy.Expr)
    except InputValidationError as error:
        assert error.faults["formula"]
    else:
        assert typeset_formula("".join(tokens))


def test_total_derivative_applies_chain_rule_to_unknown():
    u = sympy.Function("u")(X, Y)
    names = {u.diff(X, 2): "u_xx", u.diff(X, Y): "u_xy", u.diff(X): "u_x", u.diff(Y): "u_y", u: "u"}
    flux = X * sympy.exp(u) * u.diff(Y) + u.diff(X) ** 2
    substitutions = {derivative: SYMBOLS[name] for derivative, name in names.items()}
    assert_same_values(
        compute_total_derivative(flux.xreplace(substitutions), "x"), flux.diff(X).xreplace(substitutions)
    )


def test_evaluator_returns_limit_only_at_removable_singularity():
    radius = sympy.sqrt(X**2 + Y**2)
    laplacian = sum(
        compute_partial_derivative(compute_partial_derivative(radius**3, axis), axis) for axis in (X, Y)
    )
    removable = [laplacian, sympy.sin(X) / X, (1 - sympy.cos(X)) / X**2, X * sympy.log(X), sympy.S(2)]
    values = compile_expressions([*removable, X / radius, X / radius**2, sympy.sqrt(X - 1)], [X, Y])(
        [0, 0.6], [0, 0.8]
    )
    assert values[0] == pytest.approx([0, 9], abs=1e-12)
    assert [value[0] for value in values[1:5]] == pytest.approx([1, 0.5, 0, 2], abs=1e-7)
    assert np.isnan([value[0] for value in values[5:]]).all()


def test_typeset_formula_preserves_source_structure():
    assert typeset_formula("u_t = nu/(1 + x)") == r"{u_{t}} = \frac{{\nu}}{1 + {x}}"
    assert typeset_formula("2*3 lap(u)") == r"2 \cdot 3\,\Delta {u}"
