"""A sampling plan: the rule or blend that sets the collocation points in each training stage."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from apps.engine.spec.base import InputValidationError, SpecTable
from apps.engine.spec.rules import KEEP_STEP, SAMPLING_RULES, list_rules_of_kind
from apps.engine.spec.validators import NOT_EMPTY, build_choice_validator, build_name_or_table_validator

DEFAULT_STAGE_COUNT = 3
MAX_STAGES = 12
BaseDistributionName = Literal["domain-informed", "uniform"]
PlanKind = Literal["fixed", "switch", "blend"]
_validate_rule_name = build_choice_validator(lambda: SAMPLING_RULES, "rule")
RuleName = Annotated[str, AfterValidator(_validate_rule_name)]
BlendWeight = Annotated[float, Field(gt=0, lt=1, strict=True)]


def _require_rule_pair(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError('A blend lists two rules, such as ["rad", "r3"].')
    return value


def _validate_blend_rules(rules: tuple[str, str]) -> tuple[str, str]:
    if rules[0] == rules[1]:
        raise ValueError(f'A blend takes two different rules, not "{rules[0]}" twice.')
    if diagnostics := [name for name in rules if SAMPLING_RULES[name].kind == "diagnostic"]:
        raise ValueError(f'"{diagnostics[0]}" chooses among the rules itself, and cannot be blended.')
    return rules


class RuleBlend(SpecTable):
    """A stage whose points come from two rules."""

    blend: Annotated[
        tuple[RuleName, RuleName], BeforeValidator(_require_rule_pair), AfterValidator(_validate_blend_rules)
    ]
    """The two rules."""
    weight: BlendWeight = 0.5
    """The fraction of the points that comes from the first rule."""

    @property
    def label(self) -> str:
        percentage = round(100 * self.weight, 4)
        return f"{percentage:g}% {self.blend[0]} + {100 - percentage:g}% {self.blend[1]}"


class MixtureStep(SpecTable):
    """A stage that takes the fraction `alpha` of its points from a static base, and the rest from a flow."""

    base: BaseDistributionName
    alpha: float = 1.0
    per_material: bool = False
    """Whether each material gets a network of its own (N-PINN)."""

    @property
    def label(self) -> str:
        if self.per_material:
            return f"N-PINN ({self.base} base)"
        if self.alpha == 1:
            return f"Static base ({self.base})"
        return f"Flow at alpha {self.alpha:g} ({self.base} base)"


PlanStep = str | RuleBlend
PlanSteps = tuple[PlanStep, ...]
# By default pydantic also tries the later members, and builds their error messages, which is slow.
SamplingPlan = tuple[Annotated[PlanStep | MixtureStep, Field(union_mode="left_to_right")], ...]
"""What a study trains, searches and compares."""


def build_fixed_plan(rule: str, stage_count: int = DEFAULT_STAGE_COUNT) -> PlanSteps:
    return (rule,) * stage_count


def _expand_plan_shorthand(value: Any) -> Any:
    """Expand a single rule name, bare or in a list, to that rule's fixed plan."""
    name = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    return build_fixed_plan(_validate_rule_name(name)) if isinstance(name, str) else value


def _validate_stage_order(plan: PlanSteps) -> PlanSteps:
    if plan[0] == KEEP_STEP:
        raise InputValidationError({"0": "The first stage has no points to keep. Start with a rule."})
    if isinstance(plan[0], RuleBlend):
        raise InputValidationError({"0": "A blend needs a trained network. Start with one of its rules."})
    for stage, step in enumerate(plan):
        if step in list_rules_of_kind("diagnostic") and any(later_step != step for later_step in plan[1:]):
            message = f'"{step}" chooses among the rules itself: it must run every stage after the first.'
            raise InputValidationError({str(stage): message})
    return plan


_validate_step_name = build_choice_validator(lambda: (*SAMPLING_RULES, KEEP_STEP), "rule")
_STEP_DESCRIPTION = 'a rule\'s name, "keep" or a blend'
_STEP_VALIDATOR = build_name_or_table_validator(_validate_step_name, RuleBlend, _STEP_DESCRIPTION)
Plan = Annotated[
    tuple[Annotated[PlanStep, _STEP_VALIDATOR], ...],
    Field(max_length=MAX_STAGES),
    NOT_EMPTY,
    BeforeValidator(_expand_plan_shorthand),
    AfterValidator(_validate_stage_order),
]
"""`PlanSteps` with validation. It serializes to the experiment file's format."""


def list_step_rules(step: PlanStep) -> tuple[str, ...]:
    return step.blend if isinstance(step, RuleBlend) else (step,)


def collect_plan_rules(plan: PlanSteps) -> set[str]:
    return {rule for step in plan for rule in list_step_rules(step)} - {KEEP_STEP}


def dump_plan(plan: SamplingPlan) -> list[Any]:
    """Serialize `plan` in the experiment file's format."""
    return [step if isinstance(step, str) else step.model_dump(mode="json") for step in plan]


def format_step_label(step: PlanStep | MixtureStep) -> str:
    return step if isinstance(step, str) else step.label


def format_plan_label(plan: SamplingPlan) -> str:
    """Return a label such as `uniform → 75% rad + 25% r3 → keep`."""
    if isinstance(plan[0], str) and len(set(plan)) == 1:
        return f"{plan[0]} throughout"
    return " → ".join(map(format_step_label, plan))
