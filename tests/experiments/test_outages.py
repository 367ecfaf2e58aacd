import errno
import json
import os
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
import tomli_w
from django.db import connection
from django.test import Client

from apps.accounts.models import Token
from apps.experiments import installation, storage
from apps.experiments.models import Experiment
from apps.experiments.outages import OutageError, find_outage
from apps.experiments.storage_ownership import MARKER_FILENAME, claim_storage
from pinnweb import environment
from tests.support.deployment import PINNWEB_COMMAND, LocalDeployment
from tests.support.experiment_specs import TINY_TRAIN_SPEC
from tests.support.released_data import extract_released_data
from tests.support.skip_policy import skip_test_outside_ci


@contextmanager
def set_pragma(name, value):
    with connection.cursor() as cursor:
        (previous,) = cursor.execute(f"PRAGMA {name}").fetchone()
        cursor.execute(f"PRAGMA {name} = {value}")
        try:
            yield
        finally:
            cursor.execute(f"PRAGMA {name} = {previous}")


def submit_tiny_experiment(client):
    return client.post("/api/experiments", TINY_TRAIN_SPEC, content_type="application/json")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (errno.ENOSPC, "disk is full"),
        (errno.EDQUOT, "quota is full"),
        (errno.EROFS, "read-only"),
        (errno.ESTALE, "network share"),
    ],
)
def test_unwritable_disk_is_reported_by_health_api_and_pages(
    authenticated_client, create_finished_experiment, monkeypatch, code, expected
):
    experiment = create_finished_experiment(TINY_TRAIN_SPEC)

    def raise_os_error(**options):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("tempfile.TemporaryFile", raise_os_error)
    for response in (Client().get("/health"), submit_tiny_experiment(authenticated_client)):
        assert response.status_code == 503 and expected in response.json()["detail"]
        assert str(storage.get_directory()) not in response.text
    for url in ("/gallery/", "/gallery/queue/", experiment.get_absolute_url()):
        page = authenticated_client.get(url)
        assert page.status_code == 200 and expected in page.text

    deletion = authenticated_client.post("/gallery/delete/", {"id": experiment.pk})
    if code in (errno.ENOSPC, errno.EDQUOT):
        assert not Experiment.objects.exists()
    else:
        assert deletion.status_code == 503 and expected in deletion.text
        assert list(Experiment.objects.all()) == [experiment]


def test_read_only_database_serves_reads_and_reports_write_errors(
    transactional_db, authenticated_client, user
):
    token_client = Client(
        headers={"Authorization": f"Bearer {Token(owner=user, name='test').issue_secret()}"}
    )
    with set_pragma("query_only", 1):
        assert token_client.get("/api/experiments").status_code == 200
        responses = [
            submit_tiny_experiment(token_client),
            authenticated_client.post("/api/tokens/", {"name": "new"}),
        ]
        responses.append(Client().post("/accounts/sign-in/", {"username": "a", "password": "b"}))
    assert [response["Content-Type"][:9] for response in responses] == ["applicati", "text/html", "text/html"]
    assert all(response.status_code == 503 and "read-only" in response.text for response in responses)


def test_unmounted_storage_is_classified_as_outage(authenticated_client, create_finished_experiment):
    claim_storage()
    experiment = create_finished_experiment(TINY_TRAIN_SPEC)
    shutil.rmtree(storage.get_directory())
    download = authenticated_client.get(f"/api/experiments/{experiment.pk}/model.onnx")
    for response in (download, submit_tiny_experiment(authenticated_client), Client().get("/health")):
        assert response.status_code == 503 and "is mounted" in response.json()["detail"]
    assert MARKER_FILENAME not in storage.walk_directory("")


def test_find_outage_classifies_sqlite_errors(tmp_path):
    def get_outage_message(*statements):
        with (
            closing(sqlite3.connect(tmp_path / "test.sqlite3")) as database,
            pytest.raises(sqlite3.Error) as error,
        ):
            database.executescript(";".join(statements))
        outage = find_outage(error.value)
        return outage and outage.message

    assert "disk is full" in get_outage_message(
        "PRAGMA max_page_count = 2", "CREATE TABLE t AS SELECT zeroblob(99999)"
    )
    assert get_outage_message("SELECT * FROM no_such_table") is None
    (tmp_path / "test.sqlite3").write_bytes(b"not a database" * 100)
    assert "damaged" in get_outage_message("SELECT * FROM sqlite_master")


