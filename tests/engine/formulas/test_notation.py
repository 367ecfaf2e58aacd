"""Parsing and error messages for calls, products, operators, names and units."""

import re

import numpy as np
import pytest
import sympy

from apps.engine.formulas.symbols import U
from apps.engine.problems.parsing import parse_problem
from apps.engine.problems.typesetting import TaskTypesetter
from apps.engine.reference.task_validation import validate_task
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask
from tests.support.formula_parsing import SYMBOLS, assert_same_values, parse_expression
from tests.support.task_builders import (
    SPACE_TIME_DOMAIN,
    UNIT_INTERVAL,
    UNIT_SQUARE,
    UNIT_TIME_INTERVAL,
    build_equation_task,
)

CONSTANTS = {
    "pulse": "exp(-t^2)",
    "q": "1 + t",
    "k": "14 + 0.02 u",
    "w": "x - 2 y",
    "c(u)": "1 + u^2",
    "g(s)": "s^3",
    "h(t)": "10 + t",
    "a": 3,
    "L": 2,
    "T": 7,
    "m": 5,
    "rho": 4,
    "cp": 11,
    "j0": 6,
    "T_∞": 293,
    "q''": 13,
    "q̇": 17,
    "ΔH": 19,
    "σ_α": 23,
}


def assert_parses_to(text, expected, constants=CONSTANTS):
    assert_same_values(parse_expression(text, constants), sympy.sympify(expected, locals=SYMBOLS))


def assert_rejected(text, fragments, constants=CONSTANTS):
    with pytest.raises(InputValidationError) as error:
        parse_expression(text, constants)
    for fragment in fragments:
        assert fragment in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pulse(t - 5)", "exp(-(t - 5)**2)"),
        ("q(0)", "1"),
        ("k(300)", "20"),
        ("pulse(t - a x) + pulse(2t)", "exp(-(t - 3*x)**2) + exp(-4*t**2)"),
        ("q(L/4) + q(-1) + q(L)^2", "1.5 + 9"),
        ("q^2(t) + k (u) + w(x, y, t)", "(1 + t)**2 + 14 + 0.02*u + x - 2*y"),
        ("c(1 + x) + g (x) + c", "1 + (1 + x)**2 + x**3 + 1 + u**2"),
        ("u_t(t) + u_xx(x) + du/dx(x, t) + u^2(x)", "u_t + u_xx + u_x + u**2"),
        ("a(t - 5) + a (1 + x)", "3*(t - 5) + 3*(1 + x)"),
        ("k (1 + x) + k (u - 300)", "(14 + 0.02*u)*(1 + x + u - 300)"),
        ("q (1 - exp(-t)) + q (t/L)^2", "(1 + t)*(1 - exp(-t) + t**2/4)"),
        ("k(u_xx + u_yy) + u(1 - u)", "(14 + 0.02*u)*(u_xx + u_yy) + u*(1 - u)"),
        ("j0 (1 - x)", "6*(1 - x)"),
    ],
)
def test_brackets_after_name_resolve_to_call_or_product(text, expected):
    assert_parses_to(text, expected)


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        ("k(1 + x)", ["k*(1 + x)", '"k(u)"']),
        ("k(u - 300)", ["k*(u - 300)", '"k(u)"']),
        ("q(1 - exp(-t))", ["q*(1 - exp(-t))", '"q(t)"']),
        ("q(t/L)^2", ["q*(t/L)", '"q(t)"']),
        ("pulse (t - 5)", ["pulse*(t - 5)", "remove the space"]),
        ("k (300)", ["k*(300)", "remove the space"]),
        ("w(0)", ["w*(0)", '"w(x, y)"']),
        ("w(x, 0)", ['"w(x, y)"']),
        ("w(y, x)", ["exchange"]),
        ("a(0)", ["a*(0)", "plain number"]),
        ("c (1 + x)", ["c*(1 + x)", "remove the space"]),
        ("c(u_xx + u_yy)", ["c*(u_xx + u_yy)", '"c(s)"']),
        ("h(u - 300)", ["h*(u - 300)", '"h(s)"']),
        ("u(t - 1)", ["u*(t - 1)", "delays"]),
        ("u_x(L)", ["u_x*(L)", "face"]),
        ("j0(x)", ["j0*(x)", "built-in"]),
        ("e^-a t", ["exp(-a*t)", "exp(-a)*t"]),
        ("e^-a*t", ["exp(-a*t)", "exp(-a)*t"]),
        ("e^-t/L", ["exp(-t/L)", "exp(-t)/L"]),
        ("e^-x^2/(2 a)", ["exp(-x^2/(2 a))", "exp(-x^2)/(2 a)"]),
        ("2^-a t", ["2^(-a*t)", "2^(-a)*t"]),
        ("x^1/2", ["x^(1/2)", "x^(1)/2"]),
        ("ΔT", ["Add ΔT to the constants", "lap(T)"]),
        ("∆x", ["Add Δx to the constants", "lap(x)"]),
        ("Δ T", ["difference", "lap("]),
        ("Δu^2", ["Δ(u^2)", "(Δ(...))^n"]),
        ("√2x", ["√(2*...)", "√(2)*..."]),
        ("d/dx k u_x", ["d/dx(k*...)", "d/dx(k)*..."]),
        ("d/dx (1 + x) du/dx", ["d/dx((1 + x)*...)", "d/dx(1 + x)*..."]),
        ("∇·k∇u", ["∇·(k*...)"]),
        ("√(u)_x", ["diff(..., x)"]),
        ("x/2t", ["a/(b*c)", "(a/b)*c"]),
        ("5*x < 0.5", ["(5*x < 0.5)", "5*(x < 0.5)"]),
    ],
)
def test_ambiguity_error_lists_both_interpretations(text, fragments):
    assert_rejected(text, fragments)


