"""Operations on experiments, shared by the pages, the API and the command line."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.contrib.auth.models import AnonymousUser, User
from django.db import transaction
from django.db.models.functions import Now

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import dump_experiment
from apps.engine.studies.study import check_experiment
from apps.experiments import storage, worker_notifications
from apps.experiments.installation import check_storage_writable
from apps.experiments.models import ExecutionStatus, Experiment, LabelFacet, UnitTicket
from apps.experiments.progress import ConfirmationRequiredError, forecast_runtime, select_queue
from apps.experiments.task_identity import index_tasks


def submit_experiment(
    spec: ExperimentSpec,
    owner: User | None,
    uploads: Mapping[str, bytes] | None = None,
    cloned_from: Experiment | None = None,
    confirmed: bool = False,
) -> Experiment:
    """Queue `spec`, or raise `InputValidationError`. Missing `uploads` are taken from `cloned_from`."""
    inherited_uploads = cloned_from.read_available_uploads() if cloned_from else {}
    uploads = {**inherited_uploads, **(uploads or {})}
    experiment = create_experiment(spec, uploads, confirmed=confirmed, owner=owner, cloned_from=cloned_from)
    transaction.on_commit(lambda: worker_notifications.notify_workers(experiment.queue))
    return experiment


def create_experiment(
    spec: ExperimentSpec,
    uploads: Mapping[str, bytes],
    *,
    confirmed: bool = False,
    core_count: int | None = None,
    **columns: Any,
) -> Experiment:
    """Validate and store `spec`. If its forecast exceeds one day, `confirmed` must be true."""
    spec_data = dump_experiment(spec)
    if null_paths := list(_find_null_character_paths(spec_data)):  # PostgreSQL cannot store them.
        raise InputValidationError(dict.fromkeys(null_paths, "Text cannot hold a null character."))
    remarks = check_experiment(spec, uploads)
    forecast = forecast_runtime(spec, core_count)
    if forecast.needs_confirmation and not confirmed:
        raise ConfirmationRequiredError(forecast.seconds)
    check_storage_writable()
    with transaction.atomic():
        experiment = Experiment.objects.create(
            title=spec.name or _format_title(spec.kind, spec.task_descriptions),
            kind=spec.kind,
            recipe=spec.recipe,
            queue=select_queue(spec),
            work=forecast.core_seconds,
            estimated_seconds=forecast.seconds,
            remarks=remarks,
            keys=spec_data,
            **columns,
        )
        experiment.set_labels(LabelFacet.TASK, spec.task_names)
        experiment.set_labels(LabelFacet.MATERIAL, spec.material_names)
        for name in spec.upload_names:
            storage.write_file(storage.get_upload_path(experiment.pk, name), uploads[name])
        index_tasks(experiment)
    return experiment


def _find_null_character_paths(value: Any, *path: object) -> Iterator[str]:
    if isinstance(value, str) and "\0" in value:
        yield ".".join(map(str, path))
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find_null_character_paths(child, *path, key)


def _format_title(kind: str, tasks: list[str]) -> str:
    subject = " and ".join(tasks) if len(tasks) <= 2 else f"{len(tasks)} tasks"
    prefixes = {
        "train": "Training on",
        "search": "Plan search on",
        "compare": "Comparison on",
        "cfm": "Flow-matching sampling on",
        "reference": "Reference solution of",
    }
    return f"{prefixes[kind]} {subject}"[:200]


def build_renamed_spec(experiment: Experiment) -> ExperimentSpec:
    """Return the spec with the current title as its `name`. The stored spec is sealed and immutable."""
    spec = experiment.spec
    # A stored title may call an unnamed task "custom".
    default_titles = [_format_title(spec.kind, tasks) for tasks in (spec.task_descriptions, spec.task_names)]
    if experiment.title in ([spec.name] if spec.name else default_titles):
        return spec
    return spec.model_copy(update={"name": experiment.title})


def can_modify_experiment(user: User | AnonymousUser, experiment: Experiment) -> bool:
    """Any authenticated user may read an experiment. Only its owner and administrators may modify it."""
    return user.is_active and (user.is_superuser or experiment.owner_id == user.pk)


@transaction.atomic
def cancel_experiment(experiment: Experiment) -> bool:
    """Cancel `experiment`, and keep its finished units for a retry. Return False if it was not active."""
    updated_count = Experiment.objects.filter(pk=experiment.pk, status__in=ExecutionStatus.ACTIVE).update(
        status=ExecutionStatus.CANCELLED, finished_at=Now(), worker=None, seconds_left=None
    )
    UnitTicket.objects.filter(experiment=experiment).delete()
    experiment.refresh_from_db()
    return bool(updated_count)


def retry_experiment(experiment: Experiment) -> bool:
    """Requeue a failed or cancelled `experiment`. It resumes from its finished units."""
    check_storage_writable()
    updated_count = Experiment.objects.filter(pk=experiment.pk, status__in=ExecutionStatus.RETRYABLE).update(
        status=ExecutionStatus.QUEUED, failure="", finished_at=None, interruptions=0, command_line=False
    )
    experiment.refresh_from_db()
    transaction.on_commit(lambda: worker_notifications.notify_workers(experiment.queue))
    return bool(updated_count)
