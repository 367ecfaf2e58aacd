"""The inputs of a staged rule at a stage boundary."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.sampling.point_selection import compute_membership_mask, select_top_indices

ScalarFieldFunction = Callable[[FloatArray], FloatArray]


@dataclass
class SamplingContext:
    seed: int
    stage_index: int
    """The stage to propose points for. The first stage, which needs no proposal, is 0."""
    pool_size: int
    current_points: FloatArray
    initial_points: FloatArray
    compute_residual: ScalarFieldFunction
    compute_forcing_magnitude: ScalarFieldFunction
    nonfinite_count: int = 0
    """The number of NaN or infinite residuals that `score_points` has computed."""

    @property
    def point_count(self) -> int:
        return len(self.current_points)

    @property
    def dimension_count(self) -> int:
        return int(self.current_points.shape[1])

    def score_points(self, points: FloatArray) -> FloatArray:
        """Return the residual's magnitude at `points`, or -1 where it is non-finite, which ranks last."""
        magnitudes = np.abs(self.compute_residual(points))
        is_finite = np.isfinite(magnitudes)
        self.nonfinite_count += int(np.count_nonzero(~is_finite))
        return np.where(is_finite, magnitudes, -1.0)

    def select_top_points(self, count: int) -> FloatArray:
        """Return the `count` current points with the largest residuals."""
        return self.current_points[select_top_indices(self.score_points(self.current_points), count)]

    def sample_scored_candidates(
        self, rng: np.random.Generator, candidates: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return at least `count` unused points and their scores. `candidates` default to a uniform pool."""
        if candidates is None:
            candidates = rng.random((self.pool_size, self.dimension_count))
        # Several rules start from the same RNG state, so a pool may contain points that are already in use.
        used_points = np.concatenate([self.current_points, self.initial_points])
        pool = candidates[~compute_membership_mask(candidates, used_points)]
        if len(pool) < self.point_count:
            child_rng = np.random.default_rng(rng.integers(2**63))
            pool = np.concatenate(
                [pool, child_rng.random((self.point_count - len(pool), self.dimension_count))]
            )
        scores = self.score_points(pool)
        is_finite = scores >= 0
        if np.count_nonzero(is_finite) >= self.point_count:
            return pool[is_finite], scores[is_finite]
        return pool, np.maximum(scores, 0.0)
