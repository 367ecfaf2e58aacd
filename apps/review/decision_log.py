"""The engine's `DecisionLog`, stored in the database."""

import hashlib
import json

from apps.engine.execution.records import JsonObject
from apps.engine.execution.work_units import WorkUnitError
from apps.experiments.models import Experiment
from apps.review.models import DecisionEvent, FrozenDecision


class DatabaseDecisionLog:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment

    def freeze_decision(self, name: str, decision: JsonObject, digest: str) -> JsonObject | None:
        """Store `decision` unless `name` has one, which is never replaced: its test set may have been read.

        If the stored digest is not `digest` and the environment has changed, return the stored decision
        for the study to continue from. If the environment has not changed, raise `WorkUnitError`.
        """
        frozen, _ = FrozenDecision.objects.get_or_create(
            experiment=self.experiment,
            name=name,
            defaults={
                "statement": self._compute_statement_digest(decision["task"]),
                "text": json.dumps(decision, sort_keys=True),
                "digest": digest,
                "keys_text": json.dumps(self.experiment.keys, sort_keys=True),
            },
        )
        if frozen.digest == digest:
            return None
        experiment = Experiment.objects.get(pk=self.experiment.pk)
        changes = _describe_environment_changes(experiment)
        if not changes:
            frozen.append_log_entry(DecisionEvent.CONTRADICTED, comment=f"Its hash was {digest}.")
            raise WorkUnitError(
                f"The resumed run did not repeat the decision that was frozen for {name}. "
                "A frozen decision is never replaced: clone the experiment to run it again."
            )
        if not frozen.has_valid_hmac:
            raise WorkUnitError(
                f"The run cannot continue from the decision frozen for {name}, which fails its keyed hash. "
                "Clone the experiment to run it again."
            )
        frozen.append_log_entry(DecisionEvent.RESUMED, comment=f"{changes}.")
        remark = (
            f"The run was resumed in another environment ({changes}), and finished from its frozen decision."
        )
        if remark not in experiment.remarks:
            experiment.remarks.append(remark)
            experiment.save(update_fields=["remarks"])
        frozen_decision: JsonObject = json.loads(frozen.text)
        return frozen_decision

    def record_final_set_read(self, name: str) -> None:
        FrozenDecision.objects.get(experiment=self.experiment, name=name).append_log_entry(
            DecisionEvent.FINAL_SET_READ
        )

    def _compute_statement_digest(self, task_name: str) -> str:
        statement = json.dumps(self.experiment.spec.dump_task_statement(task_name), sort_keys=True)
        return hashlib.sha256(statement.replace(" ", "").encode()).hexdigest()


def _describe_environment_changes(experiment: Experiment) -> str:
    """Describe the changes that can affect rounding. Return "" if a rerun must be bit-identical."""
    changes = [
        f"{component} {', then '.join(versions)}"
        for component, versions in experiment.environments.items()
        if len(versions) > 1
    ]
    # On a GPU, rounding also depends on which units share a batch, and a resumed run forms other batches.
    if experiment.device not in ("", "cpu"):
        changes.append(f"device {experiment.device}")
    return "; ".join(changes)
