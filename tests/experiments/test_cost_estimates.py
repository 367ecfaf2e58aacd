"""The estimate before an experiment runs, its confirmation, and the time left while it runs."""

import json
from itertools import pairwise

import pytest
import tomli_w
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from playwright.sync_api import expect

from apps.engine.problems.experiment_validation import validate_experiment
from apps.experiments.models import Experiment
from apps.experiments.progress import forecast_runtime
from apps.plan_builder.equations import cost_estimate
from tests.support.deployment import LocalDeployment
from tests.support.experiment_specs import LINEAR_1D_TASK, TINY_TRAIN_SPEC
from workers.remaining_time import RemainingTimeEstimator

URL = "/api/experiments"
LONG_SEARCH_SPEC = {"kind": "search", "task": "thin-ring", "training": {"steps": 2_000_000, "width": 512}}
LONG_PLATE_SPEC = {"kind": "cfm", "task": "plate", "training": {"steps": 2_000_000, "width": 512}}


def post_json(client, spec_data, query=""):
    return client.post(URL + query, spec_data, content_type="application/json")


def post_file(client, spec_data, query=""):
    file = SimpleUploadedFile("experiment.toml", tomli_w.dumps(spec_data).encode())
    return client.post(f"{URL}/from-file{query}", {"file": file})


def test_api_response_includes_estimate(authenticated_client):
    body = post_json(authenticated_client, TINY_TRAIN_SPEC).json()
    assert 0 < body["estimated_seconds"] <= body["estimated_core_seconds"] < 5


@pytest.mark.parametrize("post", [post_json, post_file])
@pytest.mark.parametrize("spec_data", [LONG_SEARCH_SPEC, LONG_PLATE_SPEC])
def test_api_requires_confirmation_above_24_hour_estimate(authenticated_client, post, spec_data):
    for query in ("", "?confirm=false"):
        rejected = post(authenticated_client, spec_data, query)
        assert rejected.status_code == 422 and "?confirm=true" in rejected.json()["faults"]["confirm"]
    assert not Experiment.objects.exists()
    accepted = post(authenticated_client, spec_data, "?confirm=true")
    assert accepted.status_code == 201
    assert accepted.json()["estimated_seconds"] == rejected.json()["estimated_seconds"] > 86_400


def test_estimate_of_a_wide_network_includes_soaps_preconditioner(db):
    def estimate_work(optimizer):
        training = {"width": 1024, "optimizer": optimizer}
        return forecast_runtime(
            validate_experiment({"kind": "train", "task": "thin-ring", "training": training})
        ).core_seconds

    assert estimate_work("soap") > 2 * estimate_work("adam")


def test_run_command_requires_confirmation_above_24_hour_estimate(tmp_path):
    (tmp_path / "long.toml").write_text(tomli_w.dumps(LONG_SEARCH_SPEC))
    result = LocalDeployment(tmp_path).run_command("run", "long.toml", "--json", "--cores", 1)
    assert result.returncode == 2
    assert "Add --confirm" in json.loads(result.stdout)["faults"]["confirm"]


@pytest.mark.parametrize("page_name", ["plans:new", "plans:new-plate"])
def test_form_requires_confirmation_above_24_hour_estimate(page, live_server, page_name):
    page.goto(live_server.url + reverse(page_name))
    expect(page.locator("#estimate")).to_be_visible()
    expect(page.locator("[name=confirm]")).to_have_count(0)
    page.locator("details:has([name='training.steps']) > summary").click()
    page.fill("[name='training.width']", "512")
    page.fill("[name='training.steps']", "2000000")
    expect(page.locator("#estimate")).to_contain_text("days")
    page.click("#run")
    message = page.get_by_text("Over a day needs confirming").first
    expect(message).to_be_visible()
    page.check("[name=confirm]")
    expect(message).to_be_visible()
    page.click("#run")
    expect(page.locator("#status")).to_have_text("Queued")


@pytest.mark.parametrize(
    ("tasks", "methods", "seeds", "expected_count"),
    [
        (["thin-ring", LINEAR_1D_TASK], ["standard", "router"], [1], 3),
        (["thin-ring", LINEAR_1D_TASK], ["lock-safe", "type-guided", "rad"], [1, 2], 8),
        ([LINEAR_1D_TASK], ["router", "standard", "rad"], [1, 2, 3], 6),
        (["thin-ring", LINEAR_1D_TASK], [{"label": "mine", "plan": "lock-safe"}, "standard"], [1], 3),
    ],
)
def test_run_count_excludes_inapplicable_methods(tasks, methods, seeds, expected_count):
    spec = validate_experiment({"kind": "compare", "tasks": tasks, "methods": methods, "seeds": seeds})
    assert cost_estimate.compute_experiment_size(spec)["run_count"] == expected_count


def simulate_countdown(unit_seconds, unit_cost, unit_count):
    """Return `seconds_left` at 0.5 s intervals, for units that each take `unit_seconds` on one core."""
    total_work = unit_cost * unit_count
    estimator, readings = RemainingTimeEstimator(initial_seconds=total_work), []
    for tick in range(int(2 * unit_seconds * unit_count)):
        performed_work = unit_cost * (tick / 2 // unit_seconds)
        seconds_left = estimator.estimate_remaining_seconds(
            run_seconds=tick / 2,
            performed_work=performed_work,
            remaining_work=total_work - performed_work,
            total_work=total_work,
            stage="Training",
        )
        readings.append(seconds_left)
    return readings


@pytest.mark.parametrize(("unit_seconds", "unit_cost"), [(6, 6), (8, 6), (3, 6), (0.5, 0.4)])
def test_remaining_time_is_non_increasing_within_stage(unit_seconds, unit_cost):
    readings = simulate_countdown(unit_seconds, unit_cost, unit_count=20)
    assert all(later <= earlier for earlier, later in pairwise(readings))
    assert readings[len(readings) // 2] == pytest.approx(10 * unit_seconds, rel=0.2)


def test_remaining_time_is_revised_once_after_underestimate():
    readings = simulate_countdown(unit_seconds=30, unit_cost=6, unit_count=20)
    assert sum(later > earlier for earlier, later in pairwise(readings)) <= 2
    assert readings[len(readings) // 2] == pytest.approx(300, rel=0.2)


def test_remaining_time_is_none_after_unit_exceeds_estimate():
    readings = simulate_countdown(unit_seconds=100, unit_cost=20, unit_count=1)
    assert readings[20] == 10 and readings[-1] is None
