import re

import pytest
import tomli_w
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from apps.accounts.models import Token
from apps.engine.execution.records import ArrayRecord
from apps.engine.problems.experiment_validation import parse_experiment_toml
from apps.experiments.models import Experiment
from tests.support.experiment_specs import LINEAR_1D_TASK, TINY_TRAIN_SPEC

EXPERIMENTS_URL = "/api/experiments"


def create_token_client(user):
    secret = Token(owner=user, name="test").issue_secret()
    return Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {secret}"})


@pytest.fixture
def token_client(user):
    return create_token_client(user)


def submit_spec(client, spec_data=TINY_TRAIN_SPEC):
    return client.post(EXPERIMENTS_URL, spec_data, content_type="application/json")


def test_submit_get_cancel_and_retry(token_client, user):
    response = submit_spec(token_client)
    assert response.status_code == 201
    created = response.json()
    assert (created["status"], created["owner"], created["tasks"]) == ("queued", user.username, ["thin-ring"])
    assert (
        token_client.get(f"{EXPERIMENTS_URL}/{created['id']}").json()["progress"]["activity"]
        == "Waiting for a worker to start"
    )
    assert token_client.get(f"{EXPERIMENTS_URL}/{created['id']}/report").status_code == 409
    assert token_client.post(f"{EXPERIMENTS_URL}/{created['id']}/retry").status_code == 409
    assert token_client.post(f"{EXPERIMENTS_URL}/{created['id']}/cancel").json()["status"] == "cancelled"
    assert token_client.post(f"{EXPERIMENTS_URL}/{created['id']}/cancel").status_code == 409
    assert token_client.post(f"{EXPERIMENTS_URL}/{created['id']}/retry").json()["status"] == "queued"


@pytest.mark.parametrize(
    ("overrides", "field"),
    [
        ({"task": "thin-rign"}, "task"),
        ({"seed": 3}, "seed"),
        ({"training": {"steps": -1}}, "training.steps"),
        ({"name": "a\0b"}, "name"),
        ({"task": {**LINEAR_1D_TASK, "name": "a\0b"}}, "task.name"),
        ({"task": {**LINEAR_1D_TASK, "reference": "/etc/hostname"}}, "task.reference"),
    ],
)
def test_invalid_spec_returns_422_with_field_path(token_client, overrides, field):
    response = submit_spec(token_client, {**TINY_TRAIN_SPEC, **overrides})
    assert (response.status_code, list(response.json()["faults"])) == (422, [field])
    assert not Experiment.objects.exists()


@pytest.mark.parametrize("body", ["[1]", "{", "", "null", '{"kind": "train", "seeds": [NaN]}'])
def test_malformed_body_is_rejected(token_client, body):
    assert submit_spec(token_client, body).status_code in (400, 422)


def test_submit_file_stores_reference_upload(token_client):
    spec_data = {**TINY_TRAIN_SPEC, "task": {**LINEAR_1D_TASK, "reference": "data/line.csv"}}
    data = "x,u\n" + "".join(f"{index / 99},{index / 99}\n" for index in range(100))
    files = {
        "file": SimpleUploadedFile("line.toml", tomli_w.dumps(spec_data).encode()),
        "references": [SimpleUploadedFile("line.csv", data.encode())],
    }
    assert token_client.post(f"{EXPERIMENTS_URL}/from-file", files).status_code == 201
    assert Experiment.objects.get().read_uploads() == {"data/line.csv": data.encode()}


def test_finished_experiment_downloads(token_client, create_finished_experiment):
    experiment = create_finished_experiment(TINY_TRAIN_SPEC)
    detail = token_client.get(f"{EXPERIMENTS_URL}/{experiment.pk}").json()
    assert detail["runs"][0]["error"] == detail["error"] == experiment.error
    assert detail["versions"]["torch"] and detail["device"] == "cpu"
    assert (
        token_client.get(f"{EXPERIMENTS_URL}/{experiment.pk}/report").json()
        == experiment.outcome.result.to_api_report()
    )
    assert (
        parse_experiment_toml(token_client.get(f"{EXPERIMENTS_URL}/{experiment.pk}/experiment.toml").content)
        == experiment.spec
    )
    model = next(name for name in detail["files"] if name.startswith("model-"))
    assert (
        ArrayRecord.from_bytes(token_client.get(f"{EXPERIMENTS_URL}/{experiment.pk}/files/{model}").content)
        .arrays["weights"]
        .size
    )
    assert token_client.get(f"{EXPERIMENTS_URL}/{experiment.pk}/files/../../../secret-key").status_code == 404
    options = token_client.get(f"{EXPERIMENTS_URL}/{experiment.pk}/exports").json()
    table = next(option["files"]["CSV"] for option in options if option["group"] == "Tables")
    assert token_client.get(f"{EXPERIMENTS_URL}/{experiment.pk}/exports/{table}")["Content-Type"].startswith(
        "text/csv"
    )


