"""The `paper` recipe's Poisson training in plain PyTorch, independent of the kernel."""

from collections.abc import Callable

import numpy as np
import torch

from apps.engine.array_types import FloatArray
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.geometry.axes import Face
from apps.engine.geometry.face_points import generate_even_face_points
from apps.engine.problems.problem import Problem


def build_pytorch_network(width: int = 192) -> torch.nn.Sequential:
    hidden_modules = [
        module
        for input_count in (2, width, width)
        for module in (torch.nn.Linear(input_count, width), torch.nn.Tanh())
    ]
    return torch.nn.Sequential(*hidden_modules, torch.nn.Linear(width, 1))


def build_pytorch_step(
    network: torch.nn.Sequential, problem: Problem, points: FloatArray
) -> Callable[[], None]:
    """Return a function that runs one Adam step with nested autograd. The forcing is precomputed."""
    parameter = next(network.parameters())
    (values,) = compile_expressions([problem.forcing], [axis.symbol for axis in problem.axes])(*points.T)
    edges = [
        generate_even_face_points(problem.axes, Face(name, side), 48) for name in "xy" for side in (0, 1)
    ]
    interior, forcing, boundary = (
        parameter.new_tensor(array) for array in (points, values, np.concatenate(edges))
    )
    interior.requires_grad_()
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)

    def run_step() -> None:
        optimizer.zero_grad()
        (gradient,) = torch.autograd.grad(network(interior).sum(), interior, create_graph=True)
        laplacian = sum(
            torch.autograd.grad(gradient[:, dimension].sum(), interior, create_graph=True)[0][:, dimension]
            for dimension in range(2)
        )
        loss = (laplacian - forcing).square().mean() + 10 * network(boundary).square().mean()
        loss.backward(inputs=list(network.parameters()))
        optimizer.step()

    return run_step
