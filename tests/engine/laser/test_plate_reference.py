from functools import cache
from itertools import product

import numpy as np
import pytest

from apps.engine.laser import mesh
from apps.engine.laser.energy_balance import compute_absorbed_power
from apps.engine.laser.field_metrics import compute_field_metrics, compute_temperature_errors
from apps.engine.laser.melt_pool import measure_melt_pools
from apps.engine.laser.physics import PlateInstance, compute_surface_loss
from apps.engine.laser.reference_solver import solve_plate
from apps.engine.spec.plate_task import MaterialSpec, PlateTask
from tests.support.gaussian_sources import evaluate_gaussian

PROBES = np.array([[10, 5, 6, 0.5], [20, 5, 6, 1.5], [10, 5, 4, 1.5], [10, 5, 2, 2.5]])


@cache
def solve_alloy(name):
    instance = PlateInstance.from_material(PlateTask(), MaterialSpec.model_validate(name))
    return instance, solve_plate(instance)


def build_steel_instance(**task):
    return PlateInstance.from_material(PlateTask(**task), MaterialSpec.model_validate("SS 316L"))


@pytest.mark.parametrize(
    ("name", "expected_temperatures"),
    [
        ("Ti-6Al-4V", [4190.2, 4192.4, 574.4, 384.0]),
        ("Inconel 718", [2863.7, 2867.0, 479.1, 355.8]),
        ("SS 316L", [2294.6, 2299.7, 436.4, 343.0]),
        ("AlSi10Mg", [631.4, 633.7, 310.8, 300.9]),
        ("Copper", [426.3, 426.1, 303.0, 300.2]),
    ],
)
def test_reference_matches_known_temperatures(name, expected_temperatures):
    rise = solve_alloy(name)[1].evaluate_temperature(PROBES) - 300
    assert rise == pytest.approx(np.array(expected_temperatures) - 300, rel=1e-3, abs=0.1)


@pytest.mark.parametrize(
    ("name", "size"), [("Ti-6Al-4V", (3.26, 2.48, 0.61)), ("SS 316L", (1.80, 1.60, 0.26))]
)
def test_melt_pool_matches_known_sizes(name, size):
    instance, solution = solve_alloy(name)
    (pool,) = measure_melt_pools(solution.evaluate_temperature, [instance], 1.5)
    assert (pool.length, pool.width, pool.depth) == pytest.approx(size, abs=0.02)
    # The pool travels with the beam, so its tail cools at the slope along the track times the speed.
    behind, ahead = solution.evaluate_temperature(
        np.array([[pool.tail + step, 5, 6, 1.5] for step in (-0.01, 0.01)])
    )
    slope = (ahead - behind) / 0.02
    assert pool.cooling_rate == pytest.approx(slope * instance.speed, rel=0.01)
    inflow = instance.compute_laser_flux(pool.tail, 5, 1.5) - compute_surface_loss(
        instance.task, instance.liquidus
    )
    assert pool.gradient == pytest.approx(np.hypot(slope, 1000 * inflow / instance.conductivity), rel=0.01)


def test_melt_pool_is_none_below_the_liquidus():
    instance, solution = solve_alloy("Copper")
    assert measure_melt_pools(solution.evaluate_temperature, [instance], 1.5) == [None]


def evaluate_greens_function(instance, x, y, z, t):
    """Return the rise without losses, for a beam entirely on the plate, by the method of images."""
    task, (nodes, weights) = instance.task, np.polynomial.legendre.leggauss(400)
    root = np.sqrt(t) * (nodes + 1) / 2
    age, age_weights = root**2, root * np.sqrt(t) * weights

    def sum_images(position, source, end):
        images = (sign * source + 2 * n * end for sign, n in product((1, -1), range(-8, 9)))
        return sum(
            evaluate_gaussian(position - image, 2 * instance.diffusivity * age + task.radius**2 / 4)
            for image in images
        )

    vertical = sum(
        (-1) ** n * 2 * evaluate_gaussian(z - (2 * n + 1) * task.thickness, 2 * instance.diffusivity * age)
        for n in range(-20, 21)
    )
    horizontal = sum_images(x, instance.compute_beam_x(t - age), task.length) * sum_images(
        y, task.track_y, task.width
    )
    return (
        task.absorptivity
        * instance.power
        / instance.volumetric_capacity
        * (horizontal * vertical)
        @ age_weights
    )


@pytest.mark.parametrize(
    "task",
    [
        {"duration": 1.0},
        {
            "length": 6,
            "width": 3,
            "thickness": 0.5,
            "radius": 0.2,
            "start_x": 1,
            "start_y": 0.8,
            "speed": 200,
            "duration": 0.02,
        },
        {"length": 200, "width": 80, "thickness": 30, "radius": 4, "start_x": 70, "speed": 0, "duration": 60},
    ],
)
def test_reference_matches_the_greens_function(task):
    instance = build_steel_instance(convection=0, emissivity=0, **task)
    plate, rng = instance.task, np.random.default_rng(0)
    times = plate.duration * rng.uniform(0.02, 1, 5).repeat(8)
    beam_positions = np.column_stack(
        [instance.compute_beam_x(times), 0 * times + plate.track_y, 0 * times + plate.thickness]
    )
    offsets = rng.normal(size=beam_positions.shape) * [2 * plate.radius, plate.radius, instance.skin_depth]
    points = np.column_stack([np.clip(beam_positions + offsets, 0, plate.size), times])
    exact = np.array([evaluate_greens_function(instance, *point) for point in points])
    assert solve_plate(instance).evaluate_temperature(points) - 300 == pytest.approx(
        exact, abs=1e-3 * exact.max()
    )


