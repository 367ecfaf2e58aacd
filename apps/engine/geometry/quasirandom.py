"""Low-discrepancy sequences. One Sobol sequence is cached, and each seed applies a digital shift to it."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray

SOBOL_BIT_COUNT = 30


@cache
def _generate_sobol_integers(dimensions: int, log_count: int) -> NDArray[np.int32]:
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, bits=SOBOL_BIT_COUNT, rng=0).random_base2(log_count)
    return (points * 2**SOBOL_BIT_COUNT).astype(np.int32)


def generate_sobol_points(count: int, dimensions: int, seed: int | Sequence[int]) -> FloatArray:
    """Return points in the open unit box. Each aligned block of 2^k points has low discrepancy."""
    if dimensions == 0:
        return np.empty((count, 0))
    shift = np.random.default_rng(seed).integers(2**SOBOL_BIT_COUNT, size=dimensions, dtype=np.int32)
    integers = _generate_sobol_integers(dimensions, (count - 1).bit_length())[:count]
    return ((integers ^ shift) + 0.5) / 2**SOBOL_BIT_COUNT


def generate_roberts_points(count: int, dimensions: int) -> FloatArray:
    """Return `count` points of Roberts's additive recurrence sequence in the unit box."""
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (dimensions + 1))
    return (0.5 + np.arange(1, count + 1)[:, None] / root ** np.arange(1, dimensions + 1)) % 1
