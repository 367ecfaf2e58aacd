"""API operations on stored models: inputs, predictions and ONNX files."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema

from apps.api.schemas import ValidationErrorResponse
from apps.engine.inference.predictor import PredictionSummary
from apps.experiments.models import Experiment
from apps.materials.models import resolve_library_material
from apps.predictions import downloads, model_cache

router = Router(tags=["models"])


class ModelInput(Schema):
    name: str
    low: float
    high: float
    unit: str


class ModelDescription(Schema):
    name: str
    label: str
    inputs: list[ModelInput]
    fixed: dict[str, float]


class PredictionRequest(Schema):
    model_config = {"extra": "forbid"}

    at: dict[str, float | list[float]] = Field(
        description="Each coordinate and range: one number, or one for every point.",
        examples=[{"x": [10, 20], "y": 5, "z": 6, "t": 1.5}],
    )
    material: str | dict[str, Any] | None = Field(
        None, description="On the plate: a name in the library, or a table.", examples=["Ti-6Al-4V"]
    )
    model: str | None = Field(None, description="One of the experiment's models; by default the first.")


class PredictionResponse(Schema):
    quantity: str
    unit: str
    values: list[float | None]
    extrapolated: dict[str, str]


@router.get("/experiments/{int:id}/models", response=list[ModelDescription])
def list_models(request: HttpRequest, id: int) -> list[dict[str, Any]]:
    """List the experiment's trained networks and their inputs. The first is the default."""
    experiment = get_object_or_404(Experiment, pk=id)
    descriptions = []
    for name, model in model_cache.get_models(experiment).items():
        predictor = model_cache.load_predictor(experiment, name)
        inputs, fixed = list(predictor.axes.values()), predictor.fixed_parameters
        descriptions.append({"name": name, "label": model.label, "inputs": inputs, "fixed": fixed})
    return descriptions


@router.post(
    "/experiments/{int:id}/predict",
    url_name="predict",
    response={200: PredictionResponse, 422: ValidationErrorResponse},
)
def predict_values(request: HttpRequest, id: int, body: PredictionRequest) -> PredictionSummary:
    """Return the solution at the points and parameters in `at`, in the task's units."""
    predictor = model_cache.load_predictor(get_object_or_404(Experiment, pk=id), body.model)
    return predictor.build_summary(predictor.evaluate(body.at, resolve_library_material(body.material)))


@router.get("/experiments/{int:id}/model.onnx", response={200: None, 422: ValidationErrorResponse})
def download_onnx_model(request: HttpRequest, id: int, model: str | None = None) -> HttpResponse:
    """Return the model as ONNX, including the input features and the output transform."""
    return downloads.build_onnx_response(get_object_or_404(Experiment, pk=id), model)
