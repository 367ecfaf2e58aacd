import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.engine.laser.recipes import PlateTrainingConfig
from apps.engine.problems.experiment_validation import parse_experiment_toml, validate_experiment
from apps.engine.spec.experiment_file import dump_experiment_toml
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.experiments import service
from apps.experiments.models import Experiment
from apps.plan_builder.plate.forms import PlateForm
from tests.support.form_data import FormControlParser
from tests.support.plate_specs import MARKUP_ALLOY_NAME, decode_typed_array

PAGE_URL = "/thermal/new/"
NON_DEFAULT_SPEC = {
    "kind": "cfm",
    "name": 'A "name" <i>',
    "recipe": "paper",
    "seeds": [3, 5],
    "device": "cpu",
    "replicate": 7,
    "budget_scale": 2.5e-5,
    "probes": [{"x": 1.5, "y": 1e-05, "z": 2, "t": 0.1}],
    "training": {"width": 12, "optimizer": "adam", "learning_rate": 1e-05, "precision": "float64"},
    "task": {
        "base": "plate",
        **{"length": 30.25, "width": 8, "thickness": 4, "duration": 1 / 3, "power": [100, 300], "speed": 0},
        **{"absorptivity": 0.35, "radius": 0.7, "start_x": 0, "start_y": 0, "ambient": "25 C"},
        **{"convection": 0, "emissivity": 0, "density": 8000, "conductivity": [5, 50]},
    },
    "materials": [
        {"name": "SS 316L", "liquidus": 1700, "power": 150},
        {"name": MARKUP_ALLOY_NAME, "density": 8000, "heat_capacity": 470.5, "conductivity": 42},
    ],
    "mixture": {
        "alpha": [0, 0.35],
        "base": ["domain-informed", "uniform"],
        "search": True,
        "required_gain": 0,
    },
}
COMPARISON_SPEC = {
    "kind": "compare",
    "task": "plate",
    "methods": ["n-pinn", "static"],
    "mixture": {"base": "uniform"},
}


@pytest.fixture
def default_values(authenticated_client):
    return FormControlParser(authenticated_client.get(PAGE_URL)).values


@pytest.fixture
def post_form(authenticated_client):
    return lambda action, values: authenticated_client.post(f"{PAGE_URL}{action}/", values)


def test_submit_queues_default_spec_for_unedited_form(post_form, default_values):
    reply = post_form("submit", default_values).json()
    experiment = Experiment.objects.get()
    assert reply == {"url": experiment.get_absolute_url()}
    assert experiment.spec == validate_experiment({"kind": "cfm", "task": "plate"})


def test_form_has_field_for_every_spec_key():
    spec_data = validate_experiment(NON_DEFAULT_SPEC).model_dump(mode="json")
    paths = {f"{table}.{key}" for table in ("task", "mixture") for key in spec_data[table]} - {"task.base"}
    paths |= set(PlateExperiment.model_fields) - {"task", "mixture", "training"}
    assert paths <= set(PlateForm().fields)


@pytest.mark.parametrize(
    "spec_data", [NON_DEFAULT_SPEC, COMPARISON_SPEC, {"kind": "reference", "task": "plate"}]
)
def test_clone_and_loaded_file_preserve_every_key(authenticated_client, post_form, user, spec_data):
    spec = validate_experiment(spec_data)
    source = service.submit_experiment(spec, user)
    file = SimpleUploadedFile("plate.toml", dump_experiment_toml(spec).encode())
    loaded_url = authenticated_client.post("/plans/load/", {"file": file}).json()["url"]
    pages = authenticated_client.get(PAGE_URL, {"from": source.pk}), authenticated_client.get(loaded_url)
    assert all(MARKUP_ALLOY_NAME not in page.text for page in pages)
    cloned_values, linked_values = (FormControlParser(page).values for page in pages)
    for values in (cloned_values, linked_values, post_form("load", {"file": file.open()}).json()["values"]):
        assert parse_experiment_toml(post_form("download", values).content) == spec
    post_form("submit", cloned_values)
    assert source.clones.get().keys == source.keys


@pytest.mark.parametrize(
    ("changes", "field_name", "expected_text"),
    [
        ({"task.density_low": "9000", "task.density_high": "4000"}, "task.density", "reversed"),
        ({"task.conductivity_low": "7", "task.conductivity_high": "7"}, "task.conductivity", "empty"),
        ({"task.heat_capacity_low": "", "task.heat_capacity_high": ""}, "task.heat_capacity", "Give a value"),
        ({"task.power_low": "-5"}, "task.power", "positive"),
        ({"task.speed_low": "1,5"}, "task.speed", "number"),
        ({"task.start_y": "50"}, "task.start_y", "never touches"),
        ({"task.start_y": "12"}, "task.start_y", "off the plate"),
        ({"task.absorptivity": ""}, "task.absorptivity", "Give a value"),
        ({"task.ambient": ""}, "task.ambient", "Give a value"),
        ({"mixture.alpha": "0.5, 1.5"}, "mixture.alpha", "no. 2"),
        ({"mixture.base": []}, "mixture.base", "at least one"),
        ({"kind": "compare", "methods": []}, "methods", "at least one"),
        ({"probes": "x = 99, y = 1, z = 1, t = 1"}, "probes", "between 0 and 40"),
    ],
)
def test_submit_reports_error_under_its_field(post_form, default_values, changes, field_name, expected_text):
    errors = post_form("submit", default_values | changes).json()["errors"]
    assert list(errors) == [field_name]
    assert expected_text in errors[field_name][0]
    assert not Experiment.objects.exists()


