"""A deployment's latency, its scaling to two workers, and its polls under load, on both databases.

`python -m benchmarks.lab paper` times only the paper's full search, on one worker and on two.
"""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import chain

import psutil

from apps.engine.execution.records import JsonObject
from benchmarks.deployment import open_deployment
from benchmarks.experiment_specs import FOUR_STEP_SPEC, PAPER_SEARCH_SPEC
from benchmarks.timing_table import SCALE_FACTORS, TimingRow, merge_size_pairs, print_timing_table
from tests.support.deployment import (
    LocalDeployment,
    has_exited,
    list_compute_processes,
    measure_cpu_seconds,
    wait_until,
    wait_until_idle,
)
from tests.support.load_test import ENDLESS_SPEC, run_load_test
from tests.support.servers import PostgresServer, RedisServer

SHORT_SEARCH_SPEC = {
    **PAPER_SEARCH_SPEC,
    "budget": 4,
    "search": {"bank": ["uniform", "rad"], "confirmations": 1},
    "training": {"steps": 90, "width": 32},
}


def run_benchmark(is_paper_search: bool) -> Iterator[TimingRow]:
    with (
        PostgresServer() as postgres,
        RedisServer() as redis,
        open_deployment(DATABASE_URL=postgres.create_database("bench"), REDIS_URL=redis.url) as deployment,
    ):
        wait_until_idle(deployment.start_server("--no-worker"))
        if is_paper_search:
            yield from chain(*_measure_worker_scaling(deployment, [PAPER_SEARCH_SPEC]))
            return
        specs = [{**SHORT_SEARCH_SPEC, "seeds": list(range(scale))} for scale in SCALE_FACTORS]
        yield from merge_size_pairs(*_measure_worker_scaling(deployment, specs))
        redis.process.suspend()
        start = time.perf_counter()
        deployment.submit_experiment(FOUR_STEP_SPEC)
        yield TimingRow("Submitting with Redis frozen", time.perf_counter() - start)
        redis.process.resume()
        yield from _measure_polling_under_load(deployment, "PostgreSQL")
    with open_deployment() as deployment:
        yield from _measure_latency(deployment, deployment.start_server())
        yield from _measure_polling_under_load(deployment, "SQLite")


def _measure_worker_scaling(deployment: LocalDeployment, specs: list[JsonObject]) -> list[list[TimingRow]]:
    """Return each spec's rows on one worker and on two. Each worker's process tree is pinned to one core."""
    rows_by_spec: list[list[TimingRow]] = [[] for _ in specs]
    results = []
    for worker_count, core in enumerate(sorted(os.sched_getaffinity(0))[:2], 1):
        worker = deployment.start_worker()
        worker.cpu_affinity([core])
        wait_until_idle(worker)
        deployment.wait_for_experiment(
            deployment.submit_experiment({**FOUR_STEP_SPEC, "seeds": [1, 2, 3, 4]})
        )
        for index, (spec_data, rows) in enumerate(zip(specs, rows_by_spec, strict=True)):
            start, initial_cpu_seconds = time.perf_counter(), measure_cpu_seconds(worker)
            search_id = deployment.submit_experiment(spec_data)
            deployment.wait_for_experiment(search_id, timeout=1800)
            seconds = time.perf_counter() - start
            result = deployment.wait_for_result(search_id)
            results.append(result)
            if rows:
                agreement = "the same result" if result == results[index] else "A DIFFERENT RESULT"
                note = f"{rows[0].seconds / seconds:.2f} times as fast as one, {agreement}"
            else:
                size = f"{len(result['runs'])} seed(s) of {result['runs'][0]['plans_screened']} plans"
                note = f"{size}, {measure_cpu_seconds(worker) - initial_cpu_seconds:.1f} s of CPU"
            rows.append(TimingRow(f"Search of thin-ring, {worker_count} one-core worker(s)", seconds, note))
    return rows_by_spec


def _measure_latency(deployment: LocalDeployment, server: psutil.Popen) -> Iterator[TimingRow]:
    wait_until_idle(server)
    start = time.perf_counter()
    deployment.wait_for_experiment(deployment.submit_experiment(FOUR_STEP_SPEC), poll_interval=0.05)
    seconds = time.perf_counter() - start
    yield TimingRow("A first submission to its result, four steps long", seconds, "SQLite")

    experiment_id = deployment.submit_experiment(ENDLESS_SPEC)
    time.sleep(3)
    processes = list_compute_processes(server)
    start = time.perf_counter()
    deployment.call_api("POST", f"/{experiment_id}/cancel")
    wait_until(lambda: any(map(has_exited, processes)))
    yield TimingRow("Cancel, until the training process is gone", time.perf_counter() - start)
    wait_until_idle(server)


def _measure_polling_under_load(deployment: LocalDeployment, database: str) -> Iterator[TimingRow]:
    def measure_polls(total_count: int, added_count: int) -> Iterator[TimingRow]:
        latencies = run_load_test(deployment, experiment_count=added_count, client_count=20, extra_seconds=2)
        title = f"A poll by one of 20 browsers while the queue fills, {database}"
        note = f"to {total_count:,} experiments, 95th percentile of {len(latencies):,}"
        yield TimingRow(title, statistics.quantiles(latencies, n=20)[-1], note)

    return merge_size_pairs(measure_polls(100, added_count=100), measure_polls(1000, added_count=900))


if __name__ == "__main__":
    print_timing_table(run_benchmark(is_paper_search=sys.argv[1:] == ["paper"]))
