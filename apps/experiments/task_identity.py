"""Identification of tasks by content, so that neither a task's name nor a file's name matters."""

import hashlib
import json
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import lru_cache

from pydantic import JsonValue

from apps.experiments import storage
from apps.experiments.models import Experiment, TaskIndexEntry


@dataclass(frozen=True)
class TaskIdentity:
    digest: str
    """Of the problem, with its uploaded data and the keys that say how to read them."""
    test_set_digest: str
    """Of the keys that select the final test set. `TaskReport.test_set` names the part of it in use."""


def identify_tasks(experiment: Experiment) -> dict[str, TaskIdentity]:
    """Return each task's identity, by its name in the results."""
    contents = experiment.spec.dump_task_contents(compute_upload_digests(experiment))
    return {
        name: TaskIdentity(_compute_json_digest(content.definition), _compute_json_digest(content.test_set))
        for name, content in contents.items()
    }


def index_tasks(experiment: Experiment) -> None:
    TaskIndexEntry.objects.bulk_create(build_index_entries(experiment), ignore_conflicts=True)


def build_index_entries(experiment: Experiment) -> list[TaskIndexEntry]:
    """Return an unsaved entry for each task of `experiment`, or none if an upload is missing."""
    upload_names = set(experiment.spec.upload_names)
    if upload_names and upload_names.intersection(experiment.find_missing_files()):
        return []
    return [
        TaskIndexEntry(experiment_id=experiment.pk, name=name, **asdict(identity))
        for name, identity in identify_tasks(experiment).items()
    ]


def compute_upload_digests(experiment: Experiment) -> dict[str, str]:
    """Return each upload's SHA-256 by name. A missing file gets a placeholder that equals no other."""
    digests = {}
    for name in experiment.spec.upload_names:
        try:
            path = storage.get_upload_path(experiment.pk, name)
            digests[name] = _compute_file_digest(path, experiment.created_at)
        except storage.StoredFileError:
            digests[name] = f"missing ({name} of no. {experiment.pk})"
    return digests


@lru_cache(maxsize=1024)
def _compute_file_digest(path: str, created_at: datetime) -> str:
    """Uploads are immutable. `created_at` keeps a reused experiment id from hitting the cache."""
    return hashlib.sha256(storage.read_file(path)).hexdigest()


def _compute_json_digest(value: JsonValue) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
