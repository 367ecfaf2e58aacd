"""A rule or an optimizer that is added to its table needs no other edit."""

import subprocess
import sys

import numpy as np
import pytest
from django.urls import reverse

from apps.engine import registry
from apps.engine.compute.optimizers.base import BaseOptimizer
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.sampling.plan_sampler import PlanSampler
from apps.engine.sampling.protocols import SAMPLERS, PointSampler, SampledPoints
from apps.engine.sampling.rule_types import DrawingRule, StagedRule
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.optimizers import OPTIMIZERS
from apps.engine.spec.rules import SAMPLING_RULES
from apps.engine.spec.training import TrainingOverrides
from apps.engine.studies.equations.plan_preview import build_plan_preview
from apps.engine.studies.equations.search_config import build_search_config
from apps.engine.studies.study import estimate_runtime
from tests.support.experiment_specs import TINY_SEARCH_SPEC, TINY_TRAIN_SPEC

THIN_RING = BUILTIN_TASKS["thin-ring"].task
TOY_RULES = ("left-edge", "right-edge")
TOY_PLAN = ("uniform", *TOY_RULES)


def propose_left_edge_points(context, rng):
    return rng.random((context.point_count, context.dimension_count)) * [0.1, 1]


class RightEdgeSampler(PointSampler):
    tag = "right-edge"

    def sample_points(self, request):
        count = request.batch_count * request.point_counts[INTERIOR_TERM_NAME]
        rng = np.random.default_rng((request.seed, request.step))
        return SampledPoints({INTERIOR_TERM_NAME: 1 - rng.random((count, 2)) * [0.1, 1]})


class SignDescentOptimizer(BaseOptimizer):
    overhead_seconds = 10.0

    def update_weights(self, step, learning_rate):
        self.loss.forward()
        self.loss.backward()
        self.loss.weights.sub_(self.loss.gradient.sign(), alpha=learning_rate)
        self.evaluations += 1


@pytest.fixture
def toy_rules(monkeypatch):
    staged_rule = StagedRule("Left edge", "Points with x below 0.1.", propose_left_edge_points, seed_offset=7)
    drawing_rule = DrawingRule("Right edge", "New points with x above 0.9.", RightEdgeSampler)
    monkeypatch.setitem(SAMPLING_RULES, "left-edge", staged_rule)
    monkeypatch.setitem(SAMPLING_RULES, "right-edge", drawing_rule)
    monkeypatch.setattr(SAMPLERS, "data", registry.load_samplers())


@pytest.fixture
def toy_optimizer(monkeypatch):
    monkeypatch.setitem(OPTIMIZERS, "sign-descent", SignDescentOptimizer)


@pytest.fixture
def run_experiment(run_cached_study):
    return lambda spec_data: run_cached_study(validate_experiment(spec_data), {})[0]


def estimate_seconds(spec_data):
    return estimate_runtime(validate_experiment(spec_data)).work


def assert_stages_follow_toy_plan(point_sets):
    uniform_x, left_x, right_x = (points[:, 0] for points in point_sets)
    assert np.ptp(uniform_x) > 0.5
    assert left_x.max() <= 0.1 and right_x.min() >= 0.9


def test_registered_rules_train_in_plan(toy_rules, run_experiment):
    arrays = run_experiment(TINY_TRAIN_SPEC | {"plan": TOY_PLAN}).files["points-0"].arrays
    assert_stages_follow_toy_plan([arrays[f"stage-{index}/points"] for index in range(3)])


def test_registered_rules_appear_in_plan_preview(toy_rules):
    preview = build_plan_preview(THIN_RING, "paper", TrainingOverrides(), TOY_PLAN, 29)
    assert_stages_follow_toy_plan([stage.points for stage in preview.stages])


@pytest.mark.django_db
def test_registered_rules_appear_in_builder(toy_rules, authenticated_client):
    page = authenticated_client.get(reverse("plans:new")).text
    for name in TOY_RULES:
        assert f'data-rule="{name}"' in page
        assert SAMPLING_RULES[name].description in page


def test_registered_rules_run_in_comparison_and_search(toy_rules, run_experiment):
    spec_data = TINY_SEARCH_SPEC | {
        "kind": "compare",
        "methods": [*TOY_RULES, "search"],
        "search": {"bank": TOY_RULES, "confirmations": 1},
        "budget": 4,
        "replicate": 0,
    }
    assert estimate_seconds(spec_data) > 0
    errors = {run["method"]: run["error"] for run in run_experiment(spec_data).runs}
    assert errors.keys() == {*TOY_RULES, "search"}
    assert errors["left-edge"] != errors["right-edge"]
    assert np.isfinite(list(errors.values())).all()


def test_registered_rules_extend_only_accurate_bank(request):
    def get_bank(recipe):
        (variant,) = validate_experiment({"kind": "search", "task": "thin-ring", "recipe": recipe}).variants
        return build_search_config(THIN_RING, variant).bank

    paper_bank, accurate_bank = get_bank("paper"), get_bank("accurate")
    request.getfixturevalue("toy_rules")
    assert get_bank("paper") == paper_bank
    assert set(get_bank("accurate")) == {*accurate_bank, *TOY_RULES}


def test_diagnostic_does_not_probe_registered_rule(monkeypatch, run_experiment):
    rule = StagedRule("Failing", "", lambda *_: pytest.fail("The registered rule was probed."))
    monkeypatch.setitem(SAMPLING_RULES, "failing", rule)
    (run,) = run_experiment(TINY_TRAIN_SPEC | {"plan": "lock-safe", "seeds": [4099]}).runs
    assert np.isfinite(run["error"])


def test_proposal_with_wrong_shape_raises(monkeypatch):
    rule = StagedRule("Short", "", lambda context, rng: context.current_points[1:])
    monkeypatch.setitem(SAMPLING_RULES, "short", rule)
    sampler = PlanSampler.from_first_rule("short", 29, 8, 32, 2)
    (request,) = sampler.build_proposal_requests("short")
    with pytest.raises(ValueError, match=r'"short" returned shape \(7, 2\), not \(8, 2\)'):
        request.compute_proposal(sampler.current_points, sampler.initial_points, np.sum, np.sum)


def test_registered_optimizer_trains(toy_optimizer, run_experiment):
    training = TINY_TRAIN_SPEC["training"] | {"optimizer": "sign-descent"}
    spec_data = TINY_TRAIN_SPEC | {"training": training}
    result = run_experiment(spec_data)
    losses = result.files["curves-0"].arrays["selected/loss"]
    assert losses[-1] < losses[0]
    assert result.runs[0]["error"] != run_experiment(TINY_TRAIN_SPEC).runs[0]["error"]
    assert estimate_seconds(spec_data) > training["steps"] * SignDescentOptimizer.overhead_seconds


def test_registered_optimizer_appears_in_form_schema(toy_optimizer):
    schema = TrainingOverrides.model_json_schema()["properties"]["optimizer"]["anyOf"][0]
    assert schema["enum"] == ["adam", "soap", "lbfgs", "sign-descent"]


def test_loading_all_tables_does_not_import_torch():
    script = (
        "import sys; from apps.engine.registry import TABLE_LOADERS;"
        "[load_table() for load_table in TABLE_LOADERS.values()]; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
