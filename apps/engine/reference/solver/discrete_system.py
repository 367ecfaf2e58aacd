"""The equations at the nodes of a mesh. Arrays have a leading axis for the stages of a time step."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.reference.solver.interval_mesh import TensorMesh, multiply_along_axis
from apps.engine.reference.solver.problem_instance import ProblemInstance
from apps.engine.reference.solver.residual_block import DerivativeAxes, NodalJets, ResidualBlock

DENSE_SIZE_THRESHOLD = 160
SolveFunction = Callable[[np.ndarray], np.ndarray]
"""Maps a right-hand side to the solution of the linearised equations."""


class DiscreteSystem:
    def __init__(self, instance: ProblemInstance, meshes: TensorMesh) -> None:
        self.instance, self.meshes = instance, meshes
        self.shape = tuple(mesh.size for mesh in meshes)
        self.initial_blocks: list[ResidualBlock] = []
        self.boundary_blocks: list[ResidualBlock] = []
        for condition in instance.problem.conditions:
            blocks = self.initial_blocks if condition in instance.initial_conditions else self.boundary_blocks
            blocks.append(ResidualBlock(instance, meshes, condition))
        # Later blocks overwrite earlier ones, so a Dirichlet condition applies where two faces meet.
        self.boundary_blocks.sort(key=lambda block: block.residual.derivatives == [()])
        self.blocks = [ResidualBlock(instance, meshes, None), *self.boundary_blocks]
        derivatives = {axes for block in self.blocks for axes in block.residual.derivatives}
        self.derivatives = sorted({(), *derivatives})
        self.is_linear = all(block.residual.is_linear for block in self.blocks)
        self.is_interior = np.ones(self.shape, bool)
        for block in self.boundary_blocks:
            self.is_interior[block.slices[1:]] = False
        self.weights = reduce(np.multiply.outer, [mesh.weights for mesh in meshes], np.ones(()))
        self.matrices = [
            [matrix / axis.length**order for order, matrix in enumerate(mesh.derivative_matrices)]
            for axis, mesh in zip(instance.mesh_axes, meshes, strict=True)
        ]
        """Sparse derivative matrices in physical units, by axis and order."""
        self._dense_or_sparse_matrices = [
            [matrix.toarray() if size < DENSE_SIZE_THRESHOLD else matrix for matrix in matrices]
            for size, matrices in zip(self.shape, self.matrices, strict=True)
        ]

    def get_spatial_orders(self, derivative: DerivativeAxes) -> tuple[int, ...]:
        return tuple(derivative.count(axis.name) for axis in self.instance.mesh_axes)

    def get_time_order(self, derivative: DerivativeAxes) -> int:
        return len(derivative) - sum(self.get_spatial_orders(derivative))

    def apply_spatial_derivative(self, orders: tuple[int, ...], values: FloatArray) -> FloatArray:
        for index, order in enumerate(orders):
            if order:
                matrix = self._dense_or_sparse_matrices[index][order]
                values = multiply_along_axis(matrix, values, values.ndim - len(orders) + index)
        return values

    def compute_jets(
        self, state: Sequence[FloatArray], derivatives: Sequence[DerivativeAxes] = ()
    ) -> NodalJets:
        """Return `derivatives`, by default those of all blocks. `state` is u and its time derivatives."""
        self.instance.budget.add_cost(1e-4 + 2e-8 * state[0].size * len(self.derivatives))
        # A large constant offset would only add rounding error to the derivatives.
        centred = [state[0] - state[0].flat[0], *state[1:]]
        jets: NodalJets = {}
        for derivative in derivatives or self.derivatives:
            values = centred[self.get_time_order(derivative)] if derivative else state[0]
            jets[derivative] = self.apply_spatial_derivative(self.get_spatial_orders(derivative), values)
        return jets

    def update_data_terms(self, times: FloatArray) -> None:
        for block in self.blocks:
            block.update_data_terms(times)

    def compute_residual(self, jets: NodalJets) -> FloatArray:
        residual = np.empty(jets[()].shape)
        for block in self.blocks:
            residual[block.slices] = block.compute_residual(jets)
        return residual

    def compute_partials(self, jets: NodalJets) -> NodalJets:
        """Return the residual's partial derivative by each entry of `jets`, averaged over the stages."""
        partials = {derivative: np.zeros(jets[()].shape) for derivative in self.derivatives}
        for block in self.blocks:
            block_partials = block.compute_partials(jets)
            for derivative, values in partials.items():
                values[block.slices] = block_partials.get(derivative, 0.0)
        return {derivative: values.mean(axis=0) for derivative, values in partials.items()}

    def compute_norm(self, values: FloatArray) -> float:
        """Return the root mean square of `values` over the box and the stages."""
        return float(np.sqrt(np.sum(values * values * self.weights) * self.weights.size / values.size))
