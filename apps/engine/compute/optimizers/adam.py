"""Adam (Kingma and Ba, 2015) on a flat batch of networks, with PyTorch's defaults."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from apps.engine.compute.optimizers.base import BaseOptimizer

if TYPE_CHECKING:
    from torch import Tensor

    from apps.engine.compute.loss import BatchLoss


class AdamOptimizer(BaseOptimizer):
    supports_batching = True
    betas = (0.9, 0.999)
    epsilon = 1e-8

    def __init__(self, loss: BatchLoss) -> None:
        import torch

        super().__init__(loss)
        self.state = {name: torch.zeros_like(loss.weights) for name in ("mean", "square")}
        self._direction = torch.zeros_like(loss.weights)
        # These change from step to step, so a captured graph must read them from tensors.
        self._step_size, self._scaled_epsilon = loss.weights.new_zeros(()), loss.weights.new_ones(())
        self._step_runner = loss.create_graph_runner()

    def update_weights(self, step: int, learning_rate: float) -> None:
        mean_correction, square_correction = (1 - beta ** (step + 1) for beta in self.betas)
        self._step_size.fill_(-learning_rate * math.sqrt(square_correction) / mean_correction)
        self._scaled_epsilon.fill_(self.epsilon * math.sqrt(square_correction))
        self._step_runner(self._apply_gradient_step)
        self.evaluations += 1

    def _apply_gradient_step(self) -> None:
        self.loss.forward()
        self.loss.backward()
        self.state["mean"].lerp_(self.loss.gradient, 1 - self.betas[0])
        self._compute_direction()
        self.loss.weights.addcmul_(self._direction, self._step_size)

    def _compute_direction(self) -> None:
        self._normalize_momentum(self.state["mean"], self.loss.gradient, self._direction)

    def _normalize_momentum(self, mean: Tensor, gradient: Tensor, out: Tensor) -> None:
        import torch

        square, beta = self.state["square"], self.betas[1]
        square.mul_(beta).addcmul_(gradient, gradient, value=1 - beta)
        torch.div(mean, torch.sqrt(square, out=out).add_(self._scaled_epsilon), out=out)
