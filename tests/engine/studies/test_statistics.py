"""The statistics of comparisons, against independent answers."""

import numpy as np
import pytest
from scipy import stats

from apps.engine.studies import statistics
from apps.engine.studies.comparison import paper_statistics
from apps.engine.studies.search.replication import summarize_replication
from tests.support.comparison_cells import analyze_errors


def compute_contrast(errors, baseline_errors):
    """Both arguments are indexed by task and then by seed."""
    (contrast,) = analyze_errors({"a": baseline_errors, "b": errors}).contrasts
    return contrast


@pytest.mark.parametrize("shape", [(1, 5), (18, 1), (18, 5)])
def test_significant_difference_produces_verdict(shape):
    rng = np.random.default_rng(0)
    high = rng.uniform(0.1, 0.2, shape)
    low = high * rng.uniform(0.5, 0.7, shape)
    verdicts = [compute_contrast(*pair).verdict for pair in ((low, high), (high, low), (high, high))]
    assert verdicts == ["better", "worse", "no clear difference"]


@pytest.mark.parametrize("shape", [(1, 2), (2, 3), (6, 2)])
def test_false_positive_rate_is_near_the_significance_level(shape):
    noise = np.random.default_rng(1).lognormal(-2, 0.3, (1000, *shape, 2))
    verdicts = [statistics.run_paired_test(pairs.tolist()).verdict for pairs in noise]
    assert 30 <= sum(verdict != "no clear difference" for verdict in verdicts) <= 70


def test_verdict_uses_and_reports_corrected_p_value():
    baseline = [0.10, 0.12, 0.11, 0.13]
    errors = [0.09, 0.10, 0.102, 0.11]
    p_value = stats.ttest_rel(np.log(errors), np.log(baseline)).pvalue
    alone = compute_contrast([errors], [baseline])
    assert (alone.verdict, alone.corrected_p) == ("better", pytest.approx(p_value))

    others = {f"other-{index}": [baseline[::-1]] for index in range(4)}
    among_five = analyze_errors({"a": [baseline], "b": [errors], **others}).contrasts[0]
    assert (among_five.verdict, among_five.corrected_p) == ("no clear difference", pytest.approx(5 * p_value))
    assert f"corrected p = {5 * p_value:.2g}" in among_five.sentence


def test_verdict_is_not_dominated_by_task_with_large_errors():
    rng = np.random.default_rng(4)
    baseline = np.array([[1.0], *[[1e-4]] * 7]) * rng.uniform(0.9, 1.1, (8, 3))
    errors = baseline * np.array([[0.9], *[[2.0]] * 7])
    contrast = compute_contrast(errors, baseline)
    assert contrast.gain > 0 > contrast.typical_gain
    assert contrast.verdict == "worse"


def test_zero_errors_are_treated_as_rounding_error():
    assert compute_contrast([[0.0, 1e-17]], [[1e-17, 0.0]]).typical_gain == 0
    contrast = compute_contrast([[0.1, 0.2, 0.1]], [[0.0, 0.0, 0.0]])
    assert contrast.verdict == "worse" and "5.67e+14 times higher" in contrast.sentence


def test_negligible_constant_ratio_is_not_significant():
    baseline = np.array([[0.1, 0.2, 0.3]])
    assert compute_contrast(baseline * (1 - 1e-6), baseline).verdict == "no clear difference"


@pytest.mark.parametrize(
    ("errors", "baseline_errors", "verdict"),
    [
        ([None] * 3, [0.5, 0.6, 0.7], "failed"),
        ([0.5, 0.6, 0.7], [None] * 3, "fails less often"),
        ([0.1, 0.11, 0.12, 0.1, None], [0.5] * 5, "fails more often"),
        ([0.9, 0.91, 0.92, 0.9, None], [0.5] * 5, "worse"),
    ],
)
def test_verdict_includes_failed_runs(errors, baseline_errors, verdict):
    contrast = compute_contrast([errors], [baseline_errors])
    assert contrast.verdict == verdict
    assert (
        f"Failed runs: {errors.count(None)} of {len(errors)}, against {baseline_errors.count(None)}"
        in contrast.sentence
    )


def test_unpaired_seeds_use_welch_test():
    errors, baseline_errors = [0.08, 0.09, 0.07, 0.1, 0.06], [0.1, 0.16, 0.12]
    expected = stats.ttest_ind(np.log(errors), np.log(baseline_errors), equal_var=False)
    assert compute_contrast([errors], [baseline_errors]).corrected_p == pytest.approx(expected.pvalue)


def test_wilcoxon_test_is_exact_and_over_task_means():
    baseline = np.full((8, 3), 1.0)
    contrast = compute_contrast(baseline - np.arange(1, 9)[:, None] / 100, baseline)
    assert contrast.wilcoxon_over == "tasks"
    assert (contrast.wilcoxon_one_sided_p, contrast.wilcoxon_p) == pytest.approx((2**-8, 2**-7))


def test_bootstrap_matches_a_naive_two_level_bootstrap():
    rng = np.random.default_rng(2)
    errors = rng.lognormal(0, 0.2, (6, 4, 2)) * rng.lognormal(0, 0.2, (6, 1, 2))
    gains = []
    for _ in range(4000):
        mean, baseline_mean = np.mean(
            [errors[task][rng.integers(4, size=4)] for task in rng.integers(6, size=6)], (0, 1)
        )
        gains.append(100 * (1 - mean / baseline_mean))
    (interval,) = paper_statistics.compute_bootstrap_intervals([list(errors)])
    assert interval == pytest.approx(np.percentile(gains, [2.5, 97.5]), abs=2.5)


def test_bootstrap_interval_is_independent_of_other_contrasts():
    first, second = np.random.default_rng(3).lognormal(0, 0.2, (2, 3, 4, 2))
    contrasts = [list(first), [second[0][:1]], list(second[:2]), list(second), list(first[..., [0, 0]])]
    intervals = paper_statistics.compute_bootstrap_intervals(contrasts)
    assert intervals == [paper_statistics.compute_bootstrap_intervals([tasks])[0] for tasks in contrasts]
    assert (intervals[1], intervals[-1]) == (None, (0, 0))


def test_holm_correction_matches_hand_computed_values():
    assert statistics.apply_holm_correction([0.01, 0.04, 0.03, 0.5]) == pytest.approx([0.04, 0.09, 0.09, 0.5])


def test_replication_reports_students_interval_and_p_value():
    errors, baseline_errors, seeds = (
        [0.08, 0.09, 0.07, 0.1, 0.06],
        [0.1, 0.12, 0.11, 0.12, 0.09],
        [1, 2, 3, 4, 5],
    )
    report = summarize_replication("standard", seeds, errors, baseline_errors)
    expected = stats.ttest_rel(np.log(errors), np.log(baseline_errors))
    low, high = expected.confidence_interval()
    assert report.interval == pytest.approx((100 * (1 - np.exp(high)), 100 * (1 - np.exp(low))))
    assert (report.verdict, report.p_value) == ("better", pytest.approx(expected.pvalue))
    assert summarize_replication("standard", seeds, baseline_errors, errors).verdict == "worse"
    assert summarize_replication("standard", seeds, errors, errors[::-1]).verdict == "no clear difference"
    assert summarize_replication("standard", [1], [0.01], [0.5]).verdict == "no clear difference"
