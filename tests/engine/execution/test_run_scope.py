import asyncio

import pytest

import apps
from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.execution.records import ArrayRecord, DirectoryStore
from apps.engine.execution.run_scope import RunResult, RunScope
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import Job, WorkUnit, WorkUnitError, build_state_key
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.reference.selection import ReferenceJob
from apps.engine.sampling.basic_samplers import FixedSampler
from apps.engine.sampling.training_job import TrainingJob
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC, TINY_TRAINING
from tests.support.plate_specs import SMALL_PLATE_TASK
from workers.study_runner import StudyInputs, StudyRunner

SEEDS = {"seeds": [29, 37]}
PLATE = {"kind": "cfm", "task": SMALL_PLATE_TASK, "materials": ["SS 316L"], "training": TINY_TRAINING}
EXPERIMENTS = {
    "search": THREE_RULE_SEARCH_SPEC | SEEDS,
    "train": TINY_TRAIN_SPEC | SEEDS,
    "compare": TINY_TRAIN_SPEC | SEEDS | {"kind": "compare", "methods": ["standard", "rad"]},
    "plate": PLATE | SEEDS | {"mixture": {"alpha": [1]}},
}


class SeedRecordingExecutor:
    """Records the seed of each unit. Units of `failing_seed` fail once a run has been checkpointed."""

    def __init__(self, store, failing_seed=None):
        self.store, self.failing_seed, self.seeds = store, failing_seed, []

    async def execute_unit(self, unit):
        seed = unit.job.network.seed if hasattr(unit.job, "network") else None
        if seed is not None and seed == self.failing_seed:
            async with asyncio.timeout(60):
                while not any(self.store.directory.glob("run-*")):
                    await asyncio.sleep(0.01)
            raise WorkUnitError("Stopped by the test.")
        self.seeds.append(seed)
        await InlineExecutor(self.store).execute_unit(unit)


def run_checkpointed_study(spec_data, executor):
    inputs = StudyInputs(spec_data, {}, executor.store, cache=executor.store)
    return asyncio.run(StudyRunner(inputs, executor, decision_log=None, core_count=1).run_study())


@pytest.mark.parametrize("kind", EXPERIMENTS)
def test_finished_run_releases_its_units_and_is_restored_on_retry(tmp_path, run_cached_study, kind):
    spec_data, store = EXPERIMENTS[kind], DirectoryStore(tmp_path)
    expected, _ = run_cached_study(validate_experiment(spec_data), {})

    first_attempt = SeedRecordingExecutor(store, failing_seed=37)
    if kind == "compare":  # A comparison reports a failed run, and continues.
        assert run_checkpointed_study(spec_data, first_attempt).runs[-1]["error"] is None
    else:
        with pytest.raises(WorkUnitError):
            run_checkpointed_study(spec_data, first_attempt)
    assert 29 in first_attempt.seeds
    assert len(list(tmp_path.glob("run-*"))) == 2

    retry = SeedRecordingExecutor(store)
    output = run_checkpointed_study(spec_data, retry)
    assert 37 in retry.seeds and 29 not in retry.seeds
    assert (output.runs, output.conclusion) == (expected.runs, expected.conclusion)
    assert output.files.keys() == expected.files.keys()
    for name in (name for name in expected.files if name.startswith(("model-", "field-"))):
        assert output.files[name].to_bytes() == expected.files[name].to_bytes()
    shared_reference_files = 2 if kind == "plate" else 0
    assert len(list(tmp_path.iterdir())) == 2 * len(spec_data["seeds"]) + shared_reference_files


@pytest.mark.parametrize(
    ("versioned", "attribute", "value"),
    [(TrainingJob, "version", 99), (FixedSampler, "version", 99), (apps, "__version__", "99.0")],
)
def test_resumed_study_recomputes_runs_and_units_after_a_version_change(
    tmp_path, monkeypatch, versioned, attribute, value
):
    spec_data, store = EXPERIMENTS["train"] | {"recipe": "paper"}, DirectoryStore(tmp_path)
    first_attempt = SeedRecordingExecutor(store)
    with monkeypatch.context() as patch:
        patch.setattr(StudyContext, "release_unit", lambda *_: None)  # Keep the units beside the checkpoints.
        expected = run_checkpointed_study(spec_data, first_attempt)

    same_version = SeedRecordingExecutor(store)
    run_checkpointed_study(spec_data, same_version)
    assert same_version.seeds == []

    monkeypatch.setattr(versioned, attribute, value)
    upgraded = SeedRecordingExecutor(store)
    assert run_checkpointed_study(spec_data, upgraded).runs == expected.runs
    assert sorted(upgraded.seeds) == sorted(first_attempt.seeds) != []


def test_reference_cache_misses_after_a_version_change(tmp_path, monkeypatch):
    store, task = DirectoryStore(tmp_path), BUILTIN_TASKS["thin-ring"].task
    executor = StubExecutor(store)

    def request_reference():
        inputs = StudyInputs(TINY_TRAIN_SPEC, {}, store, cache=store)
        runner = StudyRunner(inputs, executor, decision_log=None, core_count=1)
        asyncio.run(runner.execute_unit(WorkUnit(ReferenceJob(task=task))))

    request_reference()
    request_reference()
    assert executor.call_count == 1
    monkeypatch.setattr(ReferenceJob, "version", 99)
    request_reference()
    assert executor.call_count == 2


class StubJob(Job):
    tag = "stub"


class StubExecutor:
    def __init__(self, store):
        self.store, self.call_count = store, 0

    async def execute_unit(self, unit):
        self.call_count += 1
        for key in (build_state_key(unit.key), unit.key):
            self.store.write_object(key, ArrayRecord().to_bytes())


@pytest.fixture
def context(tmp_path):
    store = DirectoryStore(tmp_path)
    context = StudyContext(StubExecutor(store), store)
    context.checkpoints_runs = True
    return context


async def finish_run(scope, unit):
    async def compute_result():
        await scope.run_unit(unit)
        return RunResult({"b": 1, "a": 2})

    return await scope.restore_or_compute_result(compute_result)


def test_shared_unit_is_retained_until_its_last_run_ends(context):
    unit = WorkUnit(StubJob())

    async def run_three_scopes():
        first, second, third = (RunScope(context, index) for index in range(3))
        await second.run_unit(unit)
        await finish_run(first, unit)
        assert context.store.read_object(unit.key)
        await finish_run(second, unit)
        assert context.store.read_object(unit.key) is None
        await finish_run(third, unit)

    asyncio.run(run_three_scopes())
    assert context.executor.call_count == 2


def test_corrupt_run_checkpoint_is_recomputed(context):
    unit = WorkUnit(StubJob())
    asyncio.run(finish_run(RunScope(context, 0), unit))
    assert list(asyncio.run(finish_run(RunScope(context, 0), unit)).data) == ["b", "a"]
    assert context.executor.call_count == 1
    (state_path,) = context.store.directory.glob("run-*.state")
    state_path.write_bytes(state_path.read_bytes()[:-4])
    assert asyncio.run(finish_run(RunScope(context, 0), unit)).data == {"b": 1, "a": 2}
    assert context.executor.call_count == 2
