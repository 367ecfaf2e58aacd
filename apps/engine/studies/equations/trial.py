"""One method on one equation, and the staged plans that its search screens."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

from apps.engine.formulation.accurate_recipe import select_default_plan
from apps.engine.formulation.recipes import build_training_setup
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.problems.parsing import parse_problem
from apps.engine.problems.problem import Problem
from apps.engine.sampling.forcing_contrast import compile_forcing_magnitude
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.method_variant import MethodVariant
from apps.engine.spec.plan import PlanSteps, build_fixed_plan
from apps.engine.spec.rules import get_method_title
from apps.engine.studies.equations.rule_space import RuleSearchSpace
from apps.engine.studies.equations.search_config import build_search_config
from apps.engine.studies.progress_tracking import CostCounter
from apps.engine.studies.task import Trial
from apps.engine.studies.training.interfaces import ValidationSets
from apps.engine.studies.training.measurement_sets import MeasurementSet
from apps.engine.studies.training.rule_probing import select_rule_by_signature
from apps.engine.studies.training.training_tree import PlanTrainingTree


@dataclass
class EquationTrial(Trial):
    task_name: str
    task: EquationTask
    variant: MethodVariant

    @property
    def method(self) -> str:
        return self.variant.label

    @property
    def title(self) -> str:
        """A label of the user's stays as typed, even if it is also a built-in method's name."""
        return get_method_title(self.method) if self.variant.method == self.method else self.method

    @cached_property
    def problem(self) -> Problem:
        return parse_problem(self.task)

    @cached_property
    def setup(self) -> TrainingSetup:
        assert self.variant.recipe is not None
        return build_training_setup(self.task, self.variant.recipe, self.variant.training)

    @cached_property
    def plan(self) -> PlanSteps:
        """A published method takes a rule's position in it."""
        match self.variant.method:
            case None:
                assert self.variant.plan is not None
                return self.variant.plan
            case "default":
                return self._default_plan
            case "standard":
                return build_fixed_plan("uniform")
            case "router":
                rule = select_rule_by_signature(compile_forcing_magnitude(self.problem))
                return build_fixed_plan(rule or "router")
            case method:
                return build_fixed_plan(method)

    @cached_property
    def search_space(self) -> RuleSearchSpace | None:
        if not self.variant.is_search:
            return None
        config = build_search_config(self.task, self.variant)
        repeats_fixed_plans = self.variant.method == "fixed-search"
        return RuleSearchSpace(config, self.setup, str(self._default_plan[0]), repeats_fixed_plans)

    @property
    def stage_count(self) -> int:
        return self.search_space.config.stages if self.search_space else len(self.plan)

    @property
    def reads_validation_sets(self) -> bool:
        return "lock-safe" in self.plan

    def create_trainer(
        self, context: CostCounter, seed: int, sets: ValidationSets | None, is_screening: bool = False
    ) -> PlanTrainingTree:
        setup, pauses = self.setup, []
        if is_screening and self.search_space:
            setup, pauses = self.search_space.screening_setup, list(self.search_space.halving_rungs)
        screening_set = cast(MeasurementSet, sets.screening) if sets else None
        return PlanTrainingTree(context, self.problem, setup, seed, self.stage_count, screening_set, pauses)

    @property
    def _default_plan(self) -> PlanSteps:
        if self.variant.recipe == "paper":
            return build_fixed_plan("uniform")
        return tuple(select_default_plan(self.problem))
