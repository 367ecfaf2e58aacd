"""From cells to means, ranks and contrasts. Experiments and the gallery's comparisons both use it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import get_args

import numpy as np

from apps.engine.studies.comparison.contrasts import MethodPair, compute_contrasts
from apps.engine.studies.comparison.reports import (
    ComparisonAnalysis,
    ComparisonCell,
    ErrorBasis,
    ErrorStatistics,
    GuardAnalysis,
    MethodSummary,
    list_errors,
)
from apps.engine.studies.reports import TaskReport
from apps.engine.studies.statistics import compute_log_errors, count_wins_and_losses

ERROR_BASES: tuple[ErrorBasis, ...] = get_args(ErrorBasis)
type CellsByMethod = dict[str, list[ComparisonCell]]


@dataclass(frozen=True)
class ComparedMethod:
    name: str
    title: str
    is_baseline: bool = False
    """If no method is, the baseline is the first that enters the means."""
    is_search: bool = False
    """A search gets a verdict only on fresh seeds. The first search is compared with every method."""
    control_methods: tuple[str, ...] = ()
    guard_threshold: float | None = None


def analyze_cells(
    cells: Sequence[ComparisonCell],
    methods: Sequence[ComparedMethod],
    tasks: Sequence[TaskReport],
    pooled_keys: Collection[tuple[str, str]] | None = None,
) -> ComparisonAnalysis:
    """`pooled_keys` lists the (task, method) pairs that enter means and verdicts; by default, all."""
    seeds = list(dict.fromkeys(cell.seed for cell in cells))
    analysis = ComparisonAnalysis(tasks=list(tasks), seeds=seeds, cells=list(cells))
    if not methods:
        return analysis
    all_cells: CellsByMethod = defaultdict(list)
    pooled: CellsByMethod = defaultdict(list)
    for cell in cells:
        all_cells[cell.method].append(cell)
        if pooled_keys is None or (cell.task, cell.method) in pooled_keys:
            pooled[cell.method].append(cell)
    task_sets = [{cell.task for cell in method_cells} for method_cells in pooled.values()]
    shared_tasks = [task.name for task in tasks if all(task.name in task_set for task_set in task_sets)]
    if any(len(task_set) > len(shared_tasks) for task_set in task_sets):
        names = ", ".join(shared_tasks) or "none"
        analysis.notes.append(f"Means and ranks are over the tasks that every method ran: {names}.")

    is_replicated = all(cell.fresh_errors or cell.failure for cell in cells)
    if len(methods) > 1 and is_replicated and any(cell.fresh_errors for cell in cells):
        analysis.basis = "fresh"
    candidates = [method for method in methods if method.name in pooled] or methods
    analysis.baseline = next((method for method in candidates if method.is_baseline), candidates[0]).name
    shared = {name: [cell for cell in pooled[name] if cell.task in shared_tasks] for name in all_cells}
    analysis.methods = [
        _summarize_method(method, all_cells[method.name], shared[method.name]) for method in methods
    ]
    _assign_ranks(analysis, shared, shared_tasks)
    analysis.contrasts = compute_contrasts(list(_iterate_method_pairs(analysis, methods, pooled)), analysis)
    analysis.guards = [
        _analyze_guard(method.name, method.guard_threshold, pooled[method.name])
        for method in methods
        if method.guard_threshold is not None and len(methods) > 1
    ]
    return analysis


def summarize_error_values(errors: Sequence[float]) -> ErrorStatistics:
    deviation = stdev(errors) if len(errors) > 1 else None
    return ErrorStatistics(mean=fmean(errors), deviation=deviation, count=len(errors))


def _summarize_cells(
    cells: Sequence[ComparisonCell], is_single_run: bool
) -> dict[ErrorBasis, ErrorStatistics]:
    statistics = {}
    for basis in ERROR_BASES:
        errors = list_errors(cells, basis, is_single_run)
        if finished_errors := [error for error in errors if error is not None]:
            statistics[basis] = summarize_error_values(finished_errors)
    return statistics


def _summarize_method(
    method: ComparedMethod, cells: Sequence[ComparisonCell], shared_cells: Sequence[ComparisonCell]
) -> MethodSummary:
    cells_by_task = defaultdict(list)
    for cell in cells:
        cells_by_task[cell.task].append(cell)
    plan_counts = [cell.search.plans_screened for cell in cells if cell.search]
    is_single_run = len(shared_cells) == 1
    return MethodSummary(
        method=method.name,
        title=method.title,
        errors=_summarize_cells(shared_cells, is_single_run),
        by_task={task: _summarize_cells(group, is_single_run) for task, group in cells_by_task.items()},
        failures=sum(bool(cell.failure) for cell in cells),
        seconds=fmean(cell.cost.seconds for cell in cells),
        steps=fmean(cell.cost.steps for cell in cells),
        plans_screened=fmean(plan_counts) if plan_counts else None,
    )


def _assign_ranks(analysis: ComparisonAnalysis, shared: CellsByMethod, shared_tasks: Sequence[str]) -> None:
    basis = analysis.basis
    ranked = [method for method in analysis.methods if basis in method.errors]
    # A task on which some method has no finished run has no ratio for it.
    tasks = [task for task in shared_tasks if all(basis in method.by_task[task] for method in ranked)]

    def compute_sort_key(method: MethodSummary) -> tuple[float, float]:
        cells = shared[method.method]
        errors = list_errors(cells, basis, is_single_run=len(cells) == 1)
        failure_rate = errors.count(None) / len(errors)
        return failure_rate, compute_log_errors([method.by_task[task][basis].mean for task in tasks]).sum()

    for rank, method in enumerate(sorted(ranked, key=compute_sort_key), 1):
        method.rank = rank


def _iterate_method_pairs(
    analysis: ComparisonAnalysis, methods: Sequence[ComparedMethod], pooled: CellsByMethod
) -> Iterator[MethodPair]:
    searches = [method.name for method in methods if method.is_search]
    name_pairs = [(method.name, analysis.baseline) for method in methods]
    name_pairs += [(method.name, control) for method in methods for control in method.control_methods]
    if searches and searches[0] != analysis.baseline:
        name_pairs += [(searches[0], method.name) for method in methods]
    measured_bases = {basis for method in analysis.methods for basis in method.errors} - {"fresh"}
    for basis in sorted({analysis.basis, *measured_bases}, key=ERROR_BASES.index):
        for name, comparator in dict.fromkeys(name_pairs):
            tasks = {cell.task for cell in pooled[name]} & {cell.task for cell in pooled[comparator]}
            if name != comparator and tasks:
                cells = [cell for cell in pooled[name] if cell.task in tasks]
                comparator_cells = [cell for cell in pooled[comparator] if cell.task in tasks]
                is_unbiased = basis == "fresh" or not {name, comparator} & set(searches)
                has_verdict = basis == analysis.basis and is_unbiased
                yield MethodPair(cells, comparator_cells, basis, has_verdict)


def _analyze_guard(method: str, threshold: float, cells: Sequence[ComparisonCell]) -> GuardAnalysis:
    searches = [cell.search for cell in cells if cell.search]
    gain_pairs = [(search.guard_gain, search.auxiliary_gain) for search in searches]
    gains = np.array([pair for pair in gain_pairs if None not in pair])
    has_variance = len(gains) > 2 and np.ptp(gains, axis=0).all()
    all_errors = [search.auxiliary for search in searches]
    guarded_errors = [search.auxiliary for search in searches if search.guard_gain is not None]
    return GuardAnalysis(
        method=method,
        threshold=threshold,
        correlation=float(np.corrcoef(gains.T)[0, 1]) if has_variance else None,
        unguarded=count_wins_and_losses((errors.composed, errors.fixed) for errors in guarded_errors),
        guarded=count_wins_and_losses((errors.candidate, errors.fixed) for errors in all_errors),
    )
