"""The statistics behind every verdict. Gains are percentages, positive if the first method is the better."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import isfinite

import numpy as np
from pydantic import BaseModel

from apps.engine.array_types import FloatArray
from apps.engine.studies.reports import Verdict

TIE_THRESHOLD_PERCENT = 0.1
SIGNIFICANCE_LEVEL = 0.05
MIN_TASKS_FOR_TASK_LEVEL_TEST = 6
"""With fewer, no rank test over the tasks can reach 5%, so the tests are over the pairs."""
MIN_ERROR = float(np.finfo(np.float64).eps)
"""Smaller errors are rounding noise, and zero has no logarithm."""
MAX_LOG_RATIO = 100
type ConfidenceInterval = tuple[float, float]
type ErrorPair = tuple[float | None, float | None]
"""The errors of a method and of its comparator; None for a failed run."""


class WinLossCounts(BaseModel):
    wins: int
    ties: int
    losses: int


@dataclass(frozen=True)
class RatioTest:
    """Student's t-test that the geometric mean of two methods' error ratios is 1."""

    run_counts: tuple[int, int]
    failure_counts: tuple[int, int]
    gain: float | None = None
    interval: ConfidenceInterval | None = None
    p_value: float | None = None
    """Two-sided. None if there are too few runs to estimate the variance."""
    is_corrected: bool = False
    """Whether `p_value` is corrected for other tests."""

    @property
    def verdict(self) -> Verdict:
        """A method that fails more often is never better, and one that fails less often never worse."""
        failure_rate, comparator_failure_rate = np.divide(self.failure_counts, self.run_counts)
        if failure_rate == 1:
            return "failed"
        if self.gain is not None and self.p_value is not None and self.p_value < SIGNIFICANCE_LEVEL:
            if self.gain > 0 and failure_rate <= comparator_failure_rate:
                return "better"
            if self.gain < 0 and failure_rate >= comparator_failure_rate:
                return "worse"
        if failure_rate == comparator_failure_rate:
            return "no clear difference"
        return "fails more often" if failure_rate > comparator_failure_rate else "fails less often"


def compute_gain_percent(baseline_error: float | None, error: float | None) -> float | None:
    """Return the percentage by which `error` is below `baseline_error`; None unless both are finite."""
    if baseline_error is None or error is None or not (isfinite(baseline_error) and isfinite(error)):
        return None
    return 100 * (baseline_error - error) / (baseline_error or error or 1.0)


def count_wins_and_losses(pairs: Iterable[ErrorPair]) -> WinLossCounts:
    """A failed run loses to one that finished."""
    margins = []
    for error, comparator_error in pairs:
        gain = compute_gain_percent(comparator_error, error)
        margins.append((error is not None) - (comparator_error is not None) if gain is None else gain)
    wins = sum(margin > TIE_THRESHOLD_PERCENT for margin in margins)
    losses = sum(margin < -TIE_THRESHOLD_PERCENT for margin in margins)
    return WinLossCounts(wins=wins, ties=len(margins) - wins - losses, losses=losses)


def compute_log_errors(errors: Sequence[float | None] | Sequence[ErrorPair]) -> FloatArray:
    """A failed run gives NaN."""
    return np.log(np.maximum(np.array(errors, np.float64), MIN_ERROR))


def run_paired_test(pairs_by_task: Sequence[Sequence[ErrorPair]]) -> RatioTest:
    """Test the finished pairs. With enough tasks, each task's mean log ratio is one observation."""
    logs = [compute_log_errors(pairs) for pairs in pairs_by_task]
    is_failed = np.isnan(np.concatenate(logs))
    first_failures, second_failures = is_failed.sum(axis=0).tolist()
    test = RatioTest((len(is_failed), len(is_failed)), (first_failures, second_failures))
    groups = [task_logs[:, 0] - task_logs[:, 1] for task_logs in logs]
    groups = [ratios[~np.isnan(ratios)] for ratios in groups if not np.isnan(ratios).all()]
    if not groups:
        return test
    if len(groups) >= MIN_TASKS_FOR_TASK_LEVEL_TEST:
        groups = [ratios.mean(keepdims=True) for ratios in groups]
    ratios = np.concatenate(groups)
    variance = ratios.var(ddof=1) / len(ratios) if len(ratios) > 1 else 0.0
    return _add_estimates(test, ratios.mean(), variance, len(ratios) - 1)


def run_unpaired_test(errors: Sequence[float | None], comparator_errors: Sequence[float | None]) -> RatioTest:
    """Welch's test, for runs of one task on different seeds."""
    test = RatioTest(
        (len(errors), len(comparator_errors)), (errors.count(None), comparator_errors.count(None))
    )
    samples = [logs[~np.isnan(logs)] for logs in map(compute_log_errors, (errors, comparator_errors))]
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() == 0:
        return test
    mean = samples[0].mean() - samples[1].mean()
    if sizes.min() == 1:
        return _add_estimates(test, mean, 0.0, 0)
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum() if variances.any() else 1
    return _add_estimates(test, mean, variances.sum(), degrees_of_freedom)


def _add_estimates(test: RatioTest, mean: float, variance: float, degrees_of_freedom: float) -> RatioTest:
    """`mean` is the mean log ratio, and `variance` is that mean's."""
    gain = _convert_to_gain_percent(mean)
    if not degrees_of_freedom:
        return replace(test, gain=gain)
    from scipy.special import stdtr, stdtrit

    standard_error = np.sqrt(variance)
    half_width = stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2) * standard_error
    if abs(gain) <= TIE_THRESHOLD_PERCENT:
        p_value = 1.0
    else:
        p_value = float(2 * stdtr(degrees_of_freedom, -abs(mean) / standard_error)) if standard_error else 0.0
    interval = _convert_to_gain_percent(mean + half_width), _convert_to_gain_percent(mean - half_width)
    return replace(test, gain=gain, interval=interval, p_value=p_value)


def _convert_to_gain_percent(log_ratio: float) -> float:
    return float(100 * (1 - np.exp(min(log_ratio, MAX_LOG_RATIO))))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust `p_values` to control the family-wise error rate."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p_value), 1.0) for p_value in adjusted]
