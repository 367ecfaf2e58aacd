"""Screening plans: training each once, or racing them, and ranking them on the screening set."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import ceil, inf

from apps.engine.execution.study_context import StudyContext
from apps.engine.spec.plan import PlanKind, SamplingPlan, format_plan_label
from apps.engine.studies.progress_tracking import RunTracker
from apps.engine.studies.reports import ScreeningRecord, convert_nonfinite_to_none
from apps.engine.studies.training.interfaces import EvaluationSet, PlanTrainer, TrainedPlan

MIDDLE_STAGE_RUNGS = ((0.5, 2 / 3), (1.0, 2 / 3))
LAST_STAGE_RUNGS = ((0.25, 1 / 3), (0.5, 1 / 2))
"""Each rung's position as a fraction of its stage, and the fraction of distinct networks that continues."""


def compute_halving_rungs(stage_ends: Sequence[int]) -> dict[int, float]:
    """Map steps to surviving fractions. The first stage has no rung, since plans barely differ in it."""
    rungs = {}
    for start, end in pairwise(stage_ends):
        for position, surviving_fraction in LAST_STAGE_RUNGS if end == stage_ends[-1] else MIDDLE_STAGE_RUNGS:
            step = start + int(position * (end - start))
            if start < step < stage_ends[-1]:
                rungs[step] = surviving_fraction
    return rungs


class PlanScreener:
    """The table of a search's plans, updated as they are evaluated."""

    def __init__(
        self, tracker: RunTracker, context: StudyContext, trainer: PlanTrainer, screening_set: EvaluationSet
    ) -> None:
        self.records: list[ScreeningRecord] = []
        self.trained_plans: dict[int, TrainedPlan] = {}
        self._tracker = tracker
        self._context = context
        self._trainer = trainer
        self._screening_set = screening_set

    def add_plans(self, kind: PlanKind, plans: Sequence[SamplingPlan]) -> list[ScreeningRecord]:
        start = len(self.records)
        self.records += [
            ScreeningRecord(index=index, plan=plan, label=format_plan_label(plan), kind=kind)
            for index, plan in enumerate(plans, start)
        ]
        self._publish_records()
        return self.records[start:]

    async def screen_plans(self, records: Sequence[ScreeningRecord]) -> None:
        async def screen_plan(record: ScreeningRecord) -> None:
            record.error = convert_nonfinite_to_none(await self._score_plan(record))
            record.status = "diverged" if record.error is None else "screened"
            self._publish_records()

        await asyncio.gather(*map(screen_plan, records))

    async def run_successive_halving(
        self, records: Sequence[ScreeningRecord], rungs: Mapping[int, float], min_survivors: int
    ) -> Sequence[ScreeningRecord]:
        """Return the records that pass every rung. At least `min_survivors` distinct networks do."""
        for step, surviving_fraction in rungs.items():
            scores = await asyncio.gather(*(self._score_plan(record, step) for record in records))
            scores_by_network = dict(zip(map(self._get_network_key, records), scores, strict=True))
            survivor_count = max(min_survivors, ceil(surviving_fraction * len(scores_by_network)))
            cutoff = max(sorted(scores_by_network.values())[:survivor_count], default=inf)
            for record, score in zip(records, scores, strict=True):
                if score == inf:
                    record.status = "diverged"
                elif score > cutoff:
                    record.status, record.error, record.dropped_at = "dropped", score, step
            records = [record for record in records if record.status == "waiting"]
            self._publish_records()
        return records

    def rank_plans(self, records: Sequence[ScreeningRecord]) -> list[ScreeningRecord]:
        """Return the records that were screened to the end without diverging, best first."""
        screened = [record for record in records if record.status == "screened"]
        return sorted(screened, key=lambda record: record.error or 0.0)

    def finalize_ranking(self) -> None:
        first_indices: dict[str | None, int] = {}
        for record in self.records:
            first_index = first_indices.setdefault(self._get_network_key(record), record.index)
            is_duplicate = first_index != record.index and record.status == "screened"
            record.same_as = first_index if is_duplicate else None
        for rank, record in enumerate(self.rank_plans(self.records), 1):
            record.rank = rank
        self._publish_records()

    def _publish_records(self) -> None:
        self._tracker.update_live_progress(plans=self.records)

    def _get_network_key(self, record: ScreeningRecord) -> str | None:
        return self.trained_plans[record.index].network.key

    async def _score_plan(self, record: ScreeningRecord, stop: int | None = None) -> float:
        trained = await self._trainer.train_plan(record.plan, stop)
        self.trained_plans[record.index] = trained
        return await self._screening_set.score_network(self._context, trained.network)
