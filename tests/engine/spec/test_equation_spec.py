"""Validation of equation experiments, and the plan families that their keys define."""

import tomllib
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from apps.engine.problems.experiment_validation import parse_experiment_toml, validate_experiment
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.spec.experiment_file import dump_experiment, dump_experiment_toml
from apps.engine.spec.plan import RuleBlend
from apps.engine.studies.equations import plan_family
from apps.engine.studies.equations.plan_family import (
    count_plans,
    list_composed_plans,
    list_fixed_plans,
)
from apps.engine.studies.equations.search_config import SearchConfig
from apps.engine.studies.equations.trial_planning import list_candidate_trials
from apps.engine.studies.study import check_experiment, estimate_runtime

SEARCH = {"kind": "search", "task": "thin-ring", "recipe": "paper"}
TRAIN = {"kind": "train", "task": "thin-ring"}
COMPARE = {"kind": "compare", "tasks": ["thin-ring"], "methods": ["standard"]}
ROD = {
    "domain": {"x": [0, 1]},
    "equation": "u_xx = 2",
    "conditions": [{"on": "boundary", "equation": "u = 0"}],
}
SHORTLIST = ["rad", "r3", "uniform"]
EXAMPLES = sorted(Path(__file__).parents[3].glob("examples/*.toml"))


@pytest.mark.parametrize(
    ("spec_data", "path", "message"),
    [
        ({"kind": "train"}, "task", "Name a task"),
        (TRAIN | {"task": "thin-rnig"}, "task", '"thin-ring"'),
        (TRAIN | {"task": 3}, "task", "name or a table"),
        (TRAIN | {"budget": 40}, "budget", "does not apply"),
        (TRAIN | {"replicate": 2}, "replicate", "does not apply"),
        (TRAIN | {"seeds": 29}, "seeds", "Give a list"),
        (TRAIN | {"seeds": []}, "seeds", "at least 1"),
        (TRAIN | {"seeds": [-1]}, "seeds.0", "It must be greater"),
        (TRAIN | {"seeds": [-7]}, "seeds.0", "The value is -7."),
        (TRAIN | {"training": {"optimizer": "saop"}}, "training.optimizer", 'Did you mean "soap"?'),
        (TRAIN | {"training": {"optimizer": "gauss-newton"}}, "training.optimizer", "adam, soap, lbfgs."),
        (TRAIN | {"recipe": "Paper"}, "recipe", '"paper" or "accurate"'),
        (TRAIN | {"probes": [[0.5, 0.5]]}, "probes.0", "Give a table"),
        (TRAIN | {"training": {"seeds": [1]}}, "training.seeds", "Move it up"),
        (TRAIN | {"task": ROD | {"probes": []}}, "task.probes", "Move it up"),
        (TRAIN | {"plan": ["rad", {"blend": ["rad"]}]}, "plan.1.blend", "two rules"),
        (TRAIN | {"plan": []}, "plan", "empty"),
        (TRAIN | {"plan": ["keep", "rad"]}, "plan.0", "no points to keep"),
        (TRAIN | {"plan": ["rad", "r-3"]}, "plan.1", '"r3"'),
        (TRAIN | {"plan": ["rad", {"blend": ["rad", "rad"]}]}, "plan.1.blend", "different"),
        (TRAIN | {"plan": ["rad", {"blend": ["rad", "r3"], "weight": 75}]}, "plan.1.weight", "less than 1"),
        (TRAIN | {"plan": ["rad", {"blend": ["rad", "lock-safe"]}]}, "plan.1.blend", "cannot be blended"),
        (TRAIN | {"plan": ["rad", "lock-safe", "rad"]}, "plan.1", "every stage"),
        (TRAIN | {"plan": ["rad"] * 6, "training": {"steps": 5}}, "training.steps", "6 stages"),
        (TRAIN | {"plan": "lock-safe", "task": ROD}, "plan", "two axes"),
        (TRAIN | {"probes": [{"x": 0.5, "y": 1.5}]}, "probes.0.y", "outside [0, 1]"),
        (TRAIN | {"probes": [{"x": 0.5}]}, "probes.0.y", "each of x, y"),
        (TRAIN | {"probes": [{"x": 0.5}], "task": ROD | {"equation": "u_xx = q"}}, "task.equation", "q"),
        (SEARCH | {"plan": "rad"}, "plan", "does not apply"),
        (SEARCH | {"budget": 7}, "budget", "at least 8"),
        (SEARCH | {"budget": True}, "budget", "integer"),
        (SEARCH | {"search": {"stages": 5}}, "search.stages", "4"),
        (SEARCH | {"search": {"bank": ["rad", "rad"]}}, "search.bank", "repeats"),
        (SEARCH | {"search": {"shortlsit": 2}}, "search.shortlsit", '"shortlist"'),
        (SEARCH | {"search": {"stages": 4, "weights": [i / 20 for i in range(1, 20)]}}, "budget", "5,000"),
        (COMPARE | {"methods": ["standard", "standard"]}, "methods", "twice"),
        (COMPARE | {"methods": ["rar"]}, "methods.0", '"rar-g"'),
        (COMPARE | {"methods": [{"label": "a"}]}, "methods.0.method", "either"),
        (COMPARE | {"methods": [{"label": "a", "plan": "rad", "race": True}]}, "methods.0.race", "searches"),
        (
            COMPARE | {"methods": [{"label": "a", "method": "search", "recipe": "paper", "budget": 2}]},
            "methods.0.budget",
            "8",
        ),
        (COMPARE | {"budget": 40}, "budget", "no method"),
        (COMPARE | {"tasks": ["poisson-suite", "thin-ring"]}, "tasks", "same name"),
    ],
)
def test_validation_error_names_path_and_cause(spec_data, path, message):
    with pytest.raises(InputValidationError) as error_info:
        check_experiment(validate_experiment(spec_data), {})
    assert list(error_info.value.faults) == [path]
    assert message in error_info.value.faults[path]


