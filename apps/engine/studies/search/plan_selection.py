"""The selection rules of a search: finalists, their scores and acceptance tests."""

from collections.abc import Sequence
from math import inf, isfinite
from statistics import fmean, stdev

from apps.engine.spec.plan import SamplingPlan
from apps.engine.studies.reports import (
    AcceptanceTest,
    FinalistScore,
    ScreeningRecord,
    convert_nonfinite_to_none,
)
from apps.engine.studies.statistics import compute_gain_percent


def select_composed_finalists(ranked: Sequence[ScreeningRecord], count: int) -> list[ScreeningRecord]:
    """Return the best `count` distinct plans, with a switch and a blend among them if both exist."""
    distinct = [record for record in ranked if record.same_as is None]
    finalists = distinct[:count]
    kinds = {record.kind for record in finalists}
    other_kind = [record for record in distinct if record.kind not in kinds]
    return [*finalists[:-1], other_kind[0]] if count > 1 and other_kind else finalists


def score_finalist(index: int, errors: Sequence[float]) -> FinalistScore:
    """The score is the mean of `errors` plus their sample standard deviation."""
    score = None
    if all(map(isfinite, errors)):
        score = fmean(errors) + (stdev(errors) if len(errors) > 1 else 0)
    return FinalistScore(index=index, errors=list(map(convert_nonfinite_to_none, errors)), score=score)


def select_best_plans(
    finalists: Sequence[FinalistScore], records: Sequence[ScreeningRecord], anchor_plan: SamplingPlan | None
) -> tuple[SamplingPlan | None, SamplingPlan | None]:
    """Return the best fixed and the best composed finalist that score no worse than `anchor_plan`."""
    scores = {
        finalist.index: finalist.score
        for finalist in finalists
        if finalist.score is not None and not finalist.dropped
    }
    anchor_scores = [score for index, score in scores.items() if records[index].plan == anchor_plan]
    eligible = [records[index] for index in scores if scores[index] <= min(anchor_scores, default=inf)]
    ranked = sorted(eligible, key=lambda record: scores[record.index])
    return (
        next((record.plan for record in ranked if record.kind == "fixed"), None),
        next((record.plan for record in ranked if record.kind != "fixed"), None),
    )


def evaluate_acceptance_test(
    incumbent: SamplingPlan,
    challenger: SamplingPlan,
    incumbent_error: float,
    challenger_error: float,
    threshold: float,
    is_shared: bool,
) -> AcceptanceTest:
    """A diverged network's error is infinite, so it loses to any finite error."""
    gain = compute_gain_percent(incumbent_error, challenger_error)
    is_better = challenger_error < incumbent_error if gain is None else gain >= threshold
    return AcceptanceTest(
        holder=incumbent,
        challenger=challenger,
        holder_error=convert_nonfinite_to_none(incumbent_error),
        challenger_error=convert_nonfinite_to_none(challenger_error),
        gain=gain,
        threshold=threshold,
        accepted=is_better and not is_shared,
        shared=is_shared,
    )