def test_list_filters_and_paginates(token_client, django_assert_max_num_queries):
    ids = [
        submit_spec(token_client, {**TINY_TRAIN_SPEC, "task": task}).json()["id"]
        for task in ["thin-ring", "edge-strip"] * 3
    ]
    with django_assert_max_num_queries(5):
        listing = token_client.get(EXPERIMENTS_URL, {"task": "edge-strip", "limit": 2, "offset": 1}).json()
    assert (listing["count"], [item["id"] for item in listing["items"]]) == (3, [ids[3], ids[1]])
    assert token_client.get(EXPERIMENTS_URL, {"status": "done"}).json()["count"] == 0
    assert list(token_client.get(EXPERIMENTS_URL, {"status": "finished"}).json()["faults"]) == ["status"]
    assert list(token_client.get(EXPERIMENTS_URL, {"tag": "a\0"}).json()["faults"]) == ["tag"]


def test_non_owner_has_read_only_access(token_client, django_user_model):
    path = f"{EXPERIMENTS_URL}/{submit_spec(token_client).json()['id']}"
    reviewer = create_token_client(django_user_model.objects.create_user("reviewer", is_staff=True))
    assert reviewer.get(path).status_code == 200
    assert [reviewer.post(f"{path}/{action}").status_code for action in ("cancel", "retry")] == [403, 403]
    administrator = create_token_client(django_user_model.objects.create_superuser("administrator"))
    assert administrator.post(f"{path}/cancel").status_code == 200


def test_every_operation_requires_authentication(authenticated_client):
    anonymous_clients = [
        Client(enforce_csrf_checks=True, headers=headers)
        for headers in ({}, {"Authorization": "Bearer wrong"})
    ]
    paths = authenticated_client.get("/api/openapi.json").json()["paths"]
    assert len(paths) >= 8
    for path, methods in paths.items():
        for method in methods:
            for anonymous_client in anonymous_clients:
                assert anonymous_client.generic(method.upper(), re.sub("{.*?}", "1", path)).status_code == 401
    assert anonymous_clients[0].get("/api/docs").status_code == 302


def test_docs_list_every_operation(authenticated_client):
    paths = authenticated_client.get("/api/openapi.json").json()["paths"]
    operations = {
        f"{method.upper()} {re.sub('{(.*?)}', lambda name: name[1].upper(), path).removeprefix('/api')}"
        for path, methods in paths.items()
        for method in methods
    }
    docs = (settings.ASSETS_DIRECTORY / "docs/api.md").read_text()
    assert set(re.findall(r"`((?:GET|POST|DELETE) /.*?)`", docs)) == operations


def test_oversized_body_returns_400_with_message(token_client):
    response = submit_spec(token_client, {**TINY_TRAIN_SPEC, "name": "x" * 3_000_000})
    assert response.status_code == 400 and "at most" in response.json()["detail"]


def test_session_post_requires_csrf_token(user):
    session_client = Client(enforce_csrf_checks=True)
    session_client.force_login(user)
    assert session_client.get(EXPERIMENTS_URL).status_code == 200
    assert submit_spec(session_client).status_code == 403


def test_token_is_invalid_after_revocation_or_suspension(user, authenticated_client, django_user_model):
    first, second = create_token_client(user), create_token_client(user)
    foreign_token = Token(owner=django_user_model.objects.create_user("other"), name="theirs")
    foreign_token.issue_secret()
    assert authenticated_client.post(f"/api/tokens/{foreign_token.pk}/revoke/").status_code == 404
    authenticated_client.post(f"/api/tokens/{user.tokens.earliest('pk').pk}/revoke/")
    assert (first.get(EXPERIMENTS_URL).status_code, second.get(EXPERIMENTS_URL).status_code) == (401, 200)
    user.is_active = False
    user.save()
    assert second.get(EXPERIMENTS_URL).status_code == 401


def test_health_is_public_and_degraded_without_workers(client, db):
    response = client.get("/health")
    assert (response.status_code, response.json()["status"], response.json()["workers"]) == (
        200,
        "degraded",
        0,
    )
