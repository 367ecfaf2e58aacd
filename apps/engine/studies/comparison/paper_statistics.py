"""The statistics of the STCAS paper's tables. They are reported beside a verdict, and do not decide it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.studies.statistics import ConfidenceInterval

BOOTSTRAP_RESAMPLE_COUNT = 10_000


def compute_wilcoxon_p_values(differences: FloatArray) -> tuple[float | None, float | None]:
    """Return the two-sided p-value, and the one-sided one for negative `differences`; None if all are 0."""
    differences = differences[differences != 0]
    if not differences.size:
        return None, None
    from scipy.stats import wilcoxon

    return float(wilcoxon(differences).pvalue), float(wilcoxon(differences, alternative="less").pvalue)


def compute_bootstrap_intervals(contrasts: Sequence[Sequence[FloatArray]]) -> list[ConfidenceInterval | None]:
    """Return 95% intervals of the gain in mean error, resampling the tasks and then each task's pairs.

    A contrast has one array of error pairs for each task. Contrasts of equal shape share their resamples,
    since generating them is most of the work.
    """
    indices_by_shape = defaultdict(list)
    for index, tasks in enumerate(contrasts):
        if sum(map(len, tasks)) > 1:
            indices_by_shape[tuple(map(len, tasks))].append(index)
    intervals: list[ConfidenceInterval | None] = [None] * len(contrasts)
    for indices in indices_by_shape.values():
        arrays_by_task = zip(*(contrasts[index] for index in indices), strict=True)
        totals = _resample_task_totals([np.hstack(arrays) for arrays in arrays_by_task])
        errors, comparator_errors = totals[:, ::2], totals[:, 1::2]
        gains = 100 * (comparator_errors - errors) / np.where(comparator_errors > 0, comparator_errors, 1.0)
        for index, (low, high) in zip(indices, np.percentile(gains, [2.5, 97.5], axis=0).T, strict=True):
            intervals[index] = float(low), float(high)
    return intervals


def _resample_task_totals(tasks: Sequence[FloatArray]) -> FloatArray:
    """Return, for each resample and column, the sum of the sampled tasks' means."""
    rng = np.random.default_rng(0)
    sampled_tasks = rng.integers(len(tasks), size=(BOOTSTRAP_RESAMPLE_COUNT, len(tasks))).ravel()
    ends = np.bincount(sampled_tasks, minlength=len(tasks)).cumsum()
    positions_by_task = np.split(np.argsort(sampled_tasks, kind="stable"), ends[:-1])
    totals = np.zeros((BOOTSTRAP_RESAMPLE_COUNT, tasks[0].shape[1]))
    for rows, positions in zip(tasks, positions_by_task, strict=True):
        offsets = positions // len(tasks) * len(rows)
        row_indices = offsets + rng.integers(len(rows), size=(len(rows), len(positions)))
        counts = np.bincount(row_indices.ravel(), minlength=len(totals) * len(rows)).reshape(len(totals), -1)
        # A matrix product can round equal columns differently, which would separate equal methods.
        totals += np.einsum("rp,pc->rc", counts.astype(float), rows / len(rows))
    return totals
