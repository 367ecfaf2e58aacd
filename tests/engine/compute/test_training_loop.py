"""The training loop and its optimizers: agreement with plain PyTorch, batching and resumption."""

import asyncio

import numpy as np
import pytest
import torch

from apps.engine.compute import jobs
from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.compute.network_evaluator import KernelNetworkEvaluator
from apps.engine.execution.records import ArrayRecord, DirectoryStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit, build_state_key, load_required_record
from apps.engine.formulation.recipes import build_training_setup
from apps.engine.formulation.weights import initialize_weights
from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.inference.stored_model import StoredModel
from apps.engine.problems.parsing import parse_problem
from apps.engine.sampling.basic_samplers import FreshResidualSampler, FreshSobolSampler
from apps.engine.sampling.training_job import TrainingJob
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.training import TrainingOverrides
from apps.engine.studies.training.networks import (
    NetworkCheckpoint,
    SamplerConfig,
    build_network_record,
    evaluate_weighted_loss,
    predict_solution,
    run_finish_phase,
    train_network,
)
from tests.support.pytorch_baseline import build_pytorch_network, build_pytorch_step

POINTS = np.random.default_rng(0).random((64, 2))
RESIDUAL_SAMPLING = SamplerConfig(FreshResidualSampler(), resample_interval=8, batch_count=8)
SINE_TASK = EquationTask(
    domain={"x": [0, 1], "y": [0, 1]},
    equation="-u_xx - u_yy = 2*pi^2*sin(pi*x)*sin(pi*y)",
    conditions=[{"on": "boundary", "equation": "u = 0"}],
)


@pytest.fixture
def context(tmp_path, device):
    store = DirectoryStore(tmp_path)
    return StudyContext(InlineExecutor(store, device), store)


def build_initial_network(task, recipe, seed=1, **overrides):
    task = BUILTIN_TASKS[task].task if isinstance(task, str) else task
    return NetworkCheckpoint(
        build_training_setup(task, recipe, TrainingOverrides(**{"width": 12, "points": 64} | overrides)), seed
    )


def load_weights(context, network):
    return context.load_unit_state(network.key).arrays["weights"]


def test_paper_recipe_matches_plain_pytorch(context):
    initial = build_initial_network("thin-ring", "paper", steps=30, precision="float64")
    torch.manual_seed(initial.seed)
    baseline = build_pytorch_network(12).double()
    step = build_pytorch_step(baseline, parse_problem(BUILTIN_TASKS["thin-ring"].task), POINTS)
    for _ in range(30):
        step()

    async def run_training():
        return await predict_solution(
            context,
            await train_network(context, initial, SamplerConfig.from_fixed_points(POINTS), 30),
            POINTS,
        )

    np.testing.assert_allclose(
        asyncio.run(run_training()), baseline(torch.tensor(POINTS))[:, 0].detach(), atol=1e-6
    )


@pytest.mark.parametrize("recipe", ["paper", "accurate"])
def test_resumed_training_equals_uninterrupted_training(context, recipe):
    initial = build_initial_network("burgers", recipe, steps=24)

    async def run_training():
        halfway = await train_network(
            context, await train_network(context, initial, RESIDUAL_SAMPLING, 8), RESIDUAL_SAMPLING, 16
        )
        return await train_network(context, halfway, RESIDUAL_SAMPLING, 24), await train_network(
            context, initial, RESIDUAL_SAMPLING, 24
        )

    resumed, uninterrupted = asyncio.run(run_training())
    assert len(resumed.history) == 3
    assert len(uninterrupted.history) == 1
    np.testing.assert_array_equal(load_weights(context, resumed), load_weights(context, uninterrupted))


def build_training_units(recipe):
    parameters = {
        "start": 0,
        "stop": 12,
        "sampler": FreshSobolSampler(),
        "resample_interval": 4,
        "batch_count": 4,
    }
    pairs = [("thin-ring", 1), ("thin-ring", 2), ("modal-mix", 1), ("edge-strip", 3), ("burgers", 1)]
    overrides = {"steps": 12, "precision": "float64"}
    networks = [build_initial_network(task, recipe, seed, **overrides) for task, seed in pairs]
    return [
        WorkUnit(TrainingJob(network=network.id, **parameters)).to_serialized_unit() for network in networks
    ]


def record_batches(monkeypatch, max_batch_size=100):
    sizes, train_batch = [], jobs.train_batch

    def record_batch(trainers, job_context):
        if len(trainers) > max_batch_size:
            raise torch.OutOfMemoryError
        sizes.append(len(trainers))
        return train_batch(trainers, job_context)

    monkeypatch.setattr(jobs, "train_batch", record_batch)
    # Only a GPU forms batches. Forcing them on a CPU tests batching on every machine.
    monkeypatch.setattr(jobs, "_compute_batch_size", lambda *_: jobs.MAX_BATCH_SIZE)
    return sizes


@pytest.mark.parametrize("recipe", ["paper", "accurate"])
def test_batched_training_equals_individual_training(context, device, recipe, monkeypatch):
    units, sizes = build_training_units(recipe), record_batches(monkeypatch)
    assert jobs.execute_units(units, context.store, device) == {}
    assert sizes == [4, 1]
    for unit in units:
        batched_weights = load_required_record(context.store, build_state_key(unit.key)).arrays["weights"]
        assert jobs.execute_units([unit], context.store, "cpu") == {}
        np.testing.assert_allclose(
            batched_weights,
            load_required_record(context.store, build_state_key(unit.key)).arrays["weights"],
            atol=1e-4,
        )


