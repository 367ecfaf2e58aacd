"""Faults that users of other tools meet, each run as a whole experiment: solved classically, and trained."""

import math

import pytest

from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.base import InputValidationError
from apps.engine.studies.study import check_experiment
from tests.support.task_builders import UNIT_TIME_INTERVAL, build_equation_task

SLAB = {"x": [0, 0.002]}
SMALL_TRAINING = {"width": 16, "depth": 2, "steps": 600, "points": 128, "pool": 256}


def build_rod_task(length, k, heat_capacity, **spec_data):
    start = f"t = 0: u = 300 + 500 sin(pi x/{length})"
    domain = {"x": [0, length], "t": [0, 0.1]}
    return build_equation_task(
        f"{heat_capacity} u_t = {k} u_xx", domain, start, "boundary: u = 300", **spec_data
    )


CASES = {
    "flux in at the left": (
        build_equation_task("20 u_xx = 0", SLAB, "x = 0: 20 u_n = 1e6", "boundary: u = 300"),
        {"x": 0},
        400,
        100,
    ),
    "flux in at the right": (
        build_equation_task("20 u_xx = 0", SLAB, "x = 0.002: 20 u_n = 1e6", "boundary: u = 300"),
        {"x": 0.002},
        400,
        100,
    ),
    "ends that float32 rounds": (
        build_equation_task("u_xx = 0", {"x": [0.3, 40.1]}, "x = 0.3: u = 1", "x = 40.1: u = 3"),
        {"x": 20.2},
        2,
        2,
    ),
    "a singular point": (
        build_equation_task(
            "lap(u) = f", {"x": [-1, 1], "y": [-1, 1]}, "boundary: u = exact", exact="sqrt(x^2 + y^2)^3"
        ),
        {"x": 0, "y": 0},
        0,
        2**1.5,
    ),
    "a root of u": (
        build_equation_task("u_t = -sqrt(u)", UNIT_TIME_INTERVAL, "t = 0: u = 1"),
        {"t": 1},
        0.25,
        0.75,
    ),
    "a rod in metres": (build_rod_task(0.001, 20, 4e6), {"x": 0.0005, "t": 0.05}, 342.4025, 500),
    "a rod in millimetres": (build_rod_task(1, 0.02, 4e-3), {"x": 0.5, "t": 0.05}, 342.4025, 500),
}
"""A task, a probe, its expected value, and the solution's range."""


@pytest.mark.parametrize(("kind", "tolerance"), [("reference", 1e-6), ("train", 5e-3)])
@pytest.mark.parametrize("name", CASES)
def test_probe_is_accurate_without_manual_scaling(run_cached_study, name, kind, tolerance):
    task, probe, expected, value_range = CASES[name]
    spec_data = {"kind": kind, "task": task.model_dump(), "probes": [probe]}
    output, _ = run_cached_study(
        validate_experiment(spec_data | ({"training": SMALL_TRAINING} if kind == "train" else {})), {}
    )
    assert output.runs[0]["probes"] == pytest.approx([expected], abs=tolerance * value_range)


def test_comsol_reference_is_converted_to_the_tasks_units(run_cached_study):
    times = (0, 0.5, 1)
    rows = [f"{x / 2} " + " ".join(str(25 + 100 * t * x / 4) for t in times) for x in range(9)]
    export = "\n".join(["% Length unit: mm", "% X " + "  ".join(f"T (degC) @ t={t}" for t in times), *rows])
    faces = "t = 0: u = 298.15", "x = 0: u = 298.15", "x = 0.004: u = 298.15 + 200 t"
    spec_data = {"units": {"x": "m", "t": "s", "u": "K"}, "reference": "rod.dat"}
    task = build_equation_task(
        "u_t = 1e-5 u_xx + 5e4 x", {"x": [0, 0.004], **UNIT_TIME_INTERVAL}, *faces, **spec_data
    )
    spec = validate_experiment(
        {
            "kind": "train",
            "task": task.model_dump(),
            "probes": [{"x": 0.002, "t": 0.5}],
            "training": SMALL_TRAINING,
        }
    )
    (run,) = run_cached_study(spec, {"rod.dat": export.encode()})[0].runs
    assert run["probes"] == pytest.approx([348.15], abs=1)
    assert run["error"] < 1e-3


def test_run_without_a_converged_reference_reports_only_its_residual(run_cached_study):
    task = build_equation_task("u_t = u^2", {"t": [0, 2]}, "t = 0: u = 1")
    spec = validate_experiment(
        {"kind": "train", "task": task.model_dump(), "training": {**SMALL_TRAINING, "steps": 16}}
    )
    output, _ = run_cached_study(spec, {})
    assert output.runs[0]["error"] is None
    assert output.result.to_api_report()["task"]["measure"] == "residual"


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            build_equation_task("u_xx = 0", {"x": [0.3, 40.1]}, "boundary: u = 1", "x = 41: u = 0"),
            'conditions.1.on: "x = 41"',
        ),
        (
            build_equation_task("u_xx = 3", {"x": [0, 2]}, "boundary: u_n = 0"),
            "the source totals 6 and the net flux is 0",
        ),
    ],
)
def test_ill_posed_task_is_rejected_before_queuing(task, message):
    with pytest.raises(InputValidationError, match=message):
        spec = validate_experiment({"kind": "train", "task": task.model_dump()})
        check_experiment(spec, {})


@pytest.mark.parametrize("spec_data", [{"kind": "train"}, {"kind": "compare", "methods": ["default"]}])
@pytest.mark.parametrize("outlier_index", [2, 7])
def test_final_error_uses_all_uploaded_points_without_decision_sets(
    run_cached_study, spec_data, outlier_index
):
    readings = [300 + 10 * index + 20 * (index == outlier_index) for index in range(11)]
    table = "x,u\n" + "\n".join(f"{index / 10},{reading}" for index, reading in enumerate(readings))
    task = build_equation_task(
        "u_xx = 0", {"x": [0, 1]}, "x = 0: u = 300", "x = 1: u = 400", reference="rod.csv"
    )
    spec = validate_experiment({**spec_data, "task": task.model_dump(), "training": SMALL_TRAINING})
    output, _ = run_cached_study(spec, {"rod.csv": table.encode()})
    assert output.runs[0]["error"] == pytest.approx(20 / math.hypot(*readings), rel=1e-3)
    for run in output.result.runs:
        assert run.accuracy.worst == pytest.approx(20, abs=0.01)
