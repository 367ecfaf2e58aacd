"""Samplers for blends with a resampling rule, and for the rules that resample at every step."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from apps.engine.array_types import FloatArray, IndexArray
from apps.engine.execution.serialization import ArrayField
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME
from apps.engine.sampling.forcing_contrast import compute_finite_magnitudes
from apps.engine.sampling.point_selection import normalize_by_mean
from apps.engine.sampling.protocols import PointSampler, SampledPoints, SamplerField, SamplingRequest


class BlendedSampler(PointSampler):
    """Each batch has `fixed_points`, and the given count of new interior points from each component."""

    tag = "blend"

    fixed_points: ArrayField
    components: list[tuple[SamplerField, int]]

    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        parts = [np.broadcast_to(self.fixed_points, (request.batch_count, *self.fixed_points.shape))]
        for index, (sampler, count) in enumerate(self.components):
            # Distinct seeds, or two components would draw the same Sobol points.
            seed, point_counts = request.seed + (index << 32), {INTERIOR_TERM_NAME: count}
            sampled = sampler.sample_points(replace(request, point_counts=point_counts, seed=seed))
            parts.append(sampled.points[INTERIOR_TERM_NAME].reshape(request.batch_count, count, -1))
        points = np.concatenate(parts, axis=1)
        return SampledPoints({INTERIOR_TERM_NAME: points.reshape(-1, points.shape[-1])})


@lru_cache(maxsize=256)
def _build_pool(seed: int, size: int, anchor_count: int, dimensions: int) -> tuple[FloatArray, IndexArray]:
    """The pool, and each point's nearest anchor. The anchors are the first points: the standard PINN's."""
    from scipy.spatial import KDTree

    points = np.random.default_rng(seed).random((size, dimensions))
    return points, KDTree(points[:anchor_count]).query(points)[1]


class ImportanceSampler(PointSampler):
    """Piecewise-constant importance sampling, with the weights that keep the loss unbiased."""

    tag = "importance"

    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        count = request.point_counts[INTERIOR_TERM_NAME]
        size, dimensions = max(request.training.pool, count), len(request.formulation.axes)
        pool, nearest_anchors = _build_pool(request.seed, size, count, dimensions)
        magnitudes = compute_finite_magnitudes(request.evaluator.compute_residual(pool[:count]))
        scores = normalize_by_mean(magnitudes)[nearest_anchors] ** 2 + 1e-12
        probabilities = scores / scores.sum()
        indices = np.random.default_rng((request.seed, request.step)).choice(size, count, p=probabilities)
        weights = 1 / (size * probabilities[indices])
        return SampledPoints({INTERIOR_TERM_NAME: pool[indices]}, {INTERIOR_TERM_NAME: weights})


class PublishedR3Sampler(PointSampler):
    """Retain the points whose residual is above the mean, and resample the others uniformly."""

    tag = "r3-published"

    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        if not request.previous_points:
            shape = (request.point_counts[INTERIOR_TERM_NAME], len(request.formulation.axes))
            return SampledPoints({INTERIOR_TERM_NAME: np.random.default_rng(request.seed).random(shape)})
        points = request.previous_points[INTERIOR_TERM_NAME]
        scores = compute_finite_magnitudes(request.evaluator.compute_residual(points))
        new_points = np.random.default_rng((request.seed, request.step)).random(points.shape)
        is_retained = scores > scores.mean()
        return SampledPoints({INTERIOR_TERM_NAME: np.where(is_retained[:, None], points, new_points)})
