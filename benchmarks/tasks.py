"""Parsing tasks, computing references, loading files and exporting models, at two sizes."""

import io
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import meshio
import numpy as np
import scipy.io
from pydantic import ValidationError

from apps.engine.datafiles.table import MAX_UPLOAD_BYTES
from apps.engine.execution.records import JsonObject
from apps.engine.formulation.recipes import build_training_setup
from apps.engine.formulation.weights import initialize_weights
from apps.engine.inference.onnx_model import export_onnx_model
from apps.engine.inference.predictor import Predictor, build_predictor
from apps.engine.inference.stored_model import build_model_record
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.reference_solver import solve_plate
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.problems.parsing import parse_problem
from apps.engine.reference.computed_reference import ComputedReference
from apps.engine.reference.solver.parameter_sweep import solve_problem
from apps.engine.reference.task_validation import validate_task
from apps.engine.reference.uploaded_reference import load_uploaded_reference
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.plate_task import MaterialSpec, PlateTask
from apps.engine.spec.training import TrainingOverrides
from apps.engine.studies.study import check_experiment, estimate_runtime
from benchmarks.engine_runner import start_engine
from benchmarks.timing_table import TimingRow, measure_both_scales, measure_min_seconds, print_timing_table

ZERO_BOUNDARY_CONDITION = {"on": "boundary", "equation": "u = 0"}
ZERO_INITIAL_CONDITION = {"on": "t = 0", "equation": "u = 0"}
SQUARE_TASK: JsonObject = {
    "domain": {"x": [0, 1], "y": [0, 1]},
    "equation": "lap(u) = 1",
    "conditions": [ZERO_BOUNDARY_CONDITION],
}
CUSTOM_RING_TASK = {
    **SQUARE_TASK,
    "equation": "∂²u/∂x² + diff(u_y, y) = f",
    "exact": "0.6 sin(πx) sin(πy) + 0.3 x(1−x) y(1−y) e^(−(√((x−0.5)² + (y−0.5)² + 1e-12) − 0.24)²/0.0014)",
}


def _time_first_call(action: Callable[[], object]) -> float:
    """Time one call of `action`, because later calls hit a cache."""
    return measure_min_seconds(action, repeat_count=1)


def _build_task_data(equation: str, *conditions: dict[str, str], **upper_bounds: float) -> JsonObject:
    domain = {axis: [0, high] for axis, high in upper_bounds.items()}
    return {"domain": domain, "equation": equation, "conditions": conditions or [ZERO_BOUNDARY_CONDITION]}


def _build_sum_formula(term: str, count: int) -> str:
    return " + ".join(term.format(k=k) for k in range(1, count + 1))


def _validate_and_estimate_experiment(spec_data: JsonObject) -> None:
    """Run every step before queuing: parsing, validation, scaling and the runtime estimate."""
    experiment = validate_experiment(spec_data)
    check_experiment(experiment, {})
    estimate_runtime(experiment)


def _measure_formula_parsing(scale: int) -> Iterator[TimingRow]:
    faces = [f"{axis} = {end}" for axis in "xyz" for end in (0, 1)]
    robin_conditions = [
        {"on": face, "equation": f"u_n + u = {_build_sum_formula('cos({k} x + y z)', scale)} + {face_index}"}
        for face_index, face in enumerate(faces)
    ]
    constants = {f"c{index}": f"{index}.5 cos({index} x y)" for index in range(1, 6 * scale + 1)}
    ranges = {f"a{index}": [1, 2] for index in range(1, min(scale, 6) + 1)}
    tasks = {
        "a long source": (
            f"{6 * scale} terms",
            {"equation": "lap(u) = " + _build_sum_formula("sin({k}x+y)/({k}+x^2)", 6 * scale)},
        ),
        "a derived forcing": (f"{4 * scale} bumps", _build_gaussian_task(4 * scale)),
        "constants": (
            f"{len(constants)} of them",
            {"equation": f"lap(u) = {'+'.join(constants)}", "constants": constants},
        ),
        "ranges": (
            f"{len(ranges)} of them",
            {"equation": f"lap(u) = {'+'.join(ranges)}", "constants": ranges},
        ),
        "long conditions": (
            f"{6 * scale} terms",
            _build_task_data("lap(u) = 0", *robin_conditions, x=1, y=1, z=1),
        ),
    }
    for label, (size, task_data) in tasks.items():
        spec_data = {"kind": "train", "task": SQUARE_TASK | task_data}
        seconds = _time_first_call(partial(_validate_and_estimate_experiment, spec_data))
        yield TimingRow(f"Read, check and scale a task with {label}", seconds, size)
    custom_tasks = [_build_task_data(f"u_xx = {scale}.{index}5", x=1) for index in range(10 * scale)]
    comparison = {"kind": "compare", "tasks": custom_tasks, "methods": ["standard", "rad", "search"]}
    seconds = _time_first_call(partial(_validate_and_estimate_experiment, comparison))
    yield TimingRow("Check and estimate a comparison", seconds, f"{len(custom_tasks)} typed tasks")


