"""Stored models for scripts and notebooks."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from apps.engine.inference.predictor import Predictor


def load_model(source: int | str | os.PathLike[str], model: str | None = None) -> "Predictor":
    """Load a model. `source` is an experiment id in `PINNWEB_HOME`, or the path of a safetensors file.

    `model` names one of an experiment's models; by default the first is taken.
    """
    if isinstance(source, str | os.PathLike):
        from apps.engine.inference.predictor import read_predictor

        return read_predictor(Path(source))
    # A notebook runs an event loop, from whose thread Django refuses to query.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(_load_model_from_database, source, model).result()


def _load_model_from_database(experiment_id: int, model: str | None) -> "Predictor":
    import django
    from django.db import connections

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "pinnweb.settings")
    django.setup()
    from apps.experiments.installation import open_installation_read_only
    from apps.predictions.model_cache import load_predictor_by_id

    try:
        with open_installation_read_only():
            return load_predictor_by_id(experiment_id, model)
    finally:
        connections.close_all()
