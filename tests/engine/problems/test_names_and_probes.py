"""Names and formulas outside the `[task]` table: in probes, what-if, predictions and stored experiments."""

import json

import onnxruntime
import pytest
from django.core.management import call_command
from django.urls import reverse

from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.problems.parsing import parse_problem
from apps.engine.spec.base import InputValidationError
from apps.experiments.models import Experiment
from apps.gallery.exports import list_export_options
from apps.plan_builder.equations.forms import EquationForm
from apps.predictions.model_cache import load_predictor
from tests.support.experiment_specs import TINY_TRAIN_SPEC

ROD = {
    "domain": {"x": [0, "L"]},
    "constants": {"L": 0.4, "λ": [1, 2], "T₀": [3, 4], "T_∞": [5, 6], "q''": [7, 8]},
    "units": {"λ": "W/(m K)"},
    "equation": "λ u_xx = 0",
    "conditions": [{"on": "x = 0", "equation": "T₀ + T_∞"}, {"on": "x = L", "equation": "λ u_n = q″"}],
}
SETTINGS = {"λ": 1.5, "T₀": 3.5, "T_∞": 5.5, "q″": 7.5}
CANONICAL_SETTINGS = {"lambda": 1.5, "T0": 3.5, "T_inf": 5.5, "q''": 7.5}
PLAIN_ROD = {**ROD, "constants": {"L": 0.4, **SETTINGS}}


def collect_validation_errors(spec_data):
    with pytest.raises(InputValidationError) as error_info:
        validate_experiment(spec_data)
    return error_info.value.faults


@pytest.mark.parametrize(("formula", "expected"), [("L", 0.4), ("L/2", 0.2), ("0.1", 0.1), ("0.3 m", 0.3)])
def test_probe_formula_is_evaluated(formula, expected):
    spec = validate_experiment({"kind": "train", "task": PLAIN_ROD, "probes": [{"x": formula}]})
    assert spec.probes == ({"x": pytest.approx(expected)},)


@pytest.mark.django_db
def test_form_accepts_formulas_and_unicode_names_in_probes():
    probes = "x = L, " + ", ".join(f"{name} = {value}" for name, value in SETTINGS.items())
    data = {"kind": "train", "recipe": "paper", "tasks": json.dumps([ROD]), "probes": probes}
    assert EquationForm(data).build_spec().probes == ({"x": 0.4, **CANONICAL_SETTINGS},)


@pytest.mark.parametrize(
    ("probe", "path", "fragment"),
    [
        ({"x": "2 L"}, "x", "0.8 is outside"),
        ({"x": "W"}, "x", 'Unknown name "W"'),
        ({"x": "λ"}, "x", "fixed number"),
        ({"x": "3 mm"}, "x", "0.003 m"),
        ({"x": [0]}, "x", "Give a number"),
        ({"x": 0, "lambda": 1}, "lambda", "given twice"),
        ({"x": 0, "X": 1}, "X", "Its axes are x, T0, T_inf, lambda, q''."),
    ],
)
def test_invalid_probe_error_names_path(probe, path, fragment):
    errors = collect_validation_errors({"kind": "train", "task": ROD, "probes": [SETTINGS | probe]})
    assert fragment in errors[f"probes.0.{path}"]


def test_probe_is_rejected_when_value_differs_between_tasks():
    tasks = [PLAIN_ROD, {**PLAIN_ROD, "constants": {"L": 0.5, **SETTINGS}}]
    errors = collect_validation_errors(
        {"kind": "compare", "tasks": tasks, "methods": ["standard"], "probes": [{"x": "L"}]}
    )
    assert "different value in each task" in errors["probes.0"]


@pytest.mark.django_db
def test_solver_accepts_quantities_in_task_units(create_finished_experiment):
    wall = {
        "domain": {"x": [0, "40 mm"]},
        "units": {"x": "mm", "u": "°C"},
        "constants": {"T_∞": "20 °C"},
        "equation": "u_xx = 0",
        "conditions": [{"on": "x = 0", "equation": "100 °C"}, {"on": "x = 40 mm", "equation": "T_∞"}],
    }
    experiment = create_finished_experiment({"kind": "reference", "task": wall, "probes": [{"x": "10 mm"}]})
    assert experiment.outcome.runs[0]["probes"] == pytest.approx([80])


