import asyncio
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_bvp, solve_ivp

from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.execution.records import DirectoryStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.geometry.axes import to_unit_coordinates
from apps.engine.problems.parsing import parse_problem
from apps.engine.reference.base import ExactReference
from apps.engine.reference.cole_hopf import build_cole_hopf_reference
from apps.engine.reference.measurement_sets import SET_NAMES, generate_measurement_points
from apps.engine.reference.selection import resolve_reference
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from tests.support.task_builders import (
    SPACE_TIME_DOMAIN,
    UNIT_CUBE,
    UNIT_INTERVAL,
    UNIT_SQUARE,
    UNIT_TIME_INTERVAL,
    build_equation_task,
    solve_task,
)

SPECTRAL_SOLUTION_PATH = Path(__file__).parents[4] / "shared/data/burgers-spectral.npz"
BURGERS = BUILTIN_TASKS["burgers"].task
EXACT_INITIAL, EXACT_BOUNDARY = "t = 0: u = exact", "boundary: u = exact"


def evaluate_physical_points(reference, *points):
    return reference.evaluate_points(to_unit_coordinates(reference.problem.axes, np.array(points, float)))


def compute_relative_error(reference, expected_reference):
    points = np.random.default_rng(0).random((2000, len(reference.problem.axes)))
    expected = expected_reference.evaluate_points(points)
    return np.linalg.norm(
        reference.align_prediction(reference.evaluate_points(points), expected) - expected
    ) / np.linalg.norm(expected)


@pytest.mark.parametrize("dimension_count", [1, 2, 5])
def test_measurement_sets_are_disjoint_and_stratified(dimension_count):
    sets = {name: generate_measurement_points(dimension_count, 20260418, name) for name in SET_NAMES}
    assert len(np.unique(np.concatenate(list(sets.values())), axis=0)) == 6 * 4096
    for points in sets.values():
        for column in points.T:
            assert np.histogram(column, 64, (0, 1))[0].tolist() == [64] * 64
        for first, second in combinations(points.T, 2):
            assert np.histogram2d(first, second, 8, [(0, 1)] * 2)[0].min() == 64


TASKS_WITH_EXACT_SOLUTION = {
    "thin ring": BUILTIN_TASKS["thin-ring"].task,
    "convection": BUILTIN_TASKS["convection-diffusion"].task,
    "helmholtz": BUILTIN_TASKS["helmholtz"].task,
    "thin layer": build_equation_task(
        "u_x - 1e-4 u_xx = 1", UNIT_INTERVAL, "boundary: u = 0", exact="x - exp((x - 1)/1e-4)"
    ),
    "corner jump": build_equation_task("lap(u) = 0", UNIT_SQUARE, EXACT_BOUNDARY, exact="atan2(y, x)"),
    "mixed derivative": build_equation_task(
        "u_xx + u_xy + u_yy = f", UNIT_SQUARE, EXACT_BOUNDARY, exact="sin(3x y)"
    ),
    "all flux": build_equation_task(
        "lap(u) = f", UNIT_SQUARE, "boundary: u_n = 0", exact="7 + cos(pi x) cos(2 pi y)"
    ),
    "steady flow": build_equation_task(
        "u_x + 2 u_y = f", UNIT_SQUARE, "x = 0: u = exact", "y = 0: u = exact", exact="exp(x y)"
    ),
    "source with a jump": build_equation_task(
        "u_xx = 2 step(x - 0.3)", UNIT_INTERVAL, EXACT_BOUNDARY, exact="max(x - 0.3, 0)^2"
    ),
    "nonlinear box": build_equation_task(
        "div((1 + u^2) grad(u)) = f",
        UNIT_CUBE,
        "x = 0: u_n + u = exact - diff(exact, x)",
        EXACT_BOUNDARY,
        exact="sin(2x + y) exp(z)",
    ),
    "sudden heating": build_equation_task(
        "u_t = u_xx",
        {"x": [0, 3], **UNIT_TIME_INTERVAL},
        "t = 0: u = 0",
        EXACT_BOUNDARY,
        exact="erfc(x/(2 sqrt(t)))",
    ),
    "step at the start": build_equation_task(
        "u_t = 0.001 u_xx",
        SPACE_TIME_DOMAIN,
        "t = 0: u = step(x - 0.45)",
        "boundary: u_n = 0",
        exact="erfc((0.45 - x)/sqrt(0.004 t))/2",
    ),
    "cylinder": build_equation_task(
        "u_t = u_xx + u_x/x",
        SPACE_TIME_DOMAIN,
        EXACT_INITIAL,
        "x = 0: u_n = 0",
        EXACT_BOUNDARY,
        exact="j0(2x) exp(-4t)",
    ),
    "advection": build_equation_task(
        "u_t + u_x = 0",
        SPACE_TIME_DOMAIN,
        EXACT_INITIAL,
        "x = 0: u = exact",
        exact="exp(-100 (x - t - 0.2)^2)",
    ),
    "travelling wave": build_equation_task(
        "u_tt = u_xx",
        SPACE_TIME_DOMAIN,
        EXACT_INITIAL,
        "t = 0: u_t = -u_x",
        periodic=["x"],
        exact="sin(2 pi (x - t))",
    ),
    "sine-gordon": build_equation_task(
        "u_tt = u_xx - sin(u)",
        {"x": [-8, 8], "t": [0, 4]},
        EXACT_INITIAL,
        "t = 0: u_t = 4 sech(x)",
        EXACT_BOUNDARY,
        exact="4 atan(t sech(x))",
    ),
    "plane in time": build_equation_task(
        "u_t = div((1 + u) grad(u)) + f",
        UNIT_SQUARE | UNIT_TIME_INTERVAL,
        EXACT_INITIAL,
        EXACT_BOUNDARY,
        exact="exp(-t) sin(x) sin(2y)",
    ),
    "box in time": build_equation_task(
        "u_t = lap(u)",
        UNIT_CUBE | UNIT_TIME_INTERVAL,
        EXACT_INITIAL,
        EXACT_BOUNDARY,
        exact="exp(-3t) sin(x) cos(y) cos(z)",
    ),
    "root reaching zero": build_equation_task(
        "u_t = -sqrt(u)", {"t": [0, 3]}, "t = 0: u = 1", exact="max(1 - t/2, 0)^2"
    ),
    "growth from a seed": build_equation_task(
        "u' = 30 u (1 - u)", UNIT_TIME_INTERVAL, EXACT_INITIAL, exact="1/(1 + 1e8 exp(-30t))"
    ),
    "narrow pulse": build_equation_task(
        "u' = f", UNIT_TIME_INTERVAL, EXACT_INITIAL, exact="erf((t - 0.63)/0.002)"
    ),
    "from the far end": build_equation_task(
        "u'' = -u", {"x": [0, 9]}, "x = 9: u = cos(9)", "x = 9: u' = -sin(9)", exact="cos(x)"
    ),
    "two ends in time": build_equation_task(
        "u'' = -u", UNIT_TIME_INTERVAL, EXACT_INITIAL, "t = 1: u = exact", exact="sin(t)"
    ),
    "two ranges": build_equation_task(
        "u_xx = k u",
        UNIT_INTERVAL,
        EXACT_BOUNDARY,
        constants={"k": [1, 100], "a": [1, 2]},
        exact="a^2 exp(-sqrt(k) x)",
    ),
}


