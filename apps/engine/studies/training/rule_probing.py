"""The diagnostics and the router: selecting a rule by short trainings of a network's copies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from apps.engine.execution.concurrency import run_concurrently
from apps.engine.execution.study_context import StudyContext
from apps.engine.geometry.quasirandom import generate_sobol_points
from apps.engine.sampling import diagnostic_rules, score_signatures
from apps.engine.sampling.diagnostic_rules import (
    PROBE_SEEDS,
    PROBE_STEPS,
    SCORING_POINT_COUNT,
    ProbeStatistics,
    RuleSelection,
)
from apps.engine.sampling.forcing_contrast import compute_finite_magnitudes, compute_forcing_contrast
from apps.engine.sampling.plan_sampler import PlanSampler
from apps.engine.sampling.point_selection import select_top_indices
from apps.engine.sampling.sampling_context import ScalarFieldFunction
from apps.engine.sampling.score_signatures import ScoreSignature, compute_score_signature
from apps.engine.sampling.staged_rules import derive_sobol_pool_seed
from apps.engine.spec.rules import PAPER_STAGED_RULES, list_rules_of_kind
from apps.engine.studies.training.measurement_sets import MeasurementSet, evaluate_loss_components
from apps.engine.studies.training.networks import (
    NetworkCheckpoint,
    SamplerConfig,
    evaluate_network_residual,
    train_network,
)
from apps.engine.studies.training.point_proposals import advance_sampler

SOURCE_GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 64)] * 2), axis=-1).reshape(-1, 2)
SCORING_SEED_OFFSET = 71


def is_probing_rule(rule: str) -> bool:
    """Return whether `rule` selects another rule by probing, which requires a task with two axes."""
    return rule == "router" or rule in list_rules_of_kind("diagnostic")


def compute_source_signature(forcing: ScalarFieldFunction) -> ScoreSignature | None:
    """Return None if `forcing` is constant."""
    magnitudes = forcing(SOURCE_GRID)
    return compute_score_signature(SOURCE_GRID, magnitudes) if np.ptp(magnitudes) else None


def select_rule_by_signature(forcing: ScalarFieldFunction) -> str | None:
    """Return the rule on which the tables G6 and G7 agree, or None if the router must probe."""
    signature = compute_source_signature(forcing)
    if signature is None:
        return None
    rule = score_signatures.select_rule_by_g6(signature)
    return rule if rule == score_signatures.select_rule_by_g7(signature) else None


@dataclass(frozen=True)
class RuleProber:
    context: StudyContext
    forcing: ScalarFieldFunction
    screening_set: MeasurementSet | None
    """Required only by the lock-safe diagnostic."""

    async def run_diagnostic(
        self, name: str, network: NetworkCheckpoint, sampler: PlanSampler
    ) -> RuleSelection:
        """Return the selection of the diagnostic `name` after the first stage."""
        pool = generate_sobol_points(sampler.pool_size, 2, derive_sobol_pool_seed(sampler.seed, 1))
        residual = await evaluate_network_residual(self.context, network, pool)
        residual_signature = compute_score_signature(pool, compute_finite_magnitudes(residual))
        if source_signature := compute_source_signature(self.forcing):
            contrast = compute_forcing_contrast(pool, self.forcing(pool))
            contrast_signature = compute_score_signature(pool, contrast)
        else:
            source_signature, contrast_signature = residual_signature, None
        votes = score_signatures.count_rule_votes(source_signature, residual_signature, contrast_signature)
        if name == "lock-safe":
            probes = await self._probe_rules(PAPER_STAGED_RULES, PROBE_SEEDS, network, sampler)
            return diagnostic_rules.select_lock_safe_rule(probes, votes)
        prior, shortlist = score_signatures.classify_source_term(source_signature)
        rules = [rule for rule in PAPER_STAGED_RULES if rule in shortlist]
        probes = await self._probe_rules(rules, PROBE_SEEDS, network, sampler)
        return diagnostic_rules.select_type_guided_rule(probes, votes, prior)

    async def revalidate_selection(
        self, selection: RuleSelection, first_stage_network: NetworkCheckpoint, network: NetworkCheckpoint
    ) -> RuleSelection:
        """Switch to `selection.fallback` if `network` has degraded since `first_stage_network`."""
        if selection.rule == selection.fallback:
            return selection
        is_acceptable = await self._score_network_state(network) <= selection.score_limit
        if is_acceptable and selection.monitors_error:
            subset = self._select_high_forcing_subset()
            scores = [subset.score_network(self.context, state) for state in (first_stage_network, network)]
            initial_error, error = await run_concurrently(scores)
            is_acceptable = error <= 1.08 * initial_error
        return selection if is_acceptable else replace(selection, rule=selection.fallback)

    async def select_greedy_rule(self, network: NetworkCheckpoint, sampler: PlanSampler) -> str:
        """Return the router's selection: the rule with the lowest state score after one probe."""
        probes = await self._probe_rules(PAPER_STAGED_RULES, PROBE_SEEDS[:1], network, sampler)
        return min(probes, key=lambda rule: probes[rule].mean)

    def _select_high_forcing_subset(self) -> MeasurementSet:
        """Return the 15% of `screening_set` with the largest forcing, or all of it if that is constant."""
        assert self.screening_set is not None
        magnitudes = self.forcing(self.screening_set.points)
        count = ceil(0.15 * len(magnitudes)) if np.ptp(magnitudes) else len(magnitudes)
        return self.screening_set.select_subset(select_top_indices(magnitudes, count))

    async def _probe_rules(
        self, rules: Sequence[str], offsets: Sequence[int], network: NetworkCheckpoint, sampler: PlanSampler
    ) -> dict[str, ProbeStatistics]:
        """Train `network` for `PROBE_STEPS` with each of `rules`, once for each seed offset in `offsets`."""
        stop = min(network.step + PROBE_STEPS, network.setup.training.steps)

        async def run_probe(rule: str, seed: int) -> float:
            next_sampler = await advance_sampler(self.context, network, replace(sampler, seed=seed), rule)
            config = SamplerConfig.from_fixed_points(next_sampler.current_points)
            return await self._score_network_state(await train_network(self.context, network, config, stop))

        scores = await run_concurrently(
            run_concurrently([run_probe(rule, sampler.seed + offset) for offset in offsets]) for rule in rules
        )
        return dict(zip(rules, map(ProbeStatistics.from_scores, scores), strict=True))

    async def _score_network_state(self, network: NetworkCheckpoint) -> float:
        points = np.random.default_rng(network.seed + SCORING_SEED_OFFSET).random((SCORING_POINT_COUNT, 2))
        residual, condition_loss = await evaluate_loss_components(self.context, network, points)
        return diagnostic_rules.compute_state_score(residual, self.forcing(points), condition_loss)
