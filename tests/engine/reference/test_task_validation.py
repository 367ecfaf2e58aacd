import pytest

from apps.engine.reference.task_validation import validate_task
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS, POISSON_SUITE
from tests.support.task_builders import (
    SPACE_TIME_DOMAIN,
    UNIT_INTERVAL,
    UNIT_SQUARE,
    UNIT_TIME_INTERVAL,
    build_equation_task,
)

ZERO_BOUNDARY = "boundary: u = 0"
INITIAL_SINE = "t = 0: u = sin(pi x)"


def test_builtin_tasks_validate_without_warnings():
    assert len(POISSON_SUITE) == 18
    assert {name: validate_task(builtin.task, {}) for name, builtin in BUILTIN_TASKS.items()} == {
        name: [] for name in BUILTIN_TASKS
    }


INVALID_TASKS = [
    (
        build_equation_task("u_xx = 0", {"x": [0.3, 40.1]}, ZERO_BOUNDARY, "x = 41: u = 0"),
        "conditions.1.on",
        '"x = 41" is not a face',
    ),
    (
        build_equation_task("u_xx = 0", UNIT_INTERVAL, "left: u = 0"),
        "conditions.0.on",
        'choices are "x = 0", "x = 1"',
    ),
    (
        build_equation_task("lap(u) = 1", UNIT_SQUARE, "x = 0: u = 0", "x = 1: u = 0", "y = 0: u = 0"),
        "conditions",
        "missing on y = 1",
    ),
    (build_equation_task("u_t = u_xx", SPACE_TIME_DOMAIN, ZERO_BOUNDARY), "conditions", "missing on t = 0"),
    (
        build_equation_task("u_tt = u_xx", SPACE_TIME_DOMAIN, INITIAL_SINE, ZERO_BOUNDARY),
        "conditions",
        "both u and u_t",
    ),
    (
        build_equation_task("u_t = u_xx", SPACE_TIME_DOMAIN, INITIAL_SINE, ZERO_BOUNDARY, "t = 0: u_t = 0"),
        "conditions.2.on",
        "too many",
    ),
    (
        build_equation_task("u_t = u_xx", SPACE_TIME_DOMAIN, INITIAL_SINE, ZERO_BOUNDARY, "t = 1: u = 0"),
        "conditions.2.on",
        "at the start",
    ),
    (
        build_equation_task("u_t = u_xx", SPACE_TIME_DOMAIN, INITIAL_SINE, "x = 0: u = 0", periodic=["x"]),
        "conditions.1.on",
        "periodic",
    ),
    (
        build_equation_task("u_t = u_xx", SPACE_TIME_DOMAIN, "t = 0: u_t = 1", ZERO_BOUNDARY),
        "conditions",
        "value of u",
    ),
    (
        build_equation_task("u_tt = u_xx", SPACE_TIME_DOMAIN, INITIAL_SINE, "t = 0: u = 0", ZERO_BOUNDARY),
        "conditions",
        "both u and u_t",
    ),
    (
        build_equation_task("u_t + u_x = 0", SPACE_TIME_DOMAIN, INITIAL_SINE, "x = 1: u = 0"),
        "conditions",
        "x = 0, where the flow enters",
    ),
    (
        build_equation_task("u_t + u_xx = 0", SPACE_TIME_DOMAIN, INITIAL_SINE, ZERO_BOUNDARY),
        "equation",
        "sign of u_xx",
    ),
    (build_equation_task("u_xx = q", UNIT_INTERVAL, ZERO_BOUNDARY), "equation", 'Unknown name "q"'),
    (
        build_equation_task("u_xx = 1", UNIT_INTERVAL, "boundary: 0 = x"),
        "conditions.0.equation",
        "must involve u",
    ),
    (build_equation_task("u_xx + 1", UNIT_INTERVAL, ZERO_BOUNDARY), "equation", "equals sign"),
    (build_equation_task("u = x", UNIT_INTERVAL), "equation", "derivative"),
    (build_equation_task("u_xx = 1", {"x": [1, 0]}, ZERO_BOUNDARY), "domain.x", "below"),
    (
        build_equation_task("u_xx = 1", UNIT_INTERVAL, ZERO_BOUNDARY, constants={"x": 1}),
        "constants.x",
        "is reserved",
    ),
    (
        build_equation_task("u_xx = 1", UNIT_INTERVAL, ZERO_BOUNDARY, units={"T": "K"}),
        "units.T",
        "Unknown name",
    ),
    (build_equation_task("u_xx = log(x - 0.5)", UNIT_INTERVAL, ZERO_BOUNDARY), "equation", "not finite"),
    (
        build_equation_task("u_xx = 1/(x - 0.3137)", UNIT_INTERVAL, ZERO_BOUNDARY),
        "equation",
        "near x = 0.3137",
    ),
    (build_equation_task("u_xx = 1/x", UNIT_INTERVAL, ZERO_BOUNDARY), "equation", "near x = 0"),
    (
        build_equation_task("u_xx + tan(3x) u = 1", UNIT_INTERVAL, ZERO_BOUNDARY),
        "equation",
        "near x = 0.523599",
    ),
    (
        build_equation_task("lap(u) = log((x - 0.3)^2 + (y - 0.4)^2)", UNIT_SQUARE, ZERO_BOUNDARY),
        "equation",
        "near x = 0.3, y = 0.4",
    ),
    (
        build_equation_task("u_xx = 1", UNIT_INTERVAL, "boundary: u = 1/x"),
        "conditions.0.equation",
        "at x = 0",
    ),
    (
        build_equation_task("u_xx = 3", {"x": [0, 2]}, "boundary: u_n = 0"),
        "conditions",
        "totals 6 and the net flux is 0",
    ),
    (
        build_equation_task("lap(u) = x", UNIT_SQUARE, "boundary: u_n = 1"),
        "conditions",
        "totals 0.5 and the net flux is 4",
    ),
    (
        build_equation_task("div((1 + u^2) grad(u)) = 1", UNIT_SQUARE, "boundary: (1 + u^2) u_n = 1"),
        "conditions",
        "flux is 4",
    ),
    (build_equation_task("u_xx = 1 + sin(2 pi x)", UNIT_INTERVAL, periodic=["x"]), "conditions", "totals 1 "),
    (
        build_equation_task("u_xx + u_x = 1", UNIT_INTERVAL, "boundary: u_n = 0"),
        "conditions",
        "do not balance",
    ),
    (
        build_equation_task("u_xx = 1", UNIT_INTERVAL, ZERO_BOUNDARY, exact="x (1 - x)"),
        "equation",
        "exact solution does not satisfy",
    ),
    (
        build_equation_task("u_xx = f", UNIT_INTERVAL, ZERO_BOUNDARY, exact="x^2"),
        "conditions.0.equation",
        "condition on x = 1",
    ),
    (
        build_equation_task("u_xx = u + f", UNIT_INTERVAL, periodic=["x"], exact="x"),
        "periodic",
        "periodicity",
    ),
    (
        build_equation_task("u_xx = 1", UNIT_INTERVAL, ZERO_BOUNDARY, reference="missing.csv"),
        "reference",
        "not given",
    ),
]


