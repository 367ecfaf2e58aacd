"""Damped Gauss-Newton (Levenberg-Marquardt), solved in point space or weight space, whichever is smaller.

Each step is corrected for the residuals' curvature along it (geodesic acceleration). That costs one more
forward pass, and lets the damping fall by orders of magnitude.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from apps.engine.compute.optimizers.base import BaseOptimizer
from apps.engine.spec.optimizers import StepWorkload

if TYPE_CHECKING:
    from torch import Tensor

    from apps.engine.compute.loss import BatchLoss

INITIAL_DAMPING = 1e-5
MIN_DAMPING = 1e-15
"""Both relative to the mean eigenvalue of the Gram matrix."""
MAX_DAMPING_ATTEMPTS = 8
RESIDUAL_TOLERANCE = 1e-6
"""A step is skipped if the root mean square residual is below this."""


class GaussNewtonOptimizer(BaseOptimizer):
    is_selectable = False

    @classmethod
    def estimate_step_seconds(cls, workload: StepWorkload) -> float:
        weight_count = sum((inputs + 1) * outputs for inputs, outputs in workload.layer_shapes)
        operations = 4 * workload.point_count * weight_count * min(workload.point_count, weight_count)
        return 4 * workload.gradient_seconds + operations / workload.operations_per_second

    def __init__(self, loss: BatchLoss) -> None:
        from apps.engine.compute.matrix_products import bind_matrix_product

        super().__init__(loss)
        point_count, weight_count = loss.layout.point_count, loss.weights.shape[1]
        self.state = {"log_damping": loss.weights.new_zeros(1)}
        self._jacobian = loss.weights.new_empty(1, point_count, weight_count)
        self._in_point_space = point_count <= weight_count
        wide_jacobian = self._jacobian[0] if self._in_point_space else self._jacobian[0].mT
        self._gram = wide_jacobian.new_empty(len(wide_jacobian), len(wide_jacobian))
        self._compute_gram = bind_matrix_product(wide_jacobian, wide_jacobian.mT, self._gram)

    def update_weights(self, step: int, learning_rate: float) -> None:
        import torch

        loss = self.loss
        initial_weights, residuals = loss.weights.clone(), self._compute_weighted_residuals()
        if residuals.norm() < RESIDUAL_TOLERANCE:
            self.stop_reason = "the residual on new points was negligible"
            return
        loss.compute_jacobian(self._jacobian)
        self._compute_gram()
        diagonal = self._gram.diagonal().clone()
        damping = INITIAL_DAMPING * math.exp(self.state["log_damping"])
        self.stop_reason = "no damping lowered the loss"
        for _ in range(MAX_DAMPING_ATTEMPTS):
            self._gram.diagonal().copy_(diagonal + damping * diagonal.mean())
            factor, error_code = torch.linalg.cholesky_ex(self._gram)
            if not error_code:
                velocity = -self._solve_normal_equations(factor, residuals)
                torch.add(initial_weights, velocity, out=loss.weights)
                curvature = self._compute_weighted_residuals() - residuals - self._jacobian[0] @ velocity
                loss.weights.sub_(self._solve_normal_equations(factor, curvature))
                if self._compute_weighted_residuals().norm() < residuals.norm():
                    self.stop_reason = None
                    damping = max(damping / 2, MIN_DAMPING)
                    break
            damping *= 4
        else:
            loss.weights.copy_(initial_weights)
        self.state["log_damping"].fill_(math.log(min(damping, 1.0) / INITIAL_DAMPING))
        # Report the residuals from before the step: those after it are overfitted to these points.
        loss.residuals.copy_(residuals / loss.point_weights.sqrt())

    def _compute_weighted_residuals(self) -> Tensor:
        self.evaluations += 1
        self.loss.forward()
        return (self.loss.point_weights.sqrt() * self.loss.residuals)[0]

    def _solve_normal_equations(self, factor: Tensor, residuals: Tensor) -> Tensor:
        import torch

        jacobian = self._jacobian[0]
        right_hand_side = residuals if self._in_point_space else residuals @ jacobian
        intermediate = torch.linalg.solve_triangular(factor, right_hand_side[:, None], upper=False)
        solution: Tensor = torch.linalg.solve_triangular(factor.mT, intermediate, upper=True)[:, 0]
        return solution @ jacobian if self._in_point_space else solution
