"""The what-if page of a parametric model."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from apps.engine.spec.base import InputValidationError
from apps.experiments.progress import get_experiment_progress
from apps.figures.plotly_builders import PlotlyJson, build_figure
from apps.materials.formatting import convert_integral_floats
from apps.predictions import downloads, model_cache, reference_checks
from apps.predictions.code_samples import build_code_samples
from apps.predictions.query import PredictionQuery
from apps.predictions.query_parsing import parse_prediction_query

FIGURE_BUILDERS: dict[str, Callable[[PredictionQuery], PlotlyJson | None]] = {
    "fields": lambda query: query.build_field_figure(),
    "history": lambda query: query.build_history_figure(),
    "difference": lambda query: query.build_deviation_figure(),
}
INPUT_ERROR_TEMPLATE = "predictions/what_if.html#input_error"


def load_query(pk: int, settings: Mapping[str, str]) -> PredictionQuery:
    return parse_prediction_query(model_cache.get_completed_experiment_or_404(pk), settings)


def build_page_context(request: HttpRequest, pk: int) -> dict[str, Any]:
    """The controls are rendered with their defaults. The page's script restores the settings in the URL."""
    query = load_query(pk, {"model": request.GET.get("model", "")})
    models = model_cache.get_parametric_models(query.experiment)
    context = {"experiment": query.experiment, "models": models, "query": query}
    return context | query.build_controls_context()


@require_safe
def show_what_if_page(request: HttpRequest, pk: int) -> HttpResponse:
    context = build_page_context(request, pk)
    return render(request, context["query"].template_name, context)


@require_safe
def render_code_samples(request: HttpRequest, pk: int) -> HttpResponse:
    """Render the calls that predict at the settings in the query string."""
    try:
        query = load_query(pk, request.GET.dict())
    except InputValidationError as error:
        return render(request, INPUT_ERROR_TEMPLATE, {"error": error})
    inputs = convert_integral_floats({name: float(f"{value:.10g}") for name, value in query.inputs.items()})
    is_default_model = query.model_name == next(iter(model_cache.get_models(query.experiment)))
    samples = build_code_samples(pk, None if is_default_model else query.model_name, inputs)
    return render(request, "predictions/what_if.html#code_samples", {"samples": samples})


@require_safe
def serve_what_if_figure(request: HttpRequest, pk: int, name: str) -> JsonResponse:
    if name not in FIGURE_BUILDERS:
        raise Http404(f"The what-if page has no figure {name!r}.")
    try:
        figure = FIGURE_BUILDERS[name](load_query(pk, request.GET.dict()))
    except InputValidationError as error:
        return JsonResponse(build_figure(note=str(error)), status=400)
    return JsonResponse(figure or build_figure(note="The reference has not been solved at these settings."))


@require_http_methods(["GET", "HEAD", "POST"])
def render_what_if_metrics(request: HttpRequest, pk: int) -> HttpResponse:
    """Render the model's and the reference's metrics. A POST first queues the reference solver."""
    try:
        query = load_query(pk, (request.POST if request.method == "POST" else request.GET).dict())
    except InputValidationError as error:
        return render(request, INPUT_ERROR_TEMPLATE, {"error": error})
    context: dict[str, Any] = {"experiment": query.experiment, "query": query}
    if request.method == "POST":
        try:
            user = cast(User, request.user)
            reference_checks.submit_reference_check(query.build_reference_spec(), user, query.experiment)
        except InputValidationError as error:
            context["submission_error"] = error
    if query.reference_check and query.reference_check.is_active:
        context["progress"] = get_experiment_progress(query.reference_check)
    return render(request, f"{query.template_name}#metrics", context | query.build_metrics_context())


@require_safe
def download_onnx_model(request: HttpRequest, pk: int) -> HttpResponse:
    experiment = model_cache.get_completed_experiment_or_404(pk)
    try:
        return downloads.build_onnx_response(experiment, request.GET.get("model"))
    except InputValidationError as error:
        messages.error(request, str(error))
        return redirect(experiment)
