"""Errors refer only to visible fields, and by label instead of by spec key."""

import re

import pytest
from django.urls import reverse

from apps.experiments.models import Experiment
from apps.plan_builder.equations.forms import EquationForm
from apps.plan_builder.plate.forms import PlateForm
from tests.support.experiment_specs import TINY_SEARCH_SPEC
from tests.support.form_data import FormControlParser, build_post_data

pytestmark = pytest.mark.django_db
PLATE_URL = "/thermal/new/"
SPEC_KEY_PATTERN = re.compile(r"\b(?:task|training|search|mixture|materials)\.[a-z_0-9]+", re.IGNORECASE)


@pytest.fixture
def plate_fields(authenticated_client):
    return FormControlParser(authenticated_client.get(PLATE_URL)).values


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [
        ("reference", "seeds", "junk"),
        ("reference", "seeds", "1, 1"),
        ("reference", "recipe", ""),
        ("reference", "training.width", "-1"),
        ("compare", "replicate", "junk"),
        ("train", "search.bank", "[]"),
    ],
)
def test_equation_form_ignores_invalid_hidden_field(authenticated_client, kind, name, text):
    reply = authenticated_client.post(
        reverse("plans:submit"), build_post_data(TINY_SEARCH_SPEC, kind=kind) | {name: text}
    ).json()
    assert reply == {"url": Experiment.objects.get(kind=kind).get_absolute_url()}


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [
        ("reference", "seeds", "junk"),
        ("reference", "budget_scale", "0"),
        ("reference", "mixture.base", []),
        ("reference", "training.width", "junk"),
        ("cfm", "mixture.required_gain", "5"),
        ("compare", "mixture.required_gain", "junk"),
        ("cfm", "replicate", "3"),
    ],
)
def test_plate_form_ignores_invalid_hidden_field(authenticated_client, plate_fields, kind, name, text):
    authenticated_client.post(f"{PLATE_URL}submit/", plate_fields | {"kind": kind, name: text})
    assert Experiment.objects.get().kind == kind


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"task.density_low": "8000", "task.density_high": ""}, "Make “Density” a range"),
        ({"task.heat_capacity_low": "500", "task.heat_capacity_high": ""}, "Make “Heat capacity” a range"),
        ({"materials.power": ["100"]}, "Make “Power” a range"),
        ({"probes": "x = 99, y = 1, z = 1, t = 1"}, "no. 1, x: Give x between"),
    ],
)
def test_plate_errors_refer_to_fields_by_label(authenticated_client, plate_fields, changes, expected_text):
    errors = authenticated_client.post(f"{PLATE_URL}submit/", plate_fields | changes).json()["errors"]
    text = " ".join(message for messages in errors.values() for message in messages)
    assert expected_text in text
    assert not SPEC_KEY_PATTERN.findall(text)


@pytest.mark.parametrize("form_class", [EquationForm, PlateForm])
def test_labels_and_help_texts_contain_no_spec_key(form_class):
    texts = [f"{field.label} {field.help_text}" for field in form_class()]
    assert [text for text in texts if SPEC_KEY_PATTERN.search(text) or re.search(r"[a-z]_[a-z]", text)] == []
