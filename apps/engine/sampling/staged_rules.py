"""The paper's rules that update the collocation points once per stage."""

from dataclasses import dataclass, replace

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.geometry.quasirandom import generate_sobol_points
from apps.engine.sampling.forcing_contrast import compute_forcing_contrast
from apps.engine.sampling.point_selection import (
    compute_membership_mask,
    normalize_by_mean,
    sample_weighted_indices,
    select_farthest_indices,
)
from apps.engine.sampling.rule_types import StagedRule
from apps.engine.sampling.sampling_context import SamplingContext


def sample_residual_points(
    context: SamplingContext, rng: np.random.Generator, count: int, uniform_fraction: float
) -> FloatArray:
    pool, scores = context.sample_scored_candidates(rng)
    weights = (1 - uniform_fraction) * normalize_by_mean(scores) + uniform_fraction
    return pool[sample_weighted_indices(weights, count, rng)]


def propose_rad_points(context: SamplingContext, rng: np.random.Generator) -> FloatArray:
    return sample_residual_points(context, rng, context.point_count, uniform_fraction=0.05)


def propose_r3_points(context: SamplingContext, rng: np.random.Generator) -> FloatArray:
    retained = context.select_top_points(context.point_count // 2)
    resampled = sample_residual_points(
        context, rng, context.point_count - len(retained), uniform_fraction=0.10
    )
    return np.concatenate([retained, resampled])


def derive_sobol_pool_seed(seed: int, stage_index: int) -> int:
    return 97 * seed + 13 * (stage_index - 1) + 17


@dataclass(frozen=True)
class RetentionSchedule:
    fractions: tuple[tuple[float, float], tuple[float, float]]
    """The retained fractions of top-residual and of initial points, for stage 1 and for later stages."""
    low_discrepancy: bool = False

    def __call__(self, context: SamplingContext, rng: np.random.Generator) -> FloatArray:
        top_fraction, initial_fraction = self.fractions[min(context.stage_index, 2) - 1]
        retained = context.select_top_points(round(top_fraction * context.point_count))
        anchors = context.initial_points[~compute_membership_mask(context.initial_points, retained)]
        anchor_count = round(initial_fraction * context.point_count)
        if self.low_discrepancy:
            seed = derive_sobol_pool_seed(context.seed, context.stage_index)
            rng = np.random.default_rng(seed)
            candidates = generate_sobol_points(context.pool_size, context.dimension_count, seed)
            pool, scores = context.sample_scored_candidates(rng, candidates)
            anchors = anchors[select_farthest_indices(anchors, anchor_count, seed)]
        else:
            pool, scores = context.sample_scored_candidates(rng)
            anchors = anchors[rng.permutation(len(anchors))[:anchor_count]]
        beta = np.clip(0.72 - 0.42 * context.stage_index / 3, 0.25, 0.72)
        contrast = normalize_by_mean(compute_forcing_contrast(pool, context.compute_forcing_magnitude(pool)))
        weights = beta * contrast**1.15 + (1 - beta) * normalize_by_mean(scores)
        resampled = pool[
            sample_weighted_indices(weights, context.point_count - len(retained) - len(anchors), rng)
        ]
        return np.concatenate([retained, anchors, resampled])


UNIFORM = StagedRule(
    "Uniform", "One set of uniformly random points, as in the standard PINN.", None, seed_offset=23
)
RAD = StagedRule(
    "RAD",
    "Redraws every point from a pool, in proportion to the residual.",
    propose_rad_points,
    seed_offset=37,
)
R3 = StagedRule(
    "R3",
    "Keeps the half of the points with the largest residuals and redraws the rest.",
    propose_r3_points,
    seed_offset=53,
)
SCHEDULE_A = StagedRule(
    "Schedule A",
    "Keeps a growing fraction of the worst points; draws by residual and forcing contrast.",
    RetentionSchedule(((0.35, 0.15), (0.40, 0.10))),
)
_RETENTION_B = RetentionSchedule(((0.40, 0.10), (0.25, 0.25)))
SCHEDULE_B = StagedRule(
    "Schedule B",
    "Keeps a shrinking fraction of the worst points; draws by residual and forcing contrast.",
    _RETENTION_B,
)
SCHEDULE_B_SOBOL = StagedRule(
    "Schedule B Sobol",
    "Schedule B on evenly spread Sobol points.",
    replace(_RETENTION_B, low_discrepancy=True),
    sample_initial_points=generate_sobol_points,
)
