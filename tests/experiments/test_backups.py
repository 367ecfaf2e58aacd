"""Backup and restore between SQLite, PostgreSQL and S3, and of the released data."""

import html
import json
import re
import sqlite3
import stat
from contextlib import closing
from zipfile import ZipFile

import boto3
import pytest
from django.conf import settings
from django.core.management import CommandError, call_command
from moto.server import ThreadedMotoServer

from tests.support.deployment import ADMIN_PASSWORD, LocalDeployment, wait_until
from tests.support.experiment_specs import TINY_TRAIN_SPEC
from tests.support.released_data import (
    DATA_DIRECTORY_ARCHIVE,
    assert_experiments_load,
    assert_released_data_loads,
    extract_released_data,
)


@pytest.fixture
def bucket(caplog):
    """Start Moto's S3 server on loopback. Yield its environment variables and an object counter."""
    caplog.set_level("WARNING", "werkzeug")
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    credentials = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = boto3.client("s3", "us-east-1", endpoint_url=url, **credentials)
    client.create_bucket(Bucket="lab")
    variables = {
        "PINNWEB_STORAGE": "s3://lab/pinnweb",
        "AWS_ENDPOINT_URL": url,
        "AWS_EC2_METADATA_DISABLED": "true",
        **{name.upper(): value for name, value in credentials.items()},
    }
    yield variables, lambda prefix: client.list_objects_v2(Bucket="lab", Prefix=prefix)["KeyCount"]
    server.stop()


def sign_in(deployment):
    deployment.post_form(f"{deployment.url}/accounts/sign-in/", username="admin", password=ADMIN_PASSWORD)
    deployment.create_api_token()


def test_released_data_directory_opens_with_its_broker_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "broker.sqlite3")) as broker_database:
        broker_database.execute("CREATE TABLE kombu_message (id INTEGER PRIMARY KEY, payload TEXT)")
    with LocalDeployment(extract_released_data(tmp_path)) as deployment:
        deployment.start_server("--no-worker")
        sign_in(deployment)
        assert_released_data_loads(deployment)
        assert 'class="headline"' in deployment.web_session.get(f"{deployment.url}/gallery/").text


def test_release_backup_restores_with_valid_seals_and_equal_predictions(tmp_path):
    backup = DATA_DIRECTORY_ARCHIVE.with_name("backup-1.zip")
    expected = json.loads(backup.with_suffix(".json").read_text(encoding="utf-8"))
    with LocalDeployment(tmp_path) as deployment:
        restored = deployment.run_command("restore", backup)
        assert restored.returncode == 0, restored.stderr
        deployment.start_server("--no-worker")
        sign_in(deployment)
        assert_experiments_load(deployment, expected["experiments"], seal_count=6)
        for prediction in expected["predictions"]:
            response = deployment.call_api(
                "POST", f"/{prediction['id']}/predict", json=prediction["request"]
            ).json()
            assert response["values"] == pytest.approx(prediction["values"], rel=1e-6)
            deployment.call_api("GET", f"/{prediction['id']}/model.onnx")

        expected_text_by_path = {
            "/gallery/": "Cancelled",
            "/": "Late RAD",
            "/tasks/1/": "line.csv",
            "/tasks/2/": "pulse(t - 5)",
            "/thermal/materials/": "4140",
            "/admin/review/frozendecision/2/": "The gain is noise.",
        }
        gallery = deployment.web_session.get(f"{deployment.url}/gallery/").text
        assert re.findall(r'([\d.]+%) <span class="help">error on the rise', gallery) == ["47.5%", "37.0%"]
        linked_paths = set()
        for path, text in expected_text_by_path.items():
            assert text in deployment.web_session.get(deployment.url + path).text, path
        for expected_experiment in expected["experiments"]:
            page = deployment.web_session.get(
                deployment.url + deployment.get_experiment(expected_experiment["id"])["url"]
            ).text
            linked_paths |= set(re.findall(r'<a [^>]*href="(/[^"]*)"', page))
        statuses = {
            path: deployment.web_session.get(deployment.url + html.unescape(path)).status_code
            for path in linked_paths
        }
        assert {path: status for path, status in statuses.items() if status != 200} == {}


