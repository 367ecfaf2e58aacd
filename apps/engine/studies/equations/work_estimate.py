"""The estimated work of training plans and of searching them, in seconds on one core."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.reference.measurement_sets import MEASUREMENT_SET_SIZE
from apps.engine.sampling.diagnostic_rules import PROBE_SEEDS, PROBE_STEPS, SCORING_POINT_COUNT
from apps.engine.sampling.rule_types import (
    find_equivalent_first_rule,
    find_proposal_function,
    find_seed_offset,
)
from apps.engine.spec.plan import PlanSteps, collect_plan_rules
from apps.engine.spec.rules import PAPER_STAGED_RULES
from apps.engine.studies.equations.plan_family import (
    count_plans,
    count_schedules,
    list_blend_templates,
    list_fixed_plans,
    list_switched_plans,
)
from apps.engine.studies.equations.search_config import SearchConfig
from apps.engine.studies.training.cost_model import estimate_evaluation_seconds, estimate_training_seconds
from apps.engine.studies.training.networks import NetworkCheckpoint
from apps.engine.studies.training.point_proposals import build_scaled_flow_unit
from apps.engine.studies.training.rule_probing import is_probing_rule

RACE_TRAINING_FRACTION = 0.3
"""The fraction of the composed plans' training that a race performs."""
RACE_MEAN_RERUN_COUNT = 1.7
type SecondsByWorkKey = dict[tuple[Hashable, ...], float]
"""Two runs of one task and seed have equal keys where they will request the same work units."""


def _collect_plan_prefixes(plans: Sequence[PlanSteps]) -> set[PlanSteps]:
    """Return the distinct prefixes of `plans`, with equivalent first rules merged."""
    equivalents = {rule: find_equivalent_first_rule(rule) for rule in {str(plan[0]) for plan in plans}}

    def normalize_prefix(prefix: PlanSteps) -> PlanSteps:
        first_rule, later_steps = str(prefix[0]), prefix[1:]
        is_repeated = first_rule in collect_plan_rules(later_steps)
        continues_stream = is_repeated and find_seed_offset(first_rule) is not None
        return (first_rule if continues_stream else equivalents[first_rule], *later_steps)

    return {normalize_prefix(plan[: index + 1]) for plan in plans for index in range(len(plan))}


def _list_rule_requests(prefixes: Iterable[PlanSteps]) -> set[tuple[PlanSteps, str]]:
    """Return each rule of a later stage, with the prefix whose network it reads."""
    later_prefixes = [prefix for prefix in prefixes if len(prefix) > 1]
    return {(prefix[:-1], rule) for prefix in later_prefixes for rule in collect_plan_rules(prefix[-1:])}


def estimate_scoring_seconds(setup: TrainingSetup, derivatives: bool = False) -> float:
    return estimate_evaluation_seconds(setup, MEASUREMENT_SET_SIZE, derivatives)


def _estimate_proposal_seconds(setup: TrainingSetup) -> float:
    return estimate_evaluation_seconds(setup, setup.training.pool + setup.training.points, derivatives=True)


def _estimate_flow_seconds(setup: TrainingSetup) -> float:
    return build_scaled_flow_unit(NetworkCheckpoint(setup, 0)).cost


def estimate_plan_tree_work(
    setup: TrainingSetup, seed_key: Hashable, plans: Sequence[PlanSteps]
) -> SecondsByWorkKey:
    """Estimate training `plans` as one tree and scoring each."""
    prefixes = _collect_plan_prefixes(plans)
    requests = _list_rule_requests(prefixes)
    tree = setup.training.model_dump_json(), len(plans[0]), seed_key
    training_seconds = estimate_training_seconds(setup)
    scoring_seconds = estimate_scoring_seconds(setup)
    proposal_seconds = _estimate_proposal_seconds(setup)
    stage_seconds = training_seconds / len(plans[0])
    work: SecondsByWorkKey = {(tree, "train", prefix): stage_seconds for prefix in prefixes}
    work |= {(tree, "score", plan): scoring_seconds for plan in plans}
    for prefix, rule in requests:
        if find_proposal_function(rule):
            work[tree, "propose", prefix, rule] = proposal_seconds
        elif rule == "flow":
            work[tree, "fit", prefix] = _estimate_flow_seconds(setup)
    if any(is_probing_rule(rule) for _, rule in requests):
        probe_seconds = proposal_seconds + training_seconds * min(PROBE_STEPS / setup.training.steps, 1)
        probe_seconds += estimate_evaluation_seconds(setup, SCORING_POINT_COUNT, derivatives=True)
        work[tree, "probe"] = len(PAPER_STAGED_RULES) * len(PROBE_SEEDS) * probe_seconds
    return work


