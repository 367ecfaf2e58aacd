import io
import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
import sympy
from django.core.management import call_command
from onnx import TensorProto, helper

import pinnweb
from apps.engine.inference.onnx_graph import OnnxGraphBuilder
from apps.engine.inference.onnx_model import export_onnx_model
from apps.engine.inference.predictor import ExtrapolationWarning
from apps.engine.spec.base import InputValidationError
from apps.materials.models import Alloy
from apps.predictions.model_cache import get_models, load_predictor
from tests.support.data_files import build_workbook
from tests.support.plate_specs import (
    BASELINE_COMPARISON_SPEC,
    PARAMETRIC_ROD_SPEC,
    PLATE_REFERENCE_SPEC,
    PROCESS_RANGE_SPEC,
    TITANIUM_PROPERTIES,
)

PROBE_INPUTS = {"x": 6, "y": 3, "z": 3, "t": 0.3, "power": 325, "speed": 8}
PROBE_ASSIGNMENTS = [f"{name}={value}" for name, value in PROBE_INPUTS.items()]


@pytest.fixture
def plate(create_finished_experiment):
    return create_finished_experiment(PROCESS_RANGE_SPEC)


@pytest.fixture
def expected_temperature(plate):
    """The temperature that the experiment reported at its probe for Ti-6Al-4V."""
    return pytest.approx(plate.outcome.runs[0]["probes"][0], rel=1e-6)


def test_load_model_accepts_an_id_or_a_file(transactional_db, plate, expected_temperature, tmp_path):
    assert pinnweb.load_model(plate.pk).predict(material="Ti-6Al-4V", **PROBE_INPUTS) == expected_temperature
    path = tmp_path / "model.safetensors"
    path.write_bytes(plate.outcome.read_file(next(iter(get_models(plate)))))
    script = (
        "import sys, pinnweb; model = pinnweb.load_model(sys.argv[1]);"
        f"print(model.predict(**{PROBE_INPUTS | TITANIUM_PROPERTIES}),"
        "'torch' in sys.modules, 'django' in sys.modules)"
    )
    value, *imported = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert (float(value), imported) == (expected_temperature, ["False", "False"])


def test_arrays_broadcast_and_extrapolation_warns(plate):
    model = load_predictor(plate)
    grid = model.predict(**PROBE_INPUTS | TITANIUM_PROPERTIES | {"x": [[2], [6]], "power": [100, 325, 500]})
    assert grid.shape == (2, 3)
    assert grid[1, 1] == pytest.approx(model.predict(**PROBE_INPUTS | TITANIUM_PROPERTIES))
    with pytest.warns(ExtrapolationWarning, match="conductivity = 401 is outside the trained 3 to 100"):
        model.predict(material="Copper", **PROBE_INPUTS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": 13}, "x: 13 is outside the domain, 0 to 12 mm"),
        ({"t": [0.1, np.nan]}, "t: Value 2 is not a finite number"),
        ({"powr": 3}, 'Did you mean "power"'),
        ({"density": 4.43}, "density: 4.43 is not a possible value"),
        ({"y": "middle"}, "y: Give a number"),
        ({"x": [1, 2], "y": [1, 2, 3]}, r"x \(2,\), y \(3,\)"),
        ({"material": None}, "density: It is missing"),
        ({"material": "Ti64"}, 'material: "Ti64" is not built in'),
    ],
)
def test_invalid_input_is_named_in_the_error(plate, change, message):
    with pytest.raises(InputValidationError, match=message):
        load_predictor(plate).predict(**{"material": "Ti-6Al-4V", **PROBE_INPUTS, **change})


def test_fixed_parameter_rejects_another_value(create_finished_experiment):
    model, point = (
        load_predictor(create_finished_experiment(BASELINE_COMPARISON_SPEC)),
        {"x": 6, "y": 3, "z": 3, "t": 0.3, **TITANIUM_PROPERTIES},
    )
    assert model.predict(**point, power=500) == model.predict(**point)
    with pytest.raises(InputValidationError, match="power: The model was trained only at 500, not 400"):
        model.predict(**point, power=400)


def test_command_prints_a_grid(plate, expected_temperature, capsys):
    assignments = [assignment for assignment in PROBE_ASSIGNMENTS if assignment[0] not in "xt"]
    call_command("predict", plate.pk, *assignments, "x=0:12:3", "t=0:0.6:3", material="ti-6al-4v")
    heading, *rows = capsys.readouterr().out.splitlines()
    assert heading.startswith("x (mm),y (mm),z (mm),t (s),") and heading.endswith(",T (K)")
    table = np.loadtxt(rows, delimiter=",")
    assert table.shape == (9, 10)
    assert (*table[4, :4], table[4, -1]) == (6, 3, 3, 0.3, expected_temperature)


def test_command_takes_values_after_an_option_and_writes_every_block(plate, expected_temperature, capsys):
    assignments = [assignment for assignment in PROBE_ASSIGNMENTS if assignment[0] != "x"]
    call_command("predict", plate.pk, *assignments, "--material", "Ti-6Al-4V", "x=0:6:10001")
    table = np.loadtxt(capsys.readouterr().out.splitlines()[1:], delimiter=",")
    assert (len(table), *table[-1, :4], table[-1, -1]) == (10_001, 6, 3, 3, 0.3, expected_temperature)


