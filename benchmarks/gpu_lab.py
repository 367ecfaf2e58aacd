"""A real server and GPU worker, driven through the API: `python -m benchmarks.gpu_lab [PART ...]`.

`kinds` runs each kind of experiment on the GPU and on the CPU, `soak` tracks the GPU's memory over many
network shapes, and `recovery` exhausts that memory. Any failed check ends the command with an error.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from apps.engine.execution.devices import list_available_devices
from apps.engine.execution.records import JsonObject
from benchmarks.deployment import open_deployment
from benchmarks.engine_runner import compute_mean_error
from benchmarks.experiment_specs import PAPER_SEARCH_SPEC, load_example_spec
from benchmarks.timing_table import TimingRow, print_timing_table
from tests.support.deployment import LocalDeployment, wait_until

TRAIN_SPEC = {"kind": "train", "task": "thin-ring"}
EXPERIMENT_SPECS: dict[str, JsonObject] = {
    "`train` of thin-ring": TRAIN_SPEC,
    "`train` of Burgers": {"kind": "train", "task": "burgers"},
    "`train` with L-BFGS": {**TRAIN_SPEC, "training": {"optimizer": "lbfgs"}},
    "`search`, the paper's": PAPER_SEARCH_SPEC,
    "`search`, the paper's, second seed": {**PAPER_SEARCH_SPEC, "seeds": [2]},
    "`compare` of three rules on three seeds": {
        **TRAIN_SPEC,
        "kind": "compare",
        "recipe": "paper",
        "methods": ["standard", "rad", "r3"],
        "seeds": [1, 2, 3],
    },
    "`cfm`, the default plate": load_example_spec("plate"),
    "`compare` of the plate's baselines": load_example_spec("plate-baselines"),
}
MAX_ERROR_RATIO = 10
"""Training amplifies rounding, so the two devices agree only in the order of magnitude of an error."""
SOAK_EXPERIMENT_COUNT = 200
SOAK_BATCH_SIZE = 20
MAX_MEMORY_GROWTH_RATIO = 1.1
"""The limit on the GPU's used memory at the end of the soak, relative to its midpoint."""
FILL_MEMORY_SCRIPT = """
import sys, torch
torch.cuda.set_device(sys.argv[1])
buffer = torch.empty(torch.cuda.mem_get_info()[0] - 2**28, dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()
"""


def wait_for_success(deployment: LocalDeployment, experiment_id: int, device: str) -> JsonObject:
    experiment = deployment.wait_for_experiment(experiment_id, timeout=1800, poll_interval=0.1)
    if (experiment["status"], experiment["device"]) != ("done", device):
        outcome = f"{experiment['status']} on {experiment['device']}: {experiment['failure']}"
        sys.exit(f"Experiment {experiment_id} should be done on {device}, but is {outcome}")
    return experiment


def read_used_mebibytes(device: str) -> int:
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", f"--id={device.partition(':')[2]}"]
    return int(subprocess.check_output(["nvidia-smi", *query]))


def measure_experiment_kinds(deployment: LocalDeployment, device: str) -> Iterator[TimingRow]:
    gpu_results = {}
    for title, spec_data in EXPERIMENT_SPECS.items():
        start = time.perf_counter()
        experiment = wait_for_success(deployment, deployment.submit_experiment(spec_data), device)
        seconds = time.perf_counter() - start
        gpu_results[title] = compute_mean_error(experiment["runs"]), seconds
        print(f"{title}: {seconds:.1f} s", file=sys.stderr, flush=True)
    # Submitted afterwards, so that they do not compete with the GPU worker's processes for cores.
    cpu_ids = {
        title: deployment.submit_experiment({**spec_data, "device": "cpu"})
        for title, spec_data in EXPERIMENT_SPECS.items()
    }
    for title, (error, seconds) in gpu_results.items():
        cpu_error = compute_mean_error(wait_for_success(deployment, cpu_ids[title], "cpu")["runs"])
        yield TimingRow(title, seconds, f"mean error {error:.3g}; on the CPU {cpu_error:.3g}")
        if not 1 / MAX_ERROR_RATIO < error / cpu_error < MAX_ERROR_RATIO:
            sys.exit(f"{title}: the error ratio {error / cpu_error:.3g} violates {MAX_ERROR_RATIO=}.")


