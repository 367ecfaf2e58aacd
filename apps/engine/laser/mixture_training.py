"""Algorithm 1: a warm start, a flow fitted to its residual, then training from scratch on a mixture."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from apps.engine.execution.records import ArrayRecord
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.laser.base_sampling import TERM_FACES_BY_RECIPE
from apps.engine.laser.mixture_sampler import PlateMixtureSampler, PointBankJob
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.recipes import PlateTrainingConfig, compute_resampling_schedule, count_batch_points
from apps.engine.laser.report import FlowGeneratorReport
from apps.engine.sampling.flow_sampler import TimedResult
from apps.engine.spec.plan import BaseDistributionName, MixtureStep, SamplingPlan
from apps.engine.spec.plate_task import PlateTask
from apps.engine.studies.progress_tracking import CostCounter
from apps.engine.studies.training.flow_training import (
    build_flow_training_unit,
    estimate_flow_sampling_seconds,
)
from apps.engine.studies.training.interfaces import TrainedPlan
from apps.engine.studies.training.networks import NetworkCheckpoint, SamplerConfig, train_network

TARGET_CHECKPOINT_COUNT = 12
"""The approximate number of checkpoints per training, for its error and population loss curves."""


@dataclass(frozen=True)
class TrainingTrajectory:
    """The checkpoints of one training."""

    checkpoints: tuple[NetworkCheckpoint, ...]
    residual_evaluations: int

    @property
    def network(self) -> NetworkCheckpoint:
        return self.checkpoints[-1]


@dataclass(frozen=True)
class FlowPointGenerator:
    report: FlowGeneratorReport
    flow: ArrayRecord
    bank_key: str


async def train_mixture_network(
    context: StudyContext,
    setup: TrainingSetup,
    seed: int,
    base: BaseDistributionName,
    alpha: float = 1.0,
    bank_key: str | None = None,
) -> TrainingTrajectory:
    sampler = PlateMixtureSampler(task=setup.get_task(PlateTask), base=base, alpha=alpha, bank_key=bank_key)
    network, checkpoints, evaluation_count = NetworkCheckpoint(setup, seed), [], 0
    for phase in setup.training.phases:
        interval, batch_count = compute_resampling_schedule(setup, phase)
        sampler_config = SamplerConfig(sampler, interval, batch_count)
        draws_per_checkpoint = max(1, round(setup.training.steps / TARGET_CHECKPOINT_COUNT / interval))
        end, history_start = network.step + phase.steps, len(network.history)
        while network.step < end and not network.diverged:
            stop = min(end, network.step + interval * draws_per_checkpoint)
            network = await train_network(context, network, sampler_config, stop)
            checkpoints.append(network)
        batch_evaluations = sum(result.evaluation_count for result in network.history[history_start:])
        evaluation_count += count_batch_points(setup, phase) * batch_evaluations
    return TrainingTrajectory(tuple(checkpoints), evaluation_count)


def estimate_point_bank_seconds(config: PlateTrainingConfig) -> float:
    return estimate_flow_sampling_seconds(config.flow_hyperparameters, sum(config.point_bank_sizes.values()))


async def fit_flow_generator(
    context: StudyContext,
    config: PlateTrainingConfig,
    warm_start: TrainingTrajectory,
    base: BaseDistributionName,
) -> FlowPointGenerator:
    recipe, seed = config.experiment.recipe, warm_start.network.seed
    flow_unit = build_flow_training_unit(
        warm_start.network, config.flow_hyperparameters, TERM_FACES_BY_RECIPE[recipe]
    )
    flow_record = await context.run_unit(flow_unit)
    job = PointBankJob(
        task=config.final_setup.get_task(PlateTask),
        recipe=recipe,
        base=base,
        seed=seed,
        point_counts=config.point_bank_sizes,
        flow_key=flow_unit.key,
    )
    bank_unit = WorkUnit(job, estimate_point_bank_seconds(config))
    bank_record = await context.run_unit(bank_unit)
    report = FlowGeneratorReport(
        base=base,
        seed=seed,
        warm_seconds=warm_start.network.seconds,
        warm_residual_evaluations=warm_start.residual_evaluations,
        flow_seconds=TimedResult.from_record(flow_record).seconds,
        sampling_seconds=TimedResult.from_record(bank_record).seconds,
        file=f"flow-{base}-{seed}",
    )
    return FlowPointGenerator(report, context.load_unit_state(flow_unit.key), bank_unit.key)


@dataclass(frozen=True)
class TrainedMixture(TrainedPlan):
    """`network` is the first of the trajectories' networks, or one that diverged."""

    step: MixtureStep
    trajectories: dict[int | None, TrainingTrajectory]
    """By material index if `step.per_material`. Otherwise the only key is None."""
    generator: FlowPointGenerator | None = None


@dataclass(frozen=True)
class MixtureTrainer:
    """Every alpha of a base requests the same generator's work units, so they are executed once."""

    context: CostCounter
    config: PlateTrainingConfig
    instances: Sequence[PlateInstance]
    seed: int

    async def train_plan(self, plan: SamplingPlan, stop: int | None = None) -> TrainedMixture:
        (step,) = plan
        assert isinstance(step, MixtureStep) and stop is None
        context, config = self.context, self.config
        generator = None
        if step.alpha < 1:
            context.report_training_phase("Warm start")
            warm_start = await train_mixture_network(context, config.warm_start_setup, self.seed, step.base)
            if warm_start.network.diverged:
                return TrainedMixture(warm_start.network, step, {None: warm_start})
            context.report_training_phase("Fitting the flow to the warm start's residual")
            generator = await fit_flow_generator(context, config, warm_start, step.base)
            context.report_training_phase("Training on the mixture")
        setups: dict[int | None, TrainingSetup] = {None: config.final_setup}
        if step.per_material:
            setups = dict(enumerate(map(config.build_single_material_setup, self.instances)))
        bank_key = generator.bank_key if generator else None
        trajectories = await asyncio.gather(
            *(
                train_mixture_network(context, setup, self.seed, step.base, step.alpha, bank_key)
                for setup in setups.values()
            )
        )
        network = max(
            (trajectory.network for trajectory in trajectories), key=lambda network: network.diverged
        )
        return TrainedMixture(network, step, dict(zip(setups, trajectories, strict=True)), generator)
