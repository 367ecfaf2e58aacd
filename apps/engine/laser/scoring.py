"""Errors of trained networks against the reference. No result of this module is an input to training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.concurrency import run_concurrently
from apps.engine.execution.records import ArrayRecord, JsonObject
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.geometry.axes import to_unit_coordinates
from apps.engine.laser.base_sampling import PlateBaseSampler
from apps.engine.laser.columns import PARAMETER_COLUMNS
from apps.engine.laser.evaluation_nodes import (
    EVALUATION_GRID_SHAPE,
    SAMPLED_NODE_COUNT,
    build_evaluation_nodes,
)
from apps.engine.laser.field_metrics import compute_temperature_errors
from apps.engine.laser.jobs import PlateMeasurementJob, PlateReferenceJob
from apps.engine.laser.mesh import count_node_steps
from apps.engine.laser.mixture_training import TrainingTrajectory
from apps.engine.laser.physics import PlateInstance
from apps.engine.spec.plate_task import PlateTask
from apps.engine.studies.training.cost_model import estimate_evaluation_seconds
from apps.engine.studies.training.networks import NetworkCheckpoint, evaluate_weighted_loss, predict_solution

NO_PROBES = np.empty((0, 4))
SECONDS_PER_NODE_STEP = 3e-8
POPULATION_POINT_COUNT = 4096
CURVE_NODE_COUNT = 8192
"""Per material and checkpoint, so that a material's error curve is independent of the others."""


def build_plate_reference_unit(
    instance: PlateInstance, probes: FloatArray = NO_PROBES, by_time: bool = False
) -> WorkUnit:
    """The key depends only on the physics, so that experiments with other ranges or recipes share it."""
    job = PlateReferenceJob(
        instance=replace(instance, task=instance.fixed_task), probes=probes, by_time=by_time
    )
    return WorkUnit(job, cost=0.5 + SECONDS_PER_NODE_STEP * count_node_steps(instance))


def estimate_measurement_seconds(setup: TrainingSetup) -> float:
    return 2 * estimate_evaluation_seconds(setup, int(np.prod(EVALUATION_GRID_SHAPE)), derivatives=False)


async def measure_material_errors(
    context: StudyContext, network: NetworkCheckpoint, instance: PlateInstance, reference: WorkUnit
) -> JsonObject:
    """Return `errors`, `measures` and `probes`, or an empty object if `network` diverged."""
    if network.diverged:
        return {}
    await context.run_unit(reference)
    assert isinstance(reference.job, PlateReferenceJob)
    job = PlateMeasurementJob(
        network=network.id,
        instance=reference.job.instance,
        probes=reference.job.probes,
        reference_key=reference.key,
    )
    return (await context.run_unit(WorkUnit(job, estimate_measurement_seconds(network.setup)))).attributes


async def compute_sampled_errors(
    context: StudyContext,
    network: NetworkCheckpoint,
    instances: Sequence[PlateInstance],
    references: Sequence[WorkUnit],
    count: int = SAMPLED_NODE_COUNT,
) -> FloatArray:
    """Return `error` and `rise_error` on `count` nodes, with shape (instances, 2). NaN after divergence."""
    axes = network.setup.formulation.axes
    samples = [build_evaluation_nodes(instance).select_sample(count) for instance in instances]
    rows = []
    for instance, (points, _) in zip(instances, samples, strict=True):
        parameters = [instance.parameters[axis.name] for axis in axes[PARAMETER_COLUMNS]]
        rows.append(np.hstack([points, np.tile(parameters, (count, 1))]))
    values = await predict_solution(context, network, to_unit_coordinates(axes, np.vstack(rows)))
    records = await run_concurrently(map(context.run_unit, references))
    errors = np.full((len(instances), 2), np.nan)
    for index, predicted in enumerate(values.reshape(len(instances), count)):
        if np.isfinite(predicted).all():
            reference, (_, weights) = records[index].arrays["sample"][:count], samples[index]
            result = compute_temperature_errors(predicted, reference, instances[index].task.ambient, weights)
            errors[index] = result.error, result.rise_error
    return errors


async def compute_population_loss(context: StudyContext, network: NetworkCheckpoint) -> float:
    """Return the loss on uniform points, which are the same for every network of a task."""
    setup, rng = network.setup, np.random.default_rng(0)
    sampler = PlateBaseSampler(setup.get_task(PlateTask), setup.training.recipe, "uniform")
    shape = POPULATION_POINT_COUNT, len(sampler.condition_axes)
    names = (term.name for term in setup.formulation.terms)
    points = {name: sampler.sample_term_points(name, rng.random(shape), rng) for name in names}
    return await evaluate_weighted_loss(context, network, points)


async def build_dynamics_record(
    context: StudyContext,
    trajectory: TrainingTrajectory,
    instances: Sequence[PlateInstance],
    references: Sequence[WorkUnit],
) -> ArrayRecord:
    """Return the record for `PlateTrainingReport.dynamics_file`."""
    checkpoints = trajectory.checkpoints
    compute_errors = partial(
        compute_sampled_errors, instances=instances, references=references, count=CURVE_NODE_COUNT
    )
    errors = np.array(await run_concurrently(compute_errors(context, network) for network in checkpoints))
    losses = await run_concurrently(compute_population_loss(context, network) for network in checkpoints)
    checkpoint_curves = {
        "check_step": np.array([network.step for network in checkpoints]),
        "empirical": np.array([network.history[-1].curves["loss"][-3:].mean() for network in checkpoints]),
        "population": np.array(losses),
        "error": errors[..., 0],
        "rise_error": errors[..., 1],
    }
    phases = [[phase.optimizer, phase.steps] for phase in trajectory.network.setup.training.phases]
    return ArrayRecord({"phases": phases}, trajectory.network.curves | checkpoint_curves)
