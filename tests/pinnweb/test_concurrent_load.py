from tests.support.deployment import LocalDeployment
from tests.support.load_test import run_load_test


def test_concurrent_submissions_and_polls_succeed_on_sqlite(tmp_path):
    """`python -m benchmarks.lab` does the same with 1,000 experiments, on both databases."""
    with LocalDeployment(tmp_path) as deployment:
        deployment.start_server("--cores", 1)
        assert len(run_load_test(deployment, experiment_count=60, client_count=20, extra_seconds=1)) >= 20
        assert deployment.call_api("GET", "", params={"status": "queued"}).json()["count"] >= 59
