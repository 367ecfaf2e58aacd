"""Blending two rules' proposals into one set of points."""

import numpy as np

from apps.engine.array_types import FloatArray, IndexArray
from apps.engine.sampling.point_selection import select_farthest_indices

DUPLICATE_DECIMAL_PLACES = 4
"""Points that agree to this many decimals are duplicates."""


def count_primary_rule_points(count: int, weight: float) -> int:
    """Return the first rule's part of `count` points. Each rule contributes at least one."""
    return min(max(round(count * weight), 1), count - 1)


def blend_proposals(first: FloatArray, second: FloatArray, weight: float, seed: int) -> FloatArray:
    """Select `len(first)` distinct points: the fraction `weight` from `first`, the rest from `second`."""
    count = len(first)
    primary = first[select_farthest_indices(first, count_primary_rule_points(count, weight), seed)]
    secondary = second[select_farthest_indices(second, count - len(primary), seed + 17, away_from=primary)]
    union = np.concatenate([primary, secondary, first, second])
    unique_indices = _find_unique_indices(union.round(DUPLICATE_DECIMAL_PLACES))
    if len(unique_indices) < count:  # One dimension has only 10,001 distinct rounded values.
        unique_indices = _find_unique_indices(union)
    selected = union[unique_indices[unique_indices < count]]
    remaining = union[unique_indices[unique_indices >= count]]
    replacements = remaining[select_farthest_indices(remaining, count - len(selected), seed + 31)]
    return np.concatenate([selected, replacements])


def _find_unique_indices(points: FloatArray) -> IndexArray:
    order = np.lexsort(points.T)
    differs_from_previous = (np.diff(points[order], axis=0) != 0).any(axis=1)
    return np.sort(order[np.concatenate([[True], differs_from_previous])])