@pytest.mark.parametrize(("task", "path", "fragment"), INVALID_TASKS, ids=range(len(INVALID_TASKS)))
def test_validate_task_reports_error_at_invalid_field(task, path, fragment):
    with pytest.raises(InputValidationError) as error:
        validate_task(task, {})
    assert fragment in error.value.faults[f"task.{path}"]


@pytest.mark.parametrize(
    "task",
    [
        build_equation_task("u_xx = f", {"x": [-1, 1]}, "boundary: u = exact", exact="sin(x)/x"),
        build_equation_task(
            "lap(u) = f", {"x": [-1, 1], "y": [-1, 1]}, "boundary: u = exact", exact="sqrt(x^2 + y^2)^3"
        ),
        build_equation_task(
            "u_t = u_xx + u_x/x", SPACE_TIME_DOMAIN, "t = 0: u = 1 - x^2", "x = 0: u_n = 0", "x = 1: u = 0"
        ),
        build_equation_task("u_t = -sqrt(u)", UNIT_TIME_INTERVAL, "t = 0: u = 1"),
        build_equation_task("u_xx = if(x > 0.5, sqrt(x - 0.5), 0)", UNIT_INTERVAL, ZERO_BOUNDARY),
        build_equation_task(
            "20 u_xx = 0", UNIT_INTERVAL, "x = 0: 20 u_n = 1e3", "x = 1: -20 u_n = 5.67e-8 (u^4 - 300^4)"
        ),
        build_equation_task("u_xx = 1 + 1e-3 u", UNIT_INTERVAL, "boundary: u_n = 0"),
        build_equation_task("u_t = u_xx + 1", SPACE_TIME_DOMAIN, INITIAL_SINE, "boundary: u_n = 0"),
    ],
)
def test_validate_task_accepts_well_posed_edge_cases(task):
    assert validate_task(task, {}) == []


@pytest.mark.parametrize(
    ("task", "fragment"),
    [
        (
            build_equation_task(
                "u_t = u_xx", SPACE_TIME_DOMAIN, "t = 0: u = 20", "x = 0: u = 100", "x = 1: u = 20"
            ),
            "from 20 to 100 where t = 0 meets x = 0",
        ),
        (
            build_equation_task("u_t = u_xx", SPACE_TIME_DOMAIN, "t = 0: u = x", periodic=["x"]),
            "periodic faces",
        ),
        (build_equation_task("u_xx = 3", {"x": [0, 2]}, "boundary: u_n = 3"), "any constant can be added"),
        (
            build_equation_task("u_xx + u_x = 1", UNIT_INTERVAL, "boundary: u_x = 1"),
            "any constant can be added",
        ),
        (build_equation_task("u_xx + pi^2 u = 0", UNIT_INTERVAL, ZERO_BOUNDARY), "u = 0 satisfies"),
        (
            build_equation_task("u_t = -9.8696 u", UNIT_TIME_INTERVAL, "t = 0: u = 1", exact="exp(-pi^2 t)"),
            "the relative residual is",
        ),
    ],
)
def test_validate_task_returns_warning_without_raising(task, fragment):
    (warning,) = validate_task(task, {})
    assert fragment in warning