@dataclass
class ComposedWorkload:
    """The expected numbers of distinct units that screening the composed plans adds to the fixed plans'."""

    plan_count: int = 0
    stage_count: float = 0.0
    proposal_count: float = 0.0
    flow_fit_count: float = 0.0
    sample_plans: tuple[PlanSteps, ...] = ()
    """Placeholders for the composed finalists."""


@lru_cache(maxsize=256)
def _count_composed_units(config: SearchConfig, shortlist: tuple[str, ...]) -> ComposedWorkload:
    """A budget selects plans evenly, so n of them have about min(n, all) distinct prefixes of each length."""
    counts = count_plans(config, shortlist)
    workload = ComposedWorkload(plan_count=counts.switched + counts.blended)
    fixed_prefixes = _collect_plan_prefixes(list_fixed_plans(config))
    schedule_counts = [count_schedules(config, length) for length in range(config.stages)]
    groups = [
        (list_blend_templates(config, shortlist), counts.blended, schedule_counts),
        (list_switched_plans(config, shortlist), counts.switched, [1] * config.stages),
    ]
    candidates: list[PlanSteps] = []
    for templates, plan_count, multiplicities in groups:
        candidates += templates[:plan_count]
        prefixes = _collect_plan_prefixes(templates) - fixed_prefixes
        for index in range(1, config.stages):
            level = [prefix for prefix in prefixes if len(prefix) == index + 1]
            if not level:
                continue
            copy_count = min(multiplicities[index], plan_count / len(level))
            parent_copy_count = min(multiplicities[index - 1], copy_count)
            rules = [rule for _, rule in _list_rule_requests(level)]
            workload.stage_count += copy_count * len(level)
            proposing_rules = [rule for rule in rules if find_proposal_function(rule)]
            workload.proposal_count += parent_copy_count * len(proposing_rules)
            workload.flow_fit_count += parent_copy_count * rules.count("flow")
    workload.sample_plans = tuple(candidates[: config.composed_finalists])
    return workload


def estimate_search_work(
    config: SearchConfig,
    setup: TrainingSetup,
    screening_setup: TrainingSetup,
    anchor_plan: PlanSteps,
    shortlist: tuple[str, ...],
) -> SecondsByWorkKey:
    """Estimate the work up to the decision, if the composed plans use the rules of `shortlist`."""
    fixed_plans, workload = list_fixed_plans(config), _count_composed_units(config, shortlist)
    work = estimate_plan_tree_work(screening_setup, "screening", fixed_plans)
    composed_seconds = (
        workload.stage_count * estimate_training_seconds(screening_setup) / config.stages
        + workload.plan_count * estimate_scoring_seconds(screening_setup)
        + workload.proposal_count * _estimate_proposal_seconds(screening_setup)
        + workload.flow_fit_count * _estimate_flow_seconds(screening_setup)
    )
    rerun_count: float = config.confirmations
    if config.race:
        composed_seconds *= RACE_TRAINING_FRACTION
        rerun_count = min(rerun_count, RACE_MEAN_RERUN_COUNT)
    # Budgets are nested, so searches that differ only in their budgets share the smaller one's units.
    family = (shortlist, config.family, config.sobol_warm_up, config.stages, config.weights)
    work[screening_setup.training, "composed", family] = composed_seconds
    fixed_finalists, composed_finalists = fixed_plans[: config.fixed_finalists], workload.sample_plans
    finalists = [*fixed_finalists, *composed_finalists]
    for rerun in range(ceil(rerun_count)):
        rerun_work = estimate_plan_tree_work(setup, ("confirming", rerun), finalists)
        work |= {key: min(rerun_count - rerun, 1) * seconds for key, seconds in rerun_work.items()}
    tested_plans = [anchor_plan, fixed_finalists[-1], *composed_finalists[-1:]]
    return work | estimate_plan_tree_work(setup, "final", tested_plans)
