"""The plans among which a search selects. A task gives its own: staged rules, or mixtures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from apps.engine.spec.plan import PlanSteps, SamplingPlan
from apps.engine.studies.reports import BaselineName, ScreeningRecord

FINAL_SEED_OFFSET = 1000003


@dataclass(frozen=True)
class SelectionConfig:
    """The defaults are the STCAS paper's. `SearchSettings` documents the fields."""

    guard_threshold: float = 5.0
    anchor_threshold: float = 5.0
    composed_finalists: int = 4
    confirmations: int = 4
    race: bool = False
    required_anchor: PlanSteps | None = None
    """A plan that is always a finalist. No plan with a worse confirmation score may be selected."""


@dataclass(frozen=True)
class ComposedPlans:
    shortlist: Sequence[str] = ()
    switches: Sequence[SamplingPlan] = ()
    blends: Sequence[SamplingPlan] = ()
    extra_seconds: float = 0.0
    """The change in the search's estimated cost, now that the shortlist is known."""


class SearchSpace(ABC):
    config: SelectionConfig
    baselines: dict[BaselineName, SamplingPlan]
    """The plans that the selection is replicated against. The first is the safety anchor."""
    screening_steps: int
    halving_rungs: dict[int, float]
    """In a race, the fraction of networks that continues, by step. Otherwise empty."""
    final_seed_offset = FINAL_SEED_OFFSET
    """Added to the run's seed for the networks of the acceptance tests and the final test."""
    repeats_fixed_plans = False
    """True for the cost-matched control, which spends a search's steps on repeating the fixed plans."""

    @property
    def anchor_plan(self) -> SamplingPlan:
        return next(iter(self.baselines.values()))

    @property
    def baseline_plan(self) -> SamplingPlan:
        """The plan that is reported beside the selection on the final test set."""
        return next(reversed(self.baselines.values()))

    @abstractmethod
    def list_fixed_plans(self) -> Sequence[SamplingPlan]: ...

    @abstractmethod
    def select_fixed_finalists(self, ranked: Sequence[ScreeningRecord]) -> list[ScreeningRecord]: ...

    @abstractmethod
    def describe_settings(self) -> dict[str, JsonValue]: ...

    def count_plans(self) -> int:
        return len(self.list_fixed_plans())

    def compose_plans(self, ranked: Sequence[ScreeningRecord]) -> ComposedPlans:
        """Return the plans to screen after the fixed plans, given their ranking."""
        return ComposedPlans()