@pytest.mark.parametrize("text", ["e^(-t)", "e**(-t)", "e^-t", "e^x"])
def test_parser_rejects_variable_power_of_constant_named_e(text):
    assert_rejected(text, ["pow(e, ", "exp("], {"e": 0.8})


def test_constants_shadowing_notation_parse_when_unambiguous():
    assert_parses_to("1 - e^2 + pow(e, -t) + exp(-t)", "0.36 + 0.8**(-t) + exp(-t)", {"e": 0.8})
    assert_parses_to("d/dx + d/dx*x", "2 + 2*x", {"d": 1, "dx": 0.5})
    assert_rejected("d/dx (1 + x)", ["diff(..., x)", "d*(1/dx)"], {"d": 1, "dx": 0.5})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a/(rho cp) u_xx", "3*u_xx/44"),
        ("a/(rho cp) (1 - x)", "3*(1 - x)/44"),
        ("x/L (1 - x/L)", "x/2*(1 - x/2)"),
        ("2/x u_x", "2*u_x/x"),
        ("1/2 m u^2", "5*u**2/2"),
        ("x/L(1 - x/L) + 1/(1 + x)u_x", "x/2*(1 - x/2) + u_x/(1 + x)"),
        ("1/c(u) u_x + 1/sin(x) y/t u", "u_x/(1 + u**2) + y*u/(t*sin(x))"),
        ("1/x^2 d/dx(x^2 u_x)", "u_xx + 2*u_x/x"),
        ("e^-t sin(x) + e^x/(1 + e^x) + 10^-3 x", "exp(-t)*sin(x) + exp(x)/(1 + exp(x)) + x/1000"),
        ("d/dx(k du/dx)", "(14 + 0.02*u)*u_xx + 0.02*u_x**2"),
        ("∂/∂x[x ∂u/∂x] + d²/dy²(u) + ∂_t u", "x*u_xx + u_x + u_yy + u_t"),
        ("d(u^2)/dt + ∂w/∂y + ∂²(u)/∂x∂y", "2*u*u_t - 2 + u_xy"),
        ("(x u_x)_x + d/dx sin(x) + uₓₓ", "x*u_xx + u_x + cos(x) + u_xx"),
        ("∇·(k∇u)", "(14 + 0.02*u)*(u_xx + u_yy) + 0.02*(u_x**2 + u_y**2)"),
        ("∇ ⋅ (x ∇u) + ∇.∇u", "(x + 1)*(u_xx + u_yy) + u_x"),
        ("∇w·∇u + a Δu", "u_x - 2*u_y + 3*(u_xx + u_yy)"),
        ("√(x + y)^3 + (u^2)_x u", "(x + y)**1.5 + 2*u**2*u_x"),
        ("pow(x, y) + power(2, -t)", "x**y + 2**(-t)"),
        ("T_∞ + T∞ + T_inf + T_{∞}", "4*293"),
        ("q'' + q″ + q\" + q̇ + ΔH + sigma_alpha", "3*13 + 17 + 19 + 23"),
    ],
)
def test_parser_accepts_mathematical_notation(text, expected):
    assert_parses_to(text, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x/L (1 - x/L)", r"\frac{{x}}{{L}}\,\left(1 - \frac{{x}}{{L}}\right)"),
        ("x/L(1 - x)", r"\frac{{x}}{{L}}\,(1 - {x})"),
        ("1/c(u) u_x", r"\frac{1}{{c}({u})}\,{u_{x}}"),
        ("1/g (x)", r"\frac{1}{{g}({x})}"),
        ("1/2 m x^2", r"\frac{1}{2}\,{m}\,{x}^{2}"),
        ("d/dx(T_∞ u_x)", r"\partial_{x}({T_{\infty}}\,{u_{x}})"),
        ("∇·(q̇∇u)", r"\nabla\cdot ({\dot{q}}\,\nabla {u})"),
    ],
)
def test_typesetting_matches_parsed_interpretation(text, expected):
    equation = f"u_t = {text}"
    typesetter = TaskTypesetter(
        build_equation_task(equation, UNIT_SQUARE | UNIT_TIME_INTERVAL, constants=CONSTANTS)
    )
    assert typesetter.typeset_formula(equation) == f"{{u_{{t}}}} = {expected}"


