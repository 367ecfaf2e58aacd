"""Training and evaluating networks through work units."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.concurrency import run_concurrently
from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.formulation.network_jobs import EvaluationJob, EvaluationResult, NetworkId
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.geometry.face_points import sample_sobol_in_region
from apps.engine.inference.stored_model import build_model_record
from apps.engine.sampling.basic_samplers import FixedSampler, FreshResidualSampler
from apps.engine.sampling.protocols import PointSampler
from apps.engine.sampling.training_job import TrainingJob, TrainingResult
from apps.engine.studies.training.cost_model import estimate_evaluation_seconds, estimate_step_seconds

TARGET_UNIT_SECONDS = 6.0
"""A training is split into units of about this cost. Each boundary is a checkpoint and a scheduling point."""


@dataclass(frozen=True)
class SamplerConfig:
    """A sampler, and how often training calls it."""

    sampler: PointSampler
    resample_interval: int | None = None
    """Steps between calls; None calls it once in each unit."""
    batch_count: int = 1
    """Batches in one call."""

    @classmethod
    def from_fixed_points(cls, points: FloatArray) -> Self:
        return cls(FixedSampler(points=points))


@dataclass(frozen=True)
class NetworkCheckpoint:
    setup: TrainingSetup
    seed: int
    step: int = 0
    key: str | None = None
    """The unit whose state holds the weights; None before training."""
    history: tuple[TrainingResult, ...] = ()
    """The result of each training unit."""

    @property
    def id(self) -> NetworkId:
        return NetworkId(setup=self.setup, seed=self.seed, key=self.key)

    @property
    def diverged(self) -> bool:
        return bool(self.history) and self.history[-1].diverged

    @property
    def stop_reason(self) -> str:
        return "training diverged" if self.diverged else self.history[-1].stop_reason

    @property
    def seconds(self) -> float:
        """The measured training time."""
        return float(sum(result.seconds for result in self.history))

    @property
    def points(self) -> dict[str, FloatArray]:
        """The last training batch, by term."""
        return self.history[-1].points

    @property
    def curves(self) -> dict[str, FloatArray]:
        """`TrainingResult.curves` of the whole training."""
        names = self.history[0].curves
        return {name: np.concatenate([result.curves[name] for result in self.history]) for name in names}


async def train_network(
    context: StudyContext, network: NetworkCheckpoint, config: SamplerConfig, stop_step: int
) -> NetworkCheckpoint:
    """Train until `stop_step` or divergence. Steps beyond `training.steps` belong to the finish phase."""
    while network.step < stop_step and not network.diverged:
        phase, phase_start = network.setup.training.find_phase(network.step)
        step_seconds = estimate_step_seconds(network.setup, phase)
        interval = config.resample_interval or 1
        steps_per_unit = max(1, round(TARGET_UNIT_SECONDS / step_seconds / interval)) * interval
        job = TrainingJob(
            network=network.id,
            start=network.step,
            stop=min(stop_step, phase_start + phase.steps, network.step + steps_per_unit),
            sampler=config.sampler,
            resample_interval=config.resample_interval,
            batch_count=config.batch_count,
        )
        unit = WorkUnit(job, cost=step_seconds * (job.stop - job.start))
        result = TrainingResult.from_record(await context.run_unit(unit))
        network = replace(network, step=job.stop, key=unit.key, history=(*network.history, result))
    return network


async def run_finish_phase(context: StudyContext, network: NetworkCheckpoint) -> NetworkCheckpoint:
    """Run the recipe's second-order finish, if any.

    It can overfit its points at a discontinuity in the data, so it is reverted if the validation loss rises.
    """
    training, formulation = network.setup.training, network.setup.formulation
    if training.finish is None or network.diverged:
        return network
    config = SamplerConfig(FreshResidualSampler(), resample_interval=1)
    finished = await train_network(context, network, config, training.steps + training.finish.steps)
    validation_points = {
        term.name: sample_sobol_in_region(formulation.axes, term.face, 32 * term.point_count, 0)
        for term in formulation.terms
    }
    loss_before, loss_after = await run_concurrently(
        evaluate_weighted_loss(context, candidate, validation_points) for candidate in (network, finished)
    )
    if loss_after <= loss_before:
        return finished
    stop_reason = "the finish raised the loss on new points, and was undone"
    reverted = finished.history[-1].model_copy(update={"diverged": False, "stop_reason": stop_reason})
    return replace(finished, key=network.key, history=(*finished.history[:-1], reverted))


async def evaluate_weighted_loss(
    context: StudyContext, network: NetworkCheckpoint, points_by_term: dict[str, FloatArray]
) -> float:
    loss = 0.0
    for term in network.setup.formulation.terms:
        residual = await evaluate_network_residual(context, network, points_by_term[term.name], term.name)
        loss += term.weight * float(np.mean(residual**2))
    return loss


async def predict_solution(
    context: StudyContext, network: NetworkCheckpoint, unit_points: FloatArray
) -> FloatArray:
    return (await evaluate_network(context, network, unit_points, None)).values


async def evaluate_network_residual(
    context: StudyContext, network: NetworkCheckpoint, unit_points: FloatArray, term: str = INTERIOR_TERM_NAME
) -> FloatArray:
    return (await evaluate_network(context, network, unit_points, term)).values


async def evaluate_network(
    context: StudyContext,
    network: NetworkCheckpoint,
    unit_points: FloatArray,
    term: str | None,
    include_condition_loss: bool = False,
) -> EvaluationResult:
    """Run an `EvaluationJob`. Every value is NaN if `network` has diverged."""
    if network.diverged:
        return EvaluationResult(values=np.full(len(unit_points), np.nan), condition_loss=np.nan)
    job = EvaluationJob(
        network=network.id, points=unit_points, term=term, include_condition_loss=include_condition_loss
    )
    cost = estimate_evaluation_seconds(network.setup, len(unit_points), derivatives=term is not None)
    return EvaluationResult.from_record(await context.run_unit(WorkUnit(job, cost)))


def build_network_record(context: StudyContext, network: NetworkCheckpoint) -> ArrayRecord:
    """The model file of `network`, which `apps.engine.inference.stored_model.StoredModel` loads."""
    if network.key is None:
        raise ValueError(f"The network with seed {network.seed} is untrained and has no stored weights.")
    weights = context.load_unit_state(network.key).arrays["weights"]
    return build_model_record(network.setup, network.seed, weights)
