"""Evaluating formulas on tensors."""

from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from apps.engine.array_types import FloatArray
from apps.engine.formulas.tape import NUMPY_BACKEND, ArrayBackend, Tape, build_array_backend
from apps.engine.formulation.lowering import LoweredTerm
from apps.engine.geometry.axes import to_physical_coordinates

MIN_GPU_POINT_COUNT = 2048
"""For fewer points, a kernel launch takes longer than the NumPy operation."""


def _compute_bessel(order: Tensor, x: Tensor) -> Tensor:
    """Uses SciPy, since torch has only the orders 0 and 1, and derivatives need more."""
    return x.new_tensor(NUMPY_BACKEND.operations["besselj"](float(order), x.cpu().numpy()))


@cache
def get_torch_backend(dtype: torch.dtype, device: torch.device) -> ArrayBackend:
    return build_array_backend(
        torch,
        {"erf": torch.erf, "erfc": torch.erfc, "besselj": _compute_bessel},
        lambda value: torch.tensor(value, dtype=None if isinstance(value, bool) else dtype, device=device),
    )


def evaluate_lowered_term(lowered: LoweredTerm, unit_points: FloatArray, device: torch.device) -> Tensor:
    """Each of `lowered.expressions` at the points, in float64, as [expression, point]."""
    columns = to_physical_coordinates(lowered.axes, unit_points).T.copy()
    if device.type != "cpu" and len(unit_points) >= MIN_GPU_POINT_COUNT:
        values = evaluate_expressions_on_device(lowered, torch.from_numpy(columns).to(device))
        if not values.isnan().any():  # At a 0/0, NumPy's evaluator takes the limit.
            return values
    return torch.from_numpy(np.array(lowered.evaluate_expressions(*columns))).to(device)


def evaluate_expressions_on_device(lowered: LoweredTerm, columns: Tensor) -> Tensor:
    tape = _compile_tape(lowered, columns.device)
    return torch.stack([values.expand(columns.shape[1]) for values in tape(*columns)])


@lru_cache(maxsize=256)
def _compile_tape(lowered: LoweredTerm, device: torch.device) -> Tape:
    symbols = [axis.symbol for axis in lowered.axes]
    return Tape(lowered.expressions, symbols, get_torch_backend(torch.float64, device))