@pytest.mark.parametrize("name", ["X", "K", "T1", "sinc", "fmod", "rho_s", "erfi", "cp2"])
def test_unknown_name_hint_does_not_suggest_different_quantity(name):
    with pytest.raises(InputValidationError, match="Unknown name") as error:
        parse_expression(name, {"k": 1, "T0": 2, "rho": 3, "cp": 4})
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("5.67 x 10^-8", "replace it with *"),
        ("5.67x10^-8", "replace it with *"),
        ("10 000", "without spaces"),
        ("1,500", "no thousands separator"),
        ("exp(-1/Lu)", "in brackets where it is a divisor"),
        ("ü", '"u_tt"'),
        ("H(t - 1)", "step(...)"),
        ("c_p", 'Did you mean "cp"?'),
        ("20 + 273.15 K", "plain number only"),
    ],
)
def test_error_hint_suggests_equivalent_notation(text, fragment):
    assert_rejected(text, [fragment])


@pytest.mark.parametrize(
    ("equation", "domain", "conditions"),
    [
        (
            "u_t = u_xx",
            {"x": [0, "L"], **UNIT_TIME_INTERVAL},
            ["t = 0: u(x, 0) = x", "x = 0: u(0,t) = t", "x = L: -u_x(L, t) = a [u(2, t) - T]"],
        ),
        ("u'' = -u", UNIT_TIME_INTERVAL, ["t = 0: u(0) = 1", "t = 0: u'(0) = a"]),
        ("u'' = u", {"x": ["-L", "L/2"]}, ["x = -L: u(-L) = 1", "x = 1: du/dx(L/2) = a u(L/2)^4"]),
    ],
)
def test_condition_accepts_arguments_matching_its_face(equation, domain, conditions):
    constants = {"L": 2, "a": 3, "T": 7}
    bare_conditions = [re.sub(r"\(.*?\)", "", condition) for condition in conditions]
    expected = parse_problem(build_equation_task(equation, domain, *bare_conditions, constants=constants))
    assert parse_problem(build_equation_task(equation, domain, *conditions, constants=constants)) == expected


@pytest.mark.parametrize("condition", ["u(1, t) = 0", "u(0, 0) = 0", "u(t, 0) = 0", "u(0, t) = u(1, t)"])
def test_condition_rejects_arguments_outside_its_face(condition):
    with pytest.raises(InputValidationError, match="Write u alone"):
        parse_problem(
            build_equation_task(
                "u_t = u_xx", SPACE_TIME_DOMAIN, "t = 0: 0", f"x = 0: {condition}", "x = 1: 0"
            )
        )


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("mm", "uses m, not mm"), ("°C", "uses K, not degC"), ("kW/m²", "uses W, not kW"), ("W/(m °C)", None)],
)
def test_validate_task_warns_on_range_unit_mismatch(unit, expected):
    warnings = validate_task(
        build_equation_task(
            "u_t = a", UNIT_TIME_INTERVAL, "t = 0: 0", constants={"a": [1, 2]}, units={"a": unit}
        ),
        {},
    )
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_hints_suggest_unknown_symbol_and_spelling_corrections():
    assert_rejected("T", ["If it is the unknown, write u"], {})
    assert_rejected("lenght", ['Did you mean "length"?'], {"length": 1})
    with pytest.raises(InputValidationError) as error:
        parse_problem(build_equation_task("u_t = 1", UNIT_TIME_INTERVAL, "t = 0: 0", units={"T": "K"}))
    assert error.value.faults == {"units.T": "Unknown name. The choices are t, u."}


