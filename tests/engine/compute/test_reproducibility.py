"""On a CPU, a run's result is bit-identical whichever other units are executed with its units."""

import asyncio

import numpy as np
import pytest

from apps.engine.compute.jobs import execute_units
from apps.engine.execution.records import DirectoryStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.unit_queue import WorkUnitQueue
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.study import run_study
from tests.support.plate_specs import ALPHA_SWEEP_SPEC, TINY_PLATE_TRAINING

# SOAP factorizes a 25 x 25 matrix at this width, so the second one in a batch is not aligned to 16 bytes.
TRAINING = {
    "width": 24,
    "depth": 2,
    "steps": 12,
    "points": 32,
    "pool": 64,
    "boundary_points": 8,
    "finish": False,
}
TRAIN_SPEC = {"kind": "train", "task": "thin-ring", "training": TRAINING}
FLOW_SPEC = {
    **ALPHA_SWEEP_SPEC,
    "mixture": {"alpha": [0.5]},
    "training": {**TINY_PLATE_TRAINING, "width": 24, "depth": 1, "steps": 8},
}


def run_batched_study(spec_data, directory):
    """Pass all ready units to `execute_units` in one call, as a worker may."""
    directory.mkdir()
    store, spec = DirectoryStore(directory), validate_experiment(spec_data)

    async def execute_batch(units):
        return execute_units([unit.to_serialized_unit() for unit in units], store, "cpu")

    async def run_with_queue():
        queue = WorkUnitQueue()
        dispatcher = asyncio.create_task(queue.dispatch_batches(execute_batch, capacity=100))
        output = await run_study(spec, StudyContext(queue, store))
        dispatcher.cancel()
        return output

    return asyncio.run(run_with_queue())


@pytest.mark.parametrize(
    ("spec_data", "additions"),
    [
        (FLOW_SPEC, {"seeds": [37, 29], "materials": ["SS 316L", "Ti-6Al-4V"]}),
        (
            TRAIN_SPEC | {"recipe": "paper", "training": TRAINING | {"optimizer": "soap"}},
            {"seeds": [37, 29, 5]},
        ),
        (TRAIN_SPEC | {"plan": "flow"}, {"seeds": [37, 29]}),
        (
            TRAIN_SPEC | {"kind": "compare", "methods": ["rad"]},
            {"methods": ["r3", "rad"], "task": None, "tasks": ["modal-mix", "thin-ring"]},
        ),
    ],
)
def test_run_is_bit_identical_when_batched_with_other_runs(tmp_path, spec_data, additions):
    spec_data = spec_data | {"seeds": [29]}
    isolated = run_batched_study(spec_data, tmp_path / "alone")
    combined = run_batched_study(spec_data | additions, tmp_path / "together")
    (run,) = isolated.runs
    assert run["error"] > 0 and run in combined.runs
    for name in [name for name in isolated.files if name.startswith("dynamics")]:
        curve = isolated.files[name].arrays["rise_error"]
        np.testing.assert_array_equal(curve[:, 0], combined.files[name].arrays["rise_error"][:, 0])
