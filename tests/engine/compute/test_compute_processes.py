"""Units executed in real child processes."""

import asyncio
import errno
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import psutil
import pytest

from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.compute.jobs import execute_units
from apps.engine.execution.compute_process import ComputeProcess
from apps.engine.execution.executors import ProcessPool
from apps.engine.execution.process_group import (
    MAX_GPU_UNITS_PER_DISPATCH,
    ComputeProcessGroup,
)
from apps.engine.execution.records import DirectoryStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.unit_queue import WorkUnitQueue
from apps.engine.execution.work_units import WorkUnit, WorkUnitError, build_state_key
from apps.engine.formulation.network_jobs import EvaluationJob, NetworkId
from apps.engine.formulation.recipes import build_training_setup
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.sampling.basic_samplers import FreshResidualSampler
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.training import TrainingOverrides
from apps.engine.studies.study import run_study
from apps.engine.studies.training.networks import NetworkCheckpoint, SamplerConfig, train_network
from tests.support.faulty_stores import CudaFaultStore

SETUP = build_training_setup(
    BUILTIN_TASKS["thin-ring"].task, "accurate", TrainingOverrides(width=8, points=32, steps=16)
)
RESIDUAL_SAMPLING = SamplerConfig(FreshResidualSampler(), resample_interval=4, batch_count=4)
EVALUATION_UNIT = WorkUnit(EvaluationJob(network=NetworkId(setup=SETUP, seed=1), points=np.zeros((1, 2))))


async def train_and_load_weights(context, seed):
    halfway = await train_network(context, NetworkCheckpoint(SETUP, seed), RESIDUAL_SAMPLING, 8)
    return context.load_unit_state((await train_network(context, halfway, RESIDUAL_SAMPLING, 16)).key).arrays[
        "weights"
    ]


def test_training_is_independent_of_process_history_and_restarts(tmp_path, device):
    async def run_trainings():
        weights = []
        async with ProcessPool(DirectoryStore(tmp_path), device, process_count=1) as pool:
            for seed in (7, 8, 7):
                for file in tmp_path.iterdir():
                    file.unlink()
                weights.append(await train_and_load_weights(StudyContext(pool, pool.store), seed))
            interrupted = asyncio.ensure_future(
                train_network(
                    StudyContext(pool, pool.store), NetworkCheckpoint(SETUP, 9), RESIDUAL_SAMPLING, 16
                )
            )
            psutil.Process(pool.processes[0].pid).suspend()
            await asyncio.sleep(0.2)
            pool.processes[0].kill_child()
            with pytest.raises(WorkUnitError, match="killed"):
                await interrupted
            for file in tmp_path.iterdir():
                file.unlink()
            weights.append(await train_and_load_weights(StudyContext(pool, pool.store), 7))
        assert not psutil.pid_exists(pool.processes[0].pid)
        return weights

    first, other_seed, repeated, after_restart = asyncio.run(run_trainings())
    np.testing.assert_array_equal(first, repeated)
    np.testing.assert_array_equal(first, after_restart)
    assert not np.allclose(first, other_seed)


def test_only_the_corrupt_checkpoint_is_recomputed(tmp_path):
    store, executed_keys = DirectoryStore(tmp_path), []

    class RecordingExecutor(InlineExecutor):
        async def execute_unit(self, unit):
            executed_keys.append(unit.key)
            await super().execute_unit(unit)

    expected = asyncio.run(train_and_load_weights(StudyContext(RecordingExecutor(store), store), 1))
    first, second = executed_keys
    checkpoint = tmp_path / build_state_key(second)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    np.testing.assert_array_equal(
        asyncio.run(train_and_load_weights(StudyContext(RecordingExecutor(store), store), 1)), expected
    )
    assert executed_keys == [first, second, second]


def test_full_disk_is_reported_in_the_error_message(tmp_path):
    @dataclass(frozen=True)
    class FullDiskStore(DirectoryStore):
        def write_object(self, key, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    unit = EVALUATION_UNIT.to_serialized_unit()
    assert "No space left" in execute_units([unit], FullDiskStore(tmp_path), "cpu")[unit.key]


def test_gpu_process_is_replaced_after_a_failure(tmp_path, device):
    unit = EVALUATION_UNIT.to_serialized_unit()
    with closing(ComputeProcess(device)) as process:
        first_pid = process.pid
        process.device = "cuda:0"  # Without a GPU, only the parent's behaviour is tested.
        assert unit.key in process.execute_units([unit], CudaFaultStore(tmp_path, device=device))
        assert not psutil.pid_exists(first_pid)
        process.device = device
        assert process.execute_units([unit], DirectoryStore(tmp_path)) == {}


def test_batched_search_on_a_process_group_matches_sequential_execution(tmp_path_factory, device):
    training = {"width": 8, "points": 32, "pool": 64, "steps": 12, "precision": "float64"}
    spec_data = {
        "kind": "search",
        "task": "thin-ring",
        "recipe": "paper",
        "replicate": 0,
        "training": training,
    }
    experiment, batches = validate_experiment(spec_data), []
    store, other_store = (DirectoryStore(tmp_path_factory.mktemp("units")) for _ in range(2))

    async def execute_batch(units):
        batches.append(Counter(unit.job.tag for unit in units))
        return group.execute_units([unit.to_serialized_unit() for unit in units], store)

    async def run_batched():
        queue = WorkUnitQueue()
        dispatcher = asyncio.create_task(queue.dispatch_batches(execute_batch, MAX_GPU_UNITS_PER_DISPATCH))
        output = await run_study(experiment, StudyContext(queue, store))
        dispatcher.cancel()
        return output

    with closing(ComputeProcessGroup(device, 2)) as group:
        sequential = asyncio.run(
            run_study(experiment, StudyContext(InlineExecutor(other_store), other_store))
        )
        ((actual,), (expected,)) = asyncio.run(run_batched()).runs, sequential.runs
    assert actual["plan"] == expected["plan"]
    assert actual["error"] == pytest.approx(expected["error"], rel=1e-6)
    batch_sizes = [tag_counts["train"] for tag_counts in batches if "train" in tag_counts]
    assert sum(batch_sizes) > 8 * len(batch_sizes)
