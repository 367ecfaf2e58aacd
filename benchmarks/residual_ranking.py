"""Compare the ranking of plans by held-out residual with their ranking by error against a reference.

python -m benchmarks.residual_ranking --device cuda:0 --recipe paper --seeds 29 37 47
"""

import argparse
from itertools import product

import numpy as np
from scipy.stats import spearmanr

from apps.engine.array_types import FloatArray
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS, TASK_GROUP_TITLES
from benchmarks.comparison_runner import print_table
from benchmarks.engine_runner import build_engine_parser, start_engine

SAMPLING_PLANS = list(product(("uniform", "schedule-b-sobol"), ("rad", "r3", "schedule-a"), ("keep", "rad")))
DEFAULT_TASK_NAMES = [
    name for name, builtin in BUILTIN_TASKS.items() if builtin.group != TASK_GROUP_TITLES["templates"]
]


def measure_residuals_and_errors(options: argparse.Namespace) -> FloatArray:
    """Return the residuals and errors on the final test set, with shape (task, plan, seed, 2)."""
    base_spec = {"kind": "train", "recipe": options.recipe, "seeds": options.seeds}
    with start_engine(options.device, options.processes, options.store) as engine:
        outputs, _ = engine.time_experiments(
            base_spec | {"task": task, "plan": plan} for task, plan in product(options.tasks, SAMPLING_PLANS)
        )
    runs = (run for output in outputs for run in output.result.runs)
    measurements = np.array([(run.accuracy.residual, run.accuracy.error) for run in runs], float)
    return np.nan_to_num(measurements, nan=np.inf).reshape(len(options.tasks), len(SAMPLING_PLANS), -1, 2)


def compute_ranking_metrics(residuals: FloatArray, errors: FloatArray) -> tuple[float, float, float]:
    """Return Spearman's correlation, and the selected plan's error over the minimum and median errors."""
    selected_error = errors[residuals.argmin()]
    return (
        spearmanr(residuals, errors).statistic,
        selected_error / errors.min(),
        selected_error / np.median(errors),
    )


def main() -> None:
    parser = build_engine_parser(__doc__)
    parser.add_argument("--recipe", default="paper", choices=("paper", "accurate"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[29])
    parser.add_argument("--tasks", nargs="+", default=DEFAULT_TASK_NAMES)
    options = parser.parse_args()
    measurements = measure_residuals_and_errors(options)
    task_metrics = np.array(
        [
            np.mean([compute_ranking_metrics(*seed.T) for seed in task.swapaxes(0, 1)], axis=0)
            for task in measurements
        ]
    )
    rows = [*zip(options.tasks, task_metrics, strict=True), ("median", np.median(task_metrics, axis=0))]
    settings = f"{len(SAMPLING_PLANS)} plans a task, recipe {options.recipe}, seeds {options.seeds}"
    print_table(
        f"Residual against error: {settings}",
        "Task | Spearman | Error of its choice / best plan's | / median plan's",
        ([name, *(f"{metric:.2f}" for metric in metrics)] for name, metrics in rows),
    )


if __name__ == "__main__":
    main()