def test_streamed_json_equals_the_api_summary_across_blocks(plate, capsys):
    assignments = [assignment for assignment in PROBE_ASSIGNMENTS if assignment[0] not in "xt"]
    call_command("predict", plate.pk, *assignments, "x=0:12:101", "t=0:0.6:91", "--json", material="Copper")
    output = json.loads(capsys.readouterr().out)
    inputs, model = output.pop("inputs"), load_predictor(plate)
    assert inputs["x"] == np.linspace(0, 12, 101).repeat(91).tolist()
    assert inputs["t"] == np.linspace(0, 0.6, 91).tolist() * 101
    assert inputs["conductivity"] == [401] * 9191
    assert output == model.build_summary(model.evaluate(inputs))


class OutputLimitError(Exception):
    pass


@pytest.mark.parametrize("options", [["--json"], []], ids=["json", "csv"])
@pytest.mark.parametrize("grid", [["x=0:12:2500", "t=0:0.6:2000"], ["t=0:0.6:50", "x=0:12:100000"]])
def test_command_streams_five_million_points_in_bounded_memory(plate, monkeypatch, grid, options):
    class LimitedOutput(io.StringIO):
        def write(self, text):
            if self.tell() > 400_000:
                raise OutputLimitError
            return super().write(text)

    load_predictor(plate)
    monkeypatch.setattr(sys, "stdout", LimitedOutput())
    assignments = [assignment for assignment in PROBE_ASSIGNMENTS if assignment[0] not in "xt"]
    tracemalloc.start()
    try:
        with pytest.raises(OutputLimitError):
            call_command("predict", plate.pk, *assignments, *grid, *options, material="Copper")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20e6  # One column of the grid takes 40 MB.


def test_command_ignores_a_broken_pipe(plate, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w", encoding="utf-8") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert call_command("predict", plate.pk, *PROBE_ASSIGNMENTS, material="Ti-6Al-4V") is None


def test_command_reads_a_table_in_other_units(plate, expected_temperature, tmp_path, capsys):
    path = tmp_path / "points.csv"
    path.write_text("X (m);y (mm);z;Time (ms);sensor\n0,006;3;3;300;7\n0,001;1;1;0;8\n", encoding="utf-8-sig")
    Alloy.objects.create(name="Own", **TITANIUM_PROPERTIES)
    call_command("predict", plate.pk, "power=325", "speed=8", "--json", points=path, material="own")
    captured = capsys.readouterr()
    assert json.loads(captured.out)["values"] == [expected_temperature, 300]
    assert json.loads(captured.out)["inputs"]["power"] == [325, 325]
    assert "left out: sensor" in captured.err


def test_command_requires_an_ambiguous_decimal_mark_and_sheet(plate, expected_temperature, tmp_path, capsys):
    header = ["x_um", "y/mm", "z", "Zeit [ms]", "T [°C]"]
    path = tmp_path / "points.xlsx"
    path.write_bytes(build_workbook({"A": [header, [1] * 5], "B": [header, ["6.000", 3, 3, 300, 20]]}))
    arguments = [
        "predict",
        plate.pk,
        "power=325",
        "speed=8",
        "--json",
        "--material=Ti-6Al-4V",
        f"--points={path}",
    ]
    for option, answer in (("--decimal", ","), ("--table", "B")):
        with pytest.raises(SystemExit):
            call_command(*arguments)
        assert capsys.readouterr().err.startswith(option)
        arguments += [option, answer]
    call_command(*arguments)
    assert json.loads(capsys.readouterr().out)["values"] == [expected_temperature]


def test_command_accepts_its_output_as_points(plate, expected_temperature, tmp_path, capsys):
    call_command("predict", plate.pk, *PROBE_ASSIGNMENTS, material="Ti-6Al-4V")
    (path := tmp_path / "out.csv").write_text(capsys.readouterr().out, encoding="utf-8")
    call_command("predict", plate.pk, "--json", points=path)
    assert json.loads(capsys.readouterr().out)["values"] == [expected_temperature]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["999"], "There is no experiment 999"),
        (["absent.safetensors"], "Cannot read"),
        ([__file__], "not a file that pinnweb wrote"),
        (["{pk}", "x=1,5"], "x: Write it like x=0.5"),
        (["{pk}", "x=0:1:9999", "y=0:1:9999"], "more than 5,000,000 points"),
        (["{pk}", "--model", "other"], "It has: model-"),
        (["{pk}", "--points", "absent.csv"], "absent.csv"),
    ],
)
def test_command_exits_with_status_two_for_invalid_input(plate, arguments, message, capsys):
    with pytest.raises(SystemExit) as exit:
        call_command("predict", *(argument.format(pk=plate.pk) for argument in arguments))
    assert exit.value.code == 2
    assert message in capsys.readouterr().err


