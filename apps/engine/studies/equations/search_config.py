"""A search's settings for one task: the recipe's, with the user's overrides applied."""

from dataclasses import dataclass, replace

from apps.engine.formulation.accurate_recipe import select_default_plan
from apps.engine.problems.parsing import parse_problem
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.method_variant import MethodVariant
from apps.engine.spec.plan import build_fixed_plan
from apps.engine.spec.rules import PAPER_RULE_BANK, SAMPLING_RULES, list_rules_of_kind
from apps.engine.spec.search import PlanFamilyName
from apps.engine.studies.search_space import SelectionConfig

PAPER_BLEND_WEIGHTS = (0.50, 0.75, 0.85, 0.90, 0.95)


@dataclass(frozen=True)
class SearchConfig(SelectionConfig):
    bank: tuple[str, ...] = PAPER_RULE_BANK
    shortlist: int = 3
    weights: tuple[float, ...] | None = None
    """None selects the family's default."""
    stages: int = 3
    family: PlanFamilyName = "full"
    sobol_warm_up: bool = False
    fixed_finalists: int = 2
    screening_share: float = 1.0
    budget: int | None = None

    @property
    def composable_rules(self) -> tuple[str, ...]:
        return tuple(rule for rule in self.bank if SAMPLING_RULES[rule].kind != "diagnostic")


def is_planar_task(task: EquationTask) -> bool:
    """The diagnostics and the router require exactly two axes."""
    return len(parse_problem(task).axes) == 2


def build_search_config(task: EquationTask, variant: MethodVariant) -> SearchConfig:
    """Raise `InputValidationError` with paths that are relative to `variant`."""
    overrides = variant.search.model_dump(exclude_none=True)
    if variant.recipe == "paper":
        defaults = SearchConfig(family=task.paper.family, sobol_warm_up=task.paper.sobol_warm_up)
    else:
        default_rule = select_default_plan(parse_problem(task))[0]
        defaults = SearchConfig(
            bank=(*list_rules_of_kind("drawing"), *list_rules_of_kind("staged", "diagnostic")),
            budget=40,
            composed_finalists=2,
            confirmations=3,
            screening_share=0.3,
            required_anchor=build_fixed_plan(default_rule, variant.search.stages or SearchConfig.stages),
        )
    config = replace(defaults, **overrides)
    bank = config.bank if is_planar_task(task) else config.composable_rules
    if not bank:
        message = "The diagnostics need a task with two axes. Add another rule."
        raise InputValidationError({"search.bank": message})
    if variant.budget is not None and variant.budget < len(bank):
        if variant.search.bank or variant.recipe == "paper":
            message = f"Every rule's fixed plan is screened, so give at least {len(bank)}, or a smaller bank."
            raise InputValidationError({"budget": message})
        bank = bank[: variant.budget]
    return replace(config, bank=bank, budget=variant.budget or config.budget, race=bool(variant.race))