def _build_gaussian_task(count: int) -> JsonObject:
    exact = _build_sum_formula("exp(-{k}((x-0.{k})^2+y^2))", count)
    boundary_condition = {"on": "boundary", "equation": "u = exact"}
    return _build_task_data("div((1 + u^2) grad(u)) = f", boundary_condition, x=1, y=1) | {"exact": exact}


def _build_zip_bomb() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("u.npy", "w") as member:
        for _ in range(400):
            member.write(bytes(10**6))
    return buffer.getvalue()


def _measure_input_rejection() -> Iterator[TimingRow]:
    formulas = {
        "9^9^9": "9^9^9",
        "a megabyte of formula": "x + " * 250_000,
        "900 brackets": "(" * 900 + "x" + ")" * 900,
        "30 nested derivatives": "diff(" * 30 + "exp(sin(x)^3)" + ", x)" * 30,
    }
    inputs = {label: ({"equation": f"lap(u) = {text}"}, b"") for label, text in formulas.items()}
    inputs["a file over the size limit"] = {"reference": "a.csv"}, bytes(MAX_UPLOAD_BYTES + 1)
    inputs["six million rows"] = {"reference": "a.csv"}, b"0.5,0.5,1\n" * 6_000_000
    inputs["an archive that unpacks to 400 MB"] = {"reference": "a.npz"}, _build_zip_bomb()

    def reject_input(overrides: dict[str, str], data: bytes) -> None:
        try:
            validate_task(EquationTask(**SQUARE_TASK | overrides), {overrides.get("reference", ""): data})
        except (InputValidationError, ValidationError):
            return
        raise AssertionError(f"validate_task accepted the invalid task {overrides!s:.80}")

    durations = {
        label: _time_first_call(partial(reject_input, *arguments)) for label, arguments in inputs.items()
    }
    slowest = max(durations, key=durations.__getitem__)
    yield TimingRow(
        f"Refuse input past the limits, the slowest of {len(durations)}", durations[slowest], slowest
    )


def _measure_reference_solver(scale: int) -> Iterator[TimingRow]:
    pendulum_conditions = [{"on": "t = 0", "equation": "u = 1"}, {"on": "t = 0", "equation": "u_t = 0"}]
    ranges = {"constants": {"a": [1, 4 * scale], "b": [1, 4 * scale]}}
    tasks = {
        "1-D, a thinner layer": _build_task_data(f"{0.01 / scale} u_xx = u_x - sin({5 * scale} x)", x=1),
        "1-D, wider ranges": _build_task_data("u_xx = a u + b u^3 - 9", x=1) | ranges,
        "a pendulum, for longer": _build_task_data("u_tt + sin(u) = 0", *pendulum_conditions, t=20 * scale),
        "2-D, more waves": _build_task_data(f"lap(u) = sin({6 * scale} x + y)", x=1, y=1),
        "2-D nonlinear, longer": _build_task_data("div((1 + u^2) grad(u)) = 10 sin(3x + y)", x=scale, y=1),
        "3-D, longer": _build_task_data("lap(u) = z sin(3x + y)", x=scale, y=1, z=1),
        "Burgers, for longer": _build_task_data(
            "u_t + u u_x = 0.02 u_xx + sin(6x - 4t)",
            ZERO_BOUNDARY_CONDITION,
            ZERO_INITIAL_CONDITION,
            x=1,
            t=scale,
        ),
        "2-D in time, for longer": _build_task_data(
            "u_t = 0.1 lap(u) + sin(pi x) sin(pi y) sin(6t)",
            ZERO_BOUNDARY_CONDITION,
            ZERO_INITIAL_CONDITION,
            x=1,
            y=1,
            t=scale,
        ),
    }
    for label, task_data in tasks.items():
        problem, start = parse_problem(EquationTask(**task_data)), time.perf_counter()
        reference = ComputedReference(problem, 0, solve_problem(problem))
        seconds = time.perf_counter() - start
        node_count = sum(field.values.size for field in reference.fields.values())
        note = f"{node_count:,} nodes, estimated error {reference.estimated_error:.0e}"
        yield TimingRow(f"Reference: {label}", seconds, note)


