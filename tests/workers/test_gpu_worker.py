"""A GPU worker's process group and batching. Without a GPU, its processes compute on the CPU."""

import sys

import pytest

from apps.engine.problems.experiment_validation import validate_experiment
from tests.support.deployment import LocalDeployment, has_exited, list_compute_processes, wait_until
from tests.support.experiment_specs import LONG_RUNNING_SPEC, TINY_SEARCH_SPEC, TINY_TRAINING

FAKE_GPU_SCRIPT = """
from apps.engine.execution import devices

if not devices.detect_gpu_memory_sizes():
    devices.detect_gpu_memory_sizes = lambda: {"cuda:0": 8 * 10**9}
    devices.count_usable_cores = lambda: 4
    from apps.engine.execution import compute_process, process_group

    process_group.ComputeProcess = lambda device: compute_process.ComputeProcess("cpu")

from pinnweb.cli import main

main()
"""
FLOAT64_SEARCH_SPEC = {**TINY_SEARCH_SPEC, "training": {**TINY_TRAINING, "precision": "float64"}}


def test_gpu_worker_matches_cpu_result_and_cancellation_kills_its_processes(tmp_path, run_cached_study):
    with LocalDeployment(tmp_path, command=(sys.executable, "-c", FAKE_GPU_SCRIPT)) as deployment:
        deployment.start_server("--no-worker")
        worker = deployment.start_command("worker", "--device", "cuda:0")
        search = deployment.wait_for_experiment(deployment.submit_experiment(FLOAT64_SEARCH_SPEC))
        assert (search["status"], search["device"]) == ("done", "cuda:0")
        (actual,), (expected,) = (
            search["runs"],
            run_cached_study(validate_experiment(FLOAT64_SEARCH_SPEC), {})[0].runs,
        )
        assert actual["plan"] == expected["plan"]
        assert actual["error"] == pytest.approx(expected["error"], rel=1e-6)

        compute_processes, long_id = (
            list_compute_processes(worker),
            deployment.submit_experiment(LONG_RUNNING_SPEC),
        )
        assert len(compute_processes) > 1
        wait_until(lambda: deployment.get_experiment(long_id)["device"])
        deployment.call_api("POST", f"/{long_id}/cancel")
        wait_until(lambda: all(map(has_exited, compute_processes)))
        assert deployment.wait_for_experiment(long_id)["status"] == "cancelled"
