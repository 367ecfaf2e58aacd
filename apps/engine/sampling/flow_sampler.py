"""Fitting a flow to a network's residual, and sampling interior points from it."""

import time
from typing import Protocol

import numpy as np

from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.serialization import RecordModel
from apps.engine.execution.work_units import Job, WorkUnitResult
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.formulation.network_jobs import NetworkId, NetworkJobContext
from apps.engine.sampling.flow_field import ConditionalFlow, FlowLayout
from apps.engine.sampling.flow_targets import FlowHyperparameters, FlowTargets, resample_flow_targets
from apps.engine.sampling.protocols import PointSampler, SampledPoints, SamplingRequest

TRAINING_RNG_STREAM = 0xF10
SAMPLING_RNG_STREAM = 0xF11
POINT_REUSE_COUNT = 4
"""Batches that share a generated point, which keeps the flow's fraction of the training time small."""


class TimedResult(RecordModel):
    seconds: float


class FlowJobContext(NetworkJobContext, Protocol):
    def fit_flow(
        self, layout: FlowLayout, targets: FlowTargets, config: FlowHyperparameters, rng: np.random.Generator
    ) -> ArrayRecord: ...


class FlowTrainingJob(Job):
    """Fit a flow to the residual of `network`. The state is the record of a `ConditionalFlow`."""

    tag = "flow-train"

    network: NetworkId
    layout: FlowLayout
    config: FlowHyperparameters

    def compute_result(self, context: FlowJobContext) -> WorkUnitResult:
        start_time = time.perf_counter()
        compute_residual = context.build_evaluator(self.network).compute_residual
        axes = self.network.setup.formulation.axes
        rng = np.random.default_rng([self.network.seed, TRAINING_RNG_STREAM])
        targets = resample_flow_targets(compute_residual, axes, self.layout, self.config, rng)
        flow = context.fit_flow(self.layout, targets, self.config, rng)
        return WorkUnitResult(TimedResult(seconds=time.perf_counter() - start_time).to_record(), flow)


class FlowSampler(PointSampler):
    """A mixture of a flow's points and uniform points."""

    tag = "flow"

    flow_key: str
    """The unit of a `FlowTrainingJob`."""
    alpha: float
    """The fraction of uniform points."""

    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        flow = ConditionalFlow(request.load_dependency(self.flow_key).state)
        count, batch_count = request.point_counts[INTERIOR_TERM_NAME], request.batch_count
        rng = np.random.default_rng([request.seed, request.step, SAMPLING_RNG_STREAM])
        points = rng.random((batch_count, count, flow.layout.column_count))
        flow_count = count - round(self.alpha * count)
        if flow_count:
            conditions = points[: -(-batch_count // POINT_REUSE_COUNT), :flow_count, flow.layout.state_size :]
            generated = flow.sample_points(INTERIOR_TERM_NAME, np.vstack(list(conditions)), rng)
            shuffled = np.vstack([rng.permutation(generated) for _ in range(POINT_REUSE_COUNT)])
            points[:, :flow_count] = shuffled[: batch_count * flow_count].reshape(batch_count, flow_count, -1)
        return SampledPoints({INTERIOR_TERM_NAME: points.reshape(-1, flow.layout.column_count)})
