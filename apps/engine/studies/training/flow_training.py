"""Building flow training units and estimating their cost."""

import math
from dataclasses import replace

from apps.engine.execution.work_units import WorkUnit
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.sampling.flow_field import EULER_STEPS
from apps.engine.sampling.flow_sampler import FlowTrainingJob
from apps.engine.sampling.flow_targets import (
    INTERIOR_ONLY,
    FacesByTerm,
    FlowHyperparameters,
    build_flow_layout,
)
from apps.engine.studies.training.cost_model import OPERATIONS_PER_SECOND, estimate_evaluation_seconds
from apps.engine.studies.training.networks import NetworkCheckpoint

SMALL_FLOW_CONFIG = FlowHyperparameters(
    condition_count=32, pool_size=2048, target_count=512, batch_size=256, steps=600, width=48
)
"""Enough for a residual in two or three dimensions."""
FLOW_STEP_OVERHEAD_SECONDS = 0.6e-3


def _estimate_forward_pass_seconds(config: FlowHyperparameters) -> float:
    return (4 * config.width + 150) * config.width / OPERATIONS_PER_SECOND


def estimate_flow_training_seconds(
    setup: TrainingSetup, config: FlowHyperparameters, faces_by_term: FacesByTerm = INTERIOR_ONLY
) -> float:
    point_count = len(faces_by_term) * config.condition_count * config.pool_size
    step_seconds = FLOW_STEP_OVERHEAD_SECONDS + 3 * config.batch_size * _estimate_forward_pass_seconds(config)
    return estimate_evaluation_seconds(setup, point_count, derivatives=True) + config.steps * step_seconds


def scale_flow_to_budget(
    setup: TrainingSetup,
    config: FlowHyperparameters,
    seconds: float,
    faces_by_term: FacesByTerm = INTERIOR_ONLY,
) -> FlowHyperparameters:
    """`config`, with fewer conditions and steps if its estimated cost exceeds `seconds`."""
    fraction = min(1.0, seconds / estimate_flow_training_seconds(setup, config, faces_by_term))
    return scale_flow(config, fraction)


def scale_flow(config: FlowHyperparameters, fraction: float) -> FlowHyperparameters:
    condition_count = math.ceil(config.condition_count * fraction)
    return replace(config, condition_count=condition_count, steps=math.ceil(config.steps * fraction))


def estimate_flow_sampling_seconds(config: FlowHyperparameters, point_count: int) -> float:
    return point_count * EULER_STEPS * _estimate_forward_pass_seconds(config)


def build_flow_training_unit(
    network: NetworkCheckpoint,
    config: FlowHyperparameters = SMALL_FLOW_CONFIG,
    faces_by_term: FacesByTerm = INTERIOR_ONLY,
) -> WorkUnit:
    layout = build_flow_layout(network.setup.formulation.axes, faces_by_term)
    job = FlowTrainingJob(network=network.id, layout=layout, config=config)
    return WorkUnit(job, estimate_flow_training_seconds(network.setup, config, faces_by_term))
