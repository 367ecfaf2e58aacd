from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from scipy.special import ndtr

from apps.engine.laser.evaluation_nodes import build_evaluation_nodes, get_sample_indices
from apps.engine.laser.field_metrics import compute_temperature_errors
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.scoring import build_plate_reference_unit
from apps.engine.spec.plate_task import BUILT_IN_MATERIALS, MaterialSpec, PlateTask
from tests.support.gaussian_sources import (
    compute_grid_temperature,
    compute_sources,
    compute_temperature,
    evaluate_gaussian,
)

FINE_BEAM = {"radius": 0.04, "speed": 1000, "power": 200, "length": 10, "width": 4, "thickness": 2}


def test_paper_plate_has_the_uniform_grid_for_every_material():
    task = PlateTask()
    instances = [PlateInstance.from_material(task, material) for material in BUILT_IN_MATERIALS]
    instances += [PlateInstance(task, *corner, 500, 10) for corner in product(*task.ranges.values())]
    for instance in instances:
        nodes = build_evaluation_nodes(instance)
        assert nodes.compute_weights() == 1
        assert (nodes.x == np.linspace(0, 40, 151)).all()
        for actual, end, count in (nodes.y, 10, 31), (nodes.z, 6, 19), (nodes.t, 3, 31):
            assert (actual == np.linspace(0, end, count)).all()


def integrate_rise_product(first, second):
    """Integrate the product of two instances' rises in closed form over space, and numerically over time."""
    task, total = first.task, 0
    exit_time = min((task.length - task.start_x) / first.speed, task.duration)
    edges = np.union1d(np.linspace(0, exit_time, 25), np.geomspace(exit_time, task.duration, 50))
    for time, step in zip((edges[1:] + edges[:-1]) / 2, np.diff(edges), strict=True):
        amplitude_1, x_1, horizontal_1, vertical_1 = np.array(compute_sources(first, time))[:, :, None]
        amplitude_2, x_2, horizontal_2, vertical_2 = compute_sources(second, time)
        variance = horizontal_1 + horizontal_2
        mean = (x_1 * horizontal_2 + x_2 * horizontal_1) / variance
        on_plate = ndtr((task.length - mean) / np.sqrt(horizontal_1 * horizontal_2 / variance))
        overlap = evaluate_gaussian(x_1 - x_2, variance) * on_plate * evaluate_gaussian(0, variance)
        overlap *= evaluate_gaussian(0, vertical_1 + vertical_2) / 2
        total += step * (amplitude_1 * amplitude_2 * overlap).sum()
    return total


@pytest.mark.parametrize(
    "task_data",
    [
        {**FINE_BEAM, "start_x": 3, "duration": 0.002},
        {**FINE_BEAM, "start_x": 8.5, "start_y": 1.37, "duration": 0.02},
        {"radius": 1, "thickness": 30, "speed": 200, "duration": 0.15},
    ],
    ids=["fine beam", "short transit", "thin skin"],
)
def test_graded_nodes_give_the_exact_l2_errors_and_the_maximum(task_data):
    task = PlateTask(**task_data)
    exact = PlateInstance.from_material(task, MaterialSpec.model_validate("Ti-6Al-4V"))
    perturbed = replace(exact, conductivity=1.3 * exact.conductivity)
    nodes = build_evaluation_nodes(exact)
    reference = nodes.evaluate_field(partial(compute_grid_temperature, exact))
    predicted = nodes.evaluate_field(partial(compute_grid_temperature, perturbed))
    errors = compute_temperature_errors(predicted, reference, task.ambient, nodes.compute_weights())

    squared_rise = integrate_rise_product(exact, exact)
    squared_deviation = squared_rise - 2 * integrate_rise_product(exact, perturbed)
    squared_deviation += integrate_rise_product(perturbed, perturbed)
    assert errors.rise_error == pytest.approx(np.sqrt(squared_deviation / squared_rise), rel=0.02)
    # The ambient temperature dominates the norm of the absolute temperature.
    squared_ambient = task.ambient**2 * np.prod(task.size) * task.duration
    assert errors.error == pytest.approx(np.sqrt(squared_deviation / squared_ambient), rel=0.04)

    time = 0.9 * min((task.length - task.start_x) / exact.speed, task.duration)
    x = exact.compute_beam_x(time) + task.radius * np.linspace(-3, 1, 401)
    line = x, np.array([task.track_y]), np.array([task.thickness]), time
    deviation = compute_grid_temperature(exact, *line) - compute_grid_temperature(perturbed, *line)
    assert errors.worst == pytest.approx(deviation.max(), rel=0.03)

    points, weights = nodes.select_sample(8192)
    indices = tuple(index[:8192] for index in get_sample_indices())
    x, y, z, time = points[np.argmax(reference[indices])]
    hottest = compute_grid_temperature(exact, np.array([x]), np.array([y]), np.array([z]), time)
    assert hottest.item() == pytest.approx(reference[indices].max())
    sampled = compute_temperature_errors(predicted[indices], reference[indices], task.ambient, weights)
    assert (sampled.error, sampled.rise_error) == pytest.approx((errors.error, errors.rise_error), rel=0.15)


def test_reference_job_stores_the_field_on_the_graded_nodes():
    task = PlateTask(**FINE_BEAM, start_x=3, duration=2e-4, convection=0, emissivity=0)
    instance = PlateInstance.from_material(task, MaterialSpec.model_validate("Ti-6Al-4V"))
    result = build_plate_reference_unit(instance).job.compute_result(None)
    record, stored = result.record, result.state.arrays["nodes"]
    nodes = build_evaluation_nodes(instance)
    exact = nodes.evaluate_field(partial(compute_grid_temperature, instance))
    assert compute_temperature_errors(exact, stored, task.ambient, nodes.compute_weights()).rise_error < 0.005
    assert stored[15].max() == pytest.approx(record.attributes["measures"]["peak"], rel=0.01)
    assert 1e-5 < record.attributes["refinement"]["rise_error"] < 0.01
    points, _ = nodes.select_sample(2000)
    expected = compute_temperature(instance, points)
    assert record.arrays["sample"][:2000] == pytest.approx(expected, abs=0.005 * expected.max())
