"""Subset selection: by top score, by weighted sampling, or by farthest-point traversal."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from apps.engine.array_types import BoolArray, FloatArray, IndexArray

START_CANDIDATE_COUNT = 16
MAX_BLOCK_SIZE = 1024
"""Farthest-point selection is quadratic, so a larger set is partitioned into spatial blocks."""


def select_top_indices(scores: FloatArray, count: int) -> IndexArray:
    return np.argsort(-scores, kind="stable")[:count]


def normalize_by_mean(scores: FloatArray) -> FloatArray:
    """Scale `scores` to mean 1. All-zero scores are returned unchanged."""
    peak = scores.max(initial=0.0)
    return scores / peak / np.mean(scores / peak) if peak > 0 else scores


def sample_weighted_indices(weights: FloatArray, count: int, rng: np.random.Generator) -> IndexArray:
    """Sample `count` indices without replacement. Zero `weights` come last, in uniform random order."""
    keys = (normalize_by_mean(weights) + 1e-30) / rng.exponential(size=len(weights))
    return select_top_indices(keys, count)


def compute_membership_mask(points: FloatArray, others: FloatArray) -> BoolArray:
    """Return a mask of the rows of `points` that equal a row of `others`."""
    mask = np.isin(points[:, 0], others[:, 0])
    other_rows = {row.tobytes() for row in others} if mask.any() else set()
    mask[mask] = [row.tobytes() in other_rows for row in points[mask]]
    return mask


def compute_retained_masks(stages: Sequence[FloatArray]) -> list[BoolArray]:
    """Return, for each of `stages`, a mask of the points that occur in an earlier stage."""
    return [
        compute_membership_mask(points, np.concatenate([points[:0], *stages[:index]]))
        for index, points in enumerate(stages)
    ]


def _compute_squared_distances(points: FloatArray, others: FloatArray) -> FloatArray:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(points, others, "sqeuclidean"), np.float64)


def select_farthest_indices(
    points: FloatArray, count: int, seed: int, away_from: FloatArray | None = None
) -> IndexArray:
    """Select `count` indices of `points` by greedy farthest-point selection.

    It starts at the point farthest from `away_from`, or else at one of the 16 farthest from the centroid.
    """
    count = min(count, len(points))
    if count == 0:
        return np.empty(0, np.intp)
    if len(points) > MAX_BLOCK_SIZE:
        lower, upper = np.array_split(np.argsort(points[:, np.ptp(points, axis=0).argmax()]), 2)
        lower_count = round(count * len(lower) / len(points))
        halves = ((lower, lower_count), (upper, count - lower_count))
        parts = [half[select_farthest_indices(points[half], size, seed, away_from)] for half, size in halves]
        return np.concatenate(parts)
    if away_from is None:
        squared_radii = ((points - points.mean(axis=0)) ** 2).sum(axis=1)
        outermost = select_top_indices(squared_radii, START_CANDIDATE_COUNT)
        start_index = np.random.default_rng(seed).choice(outermost)
    else:
        start_index = _compute_squared_distances(points, away_from[:MAX_BLOCK_SIZE]).min(axis=1).argmax()
    return _get_cached_traversal(points.tobytes(), points.shape[1], int(start_index)).get_prefix(count)


class _FarthestFirstTraversal:
    """A farthest-first order, extended on demand: blends at different weights take prefixes of one."""

    def __init__(self, points: FloatArray, start_index: int) -> None:
        self.points = points
        self.order = [start_index]
        self.min_distances = np.full(len(points), np.inf)

    def get_prefix(self, count: int) -> IndexArray:
        if count > len(self.order):
            distances = _compute_squared_distances(self.points, self.points)
            np.fill_diagonal(distances, -1.0)  # Prevents a point from being selected twice.
            min_distances, order = self.min_distances, self.order
            for _ in range(count - len(order)):
                order.append(int(np.minimum(min_distances, distances[order[-1]], out=min_distances).argmax()))
        return np.array(self.order[:count], np.intp)


@lru_cache(maxsize=256)
def _get_cached_traversal(point_bytes: bytes, dimensions: int, start_index: int) -> _FarthestFirstTraversal:
    return _FarthestFirstTraversal(np.frombuffer(point_bytes).reshape(-1, dimensions), start_index)