def test_example_files_round_trip_through_json_and_toml():
    specs = [validate_experiment(tomllib.loads(path.read_text(encoding="utf-8"))) for path in EXAMPLES]
    equation_specs = [experiment for experiment in specs if isinstance(experiment, EquationExperiment)]
    assert {"train", "search", "compare"} <= {experiment.kind for experiment in equation_specs}
    for experiment in equation_specs:
        assert (
            validate_experiment(dump_experiment(experiment))
            == experiment
            == parse_experiment_toml(dump_experiment_toml(experiment).encode())
        )
        assert estimate_runtime(experiment).work > 0


def test_check_raises_when_no_method_applies():
    with pytest.raises(InputValidationError, match="two axes"):
        check_experiment(validate_experiment(TRAIN | {"plan": "lock-safe", "task": ROD}), {})


def test_reference_estimate_is_positive_with_exact_solution():
    assert estimate_runtime(validate_experiment({"kind": "reference", "task": "thin-ring"})).work > 0


def test_lbfgs_reduces_step_count_but_not_finish_phase():
    def resolve_training(**overrides):
        (trial,) = list_candidate_trials(validate_experiment(TRAIN | {"task": ROD, "training": overrides}))
        return trial.setup.training

    default, lbfgs = resolve_training(), resolve_training(optimizer="lbfgs")
    assert (default.steps, lbfgs.steps) == (3000, 60)
    assert lbfgs.finish == default.finish


def test_plan_and_suite_shorthands_expand():
    assert (
        validate_experiment(TRAIN | {"plan": "rad"}).plan
        == validate_experiment(TRAIN | {"plan": ["rad"]}).plan
        == ("rad",) * 3
    )
    assert len(validate_experiment(COMPARE | {"tasks": "poisson-suite"}).task_names) == 18


def test_variant_overrides_experiment_settings_per_key():
    variant = {"label": "wide", "method": "search", "training": {"width": 9}, "search": {"stages": 2}}
    spec_data = {
        "methods": [variant],
        "training": {"width": 4, "depth": 2},
        "search": {"shortlist": 2},
        "budget": 30,
    }
    (wide,) = validate_experiment(COMPARE | spec_data).variants
    assert (wide.training.width, wide.training.depth, wide.budget) == (9, 2, 30)
    assert (wide.search.stages, wide.search.shortlist) == (2, 2)


def test_full_plan_family_matches_paper():
    switches, blends = list_composed_plans(SearchConfig(), SHORTLIST)
    assert (len(list_fixed_plans(SearchConfig())), len(set(switches)), len(set(blends))) == (8, 32, 100)
    assert {plan[0] for plan in switches} == {"rad", "r3"}
    assert {plan[1] for plan in switches} == {plan[2] for plan in switches} == {*SHORTLIST, "keep"}
    starts = Counter((plan[0], plan[1].blend) for plan in blends)
    assert starts == {(start, pair): 25 for pair in (("rad", "r3"), ("rad", "uniform")) for start in pair}


