"""The kinds of sampling rule. A new rule is a `StagedRule` or a `DrawingRule` in `apps.engine.registry`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.sampling.protocols import PointSampler
from apps.engine.sampling.sampling_context import SamplingContext
from apps.engine.spec.rules import COMPARISON_METHODS, SAMPLING_RULES, SamplingRuleMetadata, find_method

InitialPointFunction = Callable[[int, int, int], FloatArray]
"""Maps the point count, the dimension count and the seed to the first stage's points."""
ProposalFunction = Callable[[SamplingContext, np.random.Generator], FloatArray]


def sample_uniform_points(count: int, dimensions: int, seed: int) -> FloatArray:
    return np.random.default_rng(seed).random((count, dimensions))


@dataclass(frozen=True)
class StagedRule(SamplingRuleMetadata):
    """Replaces the collocation points once per stage."""

    propose_points: ProposalFunction | None
    """Returns `context.point_count` points. With None, the rule uses one uniform set and no network."""
    sample_initial_points: InitialPointFunction = sample_uniform_points
    seed_offset: int | None = None
    """Added to the seed in a plan that another rule starts. Otherwise the first stage's RNG continues."""


@dataclass(frozen=True)
class DiagnosticRule(SamplingRuleMetadata):
    """Selects a staged rule by probing. It needs two axes and cannot be composed."""

    kind = "diagnostic"
    sample_initial_points: InitialPointFunction


@dataclass(frozen=True)
class DrawingRule(SamplingRuleMetadata):
    """Samples a new batch for every training step."""

    kind = "drawing"
    sampler_class: type[PointSampler]
    first_stage_rule: str | None = None
    """The drawing rule that replaces this one in a plan's first stage, if it needs a trained network."""
    is_per_step: bool = False
    """If true, the sampler is called before every step. Otherwise one call returns many batches."""


def find_proposal_function(rule: str) -> ProposalFunction | None:
    method = find_method(rule)
    return method.propose_points if isinstance(method, StagedRule) else None


def find_seed_offset(rule: str) -> int | None:
    method = find_method(rule)
    return method.seed_offset if isinstance(method, StagedRule) else None


def is_per_step_method(name: str) -> bool:
    rule = find_drawing_rule(name)
    return rule is not None and rule.is_per_step


def find_drawing_rule(name: str) -> DrawingRule | None:
    method = find_method(name)
    return method if isinstance(method, DrawingRule) else None


def get_sampler_class(name: str) -> type[PointSampler]:
    rule = find_drawing_rule(name)
    assert rule is not None, f'"{name}" is not a drawing rule.'
    return rule.sampler_class


def list_rule_samplers() -> list[type[PointSampler]]:
    methods = (*SAMPLING_RULES.values(), *COMPARISON_METHODS.values())
    return [method.sampler_class for method in methods if isinstance(method, DrawingRule)]


def get_first_stage_source(rule: str) -> InitialPointFunction | str:
    """Return the function that samples the first stage of `rule`, or the name of the rule that draws it."""
    match find_method(rule):
        case StagedRule() | DiagnosticRule() as method:
            return method.sample_initial_points
        case DrawingRule() as method:
            return method.first_stage_rule or rule
    return sample_uniform_points


def find_equivalent_first_rule(rule: str) -> str:
    """Return the first registered rule that trains the same first stage as `rule`."""
    source = get_first_stage_source(rule)
    return next((name for name in SAMPLING_RULES if get_first_stage_source(name) == source), rule)
