"""The interface between the training loop and the samplers that supply its points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from apps.engine.array_types import FloatArray
from apps.engine.execution.registry_table import RegistryTable
from apps.engine.execution.serialization import VersionedModel, parse_versioned_model
from apps.engine.execution.work_units import WorkUnitResult
from apps.engine.formulation.formulation import Formulation
from apps.engine.formulation.network_jobs import NetworkEvaluator
from apps.engine.spec.training import TrainingConfig


@dataclass(frozen=True)
class SamplingRequest:
    """The training loop's request for the points of its next steps."""

    evaluator: NetworkEvaluator
    formulation: Formulation
    training: TrainingConfig
    seed: int
    step: int
    point_counts: dict[str, int]
    """Points in one batch, by term."""
    batch_count: int
    """Steps cycle through this many batches until the next request."""
    previous_points: dict[str, FloatArray]
    """The last training batch, by term; empty at step 0."""
    load_dependency: Callable[[str], WorkUnitResult]


@dataclass(frozen=True)
class SampledPoints:
    points: dict[str, FloatArray]
    """`batch_count` consecutive batches by term. An omitted term gets the default points of its face."""
    weights: dict[str, FloatArray] = field(default_factory=dict)
    """Factors on each point's squared residual."""


class PointSampler(VersionedModel):
    def sample_points(self, request: SamplingRequest) -> SampledPoints:
        """Depends only on the fields and `request`, so that resumed and uninterrupted trainings agree."""
        raise NotImplementedError


SAMPLERS = RegistryTable[type[PointSampler]]("samplers")


def _parse_sampler(value: Any, info: ValidationInfo) -> Any:
    return parse_versioned_model(SAMPLERS, value, info.context) if isinstance(value, dict) else value


SamplerField = Annotated[SerializeAsAny[PointSampler], BeforeValidator(_parse_sampler)]
"""A field that holds any sampler in `SAMPLERS`."""
