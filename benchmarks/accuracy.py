"""The accuracy of `train` with defaults, against DeepXDE with the same time budget. Each uses one core."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import numpy as np
import torch

from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.problems.parsing import parse_problem
from apps.engine.reference.selection import resolve_reference
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS, POISSON_SUITE
from apps.engine.spec.equation_task import EquationTask
from apps.engine.studies.comparison.analysis import summarize_error_values
from benchmarks.baseline_implementations import train_deepxde_model
from benchmarks.engine_runner import compute_mean_error, create_inline_context, open_store, start_engine
from benchmarks.timing_table import TimingRow, print_timing_table

BURGERS_TASK = BUILTIN_TASKS["burgers"].task
ACCURACY_CASES = {
    "Burgers, nu = 0.01/pi": ([BURGERS_TASK.model_copy(update={"constants": {"nu": "0.01/pi"}})], {}),
    "Burgers, nu = 0.02/pi": ([BURGERS_TASK], {}),
    "Mean of the 18 Poisson tasks": ([BUILTIN_TASKS[name].task for name in POISSON_SUITE], {}),
    "Convection-diffusion": ([BUILTIN_TASKS["convection-diffusion"].task], {}),
    "corner-hotspot with the finish": ([BUILTIN_TASKS["corner-hotspot"].task], {"finish": True}),
}
"""The tasks and the training overrides of each row."""


def compute_deepxde_error(task: EquationTask, seconds: float) -> float:
    with open_store() as store:
        reference = asyncio.run(resolve_reference(task, create_inline_context(store)))
    points, expected = reference.get_measurement_set("U")
    problem = parse_problem(task)
    prediction = train_deepxde_model(problem, seconds)(to_physical_coordinates(problem.axes, points))
    return float(np.linalg.norm(prediction - expected) / np.linalg.norm(expected))


def run_benchmark() -> Iterator[TimingRow]:
    torch.set_num_threads(1)
    measurements_by_title = defaultdict(list)
    with ThreadPoolExecutor(1) as deepxde_executor, start_engine(process_count=1) as engine:
        for title, (tasks, training) in ACCURACY_CASES.items():
            for task in tasks:
                spec_data = {
                    "kind": "train",
                    "task": task.model_dump(exclude_none=True),
                    "training": training,
                }
                output, seconds = engine.time_experiment(spec_data)
                future = deepxde_executor.submit(compute_deepxde_error, task, seconds)
                measurements_by_title[title].append((seconds, compute_mean_error(output.runs), future))
    for title, measurements in measurements_by_title.items():
        durations, errors, futures = zip(*measurements, strict=True)
        worst = f" (worst {max(errors):.1e})" if len(errors) > 1 else ""
        deepxde_error = summarize_error_values([future.result() for future in futures]).mean
        note = f"error {summarize_error_values(errors).mean:.1e}{worst}; DeepXDE {deepxde_error:.1e}"
        yield TimingRow(title, fmean(durations), note)


if __name__ == "__main__":
    print_timing_table(run_benchmark())
