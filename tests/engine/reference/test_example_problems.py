"""The computed references of the worked problems in `examples/`, against their analytic solutions."""

from pathlib import Path

import numpy as np
import pytest
from numpy import cos, cosh, exp, pi, sin, sinh, sqrt
from scipy.special import erfc, iv

from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.problems.experiment_validation import parse_experiment_toml
from apps.engine.reference.task_validation import validate_task
from tests.support.task_builders import solve_task

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"


def solve_furnace_wall(x):
    flux = 1100 / (1 / 60 + 0.25 / 1.4 + 1 / 12)
    return 1400 - flux * (1 / 60 + (x - 1.2) / 1.4)


def solve_radiating_tile(x):
    surface_temperature = (8e4 / (0.85 * 5.67e-8) + 300**4) ** 0.25
    kirchhoff = 2 * surface_temperature + 0.002 * surface_temperature**2 + 8e4 * x
    return (sqrt(4 + 0.008 * kirchhoff) - 2) / 0.004


def solve_carburizing(x, t):
    diffusion_length = 2 * sqrt(1.6e-11 * t)
    return 0.25 + 0.95 * (erfc(x / diffusion_length) + erfc((0.008 - x) / diffusion_length))


def solve_quenched_ball(x, t):
    roots = (np.arange(3000)[:, None] + 0.5) * pi  # The Biot number is 1.
    modes = 2 * sin(roots) / roots * np.sinc(roots * x / 0.01 / pi)
    return 330 + 790 * np.sum(modes * exp(-(roots**2) * 25 / (7800 * 600) * t / 0.01**2), axis=0)


def solve_draining_tank(t):
    return np.maximum(sqrt(2) - 3e-4 / 1.5 * sqrt(9.81 / 2) * t, 0) ** 2


def solve_ringing_circuit(t):
    damping = 8 / 2e-4
    angular_frequency = sqrt(1e11 - damping**2)
    return (
        12
        * exp(-damping * t)
        * (cos(angular_frequency * t) + damping / angular_frequency * sin(angular_frequency * t))
    )


def solve_heat_spreader(x, y):
    wavenumber = pi / 0.01
    biot_number = 2e4 / (390 * wavenumber)
    mode_shape = (cosh(wavenumber * y) + biot_number * sinh(wavenumber * y)) / (
        sinh(wavenumber * 0.003) + biot_number * cosh(wavenumber * 0.003)
    )
    return 295 + 5e5 * (1 / 2e4 + y / 390 + cos(wavenumber * x) * mode_shape / (390 * wavenumber))


def solve_struck_wire(x, t):
    angular_frequency = pi * sqrt(700 / 0.0065) / 0.62
    return 1.5 * sum(
        a * sin(n * pi * x / 0.62) * sin(n * angular_frequency * t) / (n * angular_frequency)
        for n, a in ((1, 0.75), (3, -0.25))
    )


def solve_dye_in_a_loop(x, t):
    wavenumbers = {n: 2 * pi * n / 40 for n in range(-20, 21)}
    return 1e-6 * sum(
        iv(n, 2) * cos(k * (x - 0.4 * t)) * exp(-(0.05 * k**2 + 0.002) * t) for n, k in wavenumbers.items()
    )


def solve_fin_of_any_metal(x, k):
    m = sqrt(4 * 40 / (0.005 * k))
    tip_biot_number = 40 / (m * k)
    return 293 + 80 * (cosh(m * (0.08 - x)) + tip_biot_number * sinh(m * (0.08 - x))) / (
        cosh(m * 0.08) + tip_biot_number * sinh(m * 0.08)
    )


@pytest.mark.parametrize(
    "compute_solution",
    [
        solve_furnace_wall,
        solve_radiating_tile,
        solve_carburizing,
        solve_quenched_ball,
        solve_draining_tank,
        solve_ringing_circuit,
        solve_heat_spreader,
        solve_struck_wire,
        solve_dye_in_a_loop,
        solve_fin_of_any_metal,
    ],
)
def test_computed_reference_matches_analytic_solution(compute_solution):
    task = parse_experiment_toml(
        (
            EXAMPLES_DIRECTORY / f"{compute_solution.__name__.removeprefix('solve_').replace('_', '-')}.toml"
        ).read_bytes()
    ).task
    assert all("jumps" in remark for remark in validate_task(task, {}))
    reference = solve_task(task)
    points = np.random.default_rng(0).random((300, len(reference.problem.axes)))
    expected = compute_solution(*to_physical_coordinates(reference.problem.axes, points).T)
    assert reference.converged
    assert reference.evaluate_points(points) == pytest.approx(expected, rel=0, abs=1e-6 * np.ptp(expected))
