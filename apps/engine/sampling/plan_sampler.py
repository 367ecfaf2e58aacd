"""The state of a plan's collocation points from stage to stage. The caller computes the proposals."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.sampling import rule_types
from apps.engine.sampling.blending import blend_proposals, count_primary_rule_points
from apps.engine.sampling.point_selection import select_farthest_indices
from apps.engine.sampling.sampling_context import SamplingContext, ScalarFieldFunction
from apps.engine.spec.plan import PlanStep, list_step_rules
from apps.engine.spec.rules import KEEP_STEP

RngState = Mapping[str, Any]
"""The state of a NumPy bit generator."""


@dataclass(frozen=True)
class PointProposal:
    points: FloatArray
    rng_state: RngState
    nonfinite_count: int


@dataclass(frozen=True)
class ProposalRequest:
    """A request for one rule's proposal. It omits the blend's weight and other rule, so blends share it."""

    rule: str
    seed: int
    stage_index: int
    pool_size: int
    rng_state: RngState

    def compute_proposal(
        self,
        current_points: FloatArray,
        initial_points: FloatArray,
        residual: ScalarFieldFunction,
        forcing: ScalarFieldFunction,
    ) -> PointProposal:
        rng = np.random.default_rng(0)
        rng.bit_generator.state = self.rng_state
        context = SamplingContext(
            self.seed, self.stage_index, self.pool_size, current_points, initial_points, residual, forcing
        )
        propose_points = rule_types.find_proposal_function(self.rule)
        assert propose_points is not None
        points = propose_points(context, rng)
        if points.shape != current_points.shape:
            raise ValueError(f'Rule "{self.rule}" returned shape {points.shape}, not {current_points.shape}.')
        return PointProposal(points, rng.bit_generator.state, context.nonfinite_count)


@dataclass(frozen=True)
class PlanSampler:
    seed: int
    pool_size: int
    first_rule: str
    initial_points: FloatArray
    current_points: FloatArray
    """The points that are fixed during the stage."""
    drawing_counts: dict[str, int] = field(default_factory=dict)
    """The number of new points in each batch, by drawing rule."""
    stage_index: int = 0
    rng_states: dict[str, RngState] = field(default_factory=dict)
    nonfinite_count: int = 0
    """The number of NaN or infinite residuals that the rules have computed."""

    @classmethod
    def from_first_rule(cls, rule: str, seed: int, count: int, pool_size: int, dimensions: int) -> Self:
        source = rule_types.get_first_stage_source(rule)
        if isinstance(source, str):
            no_points = np.empty((0, dimensions))
            return cls(seed, pool_size, rule, no_points, no_points, {source: count})
        points = source(count, dimensions, seed)
        return cls(seed, pool_size, rule, points, points)

    def set_points_from_batch(self, last_batch: FloatArray) -> Self:
        """End a stage that has a drawing rule: `last_batch` becomes the current points."""
        initial_points = self.initial_points if self.stage_index else last_batch
        return replace(self, initial_points=initial_points, current_points=last_batch, drawing_counts={})

    def build_proposal_requests(self, step: PlanStep) -> list[ProposalRequest]:
        """Return the requests whose proposals `advance_stage` needs for `step`."""
        return [
            ProposalRequest(rule, self.seed, self.stage_index + 1, self.pool_size, self._get_rng_state(rule))
            for rule in list_step_rules(step)
            if rule_types.find_proposal_function(rule)
        ]

    def advance_stage(self, step: PlanStep, proposals: Mapping[str, PointProposal]) -> Self:
        counts = _split_point_count(step, len(self.current_points))
        drawing_counts = {rule: count for rule, count in counts.items() if rule_types.find_drawing_rule(rule)}
        point_sets = [self._get_rule_points(rule, proposals) for rule in counts if rule not in drawing_counts]
        seed = self.seed + 101 * self.stage_index
        if not point_sets:
            points = self.current_points[:0]
        elif isinstance(step, str):
            points = point_sets[0]
        elif drawing_counts:
            fixed_count = len(self.current_points) - sum(drawing_counts.values())
            points = point_sets[0][select_farthest_indices(point_sets[0], fixed_count, seed)]
        else:
            points = blend_proposals(point_sets[0], point_sets[1], step.weight, seed)
        nonfinite_count = sum(proposal.nonfinite_count for proposal in proposals.values())
        return replace(
            self,
            current_points=points,
            drawing_counts=drawing_counts,
            stage_index=self.stage_index + 1,
            rng_states=self.rng_states | {rule: proposal.rng_state for rule, proposal in proposals.items()},
            nonfinite_count=self.nonfinite_count + nonfinite_count,
        )

    def _get_rule_points(self, rule: str, proposals: Mapping[str, PointProposal]) -> FloatArray:
        if rule == KEEP_STEP:
            return self.current_points
        if rule in proposals:
            return proposals[rule].points
        if rule == self.first_rule:
            return self.initial_points
        return self._create_rng(rule).random(self.current_points.shape)

    def _create_rng(self, rule: str) -> np.random.Generator:
        """Create the RNG for the first update that `rule` makes in this plan."""
        seed_offset = rule_types.find_seed_offset(rule)
        if seed_offset is not None and rule != self.first_rule:
            return np.random.default_rng(self.seed + seed_offset)
        rng = np.random.default_rng(self.seed)
        rng.random(self.current_points.shape)  # Skips the values that the first stage used.
        return rng

    def _get_rng_state(self, rule: str) -> RngState:
        return self.rng_states.get(rule) or self._create_rng(rule).bit_generator.state


def _split_point_count(step: PlanStep, count: int) -> dict[str, int]:
    if isinstance(step, str):
        return {step: count}
    primary_count = count_primary_rule_points(count, step.weight)
    return {step.blend[0]: primary_count, step.blend[1]: count - primary_count}
