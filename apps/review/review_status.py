"""The review status of a decision: its integrity, its last verdict, and the edits since that verdict."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from apps.engine.studies.search.sealing import compute_decision_digest
from apps.experiments.models import ExecutionStatus, Experiment
from apps.review.decision_outcomes import DecisionOutcome
from apps.review.models import VERDICT_EVENTS, DecisionEvent, Entry, FieldChange, FrozenDecision

STATE_INVALID_HMAC, STATE_PENDING = "broken", "waiting"
REVIEW_STATES = {
    STATE_INVALID_HMAC: ("Fails its hash", "bad"),
    DecisionEvent.REJECTED: (DecisionEvent.REJECTED.label, "bad"),
    DecisionEvent.RERUN: (DecisionEvent.RERUN.label, "warn"),
    STATE_PENDING: ("Awaiting review", ""),
    DecisionEvent.APPROVED: (DecisionEvent.APPROVED.label, "good"),
}
"""The label and the badge's CSS class of each state, in order of decreasing severity."""


@dataclass(frozen=True)
class ReviewStatus:
    state: str
    self_review: bool = False
    changes: tuple[FieldChange, ...] = ()
    """The fields that differ from their values at the last verdict."""

    @property
    def label(self) -> str:
        self_review = " (self-review)" if self.self_review else ""
        return REVIEW_STATES[self.state][0] + self_review + (", then edited" if self.changes else "")

    @property
    def badge_class(self) -> str:
        if self.state == DecisionEvent.APPROVED and (self.self_review or self.changes):
            return "warn"
        return REVIEW_STATES[self.state][1]


def find_last_verdict(decision: FrozenDecision) -> Entry | None:
    verdicts = [entry for entry in decision.log.all() if entry.event in VERDICT_EVENTS]
    return verdicts[-1] if verdicts else None


def compute_review_status(decision: FrozenDecision) -> ReviewStatus:
    if not (decision.has_valid_hmac and _has_valid_log_chain(decision)):
        return ReviewStatus(STATE_INVALID_HMAC)
    verdict = find_last_verdict(decision)
    if verdict is None:
        return ReviewStatus(STATE_PENDING)
    later_changes = [
        change for entry in decision.log.all() if entry.pk > verdict.pk for change in entry.changes
    ]
    return ReviewStatus(verdict.event, verdict.self_review, _merge_changes(later_changes))


def _merge_changes(changes: Iterable[FieldChange]) -> tuple[FieldChange, ...]:
    """Return each field's first old value with its last new value, unless they are equal."""
    merged: dict[str, FieldChange] = {}
    for change in changes:
        merged[change.field] = replace(merged.get(change.field, change), new=change.new)
    return tuple(change for change in merged.values() if change.old != change.new)


def compute_review_statuses(experiments: Iterable[Experiment]) -> dict[int, ReviewStatus]:
    """Return the most severe status by experiment id, for the `experiments` that froze a decision."""
    statuses = defaultdict(list)
    decisions = FrozenDecision.objects.filter(experiment__in=experiments).prefetch_related("log")
    for decision in decisions.iterator(chunk_size=200):
        statuses[decision.experiment_id].append(compute_review_status(decision))
    return {pk: _combine_statuses(statuses[pk]) for pk in statuses}


def _combine_statuses(statuses: list[ReviewStatus]) -> ReviewStatus:
    state = min((status.state for status in statuses), key=list(REVIEW_STATES).index)
    most_severe = [status for status in statuses if status.state == state]
    changes = _merge_changes(change for status in most_severe for change in status.changes)
    return ReviewStatus(state, any(status.self_review for status in most_severe), changes)


def find_integrity_errors(decision: FrozenDecision, outcome: DecisionOutcome | None) -> list[str]:
    """Return a message for each failed check of `decision`, its experiment and its log."""
    errors = []
    if not _has_valid_digest(decision):
        errors.append("The decision no longer matches its hash: it was changed after it was frozen.")
    elif not decision.has_valid_hmac:
        errors.append(
            "The row fails its keyed hash. It was changed after it was frozen, "
            "or this installation's secret key is not the one that sealed it."
        )
    elif not decision.experiment.deleted_at and json.loads(decision.keys_text) != decision.experiment.keys:
        errors.append("The experiment's settings were changed after this decision was frozen.")
    elif decision.experiment.status == ExecutionStatus.DONE and outcome is None:
        errors.append("The experiment's result does not contain this decision's hash.")
    if not _has_valid_log_chain(decision):
        errors.append("The log fails its keyed hash: an entry was changed, added or removed.")
    return errors


def _has_valid_digest(decision: FrozenDecision) -> bool:
    try:
        return compute_decision_digest(json.loads(decision.text)) == decision.digest
    except ValueError:
        return False


def _has_valid_log_chain(decision: FrozenDecision) -> bool:
    previous_seal = decision.seal
    for entry in decision.log.all():
        if entry.follows != previous_seal or not entry.has_valid_hmac:
            return False
        previous_seal = entry.seal
    return True
