"""A real worker with one core, on the data directory of the first release."""

import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from apps.engine.execution.devices import SINGLE_THREAD_ENVIRONMENT
from tests.support.deployment import (
    ADMIN_PASSWORD,
    LocalDeployment,
    has_exited,
    list_compute_processes,
    list_process_tree,
    signal_processes,
    wait_until,
)
from tests.support.experiment_specs import LONG_RUNNING_SPEC, TINY_TRAIN_SPEC, TINY_TRAINING
from tests.support.released_data import extract_released_data

EARLY_PREEMPTION_SCRIPT = """
import django

django.setup()

from pinnweb.cli import main
from workers import preemption

preemption.LONG_BATCH_SECONDS = 0.3
main()
"""
FINE_PLATE_SPEC = {
    "kind": "reference",
    "task": {"base": "plate", "radius": 0.01, "duration": 0.29},
    "materials": ["SS 316L"],
}
WIDE_NETWORK_SPEC = {
    "kind": "train",
    "task": "thin-ring",
    "training": {"width": 1024, "depth": 4, "points": 2000},
}
HEAT_3D_SPEC = {
    "kind": "reference",
    "task": {
        "domain": {"x": [0, 1], "y": [0, 1], "z": [0, 1], "t": [0, 1]},
        "constants": {"k": [0.1, 1]},
        "equation": "u_t = k*(u_xx + u_yy + u_zz) + exp(-u)",
        "conditions": [{"on": "t = 0", "equation": "u = 0"}, {"on": "boundary", "equation": "u = 0"}],
    },
}
LARGE_FINISH_SPEC = {
    **TINY_TRAIN_SPEC,
    "training": {**TINY_TRAINING, "width": 64, "points": 5000, "pool": 5000, "steps": 4, "finish": True},
}


class SingleCoreDeployment(LocalDeployment):
    def query_database(self, statement, *parameters):
        with closing(sqlite3.connect(self.home / "pinnweb.sqlite3", timeout=30)) as database, database:
            return database.execute(statement, parameters).fetchall()

    def get_long_tickets(self, experiment_id):
        statement = "SELECT key, attempt FROM experiments_unitticket WHERE status = 'running' AND cost > 5"
        return self.query_database(f"{statement} AND experiment_id = ?", experiment_id)

    def cancel_experiments(self, *experiment_ids):
        for experiment_id in experiment_ids:
            self.call_api("POST", f"/{experiment_id}/cancel")


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    home = extract_released_data(tmp_path_factory.mktemp("scheduling"))
    variables = {"DJANGO_SETTINGS_MODULE": "pinnweb.settings", **SINGLE_THREAD_ENVIRONMENT}
    with SingleCoreDeployment(
        home, variables, command=(sys.executable, "-c", EARLY_PREEMPTION_SCRIPT)
    ) as deployment:
        deployment.start_server("--no-worker")
        deployment.post_form(f"{deployment.url}/accounts/sign-in/", username="admin", password=ADMIN_PASSWORD)
        deployment.create_api_token()
        deployment.worker_process = deployment.start_worker()
        yield deployment


def test_first_release_search_resumes_from_frozen_decision(deployment):
    original_run = deployment.call_api("GET", "/1/report").json()["runs"][0]
    deployment.query_database("DELETE FROM experiments_outcome WHERE experiment_id = 1")
    deployment.query_database(
        "UPDATE experiments_experiment SET status = 'queued', finished_at = NULL WHERE id = 1"
    )
    experiment = deployment.wait_for_experiment(1)
    assert (experiment["status"], experiment["failure"]) == ("done", "")
    resumed_run = deployment.call_api("GET", "/1/report").json()["runs"][0]
    assert (resumed_run["digest"], resumed_run["decision"]) == (
        original_run["digest"],
        original_run["decision"],
    )
    assert resumed_run["plan"] == original_run["plan"]
    assert any("pinnweb 0.1.0, then " in remark for remark in experiment["remarks"])
    assert deployment.query_database("SELECT event FROM review_entry ORDER BY id") == [
        ("final-set-read",),
        ("resumed",),
    ]


def test_study_resumes_after_repeated_kills_with_progress(deployment):
    experiment_id = deployment.submit_experiment(
        {**TINY_TRAIN_SPEC, "seeds": list(range(100)), "training": {**TINY_TRAINING, "steps": 500}}
    )

    def read_column(name):
        return deployment.query_database(
            f"SELECT {name} FROM experiments_experiment WHERE id = ?", experiment_id
        )[0][0]

    for attempt in range(1, 6):
        wait_until(
            lambda expected_attempt=attempt: (
                read_column("attempt") == expected_attempt and read_column("interruptions") == 0
            )
        )
        (study,) = wait_until(lambda: find_study_processes(deployment.worker_process))
        study.kill()
    wait_until(lambda: read_column("attempt") == 6)
    assert deployment.get_experiment(experiment_id)["status"] == "running"
    deployment.cancel_experiments(experiment_id)


def find_study_processes(worker):
    """Study processes are the children of the fork server of `worker`."""
    return [study for child in worker.children() for study in child.children() if not has_exited(study)]


@pytest.mark.parametrize("spec_data", [FINE_PLATE_SPEC, WIDE_NETWORK_SPEC, HEAT_3D_SPEC, LARGE_FINISH_SPEC])
def test_short_training_finishes_during_a_long_unit(deployment, spec_data):
    long_id = deployment.submit_experiment(spec_data)
    tickets = wait_until(lambda: deployment.get_long_tickets(long_id))
    assert deployment.wait_for_experiment(deployment.submit_experiment(TINY_TRAIN_SPEC))["status"] == "done"
    assert deployment.get_long_tickets(long_id) == tickets
    wait_until(lambda: not find_suspended_processes(deployment.worker_process))
    deployment.cancel_experiments(long_id)


def find_suspended_processes(worker):
    return [
        process for process in list_compute_processes(worker) if process.status() == psutil.STATUS_STOPPED
    ]


def test_suspended_process_exits_with_its_killed_worker(deployment):
    long_id = deployment.submit_experiment(FINE_PLATE_SPEC)
    wait_until(lambda: deployment.get_long_tickets(long_id))
    deployment.submit_experiment(LONG_RUNNING_SPEC)
    wait_until(lambda: find_suspended_processes(deployment.worker_process))
    descendants = list_process_tree(deployment.worker_process)
    deployment.worker_process.kill()
    try:
        wait_until(lambda: all(map(has_exited, descendants)), timeout=20)
    finally:
        signal_processes(descendants, 9)