@pytest.mark.parametrize(
    "task",
    [
        {"duration": 1.0},
        {"length": 10, "start_x": -6, "start_y": 0.5, "duration": 2.5},
        {"power": 20_000, "emissivity": 1, "convection": 5000, "duration": 0.5, "width": 3},
    ],
)
def test_energy_is_conserved(task):
    instance = build_steel_instance(**task)
    solution = solve_plate(instance)
    energy = compute_field_metrics(
        solution.evaluate_temperature, instance, instance.task.duration, solution.evaluate_on_grid
    ).energy
    assert energy.surface_loss > 0.005 * energy.absorbed
    assert abs(energy.imbalance) < 0.01


def test_segmented_mesh_matches_the_unsegmented_solution(monkeypatch):
    instance = build_steel_instance(length=70, width=3, thickness=2, speed=40, duration=1.7, convection=2000)
    grid = np.linspace(0, 70, 141), np.array([0, 1.5]), np.array([1.5, 2])
    assert mesh.PlateMesh(instance).segment_count > 1
    segmented = solve_plate(instance, coarse=True)
    monkeypatch.setattr(mesh, "MAX_UNSEGMENTED_TRACK_RADII", np.inf)
    unsegmented = solve_plate(instance, coarse=True)
    for time in (1.7, 0.4):
        expected = unsegmented.evaluate_on_grid(*grid, time)
        assert segmented.evaluate_on_grid(*grid, time) == pytest.approx(expected, abs=3e-4 * np.ptp(expected))


def test_solver_cost_is_linear_in_the_track_length():
    assert mesh.count_node_steps(build_steel_instance(length=400, duration=30)) < 12 * mesh.count_node_steps(
        build_steel_instance()
    )


def test_solution_is_independent_of_the_evaluation_order():
    instance = build_steel_instance(duration=0.5)
    points = np.array([[8, 5, 6, time] for time in (0.49, 0.013, 0.3, 0.0)])
    solution = solve_plate(instance, coarse=True)
    sequential = [solution.evaluate_temperature(point[None])[0] for point in points]
    assert sequential == pytest.approx(
        solve_plate(instance, coarse=True).evaluate_temperature(points), rel=1e-12
    )
    assert sequential[-1] == pytest.approx(300)


@pytest.mark.parametrize(("start_y", "expected_power"), [(5, 100), (0.5, 84.13), (0, 50)])
def test_absorbed_power_excludes_off_plate_beam_fraction(start_y, expected_power):
    instance = build_steel_instance(
        power=250, radius=1, start_y=start_y, duration=0.1, convection=0, emissivity=0
    )
    assert instance.compute_laser_flux(np.array(5.0), np.array(start_y), 0) * 1e6 == pytest.approx(
        6.366e7, rel=1e-4
    )
    assert compute_absorbed_power(instance, np.array([0.0])) == pytest.approx(expected_power, rel=1e-4)
    solution = solve_plate(instance, coarse=True)
    stored = compute_field_metrics(
        solution.evaluate_temperature, instance, 0.1, solution.evaluate_on_grid
    ).energy.stored
    assert stored / 0.1 == pytest.approx(expected_power, rel=2e-3)


def test_rise_error_is_independent_of_the_ambient_offset():
    reference = np.append(np.full(9999, 300.0), 1300)
    errors = compute_temperature_errors(np.full(10_000, 300.0), reference, 300)
    assert (errors.error, errors.rise_error, errors.worst) == pytest.approx((0.0333, 1, 1000), rel=1e-3)


def test_radiation_takes_absolute_temperatures():
    task = PlateTask(ambient="25 C", emissivity=0.5, convection=0)
    assert compute_surface_loss(task, 1273.15) * 1e3 == pytest.approx(74.27, rel=1e-4)


def test_measure_melt_pools_is_vectorized_over_instances():
    """Each field's pool is half an ellipsoid, which the plate's edge cuts for the largest."""
    task = PlateTask(start_y=2)
    axes = np.array([[3, 1.5, 0.7], [0.2, 0.1, 0.05], [6, 3, 2], [1, 1, 1]])
    instances = [
        PlateInstance(task, 8000, 500, 16, 500, 10, liquidus) for liquidus in (1300, 1300, 1300, 9000)
    ]

    def evaluate_temperature(points):
        squared = (((points[..., :3] - [18.9, 2, 6]) / axes[:, None]) ** 2).sum(axis=-1)
        return 300 + 2000 / (1 + squared)

    *pools, unmelted = measure_melt_pools(evaluate_temperature, instances, 1.5)
    sizes = np.array([(pool.length, pool.width, pool.depth) for pool in pools])
    assert sizes == pytest.approx(np.array([(6, 3, 0.7), (0.4, 0.2, 0.05), (12, 5, 2)]), rel=2e-3)
    assert unmelted is None
