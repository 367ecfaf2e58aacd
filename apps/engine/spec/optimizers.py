"""The table of optimizers, and the properties of each that validation and cost estimates use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from apps.engine.execution.registry_table import RegistryTable


@dataclass(frozen=True)
class StepWorkload:
    """The size of one training step."""

    gradient_seconds: float
    """The estimated time of one forward and backward pass."""
    point_count: int
    layer_shapes: Sequence[tuple[int, int]]
    """Each layer's numbers of inputs and outputs."""
    operations_per_second: float


class OptimizerMetadata:
    """The part of `compute.optimizers.base.BaseOptimizer` that lower layers use."""

    is_selectable: ClassVar[bool] = True
    """Whether `training.optimizer` accepts it."""
    supports_batching: ClassVar[bool] = False
    """Whether one instance can train several networks."""
    uses_line_search: ClassVar[bool] = False
    """If true, it ignores the learning rate, and its points change only at `reset_point_state`."""
    iterations_per_step: ClassVar[int] = 1
    evaluations_per_step: ClassVar[int] = 1
    """The mean number of gradient evaluations in a step."""
    overhead_seconds: ClassVar[float] = 0.4e-3
    """The time that it adds to each gradient evaluation."""

    @classmethod
    def estimate_step_seconds(cls, workload: StepWorkload) -> float:
        return (workload.gradient_seconds + cls.overhead_seconds) * cls.evaluations_per_step


OPTIMIZERS = RegistryTable[type[OptimizerMetadata]]("optimizers")


def list_selectable_optimizers() -> list[str]:
    return [name for name, optimizer in OPTIMIZERS.items() if optimizer.is_selectable]
