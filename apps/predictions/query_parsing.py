"""The table of query classes, and the selection of a request's model."""

from collections.abc import Mapping

from django.http import Http404

from apps.experiments.models import Experiment
from apps.predictions import model_cache
from apps.predictions.equation_query import EquationPredictionQuery
from apps.predictions.plate_query import PlatePredictionQuery
from apps.predictions.query import PredictionQuery

QUERY_CLASSES: dict[str, type[PredictionQuery]] = {"plate": PlatePredictionQuery}
"""By task family. Any other family has `EquationPredictionQuery`."""


def parse_prediction_query(experiment: Experiment, settings: Mapping[str, str]) -> PredictionQuery:
    """If `settings["model"]` is missing or unknown, use the first parametric model."""
    models = model_cache.get_parametric_models(experiment)
    if not models:
        raise Http404(f"Experiment {experiment.pk} has no model that was trained over a range.")
    model_name = settings["model"] if settings.get("model") in models else next(iter(models))
    query_class = QUERY_CLASSES.get(experiment.spec.family, EquationPredictionQuery)
    return query_class(experiment, model_name, settings)