@pytest.mark.parametrize(
    ("value", "units", "expected"),
    [
        ("15 W/(m K)", {}, 15),
        ("15 W/mK", {"x": "m"}, 15),
        ("15 W/m-K", {}, 15),
        ("25 W/m^2-°C", {}, 25),
        ("2.5×10^3 W m⁻² K⁻¹", {}, 2500),
        ("7800 kg/m3", {}, 7800),
        ("0.015 W/(mm·°C)", {"x": "mm"}, 0.015),
        ("-20 °C", {"u": "degC"}, -20),
        ("2 [h]", {"t": "hours"}, 2),
        ("2*h", {}, 1600),
        ("4 h/d", {}, 6400),
        ("2 m h", {}, 8000),
    ],
)
def test_constant_accepts_unit_suffix(value, units, expected):
    constants = {"k": value, "m": 5, "h": 800, "d": 0.5}
    problem = parse_problem(
        build_equation_task(
            "u_t = k", UNIT_TIME_INTERVAL | UNIT_INTERVAL, "t = 0: 0", constants=constants, units=units
        )
    )
    assert float(problem.forcing) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "path", "fragments"),
    [
        ({"domain": {"t": [0, "2 h"]}}, "domain.t", ["2 [h]", "2*h"]),
        ({"domain": {"t": [0, "2h"]}}, "domain.t", ["2 [h]", "2*h"]),
        ({"domain": {"t": [0, "2 [h]"]}}, "domain.t", ["Write 7200 s"]),
        ({"domain": {"t": [0, "30 min"]}}, "domain.t", ["Write 1800 s"]),
        ({"constants": {"h": 800, "end": "2 h"}}, "constants.end", ["2 [h]", "2*h"]),
        ({"constants": {"m": 2, "L": "0.5 m"}}, "constants.L", ["0.5 [m]", "0.5*m"]),
        ({"constants": {"L": "5 mm"}}, "constants.L", ["Write 0.005 m"]),
        ({"constants": {"T0": "20 °C"}, "units": {"u": "K"}}, "constants.T0", ["Write 293.15 K"]),
        ({"constants": {"cp": "0.5 kJ/(kg K)"}}, "constants.cp", ["J in place of kJ"]),
        ({"constants": {"q": "5 W"}, "units": {"t": "h"}}, "constants.q", ["this task uses h"]),
        ({"constants": {"q": "[1, 5] * 1e4"}}, "constants.q", ["list of two bounds"]),
        ({"constants": {"q": [1, 5]}, "units": {"q": "* 1e4"}}, "units.q", ["factor of the range"]),
    ],
)
def test_parser_rejects_ambiguous_or_mismatched_unit(changes, path, fragments):
    task_data = {"domain": UNIT_TIME_INTERVAL, "constants": {"h": 800}} | changes
    with pytest.raises(InputValidationError) as error:
        parse_problem(build_equation_task("u_t = 1", task_data.pop("domain"), "t = 0: u = 0", **task_data))
    for fragment in fragments:
        assert fragment in error.value.faults[path]


def test_length_bound_resolves_time_unit_symbol_as_constant():
    problem = parse_problem(
        build_equation_task("u_xx = 1", {"x": [0, "2 h"]}, "boundary: 0", constants={"h": 0.1})
    )
    assert problem.axes[0].high == pytest.approx(0.2)


@pytest.mark.parametrize("condition", ["293.15", 293.15, "T_∞", "293.15 K", "u = 293.15 K"])
def test_bare_value_parses_as_dirichlet_condition(condition):
    conditions = [{"on": "boundary", "equation": condition}]
    task = EquationTask(
        equation="u_xx = 1", domain=UNIT_INTERVAL, constants={"T_∞": 293.15}, conditions=conditions
    )
    assert [condition.residual for condition in parse_problem(task).conditions] == [U - 293.15] * 2


def test_condition_containing_unknown_requires_equals_sign():
    with pytest.raises(InputValidationError, match="equals sign"):
        parse_problem(build_equation_task("u_xx = 1", UNIT_INTERVAL, "x = 0: u_n", "x = 1: 0"))


@pytest.mark.parametrize("formula", ["floor(x)", "mod(x, 0.3)", "(x < 0.5)"])
def test_validate_task_rejects_derivative_of_discontinuity(formula):
    with pytest.raises(InputValidationError, match="differentiates a jump"):
        validate_task(
            build_equation_task(f"u_t = d/dx({formula} u_x)", SPACE_TIME_DOMAIN, "t = 0: 0", "boundary: 0"),
            {},
        )


@pytest.mark.parametrize(
    ("count", "template", "expected"),
    [
        (14, "{} + 1", 14),
        (60, "{} + 1", 60),
        (60, "(" * 30 + "{} + 1" + ")" * 30, 60),
        (60, "sin(1 + t {})", None),
    ],
    ids=["14", "60", "nested", "too-deep"],
)
def test_constant_resolution_is_independent_of_definition_order(count, template, expected):
    chain = [(f"c{index}", template.format(f"c{index + 1}")) for index in range(count - 1)]
    chain.append((f"c{count - 1}", 1))
    results = []
    for order in (range(count), range(count)[::-1], np.random.default_rng(0).permutation(count)):
        constants = dict(chain[index] for index in order)
        try:
            results.append(
                parse_problem(
                    build_equation_task("u_t = c0", UNIT_TIME_INTERVAL, "t = 0: 0", constants=constants)
                ).forcing
            )
        except InputValidationError as error:
            results.append(error.faults)
    assert results[0] == results[1] == results[2]
    assert results[0] == expected if expected else re.search("too large", str(results[0]))
