"""Contrasts: one method against another, with a verdict and its evidence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.studies.comparison import paper_statistics
from apps.engine.studies.comparison.reports import (
    ComparisonAnalysis,
    ComparisonCell,
    ErrorBasis,
    MethodContrast,
    list_errors,
)
from apps.engine.studies.formatting import describe_test
from apps.engine.studies.statistics import (
    MIN_TASKS_FOR_TASK_LEVEL_TEST,
    ConfidenceInterval,
    ErrorPair,
    RatioTest,
    apply_holm_correction,
    compute_gain_percent,
    count_wins_and_losses,
    run_paired_test,
    run_unpaired_test,
)

BASIS_PHRASES: dict[ErrorBasis, str] = {
    "final": "On the final test set",
    "auxiliary": "On the auxiliary set",
    "fresh": "On fresh seeds",
}


@dataclass(frozen=True)
class MethodPair:
    """The cells of two methods, on the tasks that both ran."""

    cells: Sequence[ComparisonCell]
    comparator_cells: Sequence[ComparisonCell]
    basis: ErrorBasis
    has_verdict: bool

    @property
    def _is_single_run(self) -> bool:
        return len(self.cells) == len(self.comparator_cells) == 1

    def _list_errors(self) -> list[list[float | None]]:
        """Return the method's observations and the comparator's."""
        sides = self.cells, self.comparator_cells
        return [list_errors(cells, self.basis, self._is_single_run) for cells in sides]

    @cached_property
    def pairs_by_task(self) -> dict[str, list[ErrorPair]]:
        if self._is_single_run and self.cells[0].seed == self.comparator_cells[0].seed:
            errors, comparator_errors = self._list_errors()
            # Separate experiments can differ in `replicate`.
            return {self.cells[0].task: list(zip(errors, comparator_errors, strict=False))}
        comparator_by_run = {
            (cell.task, cell.seed): cell.get_error(self.basis) for cell in self.comparator_cells
        }
        pairs = defaultdict(list)
        for cell in self.cells:
            if (cell.task, cell.seed) in comparator_by_run:
                pairs[cell.task].append((cell.get_error(self.basis), comparator_by_run[cell.task, cell.seed]))
        return pairs

    @cached_property
    def finished_pairs(self) -> dict[str, FloatArray]:
        arrays = {task: np.array(pairs, np.float64) for task, pairs in self.pairs_by_task.items()}
        finished = {task: pairs[~np.isnan(pairs).any(axis=1)] for task, pairs in arrays.items()}
        return {task: pairs for task, pairs in finished.items() if len(pairs)}

    @cached_property
    def ratio_test(self) -> RatioTest:
        """Separate experiments can have different seeds, and are then compared unpaired."""
        runs = {(cell.task, cell.seed) for cell in self.cells}
        if runs == {(cell.task, cell.seed) for cell in self.comparator_cells}:
            return run_paired_test(list(self.pairs_by_task.values()))
        return run_unpaired_test(*self._list_errors())


def compute_contrasts(pairs: Sequence[MethodPair], analysis: ComparisonAnalysis) -> list[MethodContrast]:
    """Holm's correction is over the pairs that get a verdict."""
    tests = [
        pair.ratio_test if pair.has_verdict else replace(pair.ratio_test, p_value=None) for pair in pairs
    ]
    p_values = {index: test.p_value for index, test in enumerate(tests) if test.p_value is not None}
    for index, corrected_p in zip(p_values, apply_holm_correction(list(p_values.values())), strict=True):
        tests[index] = replace(tests[index], p_value=corrected_p, is_corrected=len(p_values) > 1)
    finished_pairs = [list(pair.finished_pairs.values()) for pair in pairs]
    intervals = paper_statistics.compute_bootstrap_intervals(finished_pairs)
    return [_build_contrast(analysis, *arguments) for arguments in zip(pairs, tests, intervals, strict=True)]


def _build_contrast(
    analysis: ComparisonAnalysis, pair: MethodPair, test: RatioTest, bootstrap: ConfidenceInterval | None
) -> MethodContrast:
    method = analysis.get_method(pair.cells[0].method)
    comparator = analysis.get_method(pair.comparator_cells[0].method)
    verdict = test.verdict if pair.has_verdict or test.verdict == "failed" else "not tested"
    finding = describe_test(test, verdict, method.title, comparator.title, analysis.measure)
    task_means = {task: pairs.mean(axis=0).tolist() for task, pairs in pair.finished_pairs.items()}
    mean, comparator_mean = (
        np.mean(list(task_means.values()), axis=0).tolist() if task_means else (None, None)
    )
    is_over_tasks = len(task_means) >= MIN_TASKS_FOR_TASK_LEVEL_TEST
    rows = (task_means if is_over_tasks else pair.finished_pairs).values()
    observations = np.vstack([np.empty((0, 2)), *rows])
    two_sided_p, one_sided_p = paper_statistics.compute_wilcoxon_p_values(
        observations[:, 0] - observations[:, 1]
    )
    return MethodContrast(
        method=method.method,
        against=comparator.method,
        basis=pair.basis,
        verdict=verdict,
        sentence=f"{BASIS_PHRASES[pair.basis]}, {finding}",
        typical_gain=test.gain,
        typical_interval=test.interval,
        corrected_p=test.p_value,
        pairs=count_wins_and_losses(chain.from_iterable(pair.pairs_by_task.values())),
        tasks=count_wins_and_losses(task_means.values()),
        task_gains={
            task: compute_gain_percent(*reversed(task_means.get(task, (None, None))))
            for task in pair.pairs_by_task
        },
        gain=compute_gain_percent(comparator_mean, mean),
        interval=bootstrap,
        wilcoxon_p=two_sided_p,
        wilcoxon_one_sided_p=one_sided_p,
        wilcoxon_over="tasks" if is_over_tasks else "pairs",
    )
