import re

import numpy as np
import pytest
import sympy
from pydantic import ValidationError

from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulas.symbols import create_derivative_symbol
from apps.engine.geometry.axes import Face
from apps.engine.problems.parsing import parse_problem
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from tests.support.task_builders import (
    SPACE_TIME_DOMAIN,
    UNIT_INTERVAL,
    UNIT_SQUARE,
    build_equation_task,
)

ZERO_BOUNDARY = "boundary: u = 0"


def test_thin_ring_task_matches_published_solution_and_forcing():
    def evaluate_thin_ring(x, y):
        radius = np.sqrt((x - 0.5) ** 2 + (y - 0.5) ** 2 + 1e-12)
        ring = np.exp(-((radius - 0.24) ** 2) / 0.0014)
        return 0.6 * np.sin(np.pi * x) * np.sin(np.pi * y) + 0.3 * x * (1 - x) * y * (1 - y) * ring

    problem = parse_problem(BUILTIN_TASKS["thin-ring"].task)
    (x, y), h = np.random.default_rng(0).random((2, 200)), 1e-4
    exact, forcing = compile_expressions(
        [problem.exact, problem.forcing], [axis.symbol for axis in problem.axes]
    )(x, y)
    neighbor_sum = (
        evaluate_thin_ring(x + h, y)
        + evaluate_thin_ring(x - h, y)
        + evaluate_thin_ring(x, y + h)
        + evaluate_thin_ring(x, y - h)
    )
    assert exact == pytest.approx(evaluate_thin_ring(x, y), abs=1e-14)
    assert forcing == pytest.approx((neighbor_sum - 4 * evaluate_thin_ring(x, y)) / h**2, abs=1e-3)


def test_derived_forcing_is_zero_when_terms_cancel():
    task = build_equation_task(
        "0.3 u_t = 0.07 u_xx + f",
        SPACE_TIME_DOMAIN,
        "t = 0: u = exact",
        ZERO_BOUNDARY,
        exact="sin(pi x) exp(-0.07 pi^2 t/0.3)",
    )
    assert parse_problem(task).forcing == 0


def test_default_boundary_condition_uses_outward_normal_on_unassigned_faces():
    problem = parse_problem(
        build_equation_task("lap(u) = u", UNIT_SQUARE, "boundary: u_n = 0", "y = 1: u = 0")
    )
    assert {condition.face: condition.residual for condition in problem.conditions} == {
        Face("x", 0): -create_derivative_symbol("x"),
        Face("x", 1): create_derivative_symbol("x"),
        Face("y", 0): -create_derivative_symbol("y"),
        Face("y", 1): create_derivative_symbol(),
    }


def test_parse_problem_resolves_constants_and_converts_ranges_to_axes():
    constants = {"L": "2 half", "half": "pi", "k": [5, 50], "c": [0, "L"]}
    task = build_equation_task(
        "u_t = k u_xx - c u",
        {"t": [0, 1], "x": [0, "L"]},
        "t = 0: u = 1",
        "x = L: u = 1",
        ZERO_BOUNDARY,
        constants=constants,
    )
    assert [(axis.name, axis.high, axis.logarithmic) for axis in parse_problem(task).axes] == [
        ("x", 2 * np.pi, False),
        ("t", 1, False),
        ("c", 2 * np.pi, False),
        ("k", 50, True),
    ]
    assert parse_problem(task).equation.has(sympy.Symbol("k", real=True))


def test_parse_problem_reports_all_invalid_formulas():
    with pytest.raises(InputValidationError) as error:
        parse_problem(
            build_equation_task(
                "u_xx = (1", UNIT_INTERVAL, "x = 0: u = a", "x = 1: u = 0", constants={"k": "1 +"}
            )
        )
    assert set(error.value.faults) == {"equation", "conditions.0.equation", "constants.k"}


@pytest.mark.parametrize(
    ("task_data", "fragment"),
    [
        ({"equation": "x + " * 600}, "at most 2,000 characters"),
        ({"domain": {"r": [0, 1]}}, "Not a coordinate"),
        ({"constants": {"k": [1, 2, 3]}}, "two ends"),
        ({"constants": {"k": float("inf")}}, "finite"),
        ({"paper": {"points": 10**9}}, "100000"),
    ],
)
def test_task_schema_rejects_malformed_values(task_data, fragment):
    with pytest.raises(ValidationError, match=re.escape(fragment)):
        build_equation_task(**{"equation": "u_xx = 1", "domain": UNIT_INTERVAL, **task_data})