@pytest.mark.parametrize(
    "arguments",
    [("run", "train.toml", "--json", "--cores", 1), ("backup",), ("predict", 1, "x=0")],
)
def test_commands_report_unreachable_database(tmp_path, arguments):
    (tmp_path / "train.toml").write_text(tomli_w.dumps(TINY_TRAIN_SPEC | {"device": "cpu"}))
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"postgresql://lab:secret@127.0.0.1:{closed_port.getsockname()[1]}/lab"
        completed = LocalDeployment(tmp_path, {"DATABASE_URL": url}).run_command(*arguments)
    assert completed.returncode == 1 and completed.stderr.startswith("The database cannot be reached")
    assert "Traceback" not in completed.stderr and "secret" not in completed.stderr
    if "--json" in arguments:
        assert json.loads(completed.stdout) == {
            "status": "failed",
            "failure": completed.stderr.strip(),
            "runs": [],
        }


@contextmanager
def open_read_only_deployment(home):
    """Yield a deployment whose data directory is read-only. Root ignores modes, so it gets a bind mount."""
    if os.geteuid() == 0:
        if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
            skip_test_outside_ci(
                "Root cannot create a mount namespace here, so the read-only test did not run"
            )
        script = 'mount --bind "$0" "$0" && mount -o remount,ro,bind "$0" && exec "$@"'
        yield LocalDeployment(
            home, command=("unshare", "--mount", "sh", "-c", script, str(home), *PINNWEB_COMMAND)
        )
        return
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    try:
        yield LocalDeployment(home)
    finally:
        subprocess.run(["chmod", "-R", "u+w", home], check=True)


def test_read_only_data_directory_is_backed_up_with_its_write_ahead_log(tmp_path):
    live_home, home = extract_released_data(tmp_path / "live"), tmp_path / "snapshot"
    with closing(sqlite3.connect(live_home / "pinnweb.sqlite3")) as database:
        database.executescript("UPDATE experiments_experiment SET notes = 'only in the log'")
        shutil.copytree(live_home, home, ignore=shutil.ignore_patterns("*-shm"))
    assert b"only in the log" not in (home / "pinnweb.sqlite3").read_bytes()

    with open_read_only_deployment(home) as deployment:
        backup = deployment.run_command("backup", tmp_path / "backup.zip")
        worker = deployment.run_command("worker", "--device", "cpu")
    assert backup.returncode == 0, backup.stderr
    with ZipFile(tmp_path / "backup.zip") as archive:
        assert archive.read("database.jsonl").count(b"only in the log") == 5
        assert "files/experiments/1/result-1/0.safetensors" in archive.namelist()
    expected = "The disk is read-only" if os.geteuid() == 0 else "pinnweb has no permission"
    assert worker.returncode == 1 and worker.stderr.startswith(expected)


@pytest.mark.parametrize(
    ("file_system", "options", "journal_mode", "expected_reaction"),
    [
        ("ext4", "rw", "WAL", None),
        ("nfs4", "rw,local_lock=none", "DELETE", "warning"),
        ("cifs", "rw", "DELETE", "warning"),
        ("nfs", "rw,nolock", "DELETE", "error"),
        ("fuse.sshfs", "rw", "DELETE", "error"),
    ],
)
def test_write_ahead_log_is_disabled_on_network_file_system(
    db, settings, tmp_path, monkeypatch, caplog, file_system, options, journal_mode, expected_reaction
):
    settings.PINNWEB_HOME = tmp_path
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw"),
        SimpleNamespace(mountpoint=str(tmp_path.parent), fstype="autofs", opts="rw"),
        SimpleNamespace(mountpoint=str(tmp_path.parent), fstype=file_system, opts=options),
        SimpleNamespace(mountpoint=str(tmp_path)[:-1], fstype="nfs", opts="rw"),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    assert environment.build_database_settings("", tmp_path)["OPTIONS"]["init_command"].endswith(journal_mode)
    if expected_reaction == "error":
        with pytest.raises(OutageError, match="network file system"):
            installation.prepare_installation()
    else:
        installation.prepare_installation()
    assert ("network file system" in caplog.text) == (expected_reaction == "warning")
