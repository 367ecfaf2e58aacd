"""Scaling, hard constraints and configuration limits of the recipes."""

import numpy as np
import pytest
import torch

from apps.engine.compute.network_evaluator import KernelNetworkEvaluator
from apps.engine.formulation.corner_singularities import find_singular_corners
from apps.engine.formulation.recipes import build_training_setup
from apps.engine.formulation.scaling import estimate_scales
from apps.engine.formulation.weights import initialize_weights
from apps.engine.geometry.axes import Face
from apps.engine.geometry.face_points import generate_even_face_points
from apps.engine.problems.parsing import parse_problem
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.training import TrainingOverrides

SQUARE, STRIP = {"x": [0, 1], "y": [0, 1]}, {"x": [-1, 1], "t": [0, 1]}


def build_task(domain, equation, conditions, **overrides):
    condition_data = [{"on": on, "equation": text} for on, text in conditions.items()]
    return EquationTask(domain=domain, equation=equation, conditions=condition_data, **overrides)


def build_untrained_evaluator(task, **overrides):
    formulation = build_training_setup(task, "accurate", TrainingOverrides(**overrides)).formulation
    return KernelNetworkEvaluator(formulation, torch.tensor(initialize_weights(formulation.layers, 0)))


def build_rod_task(length, k, heat_capacity):
    initial_condition = f"u = 300 + 500*sin(pi*x/{length})"
    domain = {"x": [0, length], "t": [0, 0.1]}
    return build_task(
        domain, f"{heat_capacity}*u_t = {k}*u_xx", {"t = 0": initial_condition, "boundary": "u = 300"}
    )


def test_scaled_residual_is_invariant_to_length_unit():
    points = np.random.default_rng(0).random((50, 2))
    metres, millimetres = (
        build_untrained_evaluator(build_rod_task(0.001, 20, 4e6)),
        build_untrained_evaluator(build_rod_task(1, 0.02, 4e-3)),
    )
    np.testing.assert_allclose(
        metres.compute_residual(points), millimetres.compute_residual(points), rtol=1e-3, atol=1e-6
    )
    assert 0.1 < np.abs(metres.compute_residual(points)).mean() < 10


@pytest.mark.parametrize(
    ("task", "low", "high"),
    [
        (
            build_task({"x": [0, 0.002]}, "20*u_xx = 0", {"x = 0": "20*u_n = 1e6", "x = 0.002": "u = 300"}),
            300,
            400,
        ),
        (build_task({"x": [0, 1]}, "u_xx = -8e-9", {"boundary": "u = 0"}), 0, 1e-9),
        (
            build_task({"x": [0, 1]}, "u_xx = 0", {"x = 0": "u_n = 100", "x = 1": "u_n = -1e-10*u^4"}),
            1000,
            1100,
        ),
    ],
)
def test_estimate_scales_infers_range_from_flux_and_forcing(task, low, high):
    scales = estimate_scales(parse_problem(task))
    assert low < scales.offset < high
    assert scales.amplitude == pytest.approx((high - low) / 2, rel=0.05)


def test_estimate_scales_supports_periodic_axis():
    advection = build_task(STRIP, "u_t + 2 u_x = 0", {"t = 0": "u = 1e-6 sin(pi x)"}, periodic=["x"])
    assert estimate_scales(parse_problem(advection)).amplitude == pytest.approx(1e-6, rel=0.3)


def test_find_singular_corners_returns_only_incompatible_corner():
    conditions = {"t = 0": "u = 300", "x = -1": "u_n = 50", "x = 1": "u = 300"}
    (corner,) = find_singular_corners(parse_problem(build_task(STRIP, "u_t = 4e-4 u_xx", conditions)))
    assert corner.faces == {Face("t", 0), Face("x", 0)}
    assert corner.boundary_layers == ((Face("x", 0), pytest.approx(0.05)),)


def test_hard_constraints_satisfy_dirichlet_values_at_initialization():
    laplace = build_task(SQUARE, "lap(u) = 0", {"boundary": "u = exp(x)*cos(y) + x + 2y"})
    evaluator = build_untrained_evaluator(laplace)
    assert [term.name for term in evaluator.formulation.terms] == ["interior"]
    for condition in parse_problem(laplace).conditions:
        x, y = (points := generate_even_face_points(evaluator.formulation.axes, condition.face, 9)).T
        np.testing.assert_allclose(
            evaluator.predict_solution(points), np.exp(x) * np.cos(y) + x + 2 * y, rtol=1e-12
        )


@pytest.mark.parametrize(
    ("conditions", "periodic", "penalties"),
    [
        ({"t = 0": "u = sin(pi x)", "boundary": "u = 0"}, (), []),
        ({"t = 0": "u = 0", "boundary": "u = 1"}, (), ["t = 0", "x = -1", "x = 1"]),
        ({"t = 0": "u = 1 - abs(x)", "boundary": "u = 0"}, (), ["t = 0"]),
        ({"t = 0": "u = cos(pi x)", "boundary": "u_n = 0"}, (), ["x = -1", "x = 1"]),
        ({"t = 0": "u = cos(pi x)"}, ("x",), []),
        ({"t = 0": "u = x^2"}, ("x",), ["t = 0"]),
    ],
)
def test_nonsmooth_and_neumann_conditions_remain_penalty_terms(conditions, periodic, penalties):
    evaluator = build_untrained_evaluator(build_task(STRIP, "u_t = u_xx", conditions, periodic=periodic))
    assert sorted(term.name for term in evaluator.formulation.terms[1:]) == penalties


def test_prediction_is_periodic_along_periodic_axis():
    evaluator = build_untrained_evaluator(
        build_task(STRIP, "u_t = u_xx", {"t = 0": "u = x^2"}, periodic=["x"])
    )
    left, right = evaluator.predict_solution(np.array([[0, 0.3], [1, 0.3]]))
    assert left == pytest.approx(right, abs=1e-12)


def test_residual_is_finite_for_negative_root_argument():
    evaluator = build_untrained_evaluator(
        build_task({"t": [0, 1]}, "u_t = -sqrt(u - 5)", {"t = 0": "u = 5.01"}), constraints="penalty"
    )
    evaluator.weights[-1] = -1e6
    assert evaluator.predict_solution(np.array([[0.5]]))[0] < 5
    assert np.isfinite(evaluator.compute_residual(np.linspace(0, 1, 9)[:, None])).all()


@pytest.mark.parametrize(
    ("overrides", "field"),
    [
        ({"points": 500, "pool": 100}, "training.pool"),
        ({"points": 100_000, "width": 1024}, "training.points"),
        ({"width": 1024, "finish": True}, "training.finish"),
    ],
)
def test_overrides_exceeding_limits_raise_error_at_field(overrides, field):
    with pytest.raises(InputValidationError) as error:
        build_untrained_evaluator(build_rod_task(1, 1, 1), **overrides)
    assert list(error.value.faults) == [field]
