"""The search space of STCAS: fixed, switched and blended plans over a bank of rules."""

from collections.abc import Sequence

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.spec.plan import PlanSteps, build_fixed_plan
from apps.engine.studies.equations import plan_family
from apps.engine.studies.equations.search_config import SearchConfig
from apps.engine.studies.equations.work_estimate import SecondsByWorkKey, estimate_search_work
from apps.engine.studies.reports import ScreeningRecord
from apps.engine.studies.search.screening import compute_halving_rungs
from apps.engine.studies.search_space import ComposedPlans, SearchSpace
from apps.engine.studies.training.training_tree import compute_stage_end_steps

MIN_SCREENING_STEPS = 12


class RuleSearchSpace(SearchSpace):
    config: SearchConfig

    def __init__(
        self, config: SearchConfig, setup: TrainingSetup, default_rule: str, repeats_fixed_plans: bool
    ) -> None:
        self.config = config
        self.setup = setup
        self.repeats_fixed_plans = repeats_fixed_plans
        self.default_plan = build_fixed_plan(default_rule, config.stages)
        self.standard_plan = build_fixed_plan("uniform", config.stages)
        self.baselines = {"standard": self.standard_plan}
        if setup.training.recipe != "paper":
            self.baselines = {"default": self.default_plan, **self.baselines}
        self.screening_setup = _reduce_step_counts(setup, config.screening_share)
        self.screening_steps = self.screening_setup.training.steps
        stage_ends = compute_stage_end_steps(self.screening_steps, config.stages)
        self.halving_rungs = compute_halving_rungs(stage_ends) if config.race else {}

    def list_fixed_plans(self) -> list[PlanSteps]:
        return plan_family.list_fixed_plans(self.config)

    def count_plans(self) -> int:
        return plan_family.count_plans(self.config).total

    def select_fixed_finalists(self, ranked: Sequence[ScreeningRecord]) -> list[ScreeningRecord]:
        count, anchor_plan = self.config.fixed_finalists, self.config.required_anchor
        return [*ranked[:count], *(record for record in ranked[count:] if record.plan == anchor_plan)]

    def compose_plans(self, ranked: Sequence[ScreeningRecord]) -> ComposedPlans:
        config = self.config
        rules = [config.bank[record.index] for record in ranked if record.index < len(config.bank)]
        shortlist = tuple(rule for rule in rules if rule in config.composable_rules)[: config.shortlist]
        extra_seconds = sum(self.estimate_work(shortlist).values()) - sum(self.estimate_work().values())
        switches, blends = plan_family.list_composed_plans(config, shortlist)
        return ComposedPlans(shortlist, switches, blends, extra_seconds)

    def estimate_work(self, shortlist: tuple[str, ...] | None = None) -> SecondsByWorkKey:
        if shortlist is None:
            shortlist = plan_family.estimate_shortlist(self.config)
        return estimate_search_work(
            self.config, self.setup, self.screening_setup, self.default_plan, shortlist
        )

    def describe_settings(self) -> dict[str, JsonValue]:
        return {
            **to_jsonable_python(self.config),
            "weights": [*plan_family.list_blend_weights(self.config)],
            "budget": self.count_plans(),
            "screening_steps": self.screening_steps,
        }


def _reduce_step_counts(setup: TrainingSetup, fraction: float) -> TrainingSetup:
    training = setup.training
    fraction = min(1.0, max(fraction, MIN_SCREENING_STEPS / training.steps))
    phases = tuple(
        phase.model_copy(update={"steps": max(1, round(phase.steps * fraction))}) for phase in training.phases
    )
    return setup.model_copy(update={"training": training.model_copy(update={"phases": phases})})
