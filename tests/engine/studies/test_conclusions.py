"""A conclusion states no more than the result's tables."""

import numpy as np
import pytest
from scipy import stats

from apps.engine.number_format import format_percentage
from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.conclusions import format_comparison_conclusion
from apps.engine.studies.formatting import describe_test
from apps.engine.studies.statistics import RatioTest
from tests.support.comparison_cells import analyze_errors
from tests.support.experiment_specs import LINEAR_1D_TASK, TINY_TRAINING

SMALL_SEARCH = {"kind": "search", "budget": 3, "replicate": 0}


def test_rank_uses_shared_tasks_when_method_skips_task():
    analysis = analyze_errors(
        {
            "a": [[0.9, 0.95, 0.92], [0.10, 0.11, 0.12]],
            "b": [[0.8, 0.99, 0.95], [0.12, 0.10, 0.13]],
            "partial": [[], [0.20, 0.22, 0.21]],
        }
    )
    assert [method.rank for method in analysis.methods] == [1, 2, 3]
    assert [method.errors["final"].count for method in analysis.methods] == [3, 3, 3]
    conclusion = format_comparison_conclusion(analysis)
    assert (
        "no method is clearly better than A, which has a mean error of 11% on the tasks"
        in conclusion.replace(".0%", "%")
    )
    assert "PARTIAL" not in conclusion


def test_rank_uses_error_ratios():
    analysis = analyze_errors({"a": [[0.5], [0.01], [0.01]], "b": [[0.6], [0.001], [0.001]]})
    assert [method.rank for method in analysis.methods] == [2, 1]


def test_conclusion_requires_verdict_to_report_best_method():
    baseline = [[0.10, 0.12, 0.11]]
    noise = format_comparison_conclusion(analyze_errors({"a": baseline, "b": [[0.11, 0.10, 0.10]]}))
    assert "no method is clearly better than A" in noise
    analysis = analyze_errors({"a": baseline, "b": [[0.051, 0.060, 0.054]]})
    mean_error = format_percentage(analysis.methods[1].errors["final"].mean)
    assert f"B beats A, with a mean error of {mean_error}." in format_comparison_conclusion(analysis)


def test_single_seed_is_reported_as_an_observation():
    conclusion = format_comparison_conclusion(analyze_errors({"a": [[0.25]], "b": [[0.125]]}))
    assert "one seed cannot tell" in conclusion
    assert conclusion.endswith("B had the lowest error, 12.5%, and A had 25.0%.")


@pytest.mark.parametrize("methods", [("a", "b"), ("b", "a")])
def test_conclusion_reports_method_with_only_failed_runs(methods):
    errors = {"a": [[0.1, 0.2]], "b": [[None, None]]}
    conclusion = format_comparison_conclusion(analyze_errors({method: errors[method] for method in methods}))
    assert "B failed in every run" in conclusion
    assert "no clear difference" not in conclusion


@pytest.mark.parametrize(
    ("second_task_errors", "expected"),
    [
        ([1.2, 1.3], "2 seeds, every method is worse than predicting zero"),
        ([0.2, 0.3], "On task-0, every method is worse"),
    ],
)
def test_conclusion_flags_relative_errors_above_one(second_task_errors, expected):
    analysis = analyze_errors({"a": [[1.15, 1.2], second_task_errors], "b": [[1.5, 1.4], second_task_errors]})
    assert expected in format_comparison_conclusion(analysis)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({"a": [[1.5, 1.6, 1.7]], "b": [[0.1, 0.9, 1.8]]}, "A is worse than predicting zero."),
        ({"a": [[0.1, 0.2]], "b": [[0.1, 0.2]]}, "between B and A: their results are equal."),
        ({"a": [[0.0, 0.0]], "b": [[0.0, 0.0]]}, "between B and A: their results are equal."),
        ({"a": [[0.25]], "b": [[0.5]]}, "A had the lowest error, 25.0%, and B had 50.0%."),
        ({"a": [[None, None], [0.01, 0.01]], "b": [[0.5, 0.6], [0.01, 0.02]]}, "1.00% in its finished runs."),
        (
            {"a": [[None, None]], "b": [[0.2, 0.2]], "c": [[0.1, 0.1]]},
            "C ranks first, with a mean error of 10",
        ),
        ({"a": [[0.1, 0.2]], "b": [[0.1, 0.3]], "c": [[0.4, None]]}, "C failed in 1 of 2 runs."),
        ({"a": [[0.1, 0.2]], **{name: [[None, None]] for name in "bcde"}}, "4 methods had failed runs."),
        ({"a": [[0.1] * 8] * 2, "b": [[0.01] * 8, [0.12] * 8]}, "It loses on 1 of 2 tasks."),
        ({"a": [[0.5, 0.6]], "b": [[0.1, 0.12]], "c": [[0.2, 0.24]]}, "1 other method also beats A."),
        (
            {"a": [[0.5, 0.6, 0.7]], "b": [[0.4, 0.48, 0.56]], "c": [[0.01, 0.3, 0.05]]},
            "C ranks first, with a mean error of 12.0%, but is not shown to beat A.",
        ),
    ],
)
def test_conclusion_includes_verdict_caveats(errors, expected):
    assert expected in format_comparison_conclusion(analyze_errors(errors))


@pytest.mark.parametrize(
    ("gain", "interval", "expected"),
    [
        (50, (40, 60), "50.0% lower (95% interval 40.0% to 60.0% lower;"),
        (-50, (-60, -40), "50.0% higher (95% interval 40.0% to 60.0% higher;"),
        (10, (-5, 20), "10.0% lower (95% interval 5.0% higher to 20.0% lower;"),
        (90, (75, 96), "10 times lower (95% interval 4 times to 25 times lower;"),
    ],
)
def test_interval_format_and_sign_match_gain(gain, interval, expected):
    test = RatioTest((3, 3), (0, 0), gain, interval, p_value=0.01)
    assert expected in describe_test(test, test.verdict, "B", "A", "error")


