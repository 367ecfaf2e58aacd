"""File download responses."""

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from apps.experiments.models import Experiment
from apps.predictions import model_cache


def build_attachment_response(filename: str, content: bytes | str, content_type: str) -> HttpResponse:
    disposition = content_disposition_header(True, filename) or ""
    return HttpResponse(content, content_type, headers={"Content-Disposition": disposition})


def build_onnx_response(experiment: Experiment, model_name: str | None) -> HttpResponse:
    from apps.engine.inference.onnx_model import export_onnx_model

    content = export_onnx_model(model_cache.load_predictor(experiment, model_name))
    return build_attachment_response(f"experiment-{experiment.pk}.onnx", content, "application/octet-stream")
