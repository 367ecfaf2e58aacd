"""Reference checks: queued `reference` experiments at the settings of a what-if page."""

from django.contrib.auth.models import User
from django.db import transaction

from apps import __version__
from apps.engine.execution.records import JsonObject
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.search.sealing import compute_decision_digest
from apps.experiments import service
from apps.experiments.models import ExecutionStatus, Experiment
from apps.materials.models import ReferenceCheck


def compute_check_digest(spec_data: JsonObject) -> str:
    """The digest includes the version, because another version may parse the same formulas differently."""
    return compute_decision_digest({"version": __version__, "keys": spec_data})


def find_reference_check(spec_data: JsonObject) -> Experiment | None:
    """Return the check for `spec_data`, regardless of its owner."""
    checks = ReferenceCheck.objects.filter(digest=compute_check_digest(spec_data))
    return Experiment.objects.filter(pk__in=checks.values("experiment")).first()


@transaction.atomic
def submit_reference_check(spec_data: JsonObject, user: User, source: Experiment) -> None:
    """Queue an archived experiment for `spec_data`, unless one is active or done."""
    check = find_reference_check(spec_data)
    if check and check.status not in (ExecutionStatus.FAILED, ExecutionStatus.CANCELLED):
        return
    spec = validate_experiment({**spec_data, "name": f"What-if check of no. {source.pk}"})
    check = service.submit_experiment(spec, user)
    check.archived = True
    check.save(update_fields=["archived"])
    ReferenceCheck.objects.update_or_create(
        digest=compute_check_digest(spec_data), defaults={"experiment": check}
    )
