"""`pinnweb run` and `serve` as subprocesses, on SQLite and without Redis."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing
from zipfile import ZipFile

import pytest
import tomli_w

from tests.support.audited_deployment import SHORT_LEASE_ENVIRONMENT
from tests.support.deployment import (
    LocalDeployment,
    has_exited,
    list_compute_processes,
    list_process_tree,
    signal_processes,
    wait_until,
)
from tests.support.experiment_specs import (
    LINEAR_1D_TASK,
    LONG_RUNNING_SPEC,
    THREE_RULE_SEARCH_SPEC,
    TINY_TRAIN_SPEC,
    TINY_TRAINING,
)
from tests.support.form_data import REFERENCE_CSV_BYTES


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with LocalDeployment(tmp_path_factory.mktemp("laptop"), SHORT_LEASE_ENVIRONMENT) as deployment:
        (deployment.home / "apps").mkdir()  # Commands run in this directory, and must not import it.
        (deployment.home / "apps/__init__.py").write_text("raise SystemExit('the wrong apps')")
        deployment.env["PYTHONSAFEPATH"] = ""
        deployment.command = (deployment.command[0], "-P", *deployment.command[1:])
        deployment.run_command("migrate", "--skip-checks").check_returncode()
        yield deployment


def write_experiment_file(deployment, spec_data):
    path = deployment.home / "experiment.toml"
    path.write_text(tomli_w.dumps(spec_data))
    return path


def read_latest_column(deployment, column):
    with closing(sqlite3.connect(deployment.home / "pinnweb.sqlite3")) as database:
        rows = database.execute(f"SELECT {column} FROM experiments_experiment ORDER BY id DESC").fetchall()
    return rows[0][0] if rows else None


def start_long_run(deployment):
    previous_id = read_latest_column(deployment, "id")
    command = deployment.start_command(
        "run",
        write_experiment_file(deployment, LONG_RUNNING_SPEC),
        "--json",
        "--cores",
        1,
        stdout=subprocess.PIPE,
    )
    wait_until(
        lambda: (
            read_latest_column(deployment, "id") != previous_id and read_latest_column(deployment, "activity")
        ),
        poll_interval=0.1,
    )
    return command, read_latest_column(deployment, "id")


def test_run_accepts_zip_with_utf16_file_and_data(deployment):
    spec_data = {"kind": "reference", "name": "25 °C", "task": {**LINEAR_1D_TASK, "reference": "line.csv"}}
    path = deployment.home / "experiment.zip"
    with ZipFile(path, "w") as archive:
        archive.writestr("experiment.toml", tomli_w.dumps(spec_data).encode("utf-16"))
        archive.writestr("line.csv", REFERENCE_CSV_BYTES)
    assert json.loads(deployment.run_command("run", path, "--json").stdout)["status"] == "done"
    assert read_latest_column(deployment, "title") == "25 °C"


def test_run_prints_json_and_matches_worker_result(deployment):
    completed = deployment.run_command(
        "run", write_experiment_file(deployment, THREE_RULE_SEARCH_SPEC), "--json"
    )
    summary = json.loads(completed.stdout)
    assert (completed.returncode, summary["status"]) == (0, "done") and summary["seconds"] > 0
    assert "100%" in completed.stderr
    assert summary["runs"][0].keys() >= {
        "task",
        "seed",
        "method",
        "error",
        "probes",
        "plan",
        "baseline_error",
    }

    server = deployment.start_server("--cores", 1)
    assert deployment.wait_for_result(summary["id"]) == deployment.wait_for_result(
        deployment.submit_experiment(THREE_RULE_SEARCH_SPEC)
    )
    assert "thin-ring" in deployment.web_session.get(f"{deployment.url}/gallery/").text

    long_id = deployment.submit_experiment(LONG_RUNNING_SPEC)
    wait_until(lambda: deployment.get_experiment(long_id)["status"] == "running", poll_interval=0.1)
    processes = list_process_tree(server)
    assert list_compute_processes(server)
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0
    wait_until(lambda: all(map(has_exited, processes)))
    assert (read_latest_column(deployment, "status"), read_latest_column(deployment, "interruptions")) == (
        "queued",
        0,
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('kind = "train"\ntask = "thin-ring"\nseed = 3', 'seed: Unknown key. Did you mean "seeds"?'),
        (None, "Cannot read"),
    ],
)
def test_invalid_input_exits_with_2_and_stores_nothing(deployment, tmp_path, text, expected_message):
    previous_id = read_latest_column(deployment, "id")
    if text:
        (tmp_path / "bad.toml").write_text(text)
    completed = deployment.run_command("run", tmp_path / "bad.toml", "--json")
    assert (completed.returncode, json.loads(completed.stdout)["status"]) == (2, "refused")
    assert expected_message in completed.stderr and read_latest_column(deployment, "id") == previous_id


def test_failed_run_exits_with_1_and_prints_cause(deployment):
    diverging_spec = {**TINY_TRAIN_SPEC, "training": {**TINY_TRAINING, "learning_rate": 1e6}}
    completed = deployment.run_command(
        "run", write_experiment_file(deployment, diverging_spec), "--json", "--cores", 1
    )
    assert (completed.returncode, json.loads(completed.stdout)["status"]) == (1, "failed")
    assert "diverged" in completed.stderr and "Traceback" not in completed.stderr


def test_run_reaches_final_status_when_interrupted_cancelled_or_killed(deployment):
    server = deployment.start_server("--no-worker")
    interrupted, _ = start_long_run(deployment)
    interrupted.send_signal(signal.SIGINT)
    cancelled, experiment_id = start_long_run(deployment)
    deployment.call_api("POST", f"/{experiment_id}/cancel")
    for command in (interrupted, cancelled):
        assert (json.loads(command.stdout.read())["status"], command.wait()) == ("cancelled", 1)

    command, experiment_id = start_long_run(deployment)
    processes = list_process_tree(command)
    command.kill()
    assert "was killed" in deployment.wait_for_experiment(experiment_id)["failure"]
    wait_until(lambda: all(map(has_exited, processes)))
    signal_processes([server], signal.SIGTERM)
    server.wait()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(["serve", "--host", "127.0.0.2"], "set PINNWEB_URL"), (["worker", "--device", "tpu"], 'no "tpu"')],
)
def test_invalid_options_exit_with_2(deployment, arguments, expected_message):
    completed = deployment.run_command(*arguments)
    assert completed.returncode == 2 and expected_message in completed.stderr


def test_unknown_command_exits_with_2_and_prints_usage(deployment):
    completed = deployment.run_command("rnu", "experiment.toml")
    assert completed.returncode == 2
    assert 'Unknown command "rnu"' in completed.stderr and "Run one experiment" in completed.stderr