def test_api_lists_evaluates_and_exports_models(
    authenticated_client, plate, expected_temperature, create_finished_experiment
):
    def post_prediction(experiment, **body):
        return authenticated_client.post(
            f"/api/experiments/{experiment.pk}/predict", body, "application/json"
        )

    body = post_prediction(plate, at=PROBE_INPUTS | {"t": [0.3, 0]}, material="Ti-6Al-4V").json()
    assert body == {"quantity": "T", "unit": "K", "values": [expected_temperature, 300], "extrapolated": {}}
    assert list(post_prediction(plate, at=PROBE_INPUTS, material="Copper").json()["extrapolated"]) == [
        "conductivity"
    ]
    error_response = post_prediction(plate, at=PROBE_INPUTS | TITANIUM_PROPERTIES | {"z": 4})
    assert (error_response.status_code, list(error_response.json()["faults"])) == (422, ["z"])
    assert (
        "no trained model"
        in post_prediction(create_finished_experiment(PLATE_REFERENCE_SPEC), at={}).json()["detail"]
    )
    (model,) = authenticated_client.get(f"/api/experiments/{plate.pk}/models").json()
    assert model["inputs"][-1] == {"name": "speed", "low": 5, "high": 11, "unit": "mm/s"}
    assert authenticated_client.get(f"/api/experiments/{plate.pk}/model.onnx").content == export_onnx_model(
        load_predictor(plate)
    )


@pytest.mark.parametrize(
    "spec_data",
    [PROCESS_RANGE_SPEC, BASELINE_COMPARISON_SPEC, PARAMETRIC_ROD_SPEC],
    ids=["accurate", "paper", "equation"],
)
def test_onnx_equals_the_predictor(authenticated_client, create_finished_experiment, spec_data):
    experiment, rng = create_finished_experiment(spec_data), np.random.default_rng(0)
    for name in get_models(experiment):
        content = authenticated_client.get(f"/thermal/{experiment.pk}/model.onnx", {"model": name}).content
        onnx.checker.check_model(onnx.load(io.BytesIO(content)), full_check=True)
        model, session = load_predictor(experiment, name), onnxruntime.InferenceSession(content)
        inputs = {
            key: np.append(rng.uniform(axis.low, axis.high, 200), [axis.low, axis.high])
            for key, axis in model.axes.items()
        }
        for input_arrays in (
            inputs,
            {key: column if key == "x" else column[:1] for key, column in inputs.items()},
        ):
            (values,) = session.run([model.quantity], input_arrays)
            assert np.ptp(values) > 0
            np.testing.assert_allclose(values, model.predict(**input_arrays), rtol=2e-5)


A, B = sympy.symbols("a b", real=True)
FUNCTIONS = "sin cos tan cot sinh cosh tanh coth exp asin acos atan asinh atanh erf erfc sign Abs Heaviside"
PORTABLE_DOUBLE_OPERATORS = {
    *(
        "Abs",
        "Add",
        "Cast",
        "Exp",
        "Floor",
        "Log",
        "Max",
        "Min",
        "Mul",
        "Pow",
        "Sign",
        "Sin",
        "Tanh",
        "Where",
    ),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}
"""Operators for which ONNX Runtime 1.16 has a double-precision kernel."""


def test_onnx_export_supports_every_formula_function():
    expressions = [
        *(getattr(sympy, name)(A) for name in FUNCTIONS.split()),
        sympy.atan2(A, B),
        sympy.log(A + 2) * sympy.acosh(B + 2) / sympy.sqrt(B + 1) + A**3,
        sympy.Min(A, B, 0.2) + sympy.Max(A, B),
        sympy.Piecewise((A, (A < B) & (B >= 0)), (B, sympy.Ne(A, B) | (A > 5)), (2, True)),
    ]
    graph = OnnxGraphBuilder()
    outputs = graph.add_expressions(expressions, {A: "a", B: "b"})
    value_infos = [
        [helper.make_tensor_value_info(n, TensorProto.DOUBLE, [None]) for n in names]
        for names in ("ab", outputs)
    ]
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "test", *value_infos), opset_imports=[helper.make_opsetid("", 17)]
    )
    inferred = onnx.shape_inference.infer_shapes(model).graph
    doubles = {
        value.name
        for value in (*inferred.input, *inferred.value_info)
        if value.type.tensor_type.elem_type == TensorProto.DOUBLE
    }
    assert {node.op_type for node in graph.nodes if doubles & set(node.input)} <= PORTABLE_DOUBLE_OPERATORS
    a, b = np.random.default_rng(1).uniform(-0.9, 0.9, (2, 12))
    output_arrays = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"a": a, "b": b})
    for expression, values in zip(expressions, output_arrays, strict=True):
        exact = [float(expression.subs({A: first, B: second})) for first, second in zip(a, b, strict=True)]
        np.testing.assert_allclose(values, exact, rtol=1e-5, atol=1e-6, err_msg=str(expression))
    with pytest.raises(InputValidationError, match="besselj"):
        graph.add_expressions([sympy.besselj(0, A)], {A: "a"})
