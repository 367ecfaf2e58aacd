"""Selecting the form by a spec's task family."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.experiment_file import dump_experiment_toml
from apps.experiments import service
from apps.experiments.models import Experiment
from apps.plan_builder.form_registry import SPEC_FORMS
from tests.support.experiment_specs import LINEAR_1D_TASK, TINY_TRAIN_SPEC
from tests.support.form_data import REFERENCE_CSV_BYTES, FormControlParser, build_post_data

PLATE_TOML = 'kind = "cfm"\ntask = "plate"'
MISSING_FORM_MESSAGE = 'No form edits tasks of family "plate"'


def test_page_redirects_to_form_of_cloned_family(authenticated_client, user):
    source = service.submit_experiment(validate_experiment(TINY_TRAIN_SPEC), user)
    assert authenticated_client.get("/thermal/new/", {"from": source.pk}).url == f"/?from={source.pk}"


def test_equation_file_loaded_on_plate_form_keeps_its_reference_data(authenticated_client):
    spec = validate_experiment({"kind": "train", "task": {**LINEAR_1D_TASK, "reference": "line.csv"}})
    files = {
        "file": SimpleUploadedFile("a.toml", dump_experiment_toml(spec).encode()),
        "uploads": SimpleUploadedFile("line.csv", REFERENCE_CSV_BYTES),
    }
    url = authenticated_client.post("/thermal/new/load/", files).json()["url"]
    authenticated_client.post("/plans/submit/", FormControlParser(authenticated_client.get(url)).values)
    experiment = Experiment.objects.get()
    assert (experiment.spec, experiment.read_uploads()) == (spec, {"line.csv": REFERENCE_CSV_BYTES})


def test_form_rejects_spec_of_another_family(authenticated_client):
    values = build_post_data({"kind": "reference", "task": "heat"}, tasks='["plate"]')
    errors = authenticated_client.post(reverse("plans:submit"), values).json()["errors"]
    assert errors == {"__all__": ['This form edits tasks of family "equation", not "plate".']}


def test_clone_shows_message_for_family_without_form(authenticated_client, user, monkeypatch):
    source = service.submit_experiment(validate_experiment({"kind": "cfm", "task": "plate"}), user)
    monkeypatch.delitem(SPEC_FORMS, "plate")
    context = authenticated_client.get("/", {"from": source.pk}).context
    assert MISSING_FORM_MESSAGE in str(*context["messages"])
    assert context["source"] is None


@pytest.mark.parametrize("view_name", ["plans:load", "plans:apply"])
def test_file_views_return_error_for_family_without_form(authenticated_client, monkeypatch, view_name):
    monkeypatch.delitem(SPEC_FORMS, "plate")
    values = {"file": SimpleUploadedFile("a.toml", PLATE_TOML.encode()), "edited_text": PLATE_TOML}
    errors = authenticated_client.post(reverse(view_name), values).json()["errors"]
    assert MISSING_FORM_MESSAGE in errors["__all__"][0]
