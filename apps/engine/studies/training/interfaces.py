"""What a search and a replication require of a task's trainers and evaluation sets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import JsonValue

from apps.engine.execution.study_context import StudyContext
from apps.engine.spec.plan import SamplingPlan
from apps.engine.studies.reports import RankingMetric
from apps.engine.studies.training.networks import NetworkCheckpoint


@dataclass(frozen=True)
class TrainedPlan:
    """A trainer returns a subclass that holds what its task's `compute_quantities` reads."""

    network: NetworkCheckpoint


class PlanTrainer(Protocol):
    """Trains plans with one setup and one seed."""

    async def train_plan(self, plan: SamplingPlan, stop: int | None = None) -> TrainedPlan:
        """Train to the end, or to `stop`, which is a step of `SearchSpace.halving_rungs`."""


class EvaluationSet(Protocol):
    async def score_network(self, context: StudyContext, network: NetworkCheckpoint) -> float:
        """Return the network's error by the task's ranking metric; infinity if it diverged."""


@dataclass(frozen=True)
class ValidationSets:
    """All that a search may evaluate on. It holds neither the reference nor the sets T and U."""

    measure: RankingMetric
    screening: EvaluationSet
    confirmation: EvaluationSet
    guard: EvaluationSet
    safety: EvaluationSet
    description: Mapping[str, JsonValue] = field(default_factory=dict)
    """What identifies sets that depend on the seed. It is sealed with the decision."""


@dataclass(frozen=True)
class EvaluationSets:
    """The sets that no decision reads. A search builds them only after its decision is sealed."""

    measure: RankingMetric
    final: EvaluationSet
    auxiliary: EvaluationSet | None = None
