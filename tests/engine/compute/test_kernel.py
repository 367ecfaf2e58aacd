"""The hand-written kernel against PyTorch's nested autograd."""

import numpy as np
import pytest
import sympy
import torch

from apps.engine.compute.batch_packing import BatchPacker
from apps.engine.compute.loss import BatchLoss
from apps.engine.formulas.symbols import (
    NORMAL_DERIVATIVE,
    U,
    create_derivative_symbol,
    create_symbol,
    find_unknowns,
)
from apps.engine.formulation.formulation import (
    NETWORK_OUTPUT,
    Formulation,
    LossTerm,
    NetworkLayer,
    build_dense_layers,
)
from apps.engine.formulation.lowering import lower_term
from apps.engine.formulation.weights import build_connection_mask, get_layer_matrices, initialize_weights
from apps.engine.geometry.axes import Axis, to_physical_coordinates

x, y, t, k = map(create_symbol, "xytk")
u_x, u_y, u_t = map(create_derivative_symbol, "xyt")
u_xx, u_yy, u_xy, u_tt = (create_derivative_symbol(*pair) for pair in ("xx", "yy", "xy", "tt"))
AXES = (Axis("x", -1, 2), Axis("y", 0, 0.5), Axis("t", 0, 3), Axis("k", 1, 20, logarithmic=True))
DENSE_NETWORK = ((x, y, t, k / 10), build_dense_layers(4, 7, 3), NETWORK_OUTPUT)
ANSATZ_NETWORK = (
    (sympy.sin(x) * y, 1 / (1 + t + x**2), sympy.log(k)),
    build_dense_layers(3, 6, 2),
    x * y + t * x**2 * NETWORK_OUTPUT,
)
BRANCHED_NETWORK = (
    (x, y, t, k / 10),
    (
        NetworkLayer(((3, 4), (1, 3))),
        NetworkLayer(((4, 2), (3, 2)), linear=True),
        *build_dense_layers(4, 5, 1),
    ),
    3 + sympy.log(1 + sympy.exp(NETWORK_OUTPUT)) / k,
)
EQUATIONS = {
    "poisson": u_xx + u_yy - sympy.sin(x * y),
    "burgers": u_t + U * u_x - 0.1 * u_xx,
    "wave": u_tt - k * (u_xx + 3 * u_yy),
    "mixed": 2 * u_xx - u_xy + u_yy * x,
    "monge-ampere": u_xx * u_yy - u_xy**2 - sympy.exp(U) + sympy.Abs(u_y),
    "switched": u_t + sympy.Piecewise((2 * U, x < 0.5), (U**2, True)) + sympy.Max(u_x, 0.1),
    "no derivative": U**3 - x,
}


def compute_autograd_residual(formulation, term, weights, unit_points):
    columns = [torch.tensor(c, requires_grad=True) for c in to_physical_coordinates(AXES, unit_points).T]
    columns_by_name = dict(zip("xytk", columns, strict=True))

    def evaluate_expression(expression, bindings=None):
        bindings = {**dict(zip((x, y, t, k), columns, strict=True)), **(bindings or {})}
        expression = (
            sympy.sympify(expression)
            .replace(
                sympy.Piecewise, lambda first, second: sympy.Function("where")(first[1], first[0], second[0])
            )
            .replace(sympy.Max, lambda floor, part: sympy.Function("clamp")(part, floor))
        )
        return sympy.lambdify(list(bindings), expression, [vars(torch), "math"])(*bindings.values())

    def compute_derivative(values, name):
        if name == "n":
            return sum(
                evaluate_expression(n) * compute_derivative(values, axis)
                for n, axis in zip(term.normal, "xytk", strict=True)
            )
        return torch.autograd.grad(values.sum(), columns_by_name[name], create_graph=True)[0]

    activation = torch.stack([evaluate_expression(feature) for feature in formulation.features], 1)
    for layer, matrix in zip(
        formulation.layers, get_layer_matrices(formulation.layers, weights), strict=True
    ):
        activation = activation @ matrix[:-1] + matrix[-1]
        activation = activation if layer.linear else activation.tanh()
    jet = {}
    for unknown, names in find_unknowns(term.residual).items():
        jet[unknown] = evaluate_expression(formulation.solution, {NETWORK_OUTPUT: activation[:, 0]})
        for name in names:
            jet[unknown] = compute_derivative(jet[unknown], name)
    return evaluate_expression(term.residual, jet)


@pytest.mark.parametrize(
    "network", [DENSE_NETWORK, ANSATZ_NETWORK, BRANCHED_NETWORK], ids=["dense", "ansatz", "branched"]
)
@pytest.mark.parametrize("equation", EQUATIONS)
def test_residuals_gradient_and_jacobian_equal_autograd(network, equation, device):
    terms = (
        LossTerm("interior", EQUATIONS[equation], 6),
        LossTerm(
            "radiating", k * NORMAL_DERIVATIVE + U**4 - y, 3, 0.5, normal=(y, -x, sympy.S.Zero, sympy.S.Zero)
        ),
        LossTerm("left", U - x, 2, 10),
        LossTerm("right", 2 * U - t, 4, 3),
    )
    formulation, rng = Formulation(AXES, *network, terms), np.random.default_rng(0)
    packer = BatchPacker(formulation, terms)
    loss = BatchLoss(packer.layout, 2, torch.float64, device)
    points = {term.name: rng.random((2 * term.point_count, 4)) for term in terms}
    interior_factors = {"interior": rng.random(12)}
    packer.pack_points(points, interior_factors, loss.data)
    loss.weights.copy_(
        torch.tensor(np.array([initialize_weights(formulation.layers, seed) for seed in (1, 2)]))
    )
    jacobian = loss.weights.new_empty(2, packer.layout.point_count, loss.weights.shape[1])
    loss.forward()
    loss.backward()
    loss.forward()
    loss.compute_jacobian(jacobian)

    mask = torch.tensor(build_connection_mask(formulation.layers))
    for index in range(2):
        weights = loss.weights[index].cpu().clone().requires_grad_()
        parts = [
            compute_autograd_residual(formulation, term, weights, np.split(points[term.name], 2)[index])
            for term in terms
        ]
        point_weights = np.repeat(
            [term.weight / term.point_count for term in terms], [term.point_count for term in terms]
        )
        point_weights[:6] *= np.split(interior_factors["interior"], 2)[index]
        scaled = torch.cat(parts) * torch.tensor(point_weights).sqrt()
        expected_jacobian = (
            torch.stack([torch.autograd.grad(residual, weights, retain_graph=True)[0] for residual in scaled])
            * mask
        )
        torch.testing.assert_close(loss.residuals[index].cpu(), torch.cat(parts), rtol=1e-10, atol=1e-11)
        torch.testing.assert_close(loss.compute_loss_values()[index].cpu(), scaled.square().sum())
        torch.testing.assert_close(jacobian[index].cpu(), expected_jacobian, rtol=1e-9, atol=1e-10)
        torch.testing.assert_close(
            loss.gradient[index].cpu(), 2 * scaled @ expected_jacobian, rtol=1e-9, atol=1e-9
        )


@pytest.mark.parametrize(
    ("residual", "expected_channel_count"),
    [(u_xx + u_yy, 4), ((1 + U**2) * (u_xx + 2 * u_yy) - u_t, 5), (u_tt - k * u_xx, 5), (U - 1, 1)],
)
def test_proportional_second_derivatives_share_a_channel(residual, expected_channel_count):
    formulation = Formulation(AXES, *DENSE_NETWORK, (LossTerm("interior", residual, 1),))
    assert lower_term(formulation, residual).signature.channel_count == expected_channel_count
