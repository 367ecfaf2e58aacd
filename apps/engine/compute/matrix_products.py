"""Batched matrix products between preallocated buffers."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor


def bind_matrix_product(left: Tensor, right: Tensor, out: Tensor) -> Callable[[], object]:
    """Return a function that writes `left @ right` into `out`."""
    if left.shape[-1] == 1:
        return partial(torch.mul, left, right, out=out)
    if out.is_cuda:
        return partial(torch.matmul, left, right, out=out)
    # NumPy's OpenBLAS is about a sixth faster than torch's MKL on AMD processors.
    return partial(np.matmul, left.numpy(), right.numpy(), out=out.numpy())
