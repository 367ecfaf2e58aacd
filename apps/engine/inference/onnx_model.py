"""A stored model as an ONNX model, from coordinates and parameters in physical units to the solution."""

import json

from onnx import TensorProto, helper

from apps.engine.formulation.formulation import NETWORK_OUTPUT
from apps.engine.inference.onnx_graph import OnnxGraphBuilder
from apps.engine.inference.predictor import Predictor

OPSET_VERSION = 17


def export_onnx_model(predictor: Predictor) -> bytes:
    """The model has an input named after each axis: n doubles, or one that is broadcast to n."""
    model, graph = predictor.model, OnnxGraphBuilder()
    tensors = {axis.symbol: axis.name for axis in model.axes}
    batch_shape = graph.add_node("Shape", graph.add_node("Sum", *predictor.axes))
    feature_axis = graph.add_constant([1])
    features = [
        graph.add_node("Unsqueeze", graph.add_node("Expand", feature, batch_shape), feature_axis)
        for feature in graph.add_expressions(model.formulation.features, tensors)
    ]
    precision = helper.np_dtype_to_tensor_dtype(model.layer_matrices[0].dtype)
    activations = graph.add_node("Cast", graph.add_node("Concat", *features, axis=1), to=precision)
    for layer, matrix in zip(model.formulation.layers, model.layer_matrices, strict=True):
        weights, bias = graph.add_constant(matrix[:-1]), graph.add_constant(matrix[-1])
        activations = graph.add_node("Gemm", activations, weights, bias)
        if not layer.linear:
            activations = graph.add_node("Tanh", activations)
    network_output = graph.add_node("Squeeze", activations, feature_axis)
    tensors[NETWORK_OUTPUT] = graph.add_node("Cast", network_output, to=TensorProto.DOUBLE)
    (solution,) = graph.add_expressions([model.formulation.solution], tensors)
    graph.nodes.append(helper.make_node("Identity", [solution], [predictor.quantity]))

    inputs = []
    for axis in model.axes:
        description = f"Trained from {axis.low:g} to {axis.high:g} {axis.unit}".strip()
        inputs.append(helper.make_tensor_value_info(axis.name, TensorProto.DOUBLE, [None], description))
    output = helper.make_tensor_value_info(predictor.quantity, TensorProto.DOUBLE, [None], predictor.unit)
    onnx_model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "pinnweb", inputs, [output]),
        opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        producer_name="pinnweb",
    )
    ranges = {axis.name: {"low": axis.low, "high": axis.high, "unit": axis.unit} for axis in model.axes}
    metadata = {"ranges": json.dumps(ranges), "fixed": json.dumps(predictor.fixed_parameters)}
    helper.set_model_props(onnx_model, metadata)
    return bytes(onnx_model.SerializeToString())