def test_conclusion_excludes_task_without_reference():
    pooled = analyze_errors({"a": [[0.25], [3.0]], "b": [[0.125], [4.0]]})
    pooled.tasks[1].measure = "residual"
    methods = [ComparedMethod("a", "A"), ComparedMethod("b", "B")]
    analysis = analyze_cells(pooled.cells, methods, pooled.tasks, {("task-0", "a"), ("task-0", "b")})
    assert format_comparison_conclusion(analysis).startswith("On task-0, one seed cannot tell")


def test_conclusion_excludes_task_without_applicable_method(run_tiny_study):
    tasks = [LINEAR_1D_TASK | {"exact": "x"}, "thin-ring"]
    output = run_tiny_study(kind="compare", task=None, tasks=tasks, methods=["router"])
    assert output.conclusion.startswith("On thin-ring, over 1 seed, ")


def test_baseline_is_first_method_included_in_means():
    pooled = analyze_errors({"a": [[], [3.0]], "b": [[0.2], [4.0]], "c": [[0.1], [5.0]]})
    methods = [ComparedMethod(name, name) for name in "abc"]
    analysis = analyze_cells(pooled.cells, methods, pooled.tasks, {("task-0", "b"), ("task-0", "c")})
    assert [(contrast.method, contrast.against) for contrast in analysis.contrasts] == [("c", "b")]


def analyze_fresh_errors(errors_by_method, seeds=(0, 0, 0)):
    """Each method has one run, which finished on its own seed."""
    analysis = analyze_errors({method: [[0.5]] for method in errors_by_method})
    for cell, seed in zip(analysis.cells, seeds, strict=False):
        cell.seed, cell.fresh_errors = seed, errors_by_method[cell.method]
    methods = [ComparedMethod(method, method.upper()) for method in errors_by_method]
    return analyze_cells(analysis.cells, methods, analysis.tasks)


def test_baseline_is_ranked_despite_one_failed_fresh_seed():
    analysis = analyze_fresh_errors({"a": [0.4, 0.5, 0.6, None], "b": [0.1, 0.12, 0.15, 0.11]})
    assert [method.rank for method in analysis.methods] == [2, 1]
    assert analysis.methods[0].errors["fresh"].mean == pytest.approx(0.5)
    conclusion = format_comparison_conclusion(analysis)
    assert "B beats A" in conclusion and "Failed runs: 0 of 4, against 1 of 4." in conclusion


def test_conclusion_reports_failures_limited_to_fresh_seeds():
    analysis = analyze_fresh_errors({"a": [None, None], "b": [0.1, 0.2]})
    assert analysis.default_method.title == "B"
    assert format_comparison_conclusion(analysis).endswith("A failed in 2 of 3 runs.")


def test_fresh_errors_of_different_seeds_are_not_paired():
    errors = {"a": [0.4, 0.5, 0.6], "b": [0.1, 0.12, 0.15]}
    contrast = analyze_fresh_errors(errors, seeds=(1, 2)).baseline_contrasts["b"]
    expected = stats.ttest_ind(np.log(errors["b"]), np.log(errors["a"]), equal_var=False)
    assert (contrast.pairs.wins, contrast.corrected_p) == (0, pytest.approx(expected.pvalue))


def test_several_searches_list_their_verdicts(run_tiny_study):
    search = {"bank": ["rad", "r3"], "anchor_threshold": 0, "confirmations": 1}
    output = run_tiny_study(**SMALL_SEARCH | {"replicate": 1}, seeds=[1, 2, 3], search=search)
    count = sum(run.decision.anchor.accepted for run in output.result.searches)
    assert f"{count} of 3 searches chose a plan other than the standard PINN." in output.conclusion
    assert f"each tested separately: no clear difference ({count})." in output.conclusion


def test_training_conclusion_flags_relative_error_above_one(run_tiny_study):
    task = LINEAR_1D_TASK | {"conditions": [{"on": "boundary", "equation": "u = x/1000"}], "exact": "x/1000"}
    output = run_tiny_study(task=task, training=TINY_TRAINING | {"steps": 4})
    assert output.runs[0]["error"] > 1
    assert output.conclusion.endswith("That is worse than predicting zero.")


@pytest.mark.parametrize("seeds", [[1], [1, 2]])
def test_search_conclusion_omits_gain_when_anchor_is_selected(run_tiny_study, seeds):
    output = run_tiny_study(**SMALL_SEARCH, recipe="accurate", seeds=seeds, search={"anchor_threshold": 100})
    assert "found nothing better than the default plan" in output.conclusion
    assert "standard PINN" not in output.conclusion


def test_unreplicated_selection_is_flagged(run_tiny_study):
    search = {"bank": ["rad", "r3"], "anchor_threshold": 0, "confirmations": 1}
    outputs = (run_tiny_study(**SMALL_SEARCH, seeds=[seed], search=search) for seed in range(20))
    output = next(output for output in outputs if output.result.searches[0].decision.anchor.accepted)
    assert "its gain over the standard PINN may be luck." in output.conclusion


def test_conclusion_omits_placeholder_name_of_unnamed_task(run_tiny_study):
    output = run_tiny_study(task=LINEAR_1D_TASK | {"exact": "x"})
    assert output.conclusion.startswith("On this task, ")
    assert output.runs[0]["task"] == "custom"
