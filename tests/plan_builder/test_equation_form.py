"""The equation form's views."""

import io
import json
import tomllib
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from PIL import Image

from apps.engine.problems.experiment_validation import parse_experiment_toml, validate_experiment
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS, POISSON_SUITE
from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.spec.rules import SAMPLING_RULES
from apps.experiments import service
from apps.experiments.models import Experiment
from apps.plan_builder.equations.forms import EquationForm
from apps.plan_builder.equations.task_thumbnails import THUMBNAIL_DIRECTORY, render_task_thumbnail
from apps.plan_builder.examples import load_examples
from apps.plan_builder.models import SavedPlan
from apps.tasks.models import ReferenceFile, SavedTask
from tests.support.experiment_specs import TINY_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.form_data import (
    REFERENCE_CSV_BYTES,
    build_post_data,
    extract_post_data,
    parse_loaded_values,
)

LINE_TASK = {
    "domain": {"x": [0, 1]},
    "equation": "u_xx = 0",
    "conditions": [{"on": "boundary", "equation": "u = x"}],
}
FULL_SEARCH_SPEC = {
    **TINY_SEARCH_SPEC,
    "name": "All <keys>",
    "seeds": [7, 3],
    "device": "cpu",
    "race": True,
    "probes": [{"x": 0.1, "y": 1e-7}],
    "training": {"learning_rate": 1e-5, "finish": False, "optimizer": "soap"},
    "search": {
        "bank": ["r3", "uniform"],
        "weights": [0.125, 0.5],
        "sobol_warm_up": False,
        "guard_threshold": 0,
    },
}


def test_form_has_field_for_every_spec_key():
    assert {name.partition(".")[0] for name in EquationForm().fields} | {"task"} == set(
        EquationExperiment.model_fields
    )


@pytest.mark.parametrize(
    "spec_data",
    [
        FULL_SEARCH_SPEC,
        {"kind": "train", "task": LINE_TASK, "plan": ["rad", {"blend": ["rad", "r3"], "weight": 0.333}]},
        {"kind": "reference", "task": "burgers"},
    ],
)
def test_clone_preserves_every_key(authenticated_client, user, spec_data):
    original = service.submit_experiment(validate_experiment(spec_data), user)
    form = authenticated_client.get(reverse("plans:new"), {"from": original.pk}).context["form"]
    reply = authenticated_client.post(
        reverse("plans:submit"), extract_post_data(form) | {"from": original.pk}
    ).json()
    clone = original.clones.get()
    assert reply == {"url": clone.get_absolute_url()}
    assert clone.keys == original.keys


@pytest.mark.parametrize("stem", load_examples())
def test_example_round_trips_through_form(authenticated_client, stem):
    spec = parse_experiment_toml(load_examples()[stem].path.read_bytes())
    page = authenticated_client.get(reverse("plans:new"), {"example": stem})
    if isinstance(spec, EquationExperiment):
        assert EquationForm(extract_post_data(page.context["form"])).build_spec() == spec
    else:
        assert page.url.startswith(reverse("plans:new-plate"))


@pytest.mark.parametrize(
    ("name", "text", "expected_text"),
    [
        ("seeds", "1, 1", "twice"),
        ("seeds", "1, -4", "no. 2"),
        ("budget", "3", "at least 8"),
        ("training.steps", "1,000", "whole number"),
        ("training.learning_rate", "nan", "number"),
        ("training.pool", "9", "at least points (32)"),
        ("search.weights", "0,5", "greater than 0"),
        ("search.bank", "[]", "at least one rule"),
        ("tasks", '["thin-rign"]', 'Did you mean "thin-ring"'),
        ("tasks", '[{"saved": 99}]', "deleted"),
        ("tasks", "7", "list"),
        ("tasks", json.dumps([{**LINE_TASK, "equation": "u_xx = q"}]), "equation"),
        ("probes", "x = 0.5, y = 0.5\n0.5 0.5", "line 2"),
        ("probes", "x = 5, y = 0.5", "outside"),
    ],
)
def test_submit_reports_error_under_its_field(authenticated_client, name, text, expected_text):
    errors = authenticated_client.post(
        reverse("plans:submit"), build_post_data(TINY_SEARCH_SPEC, **{name: text})
    ).json()["errors"]
    assert expected_text in errors[name][0]
    assert not Experiment.objects.exists()


