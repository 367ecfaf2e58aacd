"""Comparisons, floor and mod in every evaluator, against NumPy's own functions and closed forms."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

from apps.engine.compute.tensor_arithmetic import evaluate_expressions_on_device
from apps.engine.formulas.expression_graphs import deserialize_expressions, serialize_expressions
from apps.engine.formulas.symbols import create_symbol
from apps.engine.formulation.lowering import LoweredTerm
from apps.engine.geometry.axes import Axis
from apps.engine.inference.onnx_graph import OnnxGraphBuilder
from tests.support.formula_parsing import parse_expression
from tests.support.task_builders import UNIT_INTERVAL, UNIT_TIME_INTERVAL, build_equation_task, solve_task

X, Y = np.random.default_rng(0).uniform(-2, 2, (2, 200))


def evaluate_onnx_expression(expression):
    graph = OnnxGraphBuilder()
    (output,) = graph.add_expressions([expression], {create_symbol(name): name for name in "xy"})
    *inputs, result = (
        helper.make_tensor_value_info(n, TensorProto.DOUBLE, [None]) for n in ("x", "y", output)
    )
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "test", inputs, [result]), opset_imports=[helper.make_opsetid("", 17)]
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X, "y": Y})[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5*(x<0.5)", 5 * (X < 0.5)),
        ("x>0.2 and x<0.4", (X > 0.2) & (X < 0.4)),
        ("(x > 1) | (y < 0) & (x < 0)", (X > 1) | ((Y < 0) & (X < 0))),
        ("if(not (left and y > 0) or x > 1, x, y)", np.where(~((X < 0) & (Y > 0)) | (X > 1), X, Y)),
        ("(x > 0)(y > 0) - left + exp(x ≥ y)", 1.0 * (X > 0) * (Y > 0) - (X < 0) + np.exp(1.0 * (X >= Y))),
        ("mod(x, 0.3) + mod(y, -0.7) + mod(x, y)", X % 0.3 + Y % -0.7 + X % Y),
        ("floor(3x) + ceil(y - 0.5) + floor(-2.5)", np.floor(3 * X) + np.ceil(Y - 0.5) - 3),
        ("mod(x, 1) < 0.25", X % 1 < 0.25),
        ("pow(abs(x), y) + log2(abs(y))", np.abs(X) ** Y + np.log2(np.abs(Y))),
        ("csc(x) + coth(y) + sgn(x)", 1 / np.sin(X) + 1 / np.tanh(Y) + np.sign(X)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_numpy_torch_and_onnx_backends_match_expected_values(text, expected):
    expression = parse_expression(text, {"left": "x < 0"})
    lowered = LoweredTerm(None, (Axis("x", -2, 2), Axis("y", -2, 2)), (expression,))
    (stored_expression,) = deserialize_expressions(serialize_expressions([expression]))
    results = [
        lowered.evaluate_expressions(X, Y)[0],
        evaluate_expressions_on_device(lowered, torch.tensor(np.array([X, Y])))[0],
        evaluate_onnx_expression(stored_expression),
    ]
    for values in results:
        np.testing.assert_allclose(values, 1.0 * expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (
            build_equation_task(
                "u_t = pulse(t - 5)", {"t": [0, 10]}, "t = 0: 0", constants={"pulse": "exp(-t^2)"}
            ),
            np.pi**0.5,
        ),
        (build_equation_task("u_t = 5*(t > 0.2 and t < 0.4)", UNIT_TIME_INTERVAL, "t = 0: 0"), 1),
        (
            build_equation_task("u_t = mod(t, 0.3) + floor(4t)", UNIT_TIME_INTERVAL, "t = 0: 0"),
            3 * 0.045 + 0.005 + 1.5,
        ),
        (build_equation_task("u_t = 1/2 (mod(t, 0.3) < 0.07)", UNIT_TIME_INTERVAL, "t = 0: 0"), 0.14),
        (
            build_equation_task("d/dx((1 + x) du/dx) = 0", UNIT_INTERVAL, "x = 0: 0", "x = 1: u_x = 1/2"),
            np.log(2),
        ),
        (
            build_equation_task("((1 + x) u')' = 0", UNIT_INTERVAL, "x = 0: 0", "x = 1: u'(x) = 1/2"),
            np.log(2),
        ),
        (build_equation_task("∇·(u∇u) = 0", UNIT_INTERVAL, "x = 0: 1", "x = 1: u u_n = 4"), 3),
    ],
    ids=range(7),
)
def test_reference_solver_matches_closed_form_at_upper_bound(task, expected):
    assert solve_task(task).evaluate_points(np.ones((1, 1))) == pytest.approx([expected], rel=1e-7)


@pytest.mark.django_db
def test_training_treats_step_function_of_unknown_as_nonlinear(create_finished_experiment):
    """floor(u) = 2 on the whole domain, so u = 2.25 + t/2. Lowering it as linear in u would give 2.25."""
    task = build_equation_task("du/dt = 1/4 floor(u) (u > 0)", UNIT_TIME_INTERVAL, "t = 0: 2.25")
    training = {"width": 8, "depth": 2, "steps": 200, "points": 32}
    spec_data = {"kind": "train", "task": task.model_dump(), "probes": [{"t": 1}], "training": training}
    assert create_finished_experiment(spec_data).outcome.runs[0]["probes"] == pytest.approx([2.75], abs=1e-3)
