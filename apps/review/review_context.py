"""The template context of a decision's review page."""

import json
from dataclasses import dataclass
from math import inf
from typing import Any

import tomli_w
from django.core.paginator import Paginator

from apps.engine.studies.formatting import MEASURE_LABELS, flatten_settings
from apps.engine.studies.reports import FinalistScore, ScreeningRecord, SearchDecision
from apps.review.decision_outcomes import DecisionOutcome, load_decision_outcomes
from apps.review.models import DecisionEvent, FrozenDecision
from apps.review.review_status import ReviewStatus, compute_review_status, find_integrity_errors
from apps.review.task_history import TaskHistory, load_experiments_with_reads

MAX_RELATED_SEARCHES = 100
READS_PER_PAGE = 100


@dataclass(frozen=True)
class SearchLabels:
    candidate: str = "plan"
    baseline: str = "Standard PINN"
    screening_set: str = "the screening set"
    final_set: str = "the final test set (U)"


SEARCH_TERMS = {
    "plate": SearchLabels(
        "mixture", "Static base", "materials drawn from the ranges", "the final test set (the alloys)"
    )
}


@dataclass(frozen=True)
class RelatedSearch:
    decision: FrozenDecision
    outcome: DecisionOutcome | None
    status: ReviewStatus


def build_review_context(decision: FrozenDecision, page_number: str | None) -> dict[str, Any]:
    """`page_number` selects a page of the earlier reads."""
    history = TaskHistory(decision)
    other_ids = sorted(history.experiment_by_decision.keys() - {decision.pk}, reverse=True)
    listed = FrozenDecision.objects.filter(pk__in=other_ids[:MAX_RELATED_SEARCHES]).order_by("-pk")
    listed = listed.prefetch_related("experiment__outcome", "experiment__owner", "log")
    searches = _build_related_searches([decision, *listed])
    outcome = searches[0].outcome
    errors = sorted(
        search.outcome.error
        for search in searches
        if outcome
        and search.outcome
        and search.outcome.measure == outcome.measure
        and search.outcome.error is not None
    )
    final_error = outcome.error if outcome else None
    read_at = next(
        (entry.at for entry in decision.log.all() if entry.event == DecisionEvent.FINAL_SET_READ), None
    )
    earlier_reads = history.find_earlier_reads()
    reads_page = Paginator(earlier_reads.experiment_ids, READS_PER_PAGE).get_page(page_number)
    return {
        **_describe_selection(decision),
        "decision": decision,
        "experiment": decision.experiment,
        "review_status": searches[0].status,
        "outcome": outcome,
        "integrity_errors": find_integrity_errors(decision, outcome),
        "read_delay": (read_at - decision.frozen_at).total_seconds() if read_at else None,
        "earlier_reads": earlier_reads,
        "reads_page": reads_page,
        "readers": load_experiments_with_reads(reads_page.object_list),
        "searches": searches if listed else [],
        "unlisted_count": len(other_ids) - len(listed),
        "rank": errors.index(final_error) + 1 if final_error is not None and len(errors) > 1 else None,
        "ranked_count": len(errors),
        "undecided_count": history.count_undecided_searches(),
    }


def _describe_selection(decision: FrozenDecision) -> dict[str, Any]:
    """Return the context that comes from the frozen row alone."""
    selection = decision.parse_selection()
    if selection is None:
        return {"experiment_file": decision.keys_text}
    # The sealed JSON is shown as it is: validating it would add the present defaults.
    settings = json.loads(decision.text).get("settings", {})
    return {
        "selection": selection,
        "terms": SEARCH_TERMS.get(decision.spec.family, SearchLabels()),
        "measure_label": MEASURE_LABELS[selection.measure],
        "score_rows": _list_score_rows(selection),
        "has_confirmations": any(finalist.errors for finalist in selection.finalists),
        "has_composed_plans": any(record.kind != "fixed" for record in selection.plans),
        "settings": list(flatten_settings(settings)),
        "experiment_file": tomli_w.dumps(json.loads(decision.keys_text)),
    }


def _list_score_rows(selection: SearchDecision) -> list[tuple[ScreeningRecord, FinalistScore | None]]:
    """Return the finalists if they were confirmed, and otherwise every screened plan by rank."""
    records = {record.index: record for record in selection.plans}
    if any(finalist.errors for finalist in selection.finalists):
        return [(records[finalist.index], finalist) for finalist in selection.finalists]
    return [(record, None) for record in sorted(selection.plans, key=lambda record: record.rank or inf)]


def _build_related_searches(decisions: list[FrozenDecision]) -> list[RelatedSearch]:
    experiments = {decision.experiment_id: decision.experiment for decision in decisions}
    outcomes = {pk: load_decision_outcomes(experiment) for pk, experiment in experiments.items()}
    return [
        RelatedSearch(
            decision, outcomes[decision.experiment_id].get(decision.digest), compute_review_status(decision)
        )
        for decision in decisions
    ]
