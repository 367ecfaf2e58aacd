"""The training objective: input features, network layers, the solution ansatz and the loss terms."""

from dataclasses import dataclass

import sympy

from apps.engine.formulas.symbols import create_symbol
from apps.engine.geometry.axes import Axis, Face

NETWORK_OUTPUT = create_symbol("_output")
"""The network's raw output."""
INTERIOR_TERM_NAME = "interior"


@dataclass(frozen=True)
class LossTerm:
    """`weight * mean(residual ** 2)` over `point_count` points."""

    name: str
    residual: sympy.Expr
    """An expression in the axis symbols, `u` and its derivatives."""
    point_count: int
    weight: float = 1.0
    face: Face | None = None
    """The face to sample if the sampler supplies no points for this term."""
    normal: tuple[sympy.Expr, ...] | None = None
    """The direction of `u_n`, with one component per axis. It may depend on the coordinates."""


@dataclass(frozen=True)
class NetworkLayer:
    """An affine map, then tanh unless `linear`."""

    blocks: tuple[tuple[int, int], ...]
    """The input and output counts of each branch. The weight matrix is block diagonal."""
    linear: bool = False

    @property
    def input_count(self) -> int:
        return sum(inputs for inputs, _ in self.blocks)

    @property
    def output_count(self) -> int:
        return sum(outputs for _, outputs in self.blocks)


def build_dense_layers(input_count: int, width: int, depth: int) -> tuple[NetworkLayer, ...]:
    hidden_layers = (NetworkLayer(((size, width),)) for size in (input_count, *[width] * (depth - 1)))
    return (*hidden_layers, NetworkLayer(((width, 1),), linear=True))


@dataclass(frozen=True)
class Formulation:
    axes: tuple[Axis, ...]
    features: tuple[sympy.Expr, ...]
    """The network's inputs, as expressions in the axis symbols."""
    layers: tuple[NetworkLayer, ...]
    solution: sympy.Expr
    """u as an expression in the axis symbols and `NETWORK_OUTPUT`."""
    terms: tuple[LossTerm, ...]
    """The first is named `INTERIOR_TERM_NAME`."""
    boundary_layers: tuple[tuple[Face, float], ...] = ()
    """Pairs of a face and a thickness in the unit box, for layers that uniform sampling would miss."""