def test_cleared_liquidus_cell_is_stored_as_no_liquidus(post_form, default_values):
    default_values["materials.liquidus"][0] = ""
    post_form("submit", default_values)
    materials = Experiment.objects.get().spec.materials
    assert [material.liquidus for material in materials[:2]] == [None, 1609]


@pytest.mark.parametrize("name", ["density", "heat_capacity", "conductivity"])
def test_cleared_property_cell_of_built_in_alloy_is_rejected(post_form, default_values, name):
    default_values[f"materials.{name}"][1] = " "
    errors = post_form("submit", default_values).json()["errors"]
    assert errors == {f"materials.{name}[1]": ["Give a value."], "materials": ["Correct the marked values."]}
    assert not Experiment.objects.exists()


def test_cell_errors_are_indexed_by_table_row_including_blank_rows(post_form, default_values):
    for name in default_values:
        if name.startswith("materials."):
            default_values[name][0] = ""
    default_values["materials.conductivity"][2] = "0"
    default_values["materials.name"][5] = "Incomplete"
    errors = post_form("submit", default_values).json()["errors"]
    assert "positive" in errors.pop("materials.conductivity[2]")[0]
    missing_cells = {f"materials.{name}[5]" for name in ("density", "heat_capacity", "conductivity")}
    assert set(errors) == {"materials", *missing_cells}


@pytest.mark.parametrize("content", [b"kind = ", b'kind = "cfm"\nalpa = 1'])
def test_load_returns_only_errors_for_invalid_file(post_form, content):
    assert list(post_form("load", {"file": SimpleUploadedFile("x.toml", content)}).json()) == ["errors"]


def test_apply_returns_every_control_of_changed_fields_only(post_form):
    text = dump_experiment_toml(validate_experiment(NON_DEFAULT_SPEC))
    edited_text = text.replace("470.5", "480").replace("300", "350")
    values = post_form("apply", {"original_text": text, "edited_text": edited_text}).json()["values"]
    assert (values.pop("task.power_low"), values.pop("task.power_high")) == (["100"], ["350"])
    assert values["materials.heat_capacity"] == ["500", "480"]
    assert values["materials.name"] == ["SS 316L", MARKUP_ALLOY_NAME]
    assert all(name.startswith("materials.") for name in values)


@pytest.mark.parametrize("seeds", ["29", "invalid"])
def test_check_suggests_shorter_duration_if_beam_exits_plate(post_form, default_values, seeds):
    values = default_values | {"task.speed_low": "5", "task.speed_high": "15", "seeds": seeds}
    reply = post_form("review", values).json()
    assert "Shorten the scan to 2.333 s" in reply["beam_exit_notice"]
    assert ("Estimated time" in reply.get("summary", "")) == (seeds == "29")
    assert post_form("review", values | {"task.duration": "2.333"}).json()["beam_exit_notice"] == ""


@pytest.mark.parametrize("recipe", ["accurate", "paper"])
def test_check_returns_defaults_that_leave_training_unchanged(post_form, default_values, recipe):
    values = default_values | {"recipe": recipe}
    defaults = post_form("review", values).json()["defaults"]
    overrides = {name: value for name, value in defaults.items() if name in PlateForm().fields}
    specs = [
        parse_experiment_toml(post_form("download", values | extra).content) for extra in ({}, overrides)
    ]
    assert specs[1].training.steps
    assert (
        PlateTrainingConfig(specs[0]).final_setup.training
        == PlateTrainingConfig(specs[1]).final_setup.training
    )


def test_preview_figures_use_form_values(authenticated_client, default_values):
    def get_panels(figure_name, **changes):
        return authenticated_client.get(f"{PAGE_URL}{figure_name}/", default_values | changes).json()[
            "panels"
        ]

    def get_median_x(step):
        top_panel, _ = get_panels("base", step=step)
        return sorted(decode_typed_array(top_panel["data"][0]["x"]))[300]

    assert get_median_x(5) < 13 < 22 < get_median_x(28)
    out_of_range_indices = [
        [index for index, symbol in enumerate(panel["data"][0]["marker"]["symbol"]) if symbol == "diamond"]
        for panel in get_panels("alloys")
    ]
    assert out_of_range_indices == [[3], [], [3, 4]]
    assert not get_panels("base", **{"task.length": "x"})
