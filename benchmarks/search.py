"""The paper's search through `pinnweb run`, against its optimizer steps in plain PyTorch and DeepXDE."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil
import tomli_w

from apps.engine.execution.records import JsonObject
from benchmarks.baseline_implementations import (
    PAPER_STEP_COUNT,
    build_deepxde_step,
    build_paper_problem,
    time_baseline_step,
)
from benchmarks.deployment import open_deployment
from benchmarks.experiment_specs import PAPER_SEARCH_SPEC
from benchmarks.timing_table import TimingRow, print_timing_table
from tests.support.deployment import list_process_tree
from tests.support.pytorch_baseline import build_pytorch_network, build_pytorch_step

MEMORY_POLL_INTERVAL_SECONDS = 0.5


def measure_run_command(spec_data: JsonObject) -> tuple[float, int, JsonObject]:
    """Return the wall seconds, the peak resident bytes of the process tree, and the only run's entry."""
    with open_deployment() as deployment, tempfile.TemporaryFile() as stdout:
        spec_path = deployment.home / "experiment.toml"
        spec_path.write_text(tomli_w.dumps({**spec_data, "device": "cpu"}))
        start, peak_bytes = time.perf_counter(), 0
        command = deployment.start_command(
            "run", spec_path, "--json", stdout=stdout, stderr=subprocess.DEVNULL
        )
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess):
                resident_bytes = sum(process.memory_info().rss for process in list_process_tree(command))
                peak_bytes = max(peak_bytes, resident_bytes)
            with suppress(psutil.TimeoutExpired):
                command.wait(MEMORY_POLL_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start
        stdout.seek(0)
        (run,) = json.load(stdout)["runs"]
        return seconds, peak_bytes, run


def run_benchmark() -> Iterator[TimingRow]:
    problem, points = build_paper_problem()
    pytorch_row = time_baseline_step(
        "plain PyTorch", build_pytorch_step(build_pytorch_network(), problem, points)
    )
    yield pytorch_row
    deepxde_row = time_baseline_step("DeepXDE", build_deepxde_step(problem, points))
    yield deepxde_row
    for title, overrides in (("Full 140-plan search", {}), ("Raced search", {"race": True})):
        seconds, peak_bytes, run = measure_run_command({**PAPER_SEARCH_SPEC, "seeds": [29], **overrides})
        ratios = (row.seconds * PAPER_STEP_COUNT / seconds for row in (pytorch_row, deepxde_row))
        speedups = "{:.1f} times plain PyTorch, {:.1f} times DeepXDE".format(*ratios)
        errors = f"error {run['error']:.3f}, standard PINN {run['baseline_error']:.3f}"
        yield TimingRow(f"{title} of thin-ring", seconds, f"{speedups}; {peak_bytes / 1e9:.2f} GB; {errors}")
    seconds, peak_bytes, run = measure_run_command({"kind": "search", "task": "thin-ring"})
    size = f"{run['plans_screened']} plans and 5 fresh seeds"
    note = f"{size}; {peak_bytes / 1e9:.2f} GB; error {run['error']:.1e}"
    yield TimingRow("Search of thin-ring with defaults (`accurate`)", seconds, note)


if __name__ == "__main__":
    print_timing_table(run_benchmark())
