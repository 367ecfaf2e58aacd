import pytest

from apps.engine.problems.experiment_validation import parse_experiment_toml, validate_experiment
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_file import dump_experiment, dump_experiment_toml
from apps.engine.studies.study import check_experiment, estimate_runtime

STEEL = {"name": "4140", "density": 7850, "heat_capacity": 470, "conductivity": 42}


def build_plate_data(task=None, **spec_data):
    return {"kind": "cfm", "task": {"base": "plate", **(task or {})}, **spec_data}


@pytest.mark.parametrize(
    "spec_data",
    [
        {"kind": "cfm"},
        {"kind": "reference", "task": "plate"},
        {"kind": "compare", "tasks": ["plate"], "methods": ["static", "cfm"]},
        build_plate_data(
            {"power": [200, 600], "ambient": "25 C"}, materials=[STEEL, {"name": "Copper", "power": 300}]
        ),
        build_plate_data(materials=[{"name": "Copper", "liquidus": "none"}]),
        build_plate_data(mixture={"search": True}),
        build_plate_data(mixture={"search": True, "alpha": 0.6, "base": ["uniform", "domain-informed"]}),
    ],
)
def test_plate_spec_round_trips_through_json_and_toml(spec_data):
    experiment = validate_experiment(spec_data)
    assert validate_experiment(dump_experiment(experiment)) == experiment
    assert parse_experiment_toml(dump_experiment_toml(experiment).encode()) == experiment


@pytest.mark.parametrize(
    ("spec_data", "path", "message"),
    [
        (build_plate_data({"conductivity": [100, 3]}), "task.conductivity", "reversed"),
        (build_plate_data({"density": [5000, 5000]}), "task.density", "empty"),
        (build_plate_data({"density": []}), "task.density", "[low, high]"),
        (build_plate_data({"density": [2.7, 9]}), "task.density", "unit"),
        (build_plate_data({"heat_capacity": [0, 500]}), "task.heat_capacity", "positive"),
        (build_plate_data({"power": float("nan")}), "task.power", "outside"),
        (build_plate_data({"power": True}), "task.power", "number"),
        (build_plate_data({"speed": -8}), "task.speed", "outside"),
        (build_plate_data({"radius": 0}), "task.radius", "greater"),
        (build_plate_data({"radius": 0.01}), "task.radius", "beam radii"),
        (build_plate_data({"start_y": 20}), "task.start_y", "never touches"),
        (build_plate_data({"start_x": 50}), "task.start_x", "never touches"),
        (build_plate_data({"start_x": -20, "speed": [2, 20]}), "task.start_x", "never touches"),
        (build_plate_data(materials=[{**STEEL, "conductivity": -1}]), "materials.0.conductivity", "positive"),
        (build_plate_data(materials=["Ti6Al4V"]), "materials.0", '"Ti-6Al-4V"'),
        (
            build_plate_data(materials=[{"name": "Copper", "density": None}]),
            "materials.0.density",
            "Give a value",
        ),
        (build_plate_data(materials=[]), "materials", "empty"),
        (build_plate_data(materials=[{**STEEL, "liquidus": 200}]), "materials.0.liquidus", "ambient"),
        (build_plate_data(materials=[{**STEEL, "power": 300}]), "materials.0.power", "range"),
        (build_plate_data({"conductivity": 20}, materials=[STEEL]), "materials.0.conductivity", "range"),
        (build_plate_data(mixture={"alpha": [0.5, 1.5]}), "mixture.alpha.1", "less than"),
        (build_plate_data(probes=[{"x": 10, "y": 5, "z": 7, "t": 1}]), "probes.0.z", "between"),
        (build_plate_data(probes=[{"x": 10, "y": 5, "z": 6}]), "probes.0.t", "between"),
        (build_plate_data(kind="train"), "kind", "cfm"),
        ({"kind": "cfm", "task": "burgers"}, "task", "plate"),
    ],
)
def test_validation_error_names_path_and_cause(spec_data, path, message):
    with pytest.raises(InputValidationError) as error_info:
        validate_experiment(spec_data)
    assert list(error_info.value.faults) == [path]
    assert message in error_info.value.faults[path]


