"""The engine's GPU tests and timings: `python -m benchmarks.gpu [PART ...]`."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

import torch

from apps.engine.spec.builtin_tasks import POISSON_SUITE
from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.reports import ComparisonAnalysis
from apps.engine.studies.result import StudyOutput
from benchmarks.baseline_implementations import PAPER_STEP_COUNT, build_paper_problem, time_baseline_step
from benchmarks.engine_runner import EngineRunner, build_engine_parser, compute_mean_error, start_engine
from benchmarks.experiment_specs import PAPER_SEARCH_SPEC, REPOSITORY_ROOT, load_example_spec
from benchmarks.timing_table import TimingRow, print_timing_table
from tests.support.pytorch_baseline import build_pytorch_network, build_pytorch_step

PAPER_SEARCH_SECONDS = 1151.6
TEST_DIRECTORY = "tests/engine/compute"
AGREEMENT_SEEDS = [11, 12, 13, 14, 15]
"""Disjoint from the seeds of the other parts, so that no timed work unit is already in the store."""
DEFAULT_RECIPE_SPECS = {
    "`train` of thin-ring, with defaults": {"kind": "train", "task": "thin-ring"},
    "`search` of thin-ring, with defaults": {"kind": "search", "task": "thin-ring"},
    "`train` of Burgers, with defaults": {"kind": "train", "task": "burgers"},
    "Plate, default run": load_example_spec("plate"),
}


def run_gpu_tests() -> None:
    """Run the CUDA tests of `TEST_DIRECTORY`, without the project's pytest and Django settings."""
    isolation_options = ["--config-file=/dev/null", f"--confcutdir={TEST_DIRECTORY}", "-pno:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *isolation_options, "-k", "cuda"]
    subprocess.run([*command, TEST_DIRECTORY], cwd=REPOSITORY_ROOT, check=True, stdout=sys.stderr)


def measure_search(engine: EngineRunner) -> Iterator[TimingRow]:
    network = build_pytorch_network().to(engine.pool.processes[0].device)
    pytorch_row = time_baseline_step("plain PyTorch", build_pytorch_step(network, *build_paper_problem()))
    yield pytorch_row
    durations = [engine.time_experiment({**PAPER_SEARCH_SPEC, "seeds": [seed]})[1] for seed in (1, 2, 3, 4)]
    seconds = median(durations[1:])
    note = (
        f"median of 3; {PAPER_STEP_COUNT * pytorch_row.seconds / seconds:.0f} times plain PyTorch, "
        f"{PAPER_SEARCH_SECONDS / seconds:.0f} times the paper; the first took {durations[0]:.1f} s"
    )
    yield TimingRow("Full 140-plan search of thin-ring", seconds, note)


def measure_trainings(engine: EngineRunner) -> Iterator[TimingRow]:
    for title, spec_data in DEFAULT_RECIPE_SPECS.items():
        output, seconds = engine.time_experiment(spec_data)
        yield TimingRow(title, seconds, f"error {compute_mean_error(output.runs):.2e}")


def measure_device_agreement(engine: EngineRunner) -> Iterator[TimingRow]:
    """Training amplifies rounding errors, so the devices are compared statistically."""
    with start_engine() as cpu_engine:
        for recipe, seeds in (("paper", AGREEMENT_SEEDS), ("accurate", AGREEMENT_SEEDS[:2])):
            base_spec = {"kind": "train", "recipe": recipe, "seeds": seeds}
            specs = [{**base_spec, "task": task} for task in POISSON_SUITE]
            gpu_outputs, seconds = engine.time_experiments(specs)
            cpu_outputs, cpu_seconds = cpu_engine.time_experiments(specs)
            analysis = _compare_devices({"the CPU": cpu_outputs, "the GPU": gpu_outputs})
            cpu_error, gpu_error = (method.errors["final"].mean for method in analysis.methods)
            note = f"mean error {gpu_error:.3g}; on the CPU {cpu_error:.3g}, in {cpu_seconds:.0f} s"
            title = f"{len(specs) * len(seeds)} Poisson trainings, `{recipe}`"
            yield TimingRow(title, seconds, f"{note}. {analysis.baseline_contrasts['the GPU'].sentence}")


def _compare_devices(outputs_by_device: dict[str, list[StudyOutput]]) -> ComparisonAnalysis:
    """Analyze each device as one method. The first is the baseline."""
    cells, tasks = [], {}
    for device, outputs in outputs_by_device.items():
        for output in outputs:
            tasks[output.result.task.name] = output.result.task
            cells += [cell.model_copy(update={"method": device}) for cell in output.result.cells]
    methods = [ComparedMethod(device, device) for device in outputs_by_device]
    return analyze_cells(cells, methods, list(tasks.values()))


def measure_paper_study(engine: EngineRunner) -> Iterator[TimingRow]:
    spec_data = load_example_spec("poisson-suite") | {"methods": ["search"], "replicate": 0}
    _, seconds = engine.time_experiment(spec_data)
    note = f"{90 * PAPER_SEARCH_SECONDS / seconds:.0f} times the paper"
    yield TimingRow("The paper's 90 searches", seconds, note)


BENCHMARK_PARTS: dict[str, Callable[[EngineRunner], Iterator[TimingRow]]] = {
    "search": measure_search,
    "trainings": measure_trainings,
    "agreement": measure_device_agreement,
    "study": measure_paper_study,
}


def run_benchmark(options: argparse.Namespace) -> Iterator[TimingRow]:
    start = time.perf_counter()
    with start_engine(options.device, options.processes, options.store) as engine:
        title = f"Starting {len(engine.pool.processes)} processes"
        yield TimingRow(title, time.perf_counter() - start, torch.cuda.get_device_name(options.device))
        for name, measure_part in BENCHMARK_PARTS.items():
            if name in options.parts:
                yield from measure_part(engine)


def main() -> None:
    part_names = ["tests", *BENCHMARK_PARTS]
    parser = build_engine_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=part_names, help=f"any of {', '.join(part_names)}")
    parser.set_defaults(device="cuda:0")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(f"--device {options.device} is unavailable: torch detects no CUDA device.")
    if "tests" in options.parts:
        run_gpu_tests()
    print_timing_table(run_benchmark(options))


if __name__ == "__main__":
    main()
