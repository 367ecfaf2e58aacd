"""In-memory caches of completed experiments' records and models."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from django.shortcuts import get_object_or_404

from apps.engine.execution.records import ArrayRecord
from apps.engine.inference.predictor import Predictor, build_predictor
from apps.engine.spec.base import InputValidationError
from apps.engine.studies.reports import ModelReport
from apps.engine.studies.result import ExperimentResult
from apps.experiments.models import ExecutionStatus, Experiment


@dataclass(frozen=True)
class _CacheKey:
    experiment: Experiment
    created_at: datetime
    """Restoring a backup can assign a cached primary key to another experiment."""


def _build_cache_key(experiment: Experiment) -> _CacheKey:
    return _CacheKey(experiment, experiment.created_at)


@lru_cache(maxsize=48)
def _load_cached_record(key: _CacheKey, name: str) -> ArrayRecord:
    return key.experiment.outcome.read_record(name)


@lru_cache(maxsize=64)
def _load_cached_predictor(key: _CacheKey, name: str) -> Predictor:
    return build_predictor(_load_cached_record(key, name))


@lru_cache(maxsize=32)
def _load_cached_result(key: _CacheKey) -> ExperimentResult[Any]:
    return key.experiment.outcome.brief_result


@lru_cache(maxsize=8)
def _get_cached_experiment(key: _CacheKey) -> Experiment:
    return key.experiment


def get_completed_experiment_or_404(pk: int) -> Experiment:
    return get_object_or_404(Experiment, pk=pk, status=ExecutionStatus.DONE)


def load_experiment(pk: int) -> Experiment:
    """Return a shared instance, so that its spec and result are parsed once. Its columns may be stale."""
    return _get_cached_experiment(_build_cache_key(get_completed_experiment_or_404(pk)))


def load_result_record(experiment: Experiment, name: str) -> ArrayRecord:
    return _load_cached_record(_build_cache_key(experiment), name)


def load_result(experiment: Experiment) -> ExperimentResult[Any]:
    return _load_cached_result(_build_cache_key(experiment))


def get_models(experiment: Experiment) -> dict[str, ModelReport]:
    """Return the stored networks by file name. The first is the default."""
    if experiment.status != ExecutionStatus.DONE:
        return {}
    return {model.file: model for model in load_result(experiment).models}


def get_parametric_models(experiment: Experiment) -> dict[str, ModelReport]:
    """Return those of `get_models` that were trained over a parameter range."""
    models = get_models(experiment)
    if not models or all(axis.role != "parameter" for axis in load_result(experiment).task.axes):
        return {}
    return {file: model for file, model in models.items() if not model.has_fixed_parameters}


def load_predictor(experiment: Experiment, name: str | None = None) -> Predictor:
    if experiment.status != ExecutionStatus.DONE:
        message = f"Experiment {experiment.pk} is {experiment.status}, so it has no model."
        raise InputValidationError({"": message})
    models = get_models(experiment)
    if not models:
        raise InputValidationError({"": f"Experiment {experiment.pk} stored no trained model."})
    if name and name not in models:
        choices = "; ".join(f"{file} ({model.label})" for file, model in models.items())
        message = f'Experiment {experiment.pk} has no model "{name}". It has: {choices}.'
        raise InputValidationError({"model": message})
    return _load_cached_predictor(_build_cache_key(experiment), name or next(iter(models)))


def load_predictor_by_id(pk: int, name: str | None = None) -> Predictor:
    """For callers outside the web process, within `open_installation_read_only`."""
    experiment = Experiment.objects.filter(pk=pk).first()
    if experiment is None:
        raise InputValidationError({"": f"There is no experiment {pk}. Check the number, and PINNWEB_HOME."})
    return load_predictor(experiment, name)