def test_form_ignores_hidden_fields_and_parses_lists_leniently():
    overrides = {"budget": "junk", "seeds": " 5 6;7, ", "probes": "\r\n{ x = .5, y = 1e-1 },\r\n"}
    spec = EquationForm(build_post_data(TINY_TRAIN_SPEC, **overrides)).build_spec()
    assert (spec.budget, spec.seeds, spec.probes) == (None, (5, 6, 7), ({"x": 0.5, "y": 0.1},))


def test_check_returns_plan_counts_and_recipe_defaults(authenticated_client):
    def post_check(**overrides):
        spec_data = {"kind": "search", "task": "thin-ring", "recipe": "paper"}
        return authenticated_client.post(
            reverse("plans:check"), build_post_data(spec_data, **overrides)
        ).json()

    default_reply = post_check()
    assert "8 fixed, 32 switched, 100 blended" in default_reply["summary"]
    assert (
        default_reply["defaults"]["training.width"],
        default_reply["steps"],
        len(default_reply["bank"]),
    ) == (192, 360, 8)
    assert "8 fixed, 8 switched, 24 blended" in post_check(budget="40")["summary"]
    assert "8 fixed, 32 switched, 4 blended" in post_check(**{"search.weights": "0.5"})["summary"]


def test_download_round_trips_through_load(authenticated_client):
    file = authenticated_client.post(reverse("plans:download"), build_post_data(FULL_SEARCH_SPEC)).content
    reply = authenticated_client.post(
        reverse("plans:load"), {"file": SimpleUploadedFile("a.toml", b"\xef\xbb\xbf" + file)}
    )
    assert parse_loaded_values(reply) == validate_experiment(FULL_SEARCH_SPEC)


def test_upload_is_required_inherited_and_downloaded(authenticated_client):
    form = build_post_data({"kind": "train", "task": {**LINE_TASK, "reference": "line.csv"}})
    assert "line.csv" in authenticated_client.post(reverse("plans:submit"), form).json()["errors"]["tasks"][0]
    authenticated_client.post(
        reverse("plans:submit"), form | {"uploads": SimpleUploadedFile("line (1).csv", REFERENCE_CSV_BYTES)}
    )
    reply = authenticated_client.post(reverse("plans:download"), form | {"from": Experiment.objects.get().pk})
    archive = zipfile.ZipFile(io.BytesIO(reply.content))
    assert (
        archive.read(tomllib.loads(archive.read("experiment.toml").decode())["task"]["reference"])
        == REFERENCE_CSV_BYTES
    )


def test_saved_task_is_submitted_with_its_file(authenticated_client):
    spec_data = {**LINE_TASK, "name": "Mine", "reference": "line.csv"}
    saved_task = SavedTask.objects.create(
        name="Mine", keys=spec_data, file=ReferenceFile.store_upload("line.csv", REFERENCE_CSV_BYTES)
    )
    form = authenticated_client.get(reverse("plans:new"), {"saved_task": saved_task.pk}).context["form"]
    authenticated_client.post(reverse("plans:submit"), extract_post_data(form))
    experiment = Experiment.objects.get()
    assert (experiment.tasks, experiment.read_uploads()) == (["Mine"], {"line.csv": REFERENCE_CSV_BYTES})


def test_check_returns_toml_with_equation_error(authenticated_client):
    reply = authenticated_client.post(
        reverse("plans:check"),
        build_post_data({**TINY_TRAIN_SPEC, "task": {**LINE_TASK, "equation": "u_xx = q"}}),
    ).json()
    assert "q" in reply["errors"]["tasks"][0] and "u_xx = q" in reply["file"]