def test_batch_size_is_halved_when_out_of_memory(context, device, monkeypatch):
    units, sizes = build_training_units("paper"), record_batches(monkeypatch, max_batch_size=3)
    assert jobs.execute_units(units, context.store, device) == {}
    assert sizes == [2, 2, 1]
    record_batches(monkeypatch, max_batch_size=0)
    assert "ran out of memory" in jobs.execute_units(units[:1], context.store, device)[units[0].key]


def test_lbfgs_converges_with_resampling_and_reports_stop_reason(context):
    initial = build_initial_network(SINE_TASK, "paper", optimizer="lbfgs", steps=6, boundary_points=12)

    async def run_training():
        network = await train_network(
            context, initial, SamplerConfig(FreshSobolSampler(), resample_interval=2), 6
        )
        return network, await predict_solution(context, network, np.array([[0.5, 0.5]]))

    network, (centre,) = asyncio.run(run_training())
    assert centre == pytest.approx(1, abs=0.05)
    assert network.history[-1].evaluation_count >= 6 * 50
    assert network.history[-1].stop_reason == "the step budget was reached"


def test_soap_and_finish_phase_each_reduce_error_by_orders_of_magnitude(context):
    initial = build_initial_network(SINE_TASK, "accurate", steps=200, depth=2, finish_steps=20)
    exact = np.sin(np.pi * POINTS).prod(axis=1)

    async def run_training():
        network = await train_network(context, initial, RESIDUAL_SAMPLING, 200)
        finished = await run_finish_phase(context, network)
        return [
            np.abs(await predict_solution(context, checkpoint, POINTS) - exact).max()
            for checkpoint in (network, finished)
        ], finished

    (soap_error, finish_error), finished = asyncio.run(run_training())
    assert finish_error < 1e-5 < soap_error < 3e-2
    np.testing.assert_allclose(
        StoredModel(build_network_record(context, finished)).predict_values(POINTS), exact, atol=1e-5
    )


def test_soap_is_stable_on_fixed_points(context):
    initial = build_initial_network("thin-ring", "accurate", steps=60, width=48)
    losses = asyncio.run(train_network(context, initial, SamplerConfig.from_fixed_points(POINTS), 60)).curves[
        "loss"
    ]
    assert losses.max() < 10 * losses[0]
    assert losses[-1] < losses[0] / 2


def test_diverged_network_is_flagged_and_predicts_nan(context):
    task = SINE_TASK.model_copy(update={"equation": "u_xx + u_yy = exp(u^2)"})

    async def run_training():
        network = await train_network(
            context, build_initial_network(task, "paper", steps=20, learning_rate=1e4), RESIDUAL_SAMPLING, 20
        )
        return network, await predict_solution(context, network, POINTS)

    network, values = asyncio.run(run_training())
    assert network.diverged
    assert np.isnan(values).all()


def test_residuals_are_independent_of_point_count(device):
    formulation = build_initial_network("burgers", "accurate").setup.formulation
    evaluator = KernelNetworkEvaluator(
        formulation, torch.tensor(initialize_weights(formulation.layers, 0), device=device)
    )
    points = np.random.default_rng(1).random((1300, 2))
    np.testing.assert_allclose(
        evaluator.compute_residual(points)[-5:], evaluator.compute_residual(points[-5:]), rtol=1e-12
    )


def test_stored_model_is_independent_of_current_recipe(context, monkeypatch):
    task = EquationTask(
        domain={"x": [0, 2], "t": [0, 1]},
        constants={"k": [0.1, 5]},
        equation="u_t = k u_xx",
        conditions=[{"on": "t = 0", "equation": "u = 0"}, {"on": "boundary", "equation": "u = 1"}],
    )
    points = np.random.default_rng(0).random((20, 3))

    async def run_training():
        network = await train_network(
            context, build_initial_network(task, "accurate", steps=8), RESIDUAL_SAMPLING, 8
        )
        return build_network_record(context, network).to_bytes(), await predict_solution(
            context, network, points
        )

    data, trained = asyncio.run(run_training())
    monkeypatch.delattr("apps.engine.formulation.training_setup.TrainingSetup.formulation")
    model = StoredModel(ArrayRecord.from_bytes(data))
    np.testing.assert_allclose(
        model.predict_values(to_physical_coordinates(model.axes, points)), trained, atol=1e-5
    )


def test_finish_phase_is_reverted_when_validation_loss_rises(context):
    initial = build_initial_network("thin-ring", "accurate", steps=100, points=256, finish_steps=6)
    training = initial.setup.training
    undersampled = training.model_copy(
        update={"finish": training.finish.model_copy(update={"scale_points": 0.05})}
    )

    setup = initial.setup.model_copy(update={"training": undersampled})
    new_points = {"interior": np.random.default_rng(1).random((8192, 2))}

    async def run_finish(seed):
        before = await train_network(context, NetworkCheckpoint(setup, seed), RESIDUAL_SAMPLING, 100)
        after = await run_finish_phase(context, before)
        is_reverted = "undone" in after.history[-1].stop_reason
        assert (after.key == before.key) == is_reverted
        assert await evaluate_weighted_loss(
            context, after, new_points
        ) <= 1.05 * await evaluate_weighted_loss(context, before, new_points)
        return is_reverted

    # SOAP amplifies rounding differences between BLAS builds, so no single seed is sure to overfit.
    assert sum(asyncio.run(run_finish(seed)) for seed in range(1, 7)) >= 3
