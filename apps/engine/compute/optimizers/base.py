"""The interface between the training loop and an optimizer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from apps.engine.spec.optimizers import OptimizerMetadata

if TYPE_CHECKING:
    from torch import Tensor

    from apps.engine.compute.loss import BatchLoss


class BaseOptimizer(OptimizerMetadata):
    def __init__(self, loss: BatchLoss) -> None:
        self.loss = loss
        self.state: dict[str, Tensor] = {}
        """The tensors that a checkpoint stores. Each has a leading network axis and starts at zero."""
        self.evaluations = 0
        self.stop_reason: str | None = None
        """Set if the last step failed to lower the loss."""

    def reset_point_state(self) -> None:
        """Discard state that depends on the previous collocation points."""

    def update_weights(self, step: int, learning_rate: float) -> None:
        """Update `loss.weights` in place, and leave this step's residuals in `loss.residuals`.

        `step` counts from 0 in each phase.
        """
        raise NotImplementedError
