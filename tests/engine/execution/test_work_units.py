"""Serialization, keys, versions and partitioning of work units."""

import numpy as np
import pytest

import apps
from apps.engine.execution.process_group import partition_units
from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.work_units import SerializedUnit, WorkUnit, WorkUnitError
from apps.engine.formulation.network_jobs import EvaluationResult, NetworkId
from apps.engine.formulation.recipes import build_training_setup
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.sampling.basic_samplers import FixedSampler, FreshResidualSampler, FreshSobolSampler
from apps.engine.sampling.flow_sampler import FlowSampler
from apps.engine.sampling.protocols import SAMPLERS
from apps.engine.sampling.rule_samplers import BlendedSampler
from apps.engine.sampling.training_job import TrainingJob
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.plate_task import PlateTask
from apps.engine.spec.training import TrainingOverrides

POINTS = np.arange(6.0).reshape(3, 2)
BLEND = BlendedSampler(
    fixed_points=POINTS,
    components=[(FlowSampler(flow_key="flow", alpha=0.5), 4), (FixedSampler(points=-POINTS), 3)],
)


def build_setup(optimizer="soap"):
    overrides = TrainingOverrides(optimizer=optimizer)
    return build_training_setup(BUILTIN_TASKS["thin-ring"].task, "accurate", overrides)


def build_training_unit(sampler=BLEND, setup=None, seed=0, stop=4, resample_interval=None, cost=0.0):
    network = NetworkId(setup=setup or build_setup(), seed=seed)
    job = TrainingJob(
        network=network,
        start=0,
        stop=stop,
        sampler=sampler,
        resample_interval=resample_interval,
        batch_count=1,
    )
    return WorkUnit(job, cost)


def test_serialized_unit_round_trips_nested_samplers_and_arrays():
    unit = build_training_unit()
    received = SerializedUnit.from_bytes(unit.to_serialized_unit().data)
    assert received == unit.to_serialized_unit()
    job = received.parse_job()
    (flow, _), (fixed, count) = job.sampler.components
    assert (flow, count) == (FlowSampler(flow_key="flow", alpha=0.5), 3)
    np.testing.assert_array_equal(job.sampler.fixed_points, POINTS)
    np.testing.assert_array_equal(fixed.points, -POINTS)
    assert WorkUnit(job).key == unit.key


def test_key_depends_on_sampler_class_and_arrays_but_not_cost():
    samplers = [
        FreshSobolSampler(),
        FreshResidualSampler(),
        FixedSampler(points=POINTS),
        FixedSampler(points=-POINTS),
    ]
    assert len({build_training_unit(sampler).key for sampler in samplers}) == 4
    assert build_training_unit(cost=1).key == build_training_unit(cost=2).key


@pytest.mark.parametrize(
    ("versioned", "attribute", "value", "expected"),
    [
        (TrainingJob, "version", 99, 'version 1 of "train"'),
        (FlowSampler, "version", 99, 'version 1 of "flow"'),
        (apps, "__version__", "99.0", f"pinnweb {apps.__version__}"),
    ],
)
def test_version_change_alters_the_key_and_rejects_old_units(
    monkeypatch, versioned, attribute, value, expected
):
    old_unit = build_training_unit().to_serialized_unit()
    monkeypatch.setattr(versioned, attribute, value)
    assert build_training_unit().key != old_unit.key
    with pytest.raises(WorkUnitError, match=f"requires {expected}"):
        old_unit.parse_job()


def test_parse_job_rejects_unregistered_sampler_and_unversioned_unit(monkeypatch):
    monkeypatch.delitem(SAMPLERS, "flow")
    with pytest.raises(WorkUnitError, match='"flow"'):
        build_training_unit().to_serialized_unit().parse_job()
    unversioned = ArrayRecord({"job": "train", "facts": {}, "needs": {}}).to_bytes()
    with pytest.raises(WorkUnitError, match="earlier release"):
        SerializedUnit.from_bytes(unversioned).parse_job()


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_result_round_trips_non_finite_numbers(value):
    data = EvaluationResult(values=POINTS, condition_loss=value).to_record().to_bytes()
    np.testing.assert_equal(EvaluationResult.from_record(ArrayRecord.from_bytes(data)).condition_loss, value)


def test_training_setup_keeps_the_stored_form_of_each_family():
    equation = build_setup()
    plate = TrainingSetup(family="plate", task=PlateTask(length=30), training=equation.training)
    assert equation.model_dump()["task"]["equation"] == equation.task.equation
    assert plate.model_dump()["task"]["plate"]["length"] == 30
    for setup in (equation, plate):
        assert TrainingSetup.model_validate(setup.model_dump(mode="json")) == setup


@pytest.mark.parametrize(
    ("unit_count", "resample_interval", "optimizer", "expected_sizes"),
    [
        (20, None, "soap", [20]),
        (70, None, "soap", [32, 32, 6]),
        (400, None, "soap", [100] * 4),
        (20, 2, "soap", [8, 8, 4]),
        (3, None, "lbfgs", [1, 1, 1]),
    ],
)
def test_partition_units_balances_load_and_groups_batch_keys(
    unit_count, resample_interval, optimizer, expected_sizes
):
    setup = build_setup(optimizer)
    units = [
        build_training_unit(
            FreshSobolSampler(), setup, seed, 4 + seed % 2, resample_interval
        ).to_serialized_unit()
        for seed in range(unit_count)
    ]
    partitions = partition_units(units, 4)
    assert [len(partition) for partition in partitions] == expected_sizes
    assert [unit for partition in partitions for unit in partition] == units[::2] + units[1::2]
