"""The plans that a search screens: fixed, switched and blended."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, islice, product

import numpy as np

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.plan import PlanSteps, RuleBlend
from apps.engine.spec.rules import KEEP_STEP, SAMPLING_RULES
from apps.engine.studies.equations.search_config import PAPER_BLEND_WEIGHTS, SearchConfig

WARM_UP_RULE = "schedule-b-sobol"
"""As a plan's first entry, it gives the Sobol set that is scrambled with the plan's seed."""
SHORT_WEIGHT_SCHEDULES = ((0.25, 0.75), (0.5, 0.5), (0.75, 0.25), (0.75, 0.75))
SWITCH_PLAN_FRACTION = 32 / 132
"""Of a budget's composed plans, as in the paper's family."""
MAX_PLAN_COUNT = 5000


@dataclass(frozen=True)
class PlanCounts:
    fixed: int
    switched: int
    blended: int

    @property
    def total(self) -> int:
        return self.fixed + self.switched + self.blended


def list_fixed_plans(config: SearchConfig) -> list[PlanSteps]:
    """One plan for each rule of the bank, in order; then the anchor, if it is required and not among them."""
    later_stage_count = config.stages - 1
    plans: list[PlanSteps] = [
        (WARM_UP_RULE if config.sobol_warm_up else rule, *[rule] * later_stage_count) for rule in config.bank
    ]
    if config.required_anchor and config.required_anchor not in plans:
        plans.append(config.required_anchor)
    return plans


def estimate_shortlist(config: SearchConfig) -> tuple[str, ...]:
    """A typical shortlist, for estimates made before screening. Its length is exact."""
    rules = config.composable_rules
    likely_rules = rules if SAMPLING_RULES[config.bank[0]].kind == "drawing" else (*rules[1::2], *rules[::2])
    return likely_rules[: config.shortlist]


@lru_cache(maxsize=256)
def count_plans(config: SearchConfig, shortlist: tuple[str, ...] | None = None) -> PlanCounts:
    """Count the plans within the budget without enumerating the blends, of which there can be 288,000."""
    shortlist = estimate_shortlist(config) if shortlist is None else shortlist
    fixed_count = len(list_fixed_plans(config))
    switch_count = len(list_switched_plans(config, shortlist))
    blend_count = len(_list_blend_prefixes(config, shortlist)) * count_schedules(config, config.stages - 1)
    if config.budget is None:
        counts = PlanCounts(fixed_count, switch_count, blend_count)
        if counts.total > MAX_PLAN_COUNT:
            message = (
                f"These settings make {counts.total:,} plans. Give a budget of at most {MAX_PLAN_COUNT:,}."
            )
            raise InputValidationError({"budget": message})
        return counts
    remaining = max(config.budget - fixed_count, 0)
    blend_count = min(blend_count, remaining - min(switch_count, round(remaining * SWITCH_PLAN_FRACTION)))
    return PlanCounts(fixed_count, min(switch_count, remaining - blend_count), blend_count)


def list_composed_plans(
    config: SearchConfig, shortlist: Sequence[str]
) -> tuple[list[PlanSteps], list[PlanSteps]]:
    """The switches and the blends, within the budget."""
    counts = count_plans(config, tuple(shortlist))
    switches = list_switched_plans(config, shortlist)
    starts, schedules = _list_blend_prefixes(config, shortlist), _list_schedules(config)
    blends = [(start, pair, weights) for start, pair in starts for weights in schedules]
    features = [(start, pair, *weights) for start, pair, weights in blends]
    return (
        [switches[index] for index in select_diverse_indices(switches, counts.switched)],
        [_build_blended_plan(*blends[index]) for index in select_diverse_indices(features, counts.blended)],
    )


def select_diverse_indices(plans: Sequence[Sequence[Hashable]], count: int) -> list[int]:
    """Indices of plans that are spread evenly over each choice; a larger count holds every smaller one.

    Each next plan has the least in common with those chosen. A fixed stride through the list would
    instead pick the same last rule every time.
    """
    if count in (0, len(plans)):
        return list(range(count))
    codes: dict[Hashable, int] = {}
    encoded_plans = [[codes.setdefault(entry, len(codes)) for entry in plan] for plan in plans]
    choices = np.ascontiguousarray(np.array(encoded_plans, np.int16).T)
    similarities = 1e9 * (choices == choices[0]).all(axis=0)  # a switch that never switches comes last
    for _ in range(count):
        selected_index = similarities.argmin()
        similarities += (choices == choices[:, [selected_index]]).sum(axis=0, dtype=np.int8) ** 2
        similarities[selected_index] = np.inf
    return np.flatnonzero(np.isinf(similarities)).tolist()


def _list_initial_rules(config: SearchConfig, rules: Sequence[str]) -> Sequence[str]:
    return [WARM_UP_RULE] if config.sobol_warm_up else rules


def list_switched_plans(config: SearchConfig, shortlist: Sequence[str]) -> list[PlanSteps]:
    """Every switched plan, whatever the budget."""
    later_stage_count = config.stages - 1
    if config.family == "short":
        sequences = [rules for rules in product(shortlist, repeat=later_stage_count) if len(set(rules)) > 1]
        return [(*_list_initial_rules(config, rules[:1]), *rules) for rules in sequences]
    # Keeping a drawing rule's last batch only stops the drawing that got the rule shortlisted.
    has_drawing_rule = any(SAMPLING_RULES[rule].kind == "drawing" for rule in config.bank)
    later_steps = shortlist if has_drawing_rule else [*shortlist, KEEP_STEP]
    sequences = list(product(later_steps, repeat=later_stage_count))
    return [(first, *steps) for first in _list_initial_rules(config, shortlist[:2]) for steps in sequences]


def list_blend_templates(config: SearchConfig, shortlist: Sequence[str]) -> list[PlanSteps]:
    """One plan for each group of blended plans that differ only in their schedules of weights."""
    starts, weights = _list_blend_prefixes(config, shortlist), [0.5] * (config.stages - 1)
    return [_build_blended_plan(start, pair, weights) for start, pair in starts]


def _list_blend_prefixes(config: SearchConfig, shortlist: Sequence[str]) -> list[tuple[str, tuple[str, str]]]:
    """Each first-stage rule, with the pair of rules that is blended after it."""
    is_short = config.family == "short"
    pairs = islice(combinations(shortlist, 2), None if is_short else max(len(shortlist) - 1, 0))
    return [
        (start, pair)
        for pair in pairs
        for start in _list_initial_rules(config, pair[:1] if is_short else pair)
    ]


def _uses_short_schedules(config: SearchConfig) -> bool:
    return config.family == "short" and config.weights is None


def _list_schedules(config: SearchConfig) -> list[tuple[float, ...]]:
    later_stage_count = config.stages - 1
    if _uses_short_schedules(config):
        schedules = [(first, *[later] * (later_stage_count - 1)) for first, later in SHORT_WEIGHT_SCHEDULES]
        return list(dict.fromkeys(schedules))
    return list(product(list_blend_weights(config), repeat=later_stage_count))


def list_blend_weights(config: SearchConfig) -> Sequence[float]:
    if _uses_short_schedules(config):
        return sorted({weight for schedule in SHORT_WEIGHT_SCHEDULES for weight in schedule})
    return config.weights or PAPER_BLEND_WEIGHTS


def count_schedules(config: SearchConfig, length: int) -> int:
    """Count the distinct prefixes of `length` weights among the schedules."""
    if _uses_short_schedules(config):
        return len({schedule[:length] for schedule in _list_schedules(config)})
    return int(len(list_blend_weights(config)) ** length)


def _build_blended_plan(start: str, pair: Sequence[str], weights: Sequence[float]) -> PlanSteps:
    return (start, *(_build_blend(*pair, weight) for weight in weights))


@lru_cache(maxsize=1024)
def _build_blend(first: str, second: str, weight: float) -> RuleBlend:
    """Validating a blend is slow, and a family has few distinct ones."""
    return RuleBlend(blend=(first, second), weight=weight)
