"""Experiments of the kinds train and reference, on equations."""

import asyncio
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from apps.engine.compute.network_evaluator import KernelNetworkEvaluator
from apps.engine.execution.records import DirectoryStore
from apps.engine.execution.work_units import WorkUnitError
from apps.engine.formulas.symbols import create_symbol
from apps.engine.formulation import training_setup as settings
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME, NETWORK_OUTPUT
from apps.engine.inference.stored_model import StoredModel
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.sampling.basic_samplers import FreshSobolSampler
from apps.engine.sampling.point_selection import compute_membership_mask
from apps.engine.sampling.protocols import SamplingRequest
from apps.engine.sampling.rule_samplers import ImportanceSampler, PublishedR3Sampler
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.plan import RuleBlend
from apps.engine.spec.training import TrainingOverrides
from apps.engine.studies.equations.plan_preview import build_plan_preview
from apps.engine.studies.equations.trial_planning import list_candidate_trials
from apps.engine.studies.training.measurement_sets import compute_accuracy
from apps.engine.studies.training.networks import NetworkCheckpoint, SamplerConfig, train_network
from tests.support.experiment_specs import TINY_TRAIN_SPEC, TINY_TRAINING

LAPLACE = {
    "domain": {"x": [0, 1], "y": [0, 2]},
    "equation": "u_xx + u_yy = 0",
    "conditions": [{"on": "boundary", "equation": "u = x + 2*y"}],
    "exact": "x + 2*y",
}


def test_training_reports_error_probes_and_files(run_tiny_study):
    plan = ["schedule-b-sobol", {"blend": ["rad", "r3"], "weight": 0.75}, "keep"]
    output = run_tiny_study(task=LAPLACE, plan=plan, probes=[{"x": 0.25, "y": 2}, {"y": 0.5, "x": 1}])
    (entry,), model = output.runs, StoredModel(output.files["model-0"])
    assert entry.keys() == {"task", "seed", "method", "error", "probes"}
    assert entry["probes"] == pytest.approx(model.predict_values(np.array([[0.25, 2], [1, 0.5]])), abs=1e-5)
    points = np.random.default_rng(0).random((20_000, 2)) * [1, 2]
    expected = points @ [1, 2]
    assert entry["error"] == pytest.approx(
        np.linalg.norm(model.predict_values(points) - expected) / np.linalg.norm(expected), rel=0.01
    )
    field = output.files["field-0"].arrays
    assert field["reference"] == pytest.approx(field["axis/x"][:, None] + 2 * field["axis/y"])
    assert field["prediction"][0, -1] == pytest.approx(
        model.predict_values(np.array([[0, 2.0]]))[0], abs=1e-5
    )
    stages = output.files["points-0"].arrays
    assert stages["stage-0/points"][:, 1].max() > 1.5
    assert (stages["stage-0/kept"].any(), stages["stage-2/kept"].all()) == (False, True)


def test_seeds_do_not_leak_between_runs(run_tiny_study, create_study_context, tmp_path_factory):
    def train_weights(seed):
        context = create_study_context(DirectoryStore(tmp_path_factory.mktemp("alone")))
        return run_tiny_study(context, seeds=[seed], plan="schedule-a").files["model-0"].arrays["weights"]

    first, other, repeated = train_weights(7), train_weights(8), train_weights(7)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_boundary_values_follow_redrawn_boundary_points(create_study_context, monkeypatch):
    training = TINY_TRAINING | {"constraints": "penalty", "precision": "float64", "optimizer": "adam"}
    (trial,) = list_candidate_trials(
        validate_experiment({"kind": "train", "task": LAPLACE, "training": training})
    )
    exact = replace(
        trial.setup.formulation,
        solution=create_symbol("x") + 2 * create_symbol("y") + 1e-30 * NETWORK_OUTPUT,
    )
    monkeypatch.setattr(settings, "_build_cached_formulation", lambda _: exact)

    async def train_two_stages():
        context, sampler_config = (
            create_study_context(),
            SamplerConfig(FreshSobolSampler(), resample_interval=4),
        )
        first = await train_network(context, NetworkCheckpoint(trial.setup, 1234), sampler_config, 8)
        return first, await train_network(context, first, sampler_config, 16)

    first, second = asyncio.run(train_two_stages())
    faces = [term.name for term in exact.terms[1:]]
    assert len(faces) == 4
    for face in faces:
        assert not compute_membership_mask(second.points[face], first.points[face]).any()
        assert second.curves[face].max() < 1e-24


def test_drawing_rules_train_in_switched_and_blended_plans(run_tiny_study):
    partial_blend = {"blend": ["flow", "r3"], "weight": 0.25}
    drawing_blend = {"blend": ["fresh-sobol", "fresh-residual"], "weight": 0.5}
    output = run_tiny_study(
        recipe="accurate", plan=["fresh-sobol", "keep", partial_blend, drawing_blend, "flow", "r3"]
    )
    stages, arrays = output.result.to_api_report()["runs"][0]["stages"], output.files["points-0"].arrays
    assert [stage["drawing"] for stage in stages] == [True, False, True, True, True, False]
    assert [stage["kept"] for stage in stages if not stage["drawing"]] == [32, 16]
    assert 8 <= stages[2]["kept"] <= 16 and stages[3]["kept"] == 0
    assert all(len(np.unique(arrays[f"stage-{index}/points"], axis=0)) == 32 for index in range(6))