@pytest.mark.parametrize("name", TASKS_WITH_EXACT_SOLUTION)
def test_solver_matches_exact_solution_within_estimated_error(name):
    reference = solve_task(TASKS_WITH_EXACT_SOLUTION[name])
    error = compute_relative_error(reference, ExactReference(reference.problem, 0))
    assert reference.converged
    assert error < (3e-6 if name == "two ranges" else 3e-8)
    assert error < max(2 * reference.estimated_error, 1e-10)


def test_solver_matches_solve_bvp_with_radiation_and_variable_conductivity():
    def compute_conductivity(u):
        return 10 + 0.01 * u

    def compute_boundary_residuals(left, right):
        return [left[1] - 1e5, right[1] - 0.8 * 5.67e-8 * (right[0] ** 4 - 300**4)]

    x = np.linspace(0, 0.05, 11)
    guess = np.array([[1200.0], [1e5]]) + 0 * x
    expected = solve_bvp(
        lambda x, y: np.array([-y[1] / compute_conductivity(y[0]), 0 * x]),
        compute_boundary_residuals,
        x,
        guess,
        tol=1e-8,
    )
    conditions = "x = 0: k(u) u_n = 1e5", "x = 0.05: -k(u) u_n = 0.8*5.67e-8 (u^4 - 300^4)"
    reference = solve_task(
        build_equation_task(
            "diff(k(u) u_x, x) = 0", {"x": [0, 0.05]}, *conditions, constants={"k(u)": "10 + 0.01 u"}
        )
    )
    assert evaluate_physical_points(reference, *x[:, None]) == pytest.approx(expected.sol(x)[0], rel=1e-8)


def test_solver_finds_positive_solution_with_saturating_sink():
    reference = solve_task(
        build_equation_task("u_xx = 5 u/(0.01 + u)", UNIT_INTERVAL, "x = 0: u_n = 0", "x = 1: u = 1")
    )
    initial_value = [evaluate_physical_points(reference, (0,))[0], 0]
    shooting_solution = solve_ivp(
        lambda x, y: [y[1], 5 * y[0] / (0.01 + y[0])], (0, 1), initial_value, rtol=1e-10, atol=1e-16
    )
    assert initial_value[0] > 0
    assert shooting_solution.y[0, -1] == pytest.approx(1, abs=1e-5)