def test_check_rejects_diagnostic_on_1d_task(authenticated_client):
    form = build_post_data({**TINY_TRAIN_SPEC, "task": LINE_TASK, "plan": "lock-safe"})
    assert "two axes" in authenticated_client.post(reverse("plans:check"), form).json()["errors"]["plan"][0]


def test_starter_view_queues_search(authenticated_client):
    assert (
        authenticated_client.post(reverse("plans:starter")).url
        == Experiment.objects.get(kind="search").get_absolute_url()
    )


def test_builtin_task_thumbnails_are_up_to_date():
    assert {path.stem for path in THUMBNAIL_DIRECTORY.iterdir()} == set(BUILTIN_TASKS)
    for name in POISSON_SUITE[::3]:
        files = THUMBNAIL_DIRECTORY / f"{name}.png", io.BytesIO(render_task_thumbnail(name))
        stored, rendered = (np.asarray(Image.open(file).convert("RGB"), int) for file in files)
        assert np.abs(stored - rendered).max() <= 4, name


@pytest.mark.parametrize(
    "task", ["burgers", LINE_TASK, {**LINE_TASK, "equation": "k u_xx = x", "constants": {"k": [1, 100]}}]
)
def test_preview_has_panel_for_each_stage(authenticated_client, task):
    form = build_post_data({**TINY_TRAIN_SPEC, "task": task, "plan": ["uniform", "r3", "keep", "rad"]})
    panels = authenticated_client.get(reverse("plans:preview"), form).json()["panels"]
    legends = [[trace["name"] for trace in panel["data"][1:]] for panel in panels]
    assert legends == [["32 new"], ["16 kept", "16 new"], ["32 kept"], ["32 new"]]


def test_saved_plan_is_immutable_and_deletable_only_by_owner(authenticated_client, django_user_model):
    def save_plan(name, plan):
        return authenticated_client.post(reverse("plans:save"), {"name": name, "plan": json.dumps(plan)}).text

    save_plan("Mine", ["rad", "keep"])
    assert "Choose a new name" in save_plan("Mine", ["r3", "keep"])
    assert "no points to keep" in save_plan("Other", ["keep", "rad"])
    plan = SavedPlan.objects.get()
    assert plan.keys == ["rad", "keep"]

    authenticated_client.force_login(django_user_model.objects.create_user("another"))
    assert authenticated_client.post(reverse("plans:delete", args=[plan.pk])).status_code == 403
    authenticated_client.force_login(plan.owner)
    authenticated_client.post(reverse("plans:delete", args=[plan.pk]))
    assert not SavedPlan.objects.exists()


@pytest.mark.parametrize(
    ("plan_name", "builtin_name", "expected_title"),
    [
        ("rad", "rad", "RAD (built-in)"),
        ("RAD", "rad", "RAD (built-in)"),
        ("standard", "standard", "Standard PINN (built-in)"),
        ("rad", "standard", "Standard PINN"),
    ],
)
def test_saved_plan_keeps_its_name_beside_builtin_method(
    authenticated_client, user, create_finished_experiment, plan_name, builtin_name, expected_title
):
    SavedPlan.objects.create(name=plan_name, owner=user, keys=["r3", "keep", "keep"])
    (choice,) = authenticated_client.get("/").context["method_groups"]["Saved plans"]
    values = build_post_data(
        TINY_TRAIN_SPEC, kind="compare", methods=json.dumps([builtin_name, choice.entry])
    )
    authenticated_client.post(reverse("plans:submit"), values)
    result = create_finished_experiment(Experiment.objects.get().keys).outcome.result
    assert [method.title for method in result.methods] == [expected_title, plan_name]


def test_page_lists_rule_registered_after_first_request(authenticated_client, monkeypatch):
    assert "Toy rule" not in authenticated_client.get("/").text
    monkeypatch.setitem(SAMPLING_RULES, "toy", replace(SAMPLING_RULES["rad"], title="Toy rule"))
    assert authenticated_client.get("/").text.count("Toy rule") == 3  # Palette, methods and rule bank.
