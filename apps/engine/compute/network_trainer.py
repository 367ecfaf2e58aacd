"""The state of one network in a training batch: its job, its points and its loss curves."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from torch import Tensor

from apps.engine.array_types import FloatArray
from apps.engine.compute.batch_packing import KernelLayout, get_batch_packer
from apps.engine.compute.job_context import DeviceJobContext
from apps.engine.compute.network_evaluator import KernelNetworkEvaluator
from apps.engine.execution.records import NamedArrays
from apps.engine.execution.work_units import SerializedUnit, load_required_record
from apps.engine.formulation.weights import count_weights
from apps.engine.sampling.basic_samplers import sample_face_points
from apps.engine.sampling.protocols import SampledPoints, SamplingRequest
from apps.engine.sampling.training_job import TrainingJob, TrainingResult
from apps.engine.spec.training import TrainingPhase

LOSS_CURVE_POINT_COUNT = 180
"""The approximate number of logged steps in each phase."""


@dataclass(frozen=True)
class TrainingBatchKey:
    """Networks with equal keys can train in one batch. `start` and `stop` count from the phase's start."""

    layout: KernelLayout
    phase: TrainingPhase
    start: int
    stop: int
    resample_interval: int
    batch_count: int

    @cached_property
    def logged_steps(self) -> list[int]:
        stride = max(1, self.phase.steps // LOSS_CURVE_POINT_COUNT)
        return [step for step in range(self.start, self.stop) if step % stride == 0 or step == self.stop - 1]

    @property
    def bytes_per_network(self) -> int:
        """An upper bound on the device memory of one network."""
        layout = self.layout
        activations = 3 * layout.row_count * sum(layer.output_count for layer in layout.layers)
        point_data = (self.batch_count + 1) * layout.buffer_size + len(self.logged_steps) * layout.point_count
        value_count = activations + point_data + 20 * count_weights(layout.layers)
        return value_count * np.dtype(self.phase.precision).itemsize


class NetworkTrainer:
    def __init__(self, unit: SerializedUnit, job: TrainingJob, context: DeviceJobContext) -> None:
        self.unit, self.job = unit, job
        self.formulation = job.network.setup.formulation
        phase, self.phase_start = job.network.setup.training.find_phase(job.start)
        terms = tuple(
            replace(
                term,
                point_count=phase.scale_point_count(term.name, term.point_count),
                weight=0.0 if term.name in phase.silent_terms else term.weight,
            )
            for term in self.formulation.terms
        )
        self.packer = get_batch_packer(self.formulation, terms)
        self.batch_key = TrainingBatchKey(
            self.packer.layout,
            phase,
            job.start - self.phase_start,
            job.stop - self.phase_start,
            job.resample_interval or job.stop - job.start,
            job.batch_count,
        )
        self.last_batch: dict[str, FloatArray] = {}
        if job.network.key:
            record = load_required_record(context.store, job.network.key)
            self.last_batch = TrainingResult.from_record(record).points
        self._load_dependency = cache(context.load_dependency)

    def sample_points(self, step: int, step_count: int, weights: Tensor) -> SampledPoints:
        """Every term's batches for the `step_count` steps from `step` of the phase."""
        request = SamplingRequest(
            evaluator=KernelNetworkEvaluator(self.formulation, weights),
            formulation=self.formulation,
            training=self.job.network.setup.training,
            seed=self.job.network.seed,
            step=self.phase_start + step,
            point_counts={term.name: term.point_count for term in self.packer.terms},
            batch_count=self.job.batch_count,
            previous_points=self.last_batch,
            load_dependency=self._load_dependency,
        )
        sampled = self.job.sampler.sample_points(request)
        points = dict(sampled.points)
        for term in self.packer.terms:
            if term.name not in points:
                points[term.name] = sample_face_points(request, term)
        last_index = (step_count - 1) % self.job.batch_count
        self.last_batch = {
            name: points[name][last_index * count : (last_index + 1) * count].copy()
            for name, count in request.point_counts.items()
        }
        return SampledPoints(points, sampled.weights)

    def build_loss_curves(self, squared_residuals: FloatArray, losses: FloatArray) -> NamedArrays:
        """`squared_residuals` is shaped [logged step, point], and `losses` [logged step]."""
        terms = self.packer.terms
        parts = np.split(squared_residuals, np.cumsum([term.point_count for term in terms])[:-1], axis=1)
        curves = {term.name: part.mean(1) for term, part in zip(terms, parts, strict=True)}
        return {"step": self.phase_start + np.array(self.batch_key.logged_steps), "loss": losses, **curves}
