"""Sampling rules, plan previews, study overhead and comparison statistics, at two sizes."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import numpy as np

from apps.engine.execution.records import JsonObject
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.problems.parsing import parse_problem
from apps.engine.sampling.blending import blend_proposals
from apps.engine.sampling.forcing_contrast import compile_forcing_magnitude
from apps.engine.sampling.plan_sampler import PlanSampler
from apps.engine.sampling.rule_types import find_proposal_function
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.plan import RuleBlend
from apps.engine.spec.rules import COMPARISON_METHODS, SAMPLING_RULES
from apps.engine.spec.training import TrainingOverrides
from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.reports import ComparisonCell
from apps.engine.studies.equations.plan_preview import build_plan_preview
from apps.engine.studies.reports import RunCost, TaskReport
from apps.engine.studies.result import RunEntry
from apps.engine.studies.study import run_study
from benchmarks.engine_runner import create_inline_context, open_store
from benchmarks.timing_table import TimingRow, measure_both_scales, measure_min_seconds, print_timing_table

THIN_RING_TASK = BUILTIN_TASKS["thin-ring"].task
BASE_POINT_COUNT = 384
SEED_COUNTER = count()
"""Each repeat uses a new seed, to bypass caches."""
MINIMAL_TRAINING_SPEC = {
    "task": "thin-ring",
    "recipe": "paper",
    "training": {"width": 4, "depth": 1, "steps": 6},
}
"""The paper's point counts, which determine the study's overhead, with minimal training."""


def _propose_points(rule: str, point_count: int) -> None:
    sampler = PlanSampler.from_first_rule(rule, next(SEED_COUNTER), point_count, 4 * point_count, 2)
    forcing = compile_forcing_magnitude(parse_problem(THIN_RING_TASK))
    (request,) = sampler.build_proposal_requests(rule)
    request.compute_proposal(sampler.current_points, sampler.initial_points, forcing, forcing)


def _blend_random_points(point_count: int) -> None:
    first, second = np.random.default_rng(next(SEED_COUNTER)).random((2, point_count, 2))
    blend_proposals(first, second, 0.75, 0)


def _compute_plan_preview(point_count: int) -> None:
    plan = ("schedule-b-sobol", RuleBlend(blend=("schedule-b-sobol", "r3"), weight=0.75), "schedule-a")
    build_plan_preview(
        THIN_RING_TASK, "paper", TrainingOverrides(points=point_count), plan, next(SEED_COUNTER)
    )


def _time_sampling(title: str, sample_points: Callable[[int], None], point_count: int) -> TimingRow:
    seconds = measure_min_seconds(partial(sample_points, point_count))
    return TimingRow(title, seconds, f"{point_count:,} points")


def _time_comparison_statistics(label: str, task_count: int, seed_count: int) -> TimingRow:
    methods = [ComparedMethod(name, name, is_search=name == "h") for name in "abcdefgh"]
    tasks = [
        TaskReport(name=str(index), axes=[], unit="", measure="error", reference="")
        for index in range(task_count)
    ]
    cost = RunCost(seconds=1, steps=1, stages=1)
    errors = np.random.default_rng(0).lognormal(-2, 0.3, (task_count, len(methods), seed_count))
    cells = [
        ComparisonCell(
            task=str(task),
            method=methods[index].name,
            seed=seed,
            error=error,
            auxiliary_error=error,
            cost=cost,
        )
        for (task, index, seed), error in np.ndenumerate(errors)
    ]
    seconds = measure_min_seconds(lambda: analyze_cells(cells, methods, tasks), repeat_count=2)
    return TimingRow(
        f"Statistics of 8 methods, by {label}", seconds, f"{task_count} tasks, {seed_count} seeds"
    )


def _time_study_replay(label: str, overrides: JsonObject) -> TimingRow:
    """Time a rerun with every work unit in the store. This is the overhead that a GPU cannot reduce."""
    experiment = validate_experiment(MINIMAL_TRAINING_SPEC | overrides)
    with open_store() as store:

        def run_experiment() -> list[RunEntry]:
            return asyncio.run(run_study(experiment, create_inline_context(store))).runs

        runs = run_experiment()
        size = f"{runs[0]['plans_screened']:,} plans" if experiment.kind == "search" else f"{len(runs)} runs"
        seconds = measure_min_seconds(run_experiment, repeat_count=1)
    return TimingRow(f"Replay {label} from its store", seconds, size)


def _measure_sampling_rules(scale: int) -> Iterator[TimingRow]:
    point_count = BASE_POINT_COUNT * scale
    for rule in filter(find_proposal_function, [*SAMPLING_RULES, *COMPARISON_METHODS]):
        yield _time_sampling(f"Rule {rule}", partial(_propose_points, rule), point_count)
    for blend_point_count in (point_count, 10 * point_count):
        yield _time_sampling("A blend", _blend_random_points, blend_point_count)
    yield _time_sampling("A plan's preview", _compute_plan_preview, 200 * scale)
    yield _time_comparison_statistics("seeds", 18, 5 * scale)
    yield _time_comparison_statistics("tasks", 10 * scale, 5)
    weights = np.linspace(0.5, 0.95, 5 if scale == 1 else 19).tolist()
    yield _time_study_replay(
        "a search", {"kind": "search", "budget": 140 * scale, "search": {"weights": weights}}
    )
    methods = ["standard", "rar-g", "rad-published", "fi-pinn"]
    yield _time_study_replay(
        "a comparison", {"kind": "compare", "methods": methods, "seeds": list(range(5 * scale))}
    )


if __name__ == "__main__":
    print_timing_table(measure_both_scales(_measure_sampling_rules))
