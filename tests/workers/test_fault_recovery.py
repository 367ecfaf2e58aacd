"""Fault injection into real processes. Each test must end with one result, equal to the baseline's."""

import resource
import signal
import time

import pytest

from tests.support.audited_deployment import AuditedDeployment
from tests.support.deployment import (
    has_exited,
    list_compute_processes,
    list_process_tree,
    signal_processes,
    wait_until,
)
from tests.support.experiment_specs import LONG_RUNNING_SPEC, THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, postgres_server, redis_server):
    with AuditedDeployment(
        tmp_path_factory.mktemp("lab"), postgres_server.create_database("faults"), redis_server.url
    ) as deployment:
        deployment.set_up_baseline()
        yield deployment


def has_running_ticket(deployment, experiment_id):
    return deployment.query_database(
        "SELECT 1 FROM experiments_unitticket WHERE experiment_id = %s AND status = 'running'", experiment_id
    )


def test_experiment_recovers_from_killed_compute_process(deployment):
    (worker,) = deployment.scale_workers(1)
    experiment_id = deployment.submit_and_wait_for_units()
    (compute_process,) = list_compute_processes(worker)
    compute_process.suspend()
    wait_until(lambda: has_running_ticket(deployment, experiment_id))
    completed_keys = deployment.list_completed_units(experiment_id)
    compute_process.kill()
    deployment.assert_single_baseline_result(experiment_id, completed_keys)
    assert deployment.get_status_history(experiment_id) == ["running", "done"]


def test_duplicate_messages_start_experiment_once(deployment, redis_server):
    (worker,) = deployment.scale_workers(1)
    queue = "pinnweb:gpu"
    wait_until(lambda: any(client["cmd"] == "brpop" for client in redis_server.client.client_list()))
    with redis_server.client.monitor() as monitor:
        experiment_id = deployment.submit_experiment(THREE_RULE_SEARCH_SPEC)
        pushes = (
            event["command"] for event in monitor.listen() if event["command"].startswith(f"LPUSH {queue} ")
        )
        message = next(pushes).split(" ", 2)[2]
    redis_server.client.lpush(queue, *[message] * 5)
    deployment.assert_single_baseline_result(experiment_id)
    redis_server.client.lpush(queue, message)
    wait_until(lambda: redis_server.client.llen(queue) == 0)
    assert deployment.get_status_history(experiment_id) == ["running", "done"]
    assert worker.poll() is None


def test_corrupt_checkpoints_are_recomputed(deployment):
    (worker,) = deployment.scale_workers(1)
    experiment_id = deployment.submit_and_wait_for_units()
    stopped_processes = list_process_tree(worker)
    signal_processes(stopped_processes, signal.SIGSTOP)
    checkpoints = list((deployment.home / f"files/units/{experiment_id}").glob("*.state"))
    for path in checkpoints:
        path.write_bytes(path.read_bytes()[:-40])
    signal_processes(stopped_processes, signal.SIGCONT)
    deployment.assert_single_baseline_result(experiment_id)
    completed_keys = deployment.list_completed_units(experiment_id)
    assert checkpoints and len(completed_keys) > len(set(completed_keys))


def test_experiment_recovers_from_redis_outage_at_submission(deployment, redis_server):
    deployment.scale_workers(1)
    redis_server.stop_process()
    try:
        experiment_id = deployment.submit_experiment(THREE_RULE_SEARCH_SPEC)
        assert deployment.get_health() | {"status": "degraded", "broker": False} == deployment.get_health()
    finally:
        redis_server.start_process()
    deployment.assert_single_baseline_result(experiment_id)
    wait_until(lambda: any(client["cmd"] == "brpop" for client in redis_server.client.client_list()))
    assert deployment.get_health()["status"] == "ok"


def test_suspended_redis_blocks_neither_request_nor_worker(deployment, redis_server):
    deployment.scale_workers(1)
    redis_server.process.suspend()
    try:
        assert (
            deployment.wait_for_experiment(deployment.submit_experiment(TINY_TRAIN_SPEC))["status"] == "done"
        )
    finally:
        redis_server.process.resume()


def test_experiment_recovers_from_database_restart(deployment, postgres_server):
    deployment.scale_workers(1)
    experiment_id = deployment.submit_and_wait_for_units()
    completed_keys = deployment.list_completed_units(experiment_id)
    postgres_server.stop_process()
    try:
        assert deployment.get_health()["status"] == "down"
        page, api_response = (
            deployment.web_session.get(f"{deployment.url}/gallery/"),
            deployment.api_session.get(f"{deployment.url}/api/experiments"),
        )
        assert (page.status_code, api_response.status_code) == (503, 503)
        for text in (page.text, api_response.json()["detail"], deployment.get_health()["detail"]):
            assert "The database cannot be reached" in text
        time.sleep(3)  # Longer than a lease.
    finally:
        postgres_server.start_process()
    deployment.assert_single_baseline_result(experiment_id, completed_keys)
    assert deployment.get_status_history(experiment_id) == ["running", "done"]


def test_health_reports_unmounted_storage(deployment):
    moved_directory = (deployment.home / "files").rename(deployment.home / "unmounted")
    try:
        assert deployment.get_health() | {"status": "down", "storage": False} == deployment.get_health()
    finally:
        moved_directory.rename(deployment.home / "files")
    assert deployment.get_health()["storage"]