@pytest.mark.parametrize(
    ("spec_data", "path", "message"),
    [
        (build_plate_data({"start_y": 12}), "task.start_y", "0.38% of the power"),
        (build_plate_data({"start_y": -0.1}, kind="reference"), "task.start_y", "from 0 to 10 mm"),
        (build_plate_data({"width": 4, "start_y": 5}), "task.start_y", "from 0 to 4 mm"),
        (build_plate_data({"start_x": 41, "speed": 0}), "task.start_x", "9.1%"),
        (build_plate_data({"start_x": 40}), "task.start_x", "x = 40 to 70 mm"),
        (build_plate_data({"start_x": 39}), "task.start_x", "3.4%"),
        (build_plate_data({"start_x": -29}), "task.start_x", "x = -29 to 1 mm"),
        (build_plate_data({"start_x": -7, "speed": [2, 10]}), "task.start_x", "At 2 mm/s"),
        (build_plate_data({"radius": 80}), "task.radius", "in mm"),
        (
            build_plate_data({"start_x": -7, "speed": [5, 10]}, materials=[{**STEEL, "speed": 2}]),
            "materials.0.speed",
            "x = -7 to -1 mm",
        ),
    ],
)
def test_check_rejects_off_plate_beam_that_schema_accepts(spec_data, path, message):
    experiment = validate_experiment(spec_data)
    with pytest.raises(InputValidationError) as error_info:
        check_experiment(experiment, {})
    assert list(error_info.value.faults) == [path]
    assert message in error_info.value.faults[path]


@pytest.mark.parametrize(
    ("task", "percentage"),
    [
        ({"start_y": 0}, "50%"),
        ({"start_y": 10, "start_x": 0, "speed": 0}, "25%"),
        ({"start_x": -6}, "80%"),
        ({"speed": 1000}, "1.2%"),
    ],
)
def test_check_reports_energy_fraction_of_partial_beam(task, percentage):
    notices = check_experiment(validate_experiment(build_plate_data(task, materials=[STEEL])), {})
    assert f" {percentage} of the scan's energy" in notices[0]


@pytest.mark.parametrize("liquidus", [None, "none", " None "])
def test_cleared_liquidus_of_built_in_alloy_round_trips(liquidus):
    experiment = validate_experiment(
        build_plate_data(materials=[{"name": "ti-6al-4v", "liquidus": liquidus}])
    )
    (material,) = validate_experiment(dump_experiment(experiment)).materials
    assert (material.liquidus, material.density) == (None, 4430)


def test_check_lists_built_in_values_of_changed_alloy():
    experiment = validate_experiment(
        build_plate_data(materials=[{**STEEL, "name": "SS 316L"}, "Inconel 718"])
    )
    (notice,) = check_experiment(experiment, {})
    assert notice == "SS 316L is changed from the built-in alloy, and keeps its liquidus 1723 K."


def test_check_suggests_duration_when_beam_exits_plate():
    spec_data = build_plate_data({"speed": [5, 13]}, materials=[STEEL])
    assert "2.69 s" in check_experiment(validate_experiment(spec_data), {})[-1]
    spec_data["task"]["duration"] = 2.69
    assert check_experiment(validate_experiment(spec_data), {}) == []


def test_check_reports_each_extrapolated_parameter():
    aluminium, copper = check_experiment(validate_experiment(build_plate_data()), {})
    assert "AlSi10Mg" in aluminium and "density and conductivity" in aluminium
    assert "Copper" in copper and "density" not in copper


def test_sweep_estimate_counts_one_generator():
    def estimate_work(alpha):
        return estimate_runtime(validate_experiment(build_plate_data(mixture={"alpha": alpha}))).work

    static, single, double, triple = (
        estimate_work(1),
        estimate_work(0.6),
        estimate_work([0.4, 0.6]),
        estimate_work([0.2, 0.4, 0.6]),
    )
    assert triple - double == pytest.approx(double - single)
    assert double - single < static < single
