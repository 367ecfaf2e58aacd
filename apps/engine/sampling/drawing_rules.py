"""Rules that sample a new batch for every training step."""

from apps.engine.sampling.basic_samplers import FreshResidualSampler, FreshSobolSampler
from apps.engine.sampling.flow_sampler import FlowSampler
from apps.engine.sampling.rule_types import DrawingRule

FRESH_SOBOL = DrawingRule("Fresh Sobol", "New, evenly spread points at every step.", FreshSobolSampler)
FRESH_RESIDUAL = DrawingRule(
    "Fresh by residual", "New points at every step, denser where the residual is large.", FreshResidualSampler
)
FLOW = DrawingRule(
    "Flow",
    "New points at every step from a flow fitted to the residual.",
    FlowSampler,
    first_stage_rule="fresh-sobol",
)
