"""Training plans as a prefix tree, so that their common first stages are trained once."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from apps.engine.array_types import FloatArray
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.problems.problem import Problem
from apps.engine.sampling.diagnostic_rules import RuleSelection
from apps.engine.sampling.forcing_contrast import compile_forcing_magnitude
from apps.engine.sampling.plan_sampler import PlanSampler
from apps.engine.spec.plan import PlanStep, PlanSteps, SamplingPlan, format_step_label
from apps.engine.spec.rules import list_rules_of_kind
from apps.engine.studies.progress_tracking import CostCounter
from apps.engine.studies.training.interfaces import TrainedPlan
from apps.engine.studies.training.measurement_sets import MeasurementSet
from apps.engine.studies.training.networks import NetworkCheckpoint, SamplerConfig, train_network
from apps.engine.studies.training.point_proposals import advance_sampler, build_sampler_config
from apps.engine.studies.training.rule_probing import RuleProber


def compute_stage_end_steps(step_count: int, stage_count: int) -> list[int]:
    return [step_count * (index + 1) // stage_count for index in range(stage_count)]


@dataclass(frozen=True)
class TrainedStage:
    label: str
    network: NetworkCheckpoint
    points: FloatArray
    """In the unit box. If `is_resampled`, the last batch."""
    is_resampled: bool


@dataclass(frozen=True)
class PlanTrainingState(TrainedPlan):
    """The state of a plan's training at `network.step`."""

    sampler: PlanSampler
    sampler_config: SamplerConfig
    label: str
    stages: tuple[TrainedStage, ...] = ()
    """The completed stages."""
    selection: RuleSelection | None = None
    """Set if the plan uses a diagnostic rule."""


class PlanTrainingTree:
    """The plans of one setup and seed. Stages with equal points are equal work units, and execute once."""

    def __init__(
        self,
        context: CostCounter,
        problem: Problem,
        setup: TrainingSetup,
        seed: int,
        stage_count: int,
        screening_set: MeasurementSet | None = None,
        checkpoint_steps: Sequence[int] = (),
    ) -> None:
        """`checkpoint_steps` are the steps within stages that `train_to_step` accepts."""
        self.context = context
        self.initial_network = NetworkCheckpoint(setup, seed)
        self.stage_end_steps = compute_stage_end_steps(setup.training.steps, stage_count)
        self._dimensions = len(problem.axes)
        self._stop_steps = sorted({*self.stage_end_steps, *checkpoint_steps})
        self._prober = RuleProber(context, compile_forcing_magnitude(problem), screening_set)
        self._states: dict[tuple[PlanSteps, int], asyncio.Future[PlanTrainingState]] = {}

    async def train_plan(self, plan: SamplingPlan, stop: int | None = None) -> PlanTrainingState:
        return await self.train_to_step(cast(PlanSteps, plan), stop or self.stage_end_steps[-1])

    async def train_to_step(self, plan: PlanSteps, step: int) -> PlanTrainingState:
        prefix = plan[: 1 + sum(end < step for end in self.stage_end_steps)]
        if (prefix, step) not in self._states:
            self._states[prefix, step] = asyncio.ensure_future(self._train_segment(prefix, step))
        return await self._states[prefix, step]

    async def _train_segment(self, prefix: PlanSteps, stop: int) -> PlanTrainingState:
        start = max((step for step in self._stop_steps if step < stop), default=0)
        if start:
            state = await self.train_to_step(prefix, start)
        else:
            state = await self._create_initial_state(str(prefix[0]))
        if state.network.diverged:
            return state
        if start in self.stage_end_steps:
            state = await self._start_next_stage(state, prefix[-1])
        network = await train_network(self.context, state.network, state.sampler_config, stop)
        if stop not in self.stage_end_steps and not network.diverged:
            return replace(state, network=network)
        self.context.stages.add(network.key)
        sampler, is_resampled = state.sampler, bool(state.sampler.drawing_counts)
        if is_resampled:
            sampler = sampler.set_points_from_batch(network.points[INTERIOR_TERM_NAME])
        stage = TrainedStage(state.label, network, sampler.current_points, is_resampled)
        return replace(state, network=network, sampler=sampler, stages=(*state.stages, stage))

    async def _create_initial_state(self, rule: str) -> PlanTrainingState:
        network = self.initial_network
        seed, training = network.seed, network.setup.training
        sampler = PlanSampler.from_first_rule(rule, seed, training.points, training.pool, self._dimensions)
        config = await build_sampler_config(self.context, network, sampler)
        return PlanTrainingState(network, sampler, config, rule)

    async def _start_next_stage(self, state: PlanTrainingState, step: PlanStep) -> PlanTrainingState:
        network, selection, label = state.network, state.selection, format_step_label(step)
        if step == "router":
            step = await self._prober.select_greedy_rule(network, state.sampler)
        elif step in list_rules_of_kind("diagnostic"):
            if selection is None:
                selection = await self._prober.run_diagnostic(label, network, state.sampler)
            else:
                first_network = state.stages[0].network
                selection = await self._prober.revalidate_selection(selection, first_network, network)
            step, label = selection.rule, f"{label}: {selection.rule}"
        sampler = await advance_sampler(self.context, network, state.sampler, step)
        config = await build_sampler_config(self.context, network, sampler)
        return PlanTrainingState(network, sampler, config, label, state.stages, selection)
