"""The six measurement sets: disjoint, and each spread over the whole domain."""

from functools import lru_cache
from typing import Literal, get_args

import numpy as np

from apps.engine.array_types import FloatArray, IndexArray

MeasurementSetName = Literal["V", "C", "G", "T", "H", "U"]
SET_NAMES: tuple[MeasurementSetName, ...] = get_args(MeasurementSetName)
MEASUREMENT_SET_SIZE = 4096
SEED_OFFSETS = {"V": 0, "T": 0, "C": 7919, "G": 18731, "H": 41729, "U": 91627}
"""Added to the scramble seed. V and T are the two halves of one Sobol sequence."""


@lru_cache(maxsize=48)
def generate_measurement_points(dimension_count: int, seed: int, name: str) -> FloatArray:
    from scipy.stats import qmc

    # With SciPy's default of 30 bits, one-dimensional sets would have points in common.
    sequence = qmc.Sobol(dimension_count, bits=52, rng=seed + SEED_OFFSETS[name])
    points = sequence.random(MEASUREMENT_SET_SIZE * (2 if name == "T" else 1))[-MEASUREMENT_SET_SIZE:]
    points.setflags(write=False)
    return points


def partition_points(points: FloatArray, seed: int) -> dict[str, IndexArray]:
    """Return each set's indices in `points`. Each leaf of a k-d tree contributes one point to each set."""
    set_count = len(SET_NAMES)
    rng = np.random.default_rng(seed)
    set_size = min(MEASUREMENT_SET_SIZE, len(points) // set_count)
    groups, pending = [], [rng.permutation(len(points))[: set_count * set_size]]
    while pending:
        group = pending.pop()
        if len(group) == set_count:
            groups.append(group)
        else:
            widest_axis = np.ptp(points[group], axis=0).argmax()
            group = group[points[group, widest_axis].argsort(kind="stable")]
            pending += np.split(group, [len(group) // (2 * set_count) * set_count])
    return dict(zip(SET_NAMES, rng.permuted(groups, axis=1).T, strict=True))
