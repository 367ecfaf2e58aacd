"""Selecting a plan: screening, confirmation, the guard and the safety anchor (STCAS, Algorithm 1).

A search receives only `ValidationSets`, so it cannot read the auxiliary set T or the final test set U.
"""

import asyncio
from collections.abc import Sequence
from functools import cache, partial
from math import inf

from apps.engine.spec.plan import SamplingPlan
from apps.engine.studies.progress_tracking import CostCounter, RunTracker
from apps.engine.studies.reports import AcceptanceTest, FinalistScore, ScreeningRecord, SearchDecision
from apps.engine.studies.search.plan_selection import (
    evaluate_acceptance_test,
    score_finalist,
    select_best_plans,
    select_composed_finalists,
)
from apps.engine.studies.search.screening import PlanScreener
from apps.engine.studies.search_space import SearchSpace
from apps.engine.studies.task import Trial
from apps.engine.studies.training.interfaces import ValidationSets

CONFIRMATION_SEED_OFFSETS = (2000003, 3000003, 4000003, 5000003)
REPEAT_SEED_STRIDE = 10007


class PlanSearch:
    def __init__(
        self, trial: Trial, space: SearchSpace, seed: int, sets: ValidationSets, tracker: RunTracker
    ) -> None:
        self.trial = trial
        self.space = space
        self.seed = seed
        self.sets = sets
        self.tracker = tracker
        self.context = CostCounter(tracker)
        self.get_trainer = cache(partial(trial.create_trainer, self.context, sets=sets))
        self.final_seed = seed + space.final_seed_offset
        self.final_trainer = self.get_trainer(self.final_seed)
        screening_trainer = trial.create_trainer(self.context, seed, sets, is_screening=True)
        self.screener = PlanScreener(tracker, self.context, screening_trainer, sets.screening)

    async def select_plan(self) -> SearchDecision:
        config, anchor_plan = self.space.config, self.space.anchor_plan
        # The anchor is always needed, and training it now occupies a core while the first stages are few.
        (shortlist, finalists), _ = await asyncio.gather(
            self._find_finalists(), self.final_trainer.train_plan(anchor_plan)
        )
        records = self.screener.records
        best_fixed, best_composed = select_best_plans(finalists, records, config.required_anchor)
        candidate = best_fixed or best_composed or anchor_plan
        guard = None
        if best_fixed and best_composed:
            self.tracker.set_phase("Checking the best composed plan against the best fixed plan")
            guard = await self._run_acceptance_test(best_fixed, best_composed, is_guard=True)
            candidate = guard.winner
        self.tracker.set_phase("Checking the choice against the safety anchor")
        anchor = await self._run_acceptance_test(anchor_plan, candidate, is_guard=False)
        return SearchDecision(
            measure=self.sets.measure,
            plans=records,
            shortlist=list(shortlist),
            finalists=finalists,
            guard=guard,
            anchor=anchor,
            plan=anchor.winner,
            final_seed=self.final_seed,
        )

    async def _screen_fixed_plans(self) -> list[ScreeningRecord]:
        self.tracker.update_live_progress(measure=self.sets.measure, plans_total=self.space.count_plans())
        self.tracker.set_phase("Screening the fixed plans")
        records = self.screener.add_plans("fixed", self.space.list_fixed_plans())
        await self.screener.screen_plans(records)
        return self.screener.rank_plans(records)

    async def _find_finalists(self) -> tuple[Sequence[str], list[FinalistScore]]:
        ranked = await self._screen_fixed_plans()
        composed = self.space.compose_plans(ranked)
        records = self.screener.add_plans("switch", composed.switches)
        records += self.screener.add_plans("blend", composed.blends)
        self.tracker.add_expected_seconds(composed.extra_seconds)
        self.tracker.update_live_progress(
            shortlist=list(composed.shortlist), plans_total=len(self.screener.records)
        )
        self.tracker.set_phase("Screening the composed plans")
        fixed_finalists, composed_finalists = await asyncio.gather(
            self._confirm_finalists(self.space.select_fixed_finalists(ranked)),
            self._screen_and_confirm_plans(records),
        )
        return composed.shortlist, [*fixed_finalists, *composed_finalists]

    async def _screen_and_confirm_plans(self, records: list[ScreeningRecord]) -> list[FinalistScore]:
        finalist_count, rungs = self.space.config.composed_finalists, self.space.halving_rungs
        survivors = await self.screener.run_successive_halving(records, rungs, finalist_count)
        await self.screener.screen_plans(survivors)
        self.screener.finalize_ranking()
        self.tracker.set_phase("Confirming the finalists")
        ranked = self.screener.rank_plans(records)
        return await self._confirm_finalists(select_composed_finalists(ranked, finalist_count))

    async def _confirm_finalists(self, records: Sequence[ScreeningRecord]) -> list[FinalistScore]:
        """Retrain on new seeds. A race retrains each finalist once, and the best two once more."""
        config = self.space.config
        seeds = [self.seed + offset for offset in CONFIRMATION_SEED_OFFSETS[: config.confirmations]]
        if not seeds:
            return [FinalistScore(index=record.index, errors=[], score=record.error) for record in records]
        if not config.race or len(records) <= 2:
            return await self._retrain_plans(records, seeds[:2] if config.race else seeds)
        first_round = await self._retrain_plans(records, seeds[:1])
        ranked = sorted(first_round, key=lambda finalist: inf if finalist.score is None else finalist.score)
        survivor_indices = {finalist.index for finalist in ranked[:2]}
        survivor_indices |= {record.index for record in records if record.plan == self.space.anchor_plan}
        survivors = [record for record in records if record.index in survivor_indices]
        confirmed = {finalist.index: finalist for finalist in await self._retrain_plans(survivors, seeds[:2])}
        return [
            confirmed.get(finalist.index) or finalist.model_copy(update={"dropped": True})
            for finalist in first_round
        ]

    async def _retrain_plans(
        self, records: Sequence[ScreeningRecord], seeds: Sequence[int]
    ) -> list[FinalistScore]:
        async def score_plan(plan: SamplingPlan, seed: int) -> float:
            trained = await self.get_trainer(seed).train_plan(plan)
            return await self.sets.confirmation.score_network(self.context, trained.network)

        async def retrain_plan(record: ScreeningRecord) -> FinalistScore:
            errors = await asyncio.gather(*(score_plan(record.plan, seed) for seed in seeds))
            return score_finalist(record.index, errors)

        return await asyncio.gather(*map(retrain_plan, records))

    async def _run_acceptance_test(
        self, incumbent: SamplingPlan, challenger: SamplingPlan, is_guard: bool
    ) -> AcceptanceTest:
        config = self.space.config
        evaluation_set = self.sets.guard if is_guard else self.sets.safety
        threshold = config.guard_threshold if is_guard else config.anchor_threshold
        pair = await asyncio.gather(*map(self.final_trainer.train_plan, (incumbent, challenger)))
        errors = await asyncio.gather(
            *(evaluation_set.score_network(self.context, trained.network) for trained in pair)
        )
        is_shared = pair[0].network.key == pair[1].network.key
        return evaluate_acceptance_test(incumbent, challenger, errors[0], errors[1], threshold, is_shared)


class FixedPlanSearch(PlanSearch):
    """The cost-matched control: it spends a plan search's steps on repeating the fixed plans."""

    async def _find_finalists(self) -> tuple[Sequence[str], list[FinalistScore]]:
        matched_search = PlanSearch(self.trial, self.space, self.seed, self.sets, self.tracker)
        await matched_search.select_plan()
        self.tracker.update_live_progress(shortlist=[])
        ranked = await self._screen_fixed_plans()
        self.screener.finalize_ranking()
        self.tracker.set_phase("Repeating the fixed plans")
        # The baselines train concurrently and count towards `context.steps`, which must not depend on timing.
        await asyncio.gather(*map(self.final_trainer.train_plan, self.space.baselines.values()))
        step_budget = matched_search.context.steps - self.trial.setup.training.steps
        seeds: list[int] = []
        finalists: list[FinalistScore] = []
        # Add a round of repeats while at least half of it fits in the budget.
        while ranked and (not seeds or self.context.steps * (1 + 0.5 / (len(seeds) + 1)) <= step_budget):
            seeds.append(self.seed + REPEAT_SEED_STRIDE * (len(seeds) + 1))
            finalists = await self._retrain_plans(ranked, seeds)
        return [], finalists
