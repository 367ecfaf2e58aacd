"""A stored network as safetensors and ONNX."""

import json
from dataclasses import asdict

from apps.engine.execution.records import ArrayRecord
from apps.engine.inference.predictor import build_predictor
from apps.engine.inference.stored_model import StoredModel

TENSOR_LAYOUT_DESCRIPTION = (
    "Each layer is a matrix [inputs + 1, outputs] whose last row is the bias. The first layer takes "
    "`features` of the `axes`. `solution` turns the last layer's one output, `_output`, into the solution."
)


def export_safetensors(record: ArrayRecord) -> bytes:
    """Serialize `record`, which `pinnweb predict` reads, plus its layers and formulas for other programs."""
    model = StoredModel(record)
    formulation = model.formulation
    tensors = {f"layer.{index}": matrix for index, matrix in enumerate(model.layer_matrices)}
    metadata = {
        "layout": TENSOR_LAYOUT_DESCRIPTION,
        "axes": json.dumps([asdict(axis) for axis in model.axes]),
        "features": json.dumps([str(feature) for feature in formulation.features]),
        "activations": json.dumps(["linear" if layer.linear else "tanh" for layer in formulation.layers]),
        "solution": str(formulation.solution),
        "setting": json.dumps(record.attributes["setting"]),
    }
    return ArrayRecord(record.attributes, record.arrays | tensors).to_bytes(metadata)


def export_onnx(record: ArrayRecord) -> bytes:
    from apps.engine.inference import onnx_model

    return onnx_model.export_onnx_model(build_predictor(record))