@pytest.mark.parametrize("plan", ["rad", "fresh-sobol"])
def test_lbfgs_continues_after_resampling(run_tiny_study, plan):
    training = {"optimizer": "lbfgs", "steps": 6, "width": 12, "depth": 2, "points": 128}
    task = LAPLACE | {
        "equation": "u_xx + u_yy = -5*pi^2/4*sin(pi*x)*sin(pi*y/2)",
        "exact": "x + 2*y + sin(pi*x)*sin(pi*y/2)",
    }
    output = run_tiny_study(
        task=task, recipe="accurate", plan=plan, training=training, probes=[{"x": 0.5, "y": 1}]
    )
    assert output.runs[0]["probes"] == pytest.approx([3.5], abs=1e-2)
    assert output.result.to_api_report()["runs"][0]["steps"] == 6


class LinearResidualEvaluator:
    def compute_residual(self, points):
        return points[:, 0]


def build_sampling_request(step, previous):
    (trial,) = list_candidate_trials(
        validate_experiment(TINY_TRAIN_SPEC | {"training": {"points": 384, "pool": 1536}})
    )
    setup = trial.setup
    return SamplingRequest(
        LinearResidualEvaluator(),
        setup.formulation,
        setup.training,
        3,
        step,
        {INTERIOR_TERM_NAME: 384},
        1,
        previous,
        load_dependency=None,
    )


def test_importance_weights_are_unbiased():
    draws = [ImportanceSampler().sample_points(build_sampling_request(step, {})) for step in range(60)]
    assert np.mean([draw.points[INTERIOR_TERM_NAME][:, 0] for draw in draws]) == pytest.approx(
        3 / 4, abs=0.02
    )
    squares = [
        draw.weights[INTERIOR_TERM_NAME] * draw.points[INTERIOR_TERM_NAME][:, 0] ** 2 for draw in draws
    ]
    assert np.mean(squares) == pytest.approx(1 / 3, abs=0.02)


def test_published_r3_retains_exactly_the_points_above_the_mean():
    before = PublishedR3Sampler().sample_points(build_sampling_request(0, {})).points
    old, new = (
        before[INTERIOR_TERM_NAME],
        PublishedR3Sampler().sample_points(build_sampling_request(1, before)).points[INTERIOR_TERM_NAME],
    )
    assert np.array_equal(compute_membership_mask(old, new), old[:, 0] > old[:, 0].mean())


def test_rise_error_ignores_a_constant_offset():
    accuracy = compute_accuracy(np.full(10_000, 300.0), np.array([300.0] * 9999 + [1300.0]))
    assert (accuracy.error, accuracy.rise_error, accuracy.worst) == pytest.approx((0.0333, 1, 1000), rel=1e-3)


def test_nonfinite_residual_is_reported(run_tiny_study, create_study_context, tmp_path, monkeypatch):
    compute_original_residual = KernelNetworkEvaluator.compute_residual
    monkeypatch.setattr(
        KernelNetworkEvaluator,
        "compute_residual",
        lambda *arguments: np.append(compute_original_residual(*arguments)[:-1], np.nan),
    )
    (run,) = run_tiny_study(
        create_study_context(DirectoryStore(tmp_path)), plan=["rad", "rad"]
    ).result.to_api_report()["runs"]
    assert run["notes"] == ["The rules skipped 1 point where the residual was NaN or infinite."]
    assert run["accuracy"]["error"] is not None and run["stages"][1]["points"] == 32


def test_diverged_training_raises_with_step_and_advice(run_tiny_study):
    with pytest.raises(WorkUnitError, match=r"diverged by step \d+.*learning_rate"):
        run_tiny_study(training=TINY_TRAINING | {"learning_rate": 1e6})


def test_parameter_range_adds_a_field_axis(run_tiny_study):
    task = {
        "domain": {"x": [0, 1]},
        "constants": {"k": [1, 100]},
        "equation": "u_xx = 2*k",
        "conditions": [{"on": "boundary", "equation": "u = 0"}],
        "exact": "k*x*(x - 1)",
    }
    field = run_tiny_study(task=task, plan="schedule-b").files["field-0"].arrays
    assert field["axis/k"][[0, 2, 4]] == pytest.approx([1, 10, 100])
    assert field["reference"].shape == field["prediction"].shape
    assert field["reference"].min(axis=0) == pytest.approx(-field["axis/k"] / 4)


def test_reference_experiment_uses_the_solver(run_tiny_study):
    output = run_tiny_study(kind="reference", task=LAPLACE, training=None, probes=[{"x": 0.5, "y": 0.25}])
    (entry,) = output.runs
    assert entry["probes"] == pytest.approx([1.0], abs=1e-8)
    assert 0 <= entry["error"] < 1e-8 and "prediction" not in output.files["field-0"].arrays


def test_preview_and_training_share_initial_points(run_tiny_study):
    plan = ("schedule-b-sobol", RuleBlend(blend=("uniform", "rad"), weight=0.5), "keep", "fresh-residual")
    preview = build_plan_preview(
        BUILTIN_TASKS["thin-ring"].task, "paper", TrainingOverrides(**TINY_TRAINING), plan, 29
    )
    trained = run_tiny_study(plan="schedule-b-sobol").files["points-0"].arrays["stage-0/points"]
    assert np.array_equal(preview.stages[0].points, trained)
    assert [
        (len(stage.points), stage.retained_mask.sum(), stage.is_resampled) for stage in preview.stages[2:]
    ] == [
        (32, 32, False),
        (32, 0, True),
    ]
    assert "forcing" in preview.note


def test_studies_do_not_import_torch():
    code = "from apps.engine.studies import study; dict(study.TASK_CLASSES); "
    code += "import sys; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