def test_budgeted_families_are_nested_and_diverse():
    families = [list_composed_plans(SearchConfig(budget=budget), SHORTLIST) for budget in range(8, 142)]
    assert [len(s) + len(b) for s, b in families] == [*range(133), 132]
    for (switches, blends), (more_switches, more_blends) in pairwise(families):
        assert {*switches, *blends} <= {*more_switches, *more_blends}
    switches, blends = families[40 - 8]
    assert (len(switches), len(blends)) == (8, 24)
    assert all(len({plan[stage] for plan in switches}) == 4 for stage in (1, 2))
    assert all(len({plan[stage].weight for plan in blends}) == 5 for stage in (1, 2))


def test_short_plan_family_matches_paper():
    config = SearchConfig(family="short", sobol_warm_up=True)
    switches, blends = list_composed_plans(config, SHORTLIST)
    assert (len(set(switches)), len(set(blends))) == (6, 12)
    assert {plan[0] for plan in (*list_fixed_plans(config), *switches, *blends)} == {"schedule-b-sobol"}
    assert (
        "schedule-b-sobol",
        *(RuleBlend(blend=("r3", "uniform"), weight=w) for w in (0.25, 0.75)),
    ) in blends


@pytest.mark.parametrize(
    ("spec_data", "count"),
    [
        ({}, 140),
        ({"budget": 70}, 70),
        ({"task": "burgers"}, 26),
        ({"search": {"stages": 2}}, 36),
        ({"search": {"bank": ["rad"]}}, 5),
        ({"task": ROD}, 138),
        ({"recipe": "accurate", "budget": 8}, 8),
    ],
)
def test_screened_plan_count_follows_settings(spec_data, count):
    assert count_screened_plans(validate_experiment(SEARCH | spec_data)) == count


@pytest.mark.parametrize("budget", [None, 9, 40, 5000])
@pytest.mark.parametrize(
    "overrides",
    [{}, {"stages": 4}, {"family": "short", "stages": 4}, {"family": "short", "weights": (0.2, 0.4, 0.6)}],
)
def test_count_plans_equals_enumerated_family_size(overrides, budget):
    config = SearchConfig(budget=budget, **overrides)
    counts = count_plans(config, tuple(SHORTLIST))
    switches, blends = list_composed_plans(config, SHORTLIST)
    assert (counts.switched, counts.blended) == (len(set(switches)), len(set(blends)))
    assert counts.total == min(budget or 5000, count_plans(SearchConfig(**overrides), tuple(SHORTLIST)).total)


@pytest.mark.parametrize(
    ("spec_data", "search"),
    [
        ({"recipe": "paper"}, {}),
        ({"recipe": "accurate"}, {}),
        ({"recipe": "paper", "race": True}, {"family": "short"}),
        ({"recipe": "paper", "tasks": ["thin-ring", "modal-mix", "edge-strip"]}, {"sobol_warm_up": True}),
    ],
)
def test_check_does_not_enumerate_plans_of_large_search(monkeypatch, spec_data, search):
    monkeypatch.setattr(
        plan_family, "select_diverse_indices", lambda *_: pytest.fail("The plans were enumerated.")
    )
    search |= {"stages": 4, "shortlist": 9, "weights": [index / 21 for index in range(1, 21)]}

    def estimate_work(max_budget):
        budgets = range(max_budget - 9, max_budget + 1)
        methods = [{"label": str(budget), "method": "search", "budget": budget} for budget in budgets]
        experiment = validate_experiment(COMPARE | {"methods": methods, "search": search} | spec_data)
        check_experiment(experiment, {})
        assert count_screened_plans(experiment) == budgets[0]
        return estimate_runtime(experiment).work

    assert estimate_work(5000) > 2 * estimate_work(500)


def test_check_reports_excluded_diagnostics_for_one_axis():
    assert any(
        "two axes" in notice for notice in check_experiment(validate_experiment(SEARCH | {"task": ROD}), {})
    )


def count_screened_plans(experiment):
    trial = list_candidate_trials(experiment)[0]
    return trial.search_space.count_plans() if trial.search_space else 0
