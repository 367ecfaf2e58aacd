"""A long list of validation errors is shown as its first entries and a count."""

import json

import pytest
import tomli_w
from django.core.management import call_command
from django.urls import reverse

from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.base import InputValidationError
from apps.plan_builder.equations.forms import EquationForm

HEAT = {"kind": "train", "task": "heat"}
INVALID_PROBES = {**HEAT, "probes": [{"x": 2, "t": 0}] * 10_000}
OMITTED_COUNT_MESSAGE = "9,990 more errors are not listed."


@pytest.mark.parametrize(
    "spec_data",
    [
        INVALID_PROBES,
        {**HEAT, "probes": [{"x": True, "t": 0}] * 10_000},
        {"kind": "cfm", "probes": [{"x": -1, "y": 0, "z": 0, "t": 0}] * 10_000},
        {**HEAT, "task": {f"k{index}": 1 for index in range(10_000)}},
    ],
    ids=["outside", "wrong-type", "plate", "unknown-keys"],
)
def test_error_list_is_truncated_with_count(spec_data):
    with pytest.raises(InputValidationError) as error_info:
        validate_experiment(spec_data)
    assert len(error_info.value.faults) == 11
    assert str(error_info.value).endswith(OMITTED_COUNT_MESSAGE)


def test_truncation_keeps_other_keys_and_shortens_paths():
    error = InputValidationError(
        {f"probes.{index}": "Bad." for index in range(100)} | {"s" * 10**6: "Unknown."}
    )
    assert len(str(error)) < 1000
    assert list(error.faults.values())[-2:] == ["Unknown.", "91 more errors are not listed."]
    assert InputValidationError(error.faults).faults == error.faults


@pytest.mark.django_db
def test_cli_and_api_report_omitted_error_count(authenticated_client, tmp_path, capsys):
    path = tmp_path / "invalid.toml"
    path.write_text(tomli_w.dumps(INVALID_PROBES))
    with pytest.raises(SystemExit):
        call_command("run", path, "--json")
    output = capsys.readouterr()
    response = authenticated_client.post("/api/experiments", INVALID_PROBES, "application/json")
    for text in (output.out, output.err, response.text):
        assert OMITTED_COUNT_MESSAGE in text
        assert len(text) < 2000


@pytest.mark.django_db
@pytest.mark.parametrize("line", ["x = 2, t = 0", "0.5 0.5"])
def test_experiment_form_reports_omitted_error_count(line):
    data = {"kind": "train", "recipe": "paper", "tasks": json.dumps(["heat"]), "probes": f"{line}\n" * 10_000}
    form = EquationForm(data)
    assert form.build_spec() is None
    assert list(form.errors["probes"])[10:] == [OMITTED_COUNT_MESSAGE]


@pytest.mark.django_db
def test_task_editor_reports_omitted_error_count(authenticated_client):
    response = authenticated_client.post(reverse("problems:preview"), {"constants": "k 5\n" * 10_000})
    assert response.text.count("as name = value") == 10
    assert OMITTED_COUNT_MESSAGE in response.text
