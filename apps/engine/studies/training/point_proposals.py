"""Computing the next stage's points and sampler from a plan's step and a trained network."""

from apps.engine.execution.concurrency import run_concurrently
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit
from apps.engine.formulation.accurate_recipe import BATCHES_PER_RESAMPLE, RESAMPLE_INTERVAL_STEPS
from apps.engine.sampling.flow_sampler import FlowSampler
from apps.engine.sampling.plan_sampler import PlanSampler, PointProposal, ProposalRequest
from apps.engine.sampling.proposal_job import ProposalJob, ProposalResult
from apps.engine.sampling.protocols import PointSampler
from apps.engine.sampling.rule_samplers import BlendedSampler
from apps.engine.sampling.rule_types import get_sampler_class, is_per_step_method
from apps.engine.spec.optimizers import OPTIMIZERS
from apps.engine.spec.plan import PlanStep
from apps.engine.studies.training.cost_model import estimate_evaluation_seconds
from apps.engine.studies.training.flow_training import SMALL_FLOW_CONFIG, build_flow_training_unit, scale_flow
from apps.engine.studies.training.networks import NetworkCheckpoint, SamplerConfig

FLOW_UNIFORM_FRACTION = 0.5
"""As in `fresh-residual`: the flow alone would leave regions of small residual unsampled."""
MIN_STEPS_FOR_FULL_FLOW = 4000
"""A shorter training scales its flows down in proportion, so that they stay the smaller part of its cost."""


async def advance_sampler(
    context: StudyContext, network: NetworkCheckpoint, sampler: PlanSampler, step: PlanStep
) -> PlanSampler:
    requests = sampler.build_proposal_requests(step)
    proposals = await run_concurrently(
        _propose_points(context, network, sampler, request) for request in requests
    )
    rules = [request.rule for request in requests]
    return sampler.advance_stage(step, dict(zip(rules, proposals, strict=True)))


async def _propose_points(
    context: StudyContext, network: NetworkCheckpoint, sampler: PlanSampler, request: ProposalRequest
) -> PointProposal:
    job = ProposalJob(
        network=network.id,
        request=request,
        current_points=sampler.current_points,
        initial_points=sampler.initial_points,
    )
    point_count = sampler.pool_size + len(sampler.current_points)
    cost = estimate_evaluation_seconds(network.setup, point_count, derivatives=True)
    return ProposalResult.from_record(await context.run_unit(WorkUnit(job, cost))).proposal


async def build_sampler_config(
    context: StudyContext, network: NetworkCheckpoint, plan_sampler: PlanSampler
) -> SamplerConfig:
    if not plan_sampler.drawing_counts:
        return SamplerConfig.from_fixed_points(plan_sampler.current_points)
    components = [
        (await _create_rule_sampler(context, network, rule), count)
        for rule, count in plan_sampler.drawing_counts.items()
    ]
    if len(components) == 1 and not len(plan_sampler.current_points):
        sampler, _ = components[0]
    else:
        sampler = BlendedSampler(fixed_points=plan_sampler.current_points, components=components)
    phase, _ = network.setup.training.find_phase(network.step)
    has_per_step_method = any(map(is_per_step_method, plan_sampler.drawing_counts))
    # A line search's curvature estimates hold for one set of points, and are reset only at a resampling.
    if OPTIMIZERS[phase.optimizer].uses_line_search or has_per_step_method:
        return SamplerConfig(sampler, resample_interval=1)
    return SamplerConfig(sampler, RESAMPLE_INTERVAL_STEPS, BATCHES_PER_RESAMPLE)


async def _create_rule_sampler(context: StudyContext, network: NetworkCheckpoint, rule: str) -> PointSampler:
    sampler_class = get_sampler_class(rule)
    if sampler_class is not FlowSampler:
        return sampler_class()
    flow_unit = build_scaled_flow_unit(network)
    await context.run_unit(flow_unit)
    return FlowSampler(flow_key=flow_unit.key, alpha=FLOW_UNIFORM_FRACTION)


def build_scaled_flow_unit(network: NetworkCheckpoint) -> WorkUnit:
    fraction = min(1.0, network.setup.training.steps / MIN_STEPS_FOR_FULL_FLOW)
    return build_flow_training_unit(network, scale_flow(SMALL_FLOW_CONFIG, fraction))
