"""Concurrent submissions and page polls against a deployment, for tests and benchmarks."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.deployment import LocalDeployment

ENDLESS_SPEC = {"kind": "train", "task": "thin-ring", "recipe": "paper", "training": {"steps": 2_000_000}}


def run_load_test(
    deployment: LocalDeployment, experiment_count: int, client_count: int, extra_seconds: float
) -> list[float]:
    """Submit experiments while each client polls once a second. Return the polls' latencies in seconds."""
    first_id = deployment.submit_experiment(ENDLESS_SPEC)
    paths = [f"/experiments/{first_id}/live/", "/gallery/queue/", f"/api/experiments/{first_id}", "/gallery/"]
    specs = [{**ENDLESS_SPEC, "seeds": [seed]} for seed in range(experiment_count)]
    latencies: list[float] = []
    stopped = threading.Event()

    def poll_page(client_index: int) -> None:
        url = deployment.url + paths[client_index % len(paths)]
        time.sleep(client_index / client_count)
        while not stopped.is_set():
            response = deployment.web_session.get(url, allow_redirects=False)
            if response.status_code != 200:
                raise RuntimeError(f"GET {url} returned status {response.status_code}")
            latencies.append(response.elapsed.total_seconds())
            stopped.wait(1)

    with ThreadPoolExecutor(client_count) as pollers, ThreadPoolExecutor(4) as submitters:
        polls = pollers.map(poll_page, range(client_count))
        try:
            list(submitters.map(deployment.submit_experiment, specs))
            time.sleep(extra_seconds)
        finally:
            stopped.set()
        list(polls)
    if failed_experiments := deployment.call_api("GET", "", params={"status": "failed"}).json()["items"]:
        raise RuntimeError(failed_experiments[0]["failure"])
    return latencies
