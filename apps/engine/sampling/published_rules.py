"""Published samplers, adapted to a fixed point count. Only comparisons use them."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.sampling.point_selection import select_top_indices
from apps.engine.sampling.rule_samplers import ImportanceSampler, PublishedR3Sampler
from apps.engine.sampling.rule_types import DrawingRule, StagedRule
from apps.engine.sampling.sampling_context import SamplingContext
from apps.engine.sampling.staged_rules import sample_residual_points

FAILURE_THRESHOLD = 0.1
TRIAL_POINT_COUNT, FINAL_POINT_COUNT, ELITE_POINT_COUNT = 300, 1000, 30
"""N1, N2 and p0 N1 of self-adaptive importance sampling."""
MAX_REFITS = 10


def _replace_lowest_residual_points(context: SamplingContext, new_points: FloatArray) -> FloatArray:
    if len(new_points) == 0:
        return context.current_points
    return np.concatenate([context.select_top_points(context.point_count - len(new_points)), new_points])


def propose_rar_g_points(context: SamplingContext, rng: np.random.Generator) -> FloatArray:
    pool, scores = context.sample_scored_candidates(rng)
    return _replace_lowest_residual_points(
        context, pool[select_top_indices(scores, context.point_count // 4)]
    )


def propose_published_rad_points(context: SamplingContext, rng: np.random.Generator) -> FloatArray:
    """Sample with probability proportional to r / mean(r) + 1."""
    return sample_residual_points(context, rng, context.point_count, uniform_fraction=0.5)


def propose_fi_pinn_points(context: SamplingContext, rng: np.random.Generator) -> FloatArray:
    points = rng.random((TRIAL_POINT_COUNT, context.dimension_count))
    scores = context.score_points(points)
    for _ in range(MAX_REFITS):
        if np.count_nonzero(scores > FAILURE_THRESHOLD) >= ELITE_POINT_COUNT:
            break
        elite_points = points[select_top_indices(scores, ELITE_POINT_COUNT)]
        points = _sample_truncated_gaussian(elite_points, TRIAL_POINT_COUNT, rng)
        scores = context.score_points(points)
    failures = points[scores > FAILURE_THRESHOLD]
    if len(failures) > context.dimension_count:  # With fewer points the covariance is singular.
        points = _sample_truncated_gaussian(failures, FINAL_POINT_COUNT, rng)
        failures = points[context.score_points(points) > FAILURE_THRESHOLD]
    return _replace_lowest_residual_points(context, failures[: context.point_count // 4])


def _sample_truncated_gaussian(points: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Fit a Gaussian to `points` and sample `count` points from it, truncated to the unit box."""
    dimensions = points.shape[1]
    covariance = np.atleast_2d(np.cov(points.T)) + 1e-14 * np.eye(dimensions)
    accepted = np.empty((0, dimensions))
    while len(accepted) < count:
        samples = rng.multivariate_normal(points.mean(axis=0), covariance, 2 * count, method="cholesky")
        accepted = np.concatenate([accepted, samples[((samples > 0) & (samples < 1)).all(axis=1)]])
    return accepted[:count]


RAR_G = StagedRule(
    "RAR-G", "Swaps the quarter with the smallest residuals for a pool's largest.", propose_rar_g_points
)
RAD = StagedRule("RAD (published)", "Redraws every point with k = 1 and c = 1.", propose_published_rad_points)
FI_PINN = StagedRule(
    "FI-PINN-SA", "Swaps up to a quarter for points where the residual exceeds 0.1.", propose_fi_pinn_points
)
IMPORTANCE = DrawingRule(
    "Importance sampling",
    "A weighted batch from a fixed pool at every step.",
    ImportanceSampler,
    is_per_step=True,
)
R3 = DrawingRule(
    "R3 (published)",
    "Retains, releases and resamples after every step.",
    PublishedR3Sampler,
    is_per_step=True,
)
