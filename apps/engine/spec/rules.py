"""The tables of sampling rules and comparison methods, and the metadata that validation and pages use."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from apps.engine.execution.registry_table import RegistryTable

RuleKind = Literal["staged", "diagnostic", "drawing"]
KEEP_STEP = "keep"
PAPER_STAGED_RULES = ("uniform", "rad", "r3", "schedule-a", "schedule-b", "schedule-b-sobol")
"""The rules that the diagnostics and the router probe."""
PAPER_RULE_BANK = (*PAPER_STAGED_RULES, "lock-safe", "type-guided")


@dataclass(frozen=True)
class MethodMetadata:
    title: str
    description: str
    is_search: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class SamplingRuleMetadata(MethodMetadata):
    """The base of the classes in `sampling.rule_types`, each of which sets `kind`."""

    kind: ClassVar[RuleKind] = "staged"


SAMPLING_RULES = RegistryTable[SamplingRuleMetadata]("sampling_rules")
COMPARISON_METHODS = RegistryTable[MethodMetadata]("comparison_methods")
"""A comparison also accepts any key of `SAMPLING_RULES`, which denotes that rule's fixed plan."""

STANDARD_METHOD = MethodMetadata("Standard PINN", "One set of uniformly random points throughout.")
ROUTER_METHOD = MethodMetadata(
    "Router (reconstruction)", "Picks a rule from the forcing's shape, or by short probes."
)
DEFAULT_METHOD = MethodMetadata("Default plan", "What the recipe trains when no plan is given.")
SEARCH_METHOD = MethodMetadata(
    "Plan search", "Screens, confirms and guards fixed, switched and blended plans.", is_search=True
)
FIXED_SEARCH_METHOD = MethodMetadata(
    "Fixed-plan search", "Spends a plan search's training steps on repeating the fixed plans.", is_search=True
)


def list_rules_of_kind(*kinds: RuleKind) -> tuple[str, ...]:
    return tuple(name for name, rule in SAMPLING_RULES.items() if rule.kind in kinds)


def find_method(name: str) -> MethodMetadata | None:
    return SAMPLING_RULES.get(name) or COMPARISON_METHODS.get(name)


def get_method_title(name: str) -> str:
    method = find_method(name)
    return method.title if method else name