def test_write_error_is_reported_and_retry_resumes(deployment):
    """RLIMIT_FSIZE simulates a full disk, which only root could create."""
    (worker,) = deployment.scale_workers(1)
    experiment_id = deployment.submit_and_wait_for_units()
    (compute_process,) = list_compute_processes(worker)
    compute_process.rlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    assert (
        "could not be stored or read: File too large"
        in deployment.wait_for_experiment(experiment_id)["failure"]
    )
    completed_keys = deployment.list_completed_units(experiment_id)
    if not has_exited(compute_process):
        compute_process.kill()
    deployment.call_api("POST", f"/{experiment_id}/retry")
    deployment.assert_single_baseline_result(experiment_id, completed_keys)


def test_repeated_kills_report_signal_and_retry_resumes(deployment):
    (worker,) = deployment.scale_workers(1)
    experiment_id = deployment.submit_and_wait_for_units()

    def kill_process_until_failure():
        signal_processes(list_compute_processes(worker), signal.SIGKILL)
        return deployment.get_experiment(experiment_id)["failure"]

    assert "was killed by signal 9" in wait_until(kill_process_until_failure, poll_interval=0.1)
    completed_keys = deployment.list_completed_units(experiment_id)
    deployment.call_api("POST", f"/{experiment_id}/retry")
    deployment.assert_single_baseline_result(experiment_id, completed_keys)


def test_short_experiment_has_priority_and_cancellation_kills_compute_process(deployment):
    (worker,) = deployment.scale_workers(1)
    long_ids = [deployment.submit_experiment({**LONG_RUNNING_SPEC, "seeds": [seed]}) for seed in (1, 2, 3)]
    wait_until(lambda: has_running_ticket(deployment, long_ids[0]))
    assert deployment.wait_for_experiment(deployment.submit_experiment(TINY_TRAIN_SPEC))["status"] == "done"
    assert [deployment.get_experiment(experiment_id)["status"] for experiment_id in long_ids] == [
        "running",
        "running",
        "queued",
    ]

    # The oldest process is the base slot's; newer ones only preempt.
    compute_process = min(list_compute_processes(worker), key=lambda process: process.create_time())
    compute_process.suspend()  # Its unit must not finish before the cancellation.
    wait_until(lambda: any(has_running_ticket(deployment, experiment_id) for experiment_id in long_ids))
    for experiment_id in reversed(long_ids):
        assert deployment.call_api("POST", f"/{experiment_id}/cancel").json()["status"] == "cancelled"
    wait_until(lambda: has_exited(compute_process))


def test_two_workers_share_one_experiment(deployment):
    deployment.scale_workers(2)
    experiment_id = deployment.submit_experiment(THREE_RULE_SEARCH_SPEC)
    deployment.assert_single_baseline_result(experiment_id)
    query = (
        "SELECT DISTINCT worker FROM audit WHERE experiment = %s AND key IS NOT NULL AND status = 'running'"
    )
    assert len(deployment.query_database(query, experiment_id)) == 2
    wait_until(lambda: not (deployment.home / f"files/units/{experiment_id}").exists())


def find_claiming_worker(deployment, experiment_id):
    subquery = "SELECT worker_id FROM experiments_experiment WHERE id = %s"
    ((name,),) = deployment.query_database(
        f"SELECT name FROM experiments_worker WHERE id = ({subquery})", experiment_id
    )
    return next(worker for worker in deployment.workers if name.endswith(f":{worker.pid}"))


def test_resumed_worker_is_fenced_after_lease_expiry(deployment):
    deployment.scale_workers(2)
    experiment_id = deployment.submit_and_wait_for_units()
    completed_keys = deployment.list_completed_units(experiment_id)
    stopped_processes = list_process_tree(find_claiming_worker(deployment, experiment_id))
    signal_processes(stopped_processes, signal.SIGSTOP)
    try:
        wait_until(
            lambda: deployment.get_status_history(experiment_id).count("running") == 2, poll_interval=0.05
        )
    finally:
        signal_processes(stopped_processes, signal.SIGCONT)
    deployment.assert_single_baseline_result(experiment_id, completed_keys)
    wait_until(lambda: deployment.get_health()["workers"] == 2)


def test_experiment_moves_to_second_worker_after_sigkill(deployment):
    deployment.scale_workers(2)
    experiment_id = deployment.submit_and_wait_for_units()
    completed_keys, worker = (
        deployment.list_completed_units(experiment_id),
        find_claiming_worker(deployment, experiment_id),
    )
    descendants = list_process_tree(worker)
    worker.kill()
    deployment.assert_single_baseline_result(experiment_id, completed_keys)
    assert deployment.get_status_history(experiment_id)[:3] == ["running", "queued", "running"]
    assert all(map(has_exited, descendants))


def test_experiment_recovers_from_sigkill_of_all_services(deployment, postgres_server, redis_server):
    (worker,) = deployment.scale_workers(1)
    experiment_id = deployment.submit_and_wait_for_units()
    completed_keys = deployment.list_completed_units(experiment_id)
    signal_processes([*list_process_tree(worker), *list_process_tree(deployment.server)], signal.SIGKILL)
    redis_server.stop_process()
    postgres_server.stop_process()
    worker.wait(), deployment.server.wait()
    postgres_server.start_process()
    redis_server.start_process()
    deployment.server = deployment.start_server("--no-worker")
    deployment.scale_workers(1)
    deployment.assert_single_baseline_result(experiment_id, completed_keys)