@pytest.mark.django_db
def test_unicode_range_names_work_in_all_interfaces(authenticated_client, create_finished_experiment, capsys):
    experiment = create_finished_experiment(
        {**TINY_TRAIN_SPEC, "task": ROD, "probes": [{"x": "L", **SETTINGS}]}
    )
    expected = pytest.approx(experiment.outcome.runs[0]["probes"][0], rel=1e-5)
    assert load_predictor(experiment).predict(x=0.4, **SETTINGS) == expected
    assert load_predictor(experiment).axes["lambda"].unit == "W/(m K)"
    call_command("predict", str(experiment.pk), "x=0.4", *(f"{n}={v}" for n, v in SETTINGS.items()), "--json")
    assert json.loads(capsys.readouterr().out)["values"] == [expected]
    body = {"at": {"x": 0.4, **SETTINGS}}
    response = authenticated_client.post(
        reverse("api-v1:predict", args=[experiment.pk]), body, "application/json"
    )
    assert response.json()["values"] == [expected]
    session = onnxruntime.InferenceSession(
        authenticated_client.get(reverse("predictions:onnx", args=[experiment.pk])).content
    )
    inputs = {name: [value] for name, value in {"x": 0.4, **CANONICAL_SETTINGS}.items()}
    assert session.run(None, inputs)[0][0] == expected
    assert_pages_and_exports_load(authenticated_client, experiment)

    settings = {f"set-{name}": value for name, value in CANONICAL_SETTINGS.items()}
    authenticated_client.post(reverse("predictions:metrics", args=[experiment.pk]), settings)
    reference_experiment = Experiment.objects.get(kind="reference")
    assert parse_problem(reference_experiment.spec.task) == parse_problem(
        validate_experiment({"kind": "train", "task": PLAIN_ROD}).task
    )


def assert_pages_and_exports_load(client, experiment):
    filenames = [name for option in list_export_options(experiment) for name in option.files.values()]
    urls = [
        experiment.get_absolute_url(),
        f"{reverse('plans:new')}?from={experiment.pk}",
        reverse("predictions:what-if", args=[experiment.pk]),
        reverse("predictions:metrics", args=[experiment.pk]),
        reverse("predictions:what-if-figure", args=[experiment.pk, "fields"]),
        reverse("predictions:onnx", args=[experiment.pk]),
        *(reverse("gallery:export", args=[experiment.pk, name]) for name in filenames),
    ]
    assert {url: client.get(url).status_code for url in urls} == dict.fromkeys(urls, 200)


@pytest.mark.django_db
def test_stored_experiment_loads_with_ambiguous_formulas(authenticated_client, create_finished_experiment):
    decay = {
        "domain": {"t": [0, "2*h"]},
        "constants": {"h": 0.5, "a": [1, 2]},
        "equation": "u_t = -exp(-a) t",
        "conditions": [{"on": "t = 0", "equation": "u = 1"}],
    }
    experiment = create_finished_experiment(
        {**TINY_TRAIN_SPEC, "task": decay, "probes": [{"t": 1, "a": 1.5}]}
    )
    ambiguous_keys = {"domain": {"t": [0, "2 h"]}, "equation": "u_t = -e^-a t"}
    experiment.keys["task"] |= ambiguous_keys
    experiment.save()
    experiment = Experiment.objects.get()
    assert_pages_and_exports_load(authenticated_client, experiment)
    expected = experiment.outcome.runs[0]["probes"][0]
    assert load_predictor(experiment).predict(t=1, a=1.5) == pytest.approx(expected, rel=1e-5)
    assert "Is h a unit" in collect_validation_errors(experiment.keys)["task.domain.t"]
