"""Formulas on tensors, against NumPy's evaluator and against closed forms."""

import weakref

import numpy as np
import sympy
import torch
from scipy.special import j0

from apps.engine.compute.network_evaluator import KernelNetworkEvaluator
from apps.engine.compute.tensor_arithmetic import (
    MIN_GPU_POINT_COUNT,
    evaluate_expressions_on_device,
    evaluate_lowered_term,
)
from apps.engine.formulas.symbols import U, create_symbol
from apps.engine.formulas.tape import NUMPY_BACKEND, ArrayBackend, Tape
from apps.engine.formulation.formulation import NETWORK_OUTPUT, Formulation, LossTerm, build_dense_layers
from apps.engine.formulation.lowering import LoweredTerm
from apps.engine.formulation.weights import initialize_weights
from apps.engine.geometry.axes import Axis

x, y = map(create_symbol, "xy")
AXES = (Axis("x", 0, 1), Axis("y", 0, 1))
POINTS = np.random.default_rng(0).random((MIN_GPU_POINT_COUNT, 2))
UNARY_FUNCTIONS = "sin cos tan cot sinh cosh tanh coth asin acos atan asinh atanh exp log erf erfc"
CONDITIONS = (
    x < y,
    x <= 0.3,
    x > y,
    x >= 0.9,
    sympy.Eq(x, y),
    sympy.Ne(x, y),
    (x < y) & (y < 0.5) | (x > 0.8),
)
EXPRESSIONS = (
    *(getattr(sympy, name)(x) for name in UNARY_FUNCTIONS.split()),
    *(function(x - y) for function in (sympy.sign, sympy.Abs, sympy.Heaviside)),
    *(x**power for power in (2, 3, 4, 7, 0.5, -0.5, -1, -2, 1.7, y)),
    *(sympy.Piecewise((x, condition), (2, True)) for condition in CONDITIONS),
    sympy.Min(x, y, 0.5) + sympy.Max(x, 0.2) * sympy.acosh(1 + y) + sympy.atan2(y - 0.5, x - 0.5),
    sympy.besselj(2, 9 * x),
    sympy.sqrt(2),
)


def test_torch_agrees_with_numpy_on_every_function(device):
    lowered = LoweredTerm(None, AXES, EXPRESSIONS)
    actual = evaluate_expressions_on_device(lowered, torch.tensor(POINTS.T, device=device))
    np.testing.assert_allclose(actual.cpu(), lowered.evaluate_expressions(*POINTS.T), rtol=1e-12)


def test_removable_singularity_evaluates_to_its_limit(device):
    points = np.vstack([POINTS, [0, 0.5]])
    (actual,) = evaluate_lowered_term(
        LoweredTerm(None, AXES, (sympy.sin(3 * x) / x,)), points, torch.device(device)
    ).cpu()
    np.testing.assert_allclose(actual, 3 * np.sinc(3 * points[:, 0] / np.pi), rtol=1e-6)


def test_residual_supports_bessel_function_of_the_unknown(device):
    formulation = Formulation(
        AXES,
        (x, y),
        build_dense_layers(2, 5, 2),
        NETWORK_OUTPUT,
        (LossTerm("interior", sympy.besselj(0, U) - x, 8),),
    )
    evaluator = KernelNetworkEvaluator(
        formulation, torch.tensor(initialize_weights(formulation.layers, 0), device=device)
    )
    np.testing.assert_allclose(
        evaluator.compute_residual(POINTS), j0(evaluator.predict_solution(POINTS)) - POINTS[:, 0], atol=1e-9
    )


def test_tape_frees_intermediate_arrays():
    references, live_counts = [], []

    def record_sine(values):
        live_counts.append(sum(reference() is not None for reference in references))
        result = np.sin(values)
        references.append(weakref.ref(result))
        return result

    nested = x
    for _ in range(20):
        nested = sympy.sin(nested)
    Tape([nested], [x], ArrayBackend({"sin": record_sine}, {}, NUMPY_BACKEND.create_constant))(np.ones(3))
    assert live_counts == [0] + [1] * 19
