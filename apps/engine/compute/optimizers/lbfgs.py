"""PyTorch's L-BFGS with a strong Wolfe line search, restarted whenever the points change."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from apps.engine.compute.optimizers.base import BaseOptimizer

if TYPE_CHECKING:
    from torch import Tensor

    from apps.engine.compute.loss import BatchLoss

HISTORY_SIZE = 50


class LbfgsOptimizer(BaseOptimizer):
    """The L-BFGS algebra runs on the CPU: on a GPU each of its many small operations would synchronize."""

    uses_line_search = True
    iterations_per_step = 50
    evaluations_per_step = 55
    overhead_seconds = 0.6e-3

    def __init__(self, loss: BatchLoss) -> None:
        import torch

        super().__init__(loss)
        self._trial_weights = torch.zeros_like(loss.weights, device="cpu")
        self._gradient = self._trial_weights.grad = torch.zeros_like(self._trial_weights)
        self._gradient_runner = loss.create_graph_runner()
        # The default tolerances are absolute, and would terminate immediately on a small loss.
        self._lbfgs = torch.optim.LBFGS(
            [self._trial_weights],
            max_iter=self.iterations_per_step,
            history_size=HISTORY_SIZE,
            tolerance_grad=0,
            tolerance_change=1e-20,
            line_search_fn="strong_wolfe",
        )

    def reset_point_state(self) -> None:
        self._lbfgs.state.clear()
        self.stop_reason = None

    def update_weights(self, step: int, learning_rate: float) -> None:
        if self.stop_reason:
            return
        initial_weights = self._trial_weights.copy_(self.loss.weights).clone()
        initial_loss = self._compute_loss(initial_weights)
        self._best_loss, self._best_weights = initial_loss, initial_weights
        try:
            self._lbfgs.step(self._evaluate_trial_weights)
        except FloatingPointError:
            self._lbfgs.state.clear()
            self._trial_weights.copy_(self._best_weights)
        if not self._compute_loss(self._trial_weights) < initial_loss:
            self._compute_loss(initial_weights)
            self.stop_reason = "the line search found no lower loss on these points"

    def _compute_loss(self, weights: Tensor) -> float:
        self.loss.weights.copy_(weights)
        self.loss.forward()
        return float(self.loss.compute_loss_values())

    def _evaluate_trial_weights(self) -> float:
        self.evaluations += 1
        self.loss.weights.copy_(self._trial_weights)
        self._gradient_runner(self._compute_loss_and_gradient)
        value = float(self.loss.compute_loss_values())
        if not math.isfinite(value):
            raise FloatingPointError
        if value < self._best_loss:
            self._best_loss, self._best_weights = value, self._trial_weights.clone()
        self._gradient.copy_(self.loss.gradient)
        return value

    def _compute_loss_and_gradient(self) -> None:
        self.loss.forward()
        self.loss.backward()
