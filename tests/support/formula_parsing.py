"""Helpers that parse a formula and compare its values."""

import numpy as np
import pytest

from apps.engine.formulas.grammar import parse_formula
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulas.symbols import create_symbol
from apps.engine.formulas.tree_reader import read_expression
from apps.engine.problems.definitions import ConstantTable, attribute_errors_to_field
from tests.support.task_builders import UNIT_SQUARE, UNIT_TIME_INTERVAL, build_equation_task

NAMES = ["x", "y", "t", "u", "u_x", "u_y", "u_t", "u_xx", "u_yy", "u_xy", "u_tt"]
SYMBOLS = {name: create_symbol(name) for name in NAMES}
CONSTANTS = {
    "u_inf": 2,
    "nu": 0.25,
    "T0": 3,
    "c": "2 nu",
    "k(u)": "1 + u^2",
    "g(a, b)": "a - b x",
    "q": "x y",
}


def parse_expression(text, constants=CONSTANTS):
    scope = ConstantTable(
        build_equation_task("u_t = 0", UNIT_SQUARE | UNIT_TIME_INTERVAL, constants=constants)
    ).scope
    with attribute_errors_to_field("formula"):
        return read_expression(parse_formula(text), scope)


def assert_same_values(actual, expected):
    """Compare the compiled `actual` with SymPy's evaluation of `expected` at random points."""
    for values in np.random.default_rng(0).uniform(0.2, 1.5, (2, len(NAMES))):
        expected_value = complex(expected.evalf(30, subs=dict(zip(SYMBOLS.values(), values, strict=True))))
        (value,) = compile_expressions([actual], list(SYMBOLS.values()))(*values)
        assert value == pytest.approx(expected_value.real, rel=1e-8, abs=1e-9)
