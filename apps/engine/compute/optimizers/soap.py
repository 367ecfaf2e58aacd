"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each layer's two gradient covariances."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING

from apps.engine.compute.optimizers.adam import AdamOptimizer
from apps.engine.spec.optimizers import StepWorkload

if TYPE_CHECKING:
    from torch import Tensor

    from apps.engine.compute.loss import BatchLoss

BASIS_UPDATE_INTERVAL_STEPS = 5
COVARIANCE_DECAY = 0.99
RIDGE_FRACTION = 1e-8
"""Added to a covariance's eigenvalues, as a fraction of their sum, so that it has full rank."""
MAX_UPDATE_RATIO = 1.7
"""Adam's bound on mean / sqrt(square) at these betas, which a change of basis could violate."""


class SoapOptimizer(AdamOptimizer):
    overhead_seconds = 1.0e-3
    betas = (0.95, 0.99)
    epsilon = 1e-15

    @classmethod
    def estimate_step_seconds(cls, workload: StepWorkload) -> float:
        """The rotations and covariances grow with the cube of the width, and dominate a wide network."""
        operations = sum(10 * rows * columns * (rows + columns) for rows, columns in workload.layer_shapes)
        preconditioner_seconds = operations / workload.operations_per_second
        return workload.gradient_seconds + max(cls.overhead_seconds, preconditioner_seconds)

    def __init__(self, loss: BatchLoss) -> None:
        import torch

        from apps.engine.compute.matrix_products import bind_matrix_product

        super().__init__(loss)
        rotated_gradient, rotated_mean, rotated_direction = (torch.zeros_like(loss.weights) for _ in range(3))
        self._rotated = rotated_mean, rotated_gradient, rotated_direction
        self._forward_rotations, self._inverse_rotations = [], []
        self._covariances: list[tuple[Callable[[], object], Tensor, Tensor]] = []
        self._preconditioners: list[tuple[Tensor, Tensor, Tensor]] = []
        for index, gradient in enumerate(self._split_into_layer_stacks(loss.gradient)):
            mean, square, direction, mean_in_basis, gradient_in_basis, direction_in_basis = (
                self._split_into_layer_stacks(flat)[index]
                for flat in (self.state["mean"], self.state["square"], self._direction, *self._rotated)
            )
            left = self._allocate_preconditioner(f"left{index}", gradient, square)
            right = self._allocate_preconditioner(f"right{index}", gradient.mT, square.mT)
            intermediate = torch.empty_like(gradient)
            for source, target in ((gradient, gradient_in_basis), (mean, mean_in_basis)):
                self._forward_rotations += [
                    bind_matrix_product(left.mT, source, intermediate),
                    bind_matrix_product(intermediate, right, target),
                ]
            self._inverse_rotations += [
                bind_matrix_product(left, direction_in_basis, intermediate),
                bind_matrix_product(intermediate, right.mT, direction),
            ]
        self._basis_update_runner = loss.create_graph_runner()

    def _split_into_layer_stacks(self, flat: Tensor) -> list[Tensor]:
        """Split `flat` into [network, layer, rows, columns] views of consecutive layers of equal shape."""
        sizes = ((layer.input_count + 1, layer.output_count) for layer in self.loss.layout.layers)
        stack_shapes = [(len(list(group)), *size) for size, group in groupby(sizes)]
        parts = flat.split([layers * rows * columns for layers, rows, columns in stack_shapes], dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, stack_shapes, strict=True)]

    def _allocate_preconditioner(self, name: str, gradient: Tensor, square: Tensor) -> Tensor:
        from apps.engine.compute.matrix_products import bind_matrix_product

        shape = (*gradient.shape[:-1], gradient.shape[-2])
        covariance, basis, outer_product = (gradient.new_zeros(shape) for _ in range(3))
        self.state |= {f"{name}.covariance": covariance, f"{name}.basis": basis}
        compute_outer_product = bind_matrix_product(gradient, gradient.mT, outer_product)
        self._covariances.append((compute_outer_product, covariance, outer_product))
        self._preconditioners.append((covariance, basis, square))
        return basis

    def update_weights(self, step: int, learning_rate: float) -> None:
        if step == 0:
            for _, basis, _ in self._preconditioners:
                basis.diagonal(dim1=-2, dim2=-1).fill_(1)
        super().update_weights(step, learning_rate)
        if step % BASIS_UPDATE_INTERVAL_STEPS == 0:
            self._basis_update_runner(self._update_eigenbases)

    def _update_eigenbases(self) -> None:
        for covariance, basis, square in self._preconditioners:
            if basis.shape[-1] > 1:
                _update_eigenbasis(covariance, basis, square)

    def _compute_direction(self) -> None:
        for multiply in self._forward_rotations:
            multiply()
        self._normalize_momentum(*self._rotated)
        self._rotated[-1].clamp_(-MAX_UPDATE_RATIO, MAX_UPDATE_RATIO)
        for multiply in self._inverse_rotations:
            multiply()
        if self.loss.connection_mask is not None:
            self._direction.mul_(self.loss.connection_mask)
        for multiply, covariance, outer_product in self._covariances:
            multiply()
            covariance.lerp_(outer_product, 1 - COVARIANCE_DECAY)


def _update_eigenbasis(covariance: Tensor, basis: Tensor, square: Tensor) -> None:
    """Apply one orthogonal iteration to `basis`, and permute the rows of `square` to the new order.

    It uses Cholesky QR in float64, which is batched on a GPU.
    """
    import torch

    previous_basis = basis.double()
    image = covariance.double() @ previous_basis
    eigenvalues = (previous_basis * image).sum(-2, keepdim=True)
    image.addcmul_(previous_basis, RIDGE_FRACTION * eigenvalues.sum(-1, keepdim=True) + 1e-100)
    order = eigenvalues.argsort(descending=True, stable=True)
    square.copy_(square.gather(-2, order.mT.expand_as(square)))
    image = image.gather(-1, order.expand_as(image))
    gram = image.mT @ image
    gram.diagonal(dim1=-2, dim2=-1).mul_(1 + 1e-12)
    upper = torch.linalg.cholesky_ex(gram, upper=True).L
    basis.copy_(torch.linalg.solve_triangular(upper, image, upper=True, left=False))