def test_backup_round_trips_from_sqlite_through_postgresql_and_s3(tmp_path, postgres_server, bucket):
    variables, count_objects = bucket
    sqlite_deployment = LocalDeployment(extract_released_data(tmp_path / "laptop"))
    backup, second_backup, third_backup = (tmp_path / f"{name}.zip" for name in ("first", "second", "third"))
    assert sqlite_deployment.run_command("backup", backup).returncode == 0
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "already holds data" in sqlite_deployment.run_command("restore", backup).stderr

    variables["DATABASE_URL"] = postgres_server.create_database("moved")
    with LocalDeployment(tmp_path / "lab", variables) as deployment:
        assert deployment.run_command("restore", backup).returncode == 0
        deployment.start_server("--cores", 1)
        sign_in(deployment)
        assert_released_data_loads(deployment)
        assert deployment.run_command("backup", second_backup).returncode == 0
        experiment_id = deployment.submit_experiment(TINY_TRAIN_SPEC)
        assert deployment.wait_for_result(experiment_id)["runs"][0]["error"] > 0
        wait_until(lambda: count_objects("pinnweb/units/") == 0, poll_interval=0.3)
        assert count_objects(f"pinnweb/experiments/{experiment_id}/") > 0
        usage = deployment.api_session.get(f"{deployment.url}/api/storage").json()
        assert {entry["id"]: entry["result_bytes"] for entry in usage["experiments"]}[experiment_id] > 0
        deployment.call_api("DELETE", f"/{experiment_id}")
        assert count_objects(f"pinnweb/experiments/{experiment_id}/") == 0

    with LocalDeployment(tmp_path / "stranger", variables) as misconfigured_deployment:
        assert (
            "PINNWEB_SECRET_KEY: this is not the key" in misconfigured_deployment.run_command("worker").stderr
        )
        del misconfigured_deployment.env["PINNWEB_STORAGE"]
        assert (
            "PINNWEB_STORAGE: this is not the storage"
            in misconfigured_deployment.run_command("worker").stderr
        )

    with LocalDeployment(tmp_path / "again") as restored_deployment:
        truncated_backup = tmp_path / "truncated.zip"
        truncated_backup.write_bytes(second_backup.read_bytes()[:-100])
        assert restored_deployment.run_command("restore", truncated_backup).returncode == 2
        assert restored_deployment.run_command("restore", second_backup).returncode == 0
        assert restored_deployment.run_command("backup", third_backup).returncode == 0
    assert read_backup_results(third_backup) == read_backup_results(backup)


@pytest.mark.parametrize(
    ("manifest", "rows", "expected_message"),
    [
        ("{", "", "damaged"),
        ('{"format": 1}', "", "damaged"),
        ('{"format": 1, "pinnweb": "0.1", "migrations": []}', '{"model": "no.such"}', "damaged"),
        ('{"format": 2, "pinnweb": "9.0", "migrations": []}', "", "pinnweb 9.0, which is newer"),
        ('{"format": 1, "pinnweb": "9.0", "migrations": [["api", "9999"]]}', "", "which is newer"),
    ],
)
def test_restore_rejects_unreadable_backup_with_message(db, tmp_path, manifest, rows, expected_message):
    with ZipFile(path := tmp_path / "backup.zip", "w") as archive:
        archive.writestr("manifest.json", manifest)
        archive.writestr("database.jsonl", rows)
        archive.writestr("secret-key", settings.SECRET_KEY)
    with pytest.raises(CommandError, match=expected_message) as error:
        call_command("restore", path)
    assert error.value.returncode == 2


def read_backup_results(backup):
    with ZipFile(backup) as archive:
        rows = archive.read("database.jsonl").splitlines()
        files = {name: archive.read(name) for name in archive.namelist() if name.startswith("files/")}
    return files, [row for row in rows if row.startswith((b'{"model": "experiments.', b'{"model": "review.'))]


def test_backup_rejects_uninitialized_data_directory(tmp_path):
    completed = LocalDeployment(tmp_path).run_command("backup", tmp_path / "backup.zip")
    assert completed.returncode == 2
    assert f"Check PINNWEB_HOME, which is {tmp_path}" in completed.stderr
    assert not (tmp_path / "backup.zip").exists()
