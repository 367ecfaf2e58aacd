"""Comparisons of methods on equations, with tiny networks."""

from itertools import product

import numpy as np
import pytest

from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.reference.base import ReferenceSolution
from apps.engine.studies.study import estimate_runtime
from tests.support.experiment_specs import TINY_TRAINING

COMPARATORS = ["standard", "rar-g", "rad-published", "fi-pinn", "importance", "r3-published", "router"]
COMPARE = {"kind": "compare", "task": None, "tasks": ["edge-strip", "modal-mix"]}


def test_published_methods_run_on_paired_seeds(run_tiny_study):
    output = run_tiny_study(**COMPARE, methods=COMPARATORS, seeds=[29, 37])
    report = output.result
    run_keys = [(run["task"], run["seed"], run["method"]) for run in output.runs]
    assert run_keys == list(product(COMPARE["tasks"], [29, 37], COMPARATORS))
    assert len({run["error"] for run in output.runs[:6]}) == 6
    assert output.runs[0]["error"] == run_tiny_study(task="edge-strip").runs[0]["error"]
    final = [contrast for contrast in report.contrasts if contrast.basis == "final"]
    assert [(contrast.method, contrast.against) for contrast in final] == [
        (method, "standard") for method in COMPARATORS[1:]
    ]
    means = [
        np.mean([run["error"] for run in output.runs if run["method"] == method])
        for method in COMPARATORS[:2]
    ]
    assert final[0].gain == pytest.approx(100 * (1 - means[1] / means[0]))
    assert sum(vars(final[0].pairs).values()) == 4


def test_search_is_paired_with_baseline_and_reports_total_cost(run_tiny_study):
    spec_data = {"search": {"bank": ["uniform", "rad", "r3"]}, "budget": 20, "replicate": 2}
    output = run_tiny_study(
        **COMPARE | {"tasks": ["thin-ring"]}, methods=["standard", "search", "fixed-search"], **spec_data
    )
    (standard, search, control), separate_search = (
        output.result.to_api_report()["cells"],
        run_tiny_study(kind="search", **spec_data),
    )
    assert output.runs[1] == separate_search.runs[0]
    assert standard["error"] == separate_search.runs[0]["baseline_error"]
    assert (
        standard["fresh_errors"]
        == separate_search.result.to_api_report()["runs"][0]["replications"][0]["other_errors"]
    )
    assert standard["cost"]["steps"] == 16 and search["cost"]["steps"] > 20 * 16
    assert control["cost"]["steps"] == pytest.approx(search["cost"]["steps"], rel=0.1)
    assert control["search"]["plans_screened"] == 3
    assert {contrast["basis"] for contrast in output.result.to_api_report()["contrasts"]} == {
        "final",
        "auxiliary",
        "fresh",
    }
    assert "On fresh seeds" in output.conclusion


def test_estimate_counts_shared_work_once(run_tiny_study, create_study_context):
    searches = [
        {"label": str(threshold), "method": "search", "search": {"guard_threshold": threshold}}
        for threshold in (1, 2, 3)
    ]
    spec_data = {"kind": "compare", "task": "thin-ring", "recipe": "paper", "training": TINY_TRAINING}
    spec_data |= {"methods": ["standard", *searches], "budget": 20, "replicate": 2}
    context = create_study_context()
    run_tiny_study(context, **spec_data)
    assert estimate_runtime(validate_experiment(spec_data)).work == pytest.approx(
        context.progress.spent, rel=0.35
    )


def test_diverged_method_is_reported_as_failed(run_tiny_study):
    unstable = {"label": "wild", "plan": "rad", "training": {"learning_rate": 1e6}}
    output = run_tiny_study(**COMPARE, methods=["standard", unstable], training=TINY_TRAINING)
    report = output.result
    assert [method.failures for method in report.methods] == [0, 2]
    assert (report.contrasts[0].pairs.losses, report.contrasts[0].verdict) == (2, "failed")
    assert "wild failed in every run" in output.conclusion and output.runs[1]["error"] is None


def test_residuals_of_different_losses_are_not_compared(run_tiny_study, monkeypatch):
    monkeypatch.setattr(ReferenceSolution, "converged", False)
    low_weight = {"label": "light", "method": "standard", "training": {"boundary_weight": 0.001}}
    output = run_tiny_study(**COMPARE, methods=["standard", "rad", low_weight])
    assert {contrast["method"] for contrast in output.result.to_api_report()["contrasts"]} == {"rad"}
    assert "held-out residual" in output.conclusion and "light" not in output.conclusion
    assert all(run["error"] is None for run in output.runs)


def test_router_is_skipped_on_a_task_with_one_axis(run_tiny_study):
    rod = {
        "domain": {"x": [0, 1]},
        "equation": "u_xx = 2",
        "conditions": [{"on": "boundary", "equation": "u = 0"}],
        "exact": "x*(x - 1)",
    }
    output = run_tiny_study(**COMPARE | {"tasks": ["thin-ring", rod]}, methods=["standard", "router"])
    assert [run["method"] for run in output.runs] == ["standard", "router", "standard"]
    assert any("left out of custom-2" in note for note in output.result.to_api_report()["notes"])


def test_comparison_with_search_evaluates_all_methods_on_fresh_seeds(run_tiny_study):
    spec_data = COMPARE | {
        "tasks": ["thin-ring"],
        "methods": ["rad", "r3", "search"],
        "search": {"bank": ["rad"]},
    }
    result = run_tiny_study(**spec_data, budget=1, replicate=3).result
    assert result.basis == "fresh"
    assert [len(cell.fresh_errors) for cell in result.cells] == [3, 3, 3]
    seeds = result.cells[2].search.replications[0].seeds
    assert result.cells[1].fresh_errors == [
        run["error"] for run in run_tiny_study(plan="r3", seeds=seeds).runs
    ]
    for contrast in result.contrasts:
        assert (
            (contrast.verdict == "not tested")
            == (contrast.basis != "fresh")
            == (contrast.corrected_p is None)
        )

    output = run_tiny_study(**spec_data, budget=1, replicate=0, seeds=[1, 2], recipe="accurate")
    verdicts = {
        contrast.method: contrast.verdict for contrast in output.result.contrasts if contrast.basis == "final"
    }
    assert verdicts["search"] == "not tested" != verdicts["r3"]
    assert "was not replicated" in output.conclusion


def test_plan_labelled_as_a_builtin_method_keeps_its_label(run_tiny_study):
    methods = [{"label": "standard", "plan": "r3"}, {"label": "rad", "plan": "uniform"}, "rar-g"]
    output = run_tiny_study(**COMPARE, methods=methods)
    assert [method.title for method in output.result.methods] == ["standard", "rad", "RAR-G"]
    assert "Standard PINN" not in output.conclusion


def test_result_lists_the_resolved_settings_of_every_method(run_tiny_study):
    wide = {
        "label": "wide",
        "method": "search",
        "budget": 1,
        "search": {"bank": ["rad"]},
        "training": {"width": 9},
    }
    result = run_tiny_study(**COMPARE | {"tasks": ["thin-ring"]}, methods=["r3", wide], replicate=0).result
    plain, searched = result.settings
    assert (plain.plan, plain.training.phases[0].optimizer, plain.search) == (("r3",) * 3, "adam", {})
    assert (searched.training.width, searched.search["guard_threshold"]) == (9, 5)
    assert searched.search["weights"] == [0.5, 0.75, 0.85, 0.9, 0.95]
