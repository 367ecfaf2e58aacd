"""Sealing a decision before the final test set is read."""

import hashlib
import json

from apps.engine.execution.records import JsonObject
from apps.engine.execution.study_context import StudyContext


def compute_decision_digest(decision: JsonObject) -> str:
    """Return the SHA-256 of `decision` as canonical JSON: sorted keys, no spaces and no NaN."""
    text = json.dumps(decision, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def seal_decision(context: StudyContext, name: str, decision: JsonObject) -> JsonObject:
    """Freeze `decision` under `name`. The final test set may be read once this has returned.

    Return the frozen decision, which after an upgrade can be one that an earlier attempt froze.
    """
    if context.decision_log:
        digest = compute_decision_digest(decision)
        decision = context.decision_log.freeze_decision(name, decision, digest) or decision
        context.decision_log.record_final_set_read(name)
    return decision