def sample_soak_experiment(rng: np.random.Generator) -> JsonObject:
    training = {
        "width": int(rng.integers(8, 129)),
        "depth": int(rng.integers(2, 6)),
        "points": int(rng.integers(64, 2049)),
        "optimizer": str(rng.choice(["adam", "soap", "lbfgs"])),
        "steps": 24,
        "finish": False,
    }
    if training["optimizer"] == "lbfgs":
        training["steps"] = 4  # The minimum. An L-BFGS step has many iterations.
    task = str(rng.choice(["thin-ring", "heat", "wave", "helmholtz"]))
    return {"kind": "train", "task": task, "training": training, "seeds": list(range(rng.integers(1, 5)))}


def measure_soak(deployment: LocalDeployment, device: str) -> Iterator[TimingRow]:
    rng, start, samples = np.random.default_rng(0), time.perf_counter(), []
    for _ in range(SOAK_EXPERIMENT_COUNT // SOAK_BATCH_SIZE):
        specs = [sample_soak_experiment(rng) for _ in range(SOAK_BATCH_SIZE)]
        for experiment_id in [deployment.submit_experiment(spec_data) for spec_data in specs]:
            wait_for_success(deployment, experiment_id, device)
        samples.append(read_used_mebibytes(device))
        print(f"{samples[-1]} MiB", file=sys.stderr, flush=True)
    note = f"MiB used after every {SOAK_BATCH_SIZE}: {', '.join(map(str, samples))}"
    yield TimingRow(f"{SOAK_EXPERIMENT_COUNT} trainings of random shapes", time.perf_counter() - start, note)
    midpoint_sample = samples[len(samples) // 2 - 1]
    if samples[-1] > MAX_MEMORY_GROWTH_RATIO * midpoint_sample:
        sys.exit(f"GPU memory grew from {midpoint_sample} to {samples[-1]} MiB in the soak's second half.")


def measure_recovery(deployment: LocalDeployment, device: str) -> Iterator[TimingRow]:
    training = {"width": 512, "depth": 6, "points": 32768, "steps": 8, "optimizer": "adam", "finish": False}
    command = [sys.executable, "-c", FILL_MEMORY_SCRIPT, device]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as filler:
        assert filler.stdout
        filler.stdout.readline()
        experiment_id = deployment.submit_experiment({**TRAIN_SPEC, "training": training})
        failed = deployment.wait_for_experiment(experiment_id)
    if "memory" not in failed["failure"]:
        sys.exit(f"On a full GPU, the experiment was {failed['status']}: {failed['failure']}")
    start = time.perf_counter()
    deployment.call_api("POST", f"/{experiment_id}/retry")
    wait_for_success(deployment, experiment_id, device)
    yield TimingRow("Retry after running out of GPU memory", time.perf_counter() - start, failed["failure"])


BENCHMARK_PARTS: dict[str, Callable[[LocalDeployment, str], Iterator[TimingRow]]] = {
    "kinds": measure_experiment_kinds,
    "soak": measure_soak,
    "recovery": measure_recovery,
}


def run_benchmark(device: str, parts: list[str]) -> Iterator[TimingRow]:
    with open_deployment() as deployment:
        start = time.perf_counter()
        deployment.start_server("--no-worker")
        deployment.start_command("worker", "--device", device)
        wait_until(lambda: deployment.get_health()["status"] == "ok", poll_interval=0.2)
        first_id = deployment.submit_experiment({**TRAIN_SPEC, "training": {"steps": 9, "finish": False}})
        wait_for_success(deployment, first_id, device)
        yield TimingRow("From start-up to the first result", time.perf_counter() - start)
        if "kinds" in parts:
            deployment.start_command("worker", "--device", "cpu")
        for name in parts:
            yield from BENCHMARK_PARTS[name](deployment, device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument(
        "parts", nargs="*", default=list(BENCHMARK_PARTS), help=f"any of {', '.join(BENCHMARK_PARTS)}"
    )
    arguments = parser.parse_args()
    if arguments.device not in list_available_devices():
        sys.exit(f"--device {arguments.device} is unavailable. Use one of {list_available_devices()}.")
    print_timing_table(run_benchmark(arguments.device, arguments.parts))