def _measure_plate_solver(scale: int) -> Iterator[TimingRow]:
    tasks = {
        "a longer plate and scan": PlateTask(length=25 * scale, width=4, thickness=2, duration=1.5 * scale),
        "a finer beam": PlateTask(length=25, width=4, thickness=2, duration=1.5, radius=1.5 / scale),
    }
    for label, task in tasks.items():
        solution = solve_plate(PlateInstance.from_material(task, MaterialSpec.model_validate("SS 316L")))
        seconds = _time_first_call(partial(solution.get_snapshot, task.duration))
        yield TimingRow(
            f"March the plate's reference: {label}", seconds, f"a track of {10 * scale} beam radii"
        )


def _write_data_files(row_count: int, directory: Path) -> dict[str, Path]:
    x, y, u = np.random.default_rng(0).random((3, row_count))
    names = {
        "CSV": "plain.csv",
        "CSV with decimal commas": "commas.csv",
        "CSV with gaps throughout": "gaps.csv",
        "COMSOL text": "sweep.txt",
        **{suffix: f"a.{suffix}" for suffix in ("npz", "mat", "vtu", "vtk")},
    }
    np.savetxt(directory / "plain.csv", np.c_[x, y, u], "%.15g", ",", header="x,y,u", comments="")
    text = (directory / "plain.csv").read_text()
    (directory / "commas.csv").write_text(text.replace(",", ";").replace(".", ","))
    (directory / "gaps.csv").write_text(text.replace("777\n", "777\n0.5,0.5,\n"))
    column_names = " ".join(f"u @ y={value:.4f}" for value in np.linspace(0, 1, 100))
    np.savetxt(
        directory / "sweep.txt",
        np.c_[x[::100], u.reshape(-1, 100)],
        "%.15g",
        header=f"x {column_names}",
        comments="% ",
    )
    np.savez_compressed(directory / "a.npz", x=x, y=y, u=u)
    scipy.io.savemat(directory / "a.mat", {"x": x, "y": y, "u": u})
    mesh = meshio.Mesh(np.c_[x, y, 0 * x], [("vertex", np.arange(row_count)[:, None])], {"u": u})
    mesh.write(directory / "a.vtu")
    mesh.write(directory / "a.vtk")
    return {label: directory / name for label, name in names.items()}


def _measure_upload_parsing(scale: int) -> Iterator[TimingRow]:
    def load_reference(path: Path) -> None:
        task = EquationTask(**SQUARE_TASK, reference=path.name)
        load_uploaded_reference(task, {path.name: path.read_bytes()}).get_measurement_set("V")

    row_count = 30_000 * scale
    with tempfile.TemporaryDirectory() as directory:
        for label, path in _write_data_files(row_count, Path(directory)).items():
            note = f"{row_count:,} points, {path.stat().st_size / 1e6:.1f} MB"
            seconds = _time_first_call(partial(load_reference, path))
            yield TimingRow(f"Load a file and split it: {label}", seconds, note)


def _build_predictor(gaussian_count: int, width: int) -> Predictor:
    setup = build_training_setup(
        EquationTask(**_build_gaussian_task(gaussian_count)), "accurate", TrainingOverrides(width=width)
    )
    return build_predictor(build_model_record(setup, 0, initialize_weights(setup.formulation.layers, 0)))


def _measure_export_and_prediction(scale: int) -> Iterator[TimingRow]:
    predictor = _build_predictor(4 * scale, round(24 * scale**0.5))
    note = f"{sum(layer.size for layer in predictor.model.layer_matrices):,} weights, {4 * scale} bumps"
    seconds = measure_min_seconds(partial(export_onnx_model, predictor))
    yield TimingRow("Export a model as ONNX", seconds, note)
    x, y = np.random.default_rng(0).random((2, 30_000 * scale))
    seconds = measure_min_seconds(partial(_build_predictor(4, 24).predict, x=x, y=y))
    yield TimingRow("Predict", seconds, f"{len(x):,} points")


def _measure_custom_task_training() -> Iterator[TimingRow]:
    with start_engine(process_count=1) as engine:
        builtin_seconds, custom_seconds = (
            engine.time_experiment({"kind": "train", "task": task})[1]
            for task in ("thin-ring", CUSTOM_RING_TASK)
        )
    note = f"{custom_seconds / builtin_seconds:.2f} times the built-in task's time"
    yield TimingRow("Train thin-ring, typed another way", custom_seconds, note)


def run_benchmark() -> Iterator[TimingRow]:
    _validate_and_estimate_experiment({"kind": "search", "task": "heat"})  # Runs the lazy imports.
    solve_problem(parse_problem(BUILTIN_TASKS["heat"].task))
    for measure_rows in (
        _measure_formula_parsing,
        _measure_reference_solver,
        _measure_plate_solver,
        _measure_upload_parsing,
        _measure_export_and_prediction,
    ):
        yield from measure_both_scales(measure_rows)
    yield from _measure_input_rejection()
    yield from _measure_custom_task_training()


if __name__ == "__main__":
    print_timing_table(run_benchmark())