def test_solver_matches_fourier_solution_of_allen_cahn():
    x = np.linspace(-1, 1, 512, endpoint=False)
    squared_wavenumbers = (np.pi * np.arange(257)) ** 2

    def compute_time_derivative(t, u):
        return np.fft.irfft(-0.001 * squared_wavenumbers * np.fft.rfft(u)) + 5 * (u - u**3)

    expected = solve_ivp(compute_time_derivative, (0, 1), x**2 * np.cos(np.pi * x), rtol=1e-9, atol=1e-11).y[
        :, -1
    ]
    reference = solve_task(BUILTIN_TASKS["allen-cahn"].task)
    assert reference.evaluate_grid([(x + 1) / 2, np.ones(1)])[:, 0] == pytest.approx(expected, abs=1e-5)


def test_evaluate_grid_matches_exact_solution_with_parameter_ranges():
    reference = solve_task(TASKS_WITH_EXACT_SOLUTION["two ranges"])
    coordinates = [np.linspace(0, 1, count) for count in (4, 3, 2)]
    assert reference.evaluate_grid(coordinates) == pytest.approx(
        ExactReference(reference.problem, 0).evaluate_grid(coordinates), abs=1e-4
    )


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (build_equation_task("u_t = u^2", {"t": [0, 2]}, "t = 0: u = 1"), "cannot pass t = 1,"),
        (build_equation_task("u_xx + 4 exp(u) = 0", UNIT_INTERVAL, "boundary: u = 0"), "there may be none"),
        (build_equation_task("u_xx + pi^2 u = 1", UNIT_INTERVAL, "boundary: u = 0"), "there may be none"),
        (
            build_equation_task(
                "u_t + u_x = 0", SPACE_TIME_DOMAIN, "t = 0: u = step(x - 0.5)", periodic=["x"]
            ),
            "did not converge",
        ),
    ],
)
def test_solver_failure_is_reported_in_source(task, message):
    reference = solve_task(task, max_cost=0.5)
    assert not reference.converged
    assert message in reference.source


def test_cole_hopf_matches_expected_values_and_solver():
    reference = build_cole_hopf_reference(parse_problem(BURGERS), 0)
    assert evaluate_physical_points(reference, (0.5, 0.5), (0.02, 0.5), (0.1, 1)) == pytest.approx(
        [-0.590890, -0.876261, -0.663448], abs=1e-6
    )
    initial_value = "t = 1: u = sin(pi x/2) - 0.4 sin(2 pi x)"
    rescaled_task = build_equation_task(
        "2 u_t - 3 u u_x = 0.1 u_xx", {"x": [0, 2], "t": [1, 3]}, initial_value, "boundary: u = 0"
    )
    assert (
        compute_relative_error(
            solve_task(rescaled_task), build_cole_hopf_reference(parse_problem(rescaled_task), 0)
        )
        < 1e-8
    )


@pytest.mark.skipif(not SPECTRAL_SOLUTION_PATH.exists(), reason="needs the spectral solution's file")
def test_cole_hopf_matches_published_spectral_solution():
    data = np.load(SPECTRAL_SOLUTION_PATH)
    reference = build_cole_hopf_reference(
        parse_problem(BURGERS.model_copy(update={"constants": {"nu": "0.01/pi"}})), 0
    )
    assert reference.evaluate_grid([(data["x"][:, 0] + 1) / 2, data["t"][:, 0]]) == pytest.approx(
        data["usol"], abs=1e-9
    )


@pytest.mark.parametrize(
    "formulas",
    [
        ("u_t + u u_x = 0.1 u_xx + 1", "t = 0: u = sin(pi x)", "boundary: u = 0"),
        ("u_t + u^2 u_x = 0.1 u_xx", "t = 0: u = sin(pi x)", "boundary: u = 0"),
        ("u_t + u u_x + u_x = 0.1 u_xx", "t = 0: u = sin(pi x)", "boundary: u = 0"),
        ("u_t + u u_x = (0.1 + x) u_xx", "t = 0: u = sin(pi x)", "boundary: u = 0"),
        ("u_t + u u_x = 0.1 u_xx", "t = 0: u = x (1 - x)", "boundary: u = 0"),
        ("u_t + u u_x = 0.1 u_xx", "t = 0: u = sin(pi x)", "boundary: u = t"),
        ("u_t + u u_x = 0.1 u_xx", "t = 0: u = sin(pi x)", "boundary: u_n = 0"),
    ],
)
def test_cole_hopf_returns_none_for_other_problems(formulas):
    assert (
        build_cole_hopf_reference(
            parse_problem(build_equation_task(formulas[0], SPACE_TIME_DOMAIN, *formulas[1:], name="burgers")),
            0,
        )
        is None
    )


def test_resolve_reference_runs_solver_without_exact_solution(tmp_path):
    store = DirectoryStore(tmp_path)
    reference = asyncio.run(
        resolve_reference(BUILTIN_TASKS["wave"].task, StudyContext(InlineExecutor(store), store))
    )
    points, values = reference.get_measurement_set("U")
    modes = [np.sin(n * np.pi * points[:, 0]) * np.cos(n * np.pi * points[:, 1]) for n in (1, 3)]
    assert values == pytest.approx(modes[0] + 0.5 * modes[1], abs=1e-8)
    assert reference.can_resolve_error(1e-6)
    assert not reference.can_resolve_error(reference.estimated_error)
