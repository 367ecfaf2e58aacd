import io
import zipfile
from pathlib import Path

import meshio
import numpy as np
import pytest
import scipy.io

from apps.engine.datafiles.table import MAX_UPLOAD_BYTES
from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.problems.parsing import parse_problem
from apps.engine.reference.cole_hopf import build_cole_hopf_reference
from apps.engine.reference.measurement_sets import SET_NAMES, generate_measurement_points
from apps.engine.reference.uploaded_reference import load_uploaded_reference
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from tests.support.task_builders import UNIT_SQUARE, build_equation_task

COMSOL_EXPORT_PATH = Path(__file__).parents[4] / "shared/data/burgers-comsol.dat"
X_NODES, T_NODES = np.linspace(0, 0.004, 5), np.array([0, 0.5, 1])
X, T = (grid.ravel() for grid in np.meshgrid(X_NODES, T_NODES, indexing="ij"))
U = 1250.5 + 1e4 * X + 7 * T
ROWS = [f"{x:g},{t:g},{u:g}" for x, t, u in zip(X, T, U, strict=True)]
BODY = "\n".join(ROWS)
CSV = f"x,t,u\n{BODY}\n"


def load_rod_reference(data, name="data.csv", **overrides):
    units = {"x": "m", "t": "s", "u": "K"}
    domain, conditions = {"x": [0, 0.004], "t": [0, 1]}, ("t = 0: u = 1", "boundary: u = 1")
    task = build_equation_task("u_t = u_xx", domain, *conditions, units=units, reference=name, **overrides)
    return load_uploaded_reference(task, {name: data.encode() if isinstance(data, str) else data})


def assert_expected_solution(reference):
    assert to_physical_coordinates(reference.problem.axes, reference.points) == pytest.approx(np.c_[X, T])
    assert reference.values == pytest.approx(U)


def save_arrays(save, **arrays):
    buffer = io.BytesIO()
    save(buffer, arrays) if save is scipy.io.savemat else save(buffer, **arrays)
    return buffer.getvalue()


def format_rows(header, format_row):
    return "\n".join([header, *(format_row(x, t, u) for x, t, u in zip(X, T, U, strict=True))])


TEXT_VARIANTS = {
    "clean": CSV,
    "semicolons and decimal commas": CSV.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CSV.replace(",", "\t").replace(".", ","),
    "spaces and decimal commas": CSV.replace(",", "  ").replace(".", ","),
    "uppercase, BOM and CRLF": "\ufeff" + CSV.upper().replace("\n", "\r\n"),
    "title and empty rows": "Rod, run 2,\n,,\n\n" + CSV.replace("\n", "\n,,\n\n"),
    "quoted decimal commas": format_rows(
        "x,t,u", lambda *row: ",".join(f'"{v:g}"'.replace(".", ",") for v in row)
    ),
    "thousands": format_rows(
        "x;t;u", lambda x, t, u: f"{x:g};{t:g};{u:,.2f}".translate(str.maketrans(",.", ".,"))
    ),
    "index, notes and another order": format_rows(
        ",note,Temperature,Time,x", lambda x, t, u: f"7,ok,{u},{t},{x}"
    ),
    "units in the header": format_rows(
        "x [mm],t (ms),T (°C)", lambda x, t, u: f"{1e3 * x},{1e3 * t},{u - 273.15}"
    ),
    "units in capitals": format_rows(
        "X (MM),TIME (S),T (DEGC)", lambda x, t, u: f"{1e3 * x},{t},{u - 273.15}"
    ),
    "a gap in the first row": f"x,t,u\n,0,1\n{BODY}",
    "units in a row": format_rows("x,t,u\nmm,s,degC", lambda x, t, u: f"{1e3 * x},{t},{u - 273.15}"),
    "a commented header": "# made by a script\n# x t u(x,t)\n" + BODY.replace(",", " "),
    "shuffled, repeated and with a footer": "\n".join(
        ["x,t,u", *ROWS[::-1], "x,t,u", ROWS[0], "end of data"]
    ),
    "gaps and points outside": f"x,t,u\n0.001,0.3,\n{BODY}\n0.002,0.2,NaN\n0.001,2,5",
    "a column a time": "x,t=0,t=0.5,t=1\n"
    + "\n".join(f"{x},{a},{b},{c}" for x, (a, b, c) in zip(X_NODES, U.reshape(5, 3), strict=True)),
}


@pytest.mark.parametrize("name", TEXT_VARIANTS)
def test_text_variant_gives_expected_solution(name):
    assert_expected_solution(load_rod_reference(TEXT_VARIANTS[name]))


@pytest.mark.parametrize("delimiter", ["      ", ","])
def test_comsol_export_is_stacked_and_converted(delimiter):
    metadata = ["% Model:  rod.mph", "% Dimension:  1", "% Description:  Temperature", "% Length unit:  mm"]
    headings = ["% X", *(f"T (degC) @ t={t:g}" for t in T_NODES)]
    rows = [[2 * n, 25, 50 + 25 * n, 90] for n in range(3)]
    reference = load_rod_reference(
        "\n".join([*metadata, *(delimiter.join(map(str, row)) for row in (headings, *rows))]), "rod.dat"
    )
    assert len(reference.points) == 9
    assert reference.evaluate_points(np.array([[0.002 / 0.004, 0.5]])) == pytest.approx([348.15])


def test_comsol_sweep_parameter_is_matched_to_range():
    headings = [f"T (K) @ t={t}, k={k}" for k in (5, 50) for t in (0, 1)]
    reference = load_rod_reference(
        f"% X {' '.join(headings)}\n0 1 2 3 4\n0.004 5 6 7 8", constants={"k": [5, 50]}
    )
    assert reference.evaluate_points(np.array([[1.0, 0, 1], [0, 1, 0]])) == pytest.approx([7, 2])


@pytest.mark.skipif(not COMSOL_EXPORT_PATH.exists(), reason="needs the COMSOL export")
def test_comsol_burgers_export_has_expected_error():
    burgers = BUILTIN_TASKS["burgers"].task.model_copy(
        update={"constants": {"nu": "0.01/pi"}, "reference": "b.dat"}
    )
    reference = load_uploaded_reference(burgers, {"b.dat": COMSOL_EXPORT_PATH.read_bytes()})
    exact = build_cole_hopf_reference(parse_problem(burgers), 0).evaluate_points(reference.points)
    assert len(exact) == 101 * 11
    assert np.linalg.norm(reference.values - exact) / np.linalg.norm(exact) == pytest.approx(0.0133, abs=2e-4)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, scipy.io.savemat])
@pytest.mark.parametrize(
    ("arrays", "columns"),
    [
        ({"x": X, "t": T, "u": U}, {}),
        ({"x": X_NODES[:, None], "t": T_NODES, "usol": U.reshape(5, 3), "nu": 0.1}, {}),
        ({"x": X_NODES, "tt": T_NODES, "uu": U.reshape(5, 3).T, "start": U[::3]}, {}),
        ({"X": X.reshape(5, 3), "T": T.reshape(5, 3), "U": U.reshape(5, 3)}, {}),
        ({"points": np.c_[X, T], "u": U}, {"x": "points column 1", "t": "points column 2"}),
    ],
)
def test_array_layout_gives_expected_solution(save, arrays, columns):
    name = "data.MAT" if save is scipy.io.savemat else "data.npz"
    assert_expected_solution(load_rod_reference(save_arrays(save, **arrays), name, reference_columns=columns))


def test_square_array_requires_axis_order():
    data = save_arrays(np.savez, x=X_NODES[::2], t=T_NODES, usol=np.arange(9).reshape(3, 3))
    with pytest.raises(InputValidationError, match=r"usol\[x,t\].*usol\[t,x\]"):
        load_rod_reference(data, "data.npz")
    assert load_rod_reference(data, "data.npz", reference_columns={"u": "usol[t, x]"}).values[
        :3
    ].tolist() == [0, 3, 6]


@pytest.mark.parametrize(
    ("name", "binary"), [("a.vtk", False), ("a.vtk", True), ("a.vtu", False), ("a.vtu", True)]
)
@pytest.mark.parametrize("on_cells", [False, True])
def test_meshio_vtk_file_gives_expected_solution(tmp_path, name, binary, on_cells):
    values = {"cell_data": {"T": [U]}} if on_cells else {"point_data": {"T": U}}
    meshio.Mesh(np.c_[X, T, 0 * X], [("vertex", np.arange(15)[:, None])], **values).write(
        tmp_path / name, binary=binary
    )
    assert_expected_solution(
        load_rod_reference((tmp_path / name).read_bytes(), name, reference_columns={"t": "y"})
    )


def test_decimal_mark_is_enforced_across_blocks():
    rows = [f"0,00{n:05};0,5;1.250" for n in range(6000)] + ["0;1;1.250"] * 6000
    assert set(load_rod_reference("\n".join(["x;t;u", *rows])).values) == {1250}
    with pytest.raises(InputValidationError, match=r"Line 12,002: .* another decimal mark"):
        load_rod_reference("\n".join(["x;t;u", *rows, "0.001;1;2"]))


def test_reference_columns_and_units_are_applied():
    text = format_rows("a,b,c,d", lambda x, t, u: f"{t},{u - 273.15},{100 * x},1")
    overrides = {
        "reference_columns": {"x": "c", "t": "A", "u": "b"},
        "reference_units": {"x": "cm", "u": "C"},
    }
    assert_expected_solution(load_rod_reference(text, **overrides))


INVALID_FILES = [
    (f"x,t,u\n#DIV/0!,0,1\n{BODY}", "a.csv", 'Line 2: "#DIV/0!"'),
    (format_rows("x,t,u", lambda x, t, u: f"{x} m,{t},{u}"), "a.csv", 'Line 2: "0.0 m"'),
    ("", "a.csv", "No row of numbers"),
    (bytes(range(256)) * 9, "a.csv", "binary data"),
    (BODY, "a.csv", 'which column holds x. Choose among "column 1"'),
    (CSV.replace("x,t,u", "x,T,T"), "a.csv", "which column holds t"),
    (CSV.replace(".", ","), "a.csv", "semicolons"),
    (CSV.replace("1274", "12o4"), "a.csv", 'Line 9: "12o4"'),
    (CSV.replace("1274", "1274,5"), "a.csv", "Line 9 has 4 values"),
    (CSV.replace(",", ";").replace("1274", "1274,5"), "a.csv", "another decimal mark"),
    ("x\tt\tu\n" + "0\t1\t1,250\n" * 9, "a.csv", "decimals or thousands"),
    (
        format_rows("x,t,u", lambda x, t, u: f"{1e3 * x},{t},{u}"),
        "a.csv",
        "runs from 0 to 4, and the task's from 0 to 0.004",
    ),
    (CSV.replace("x,", "x (kg),"), "a.csv", "kg cannot be converted to m"),
    (CSV.replace("x,", "x (m**9**9**9),"), "a.csv", "not a known unit"),
    (format_rows("x,y,t,u", lambda x, t, u: f"{x},{u},{t},{u}"), "a.csv", "vary along y"),
    (CSV + "0,0,5\n", "a.csv", "both 1250.5 and 5 at x = 0, t = 0"),
    ("% Coordinates\n0 0\n1 1\n", "a.txt", "Spreadsheet"),
    (b"PK\x03\x04damaged", "a.xlsx", "not a workbook"),
    (CSV, "a.npz", "not an npz file"),
    (save_arrays(np.savez, x=np.array([{}])), "a.npz", "holds no numbers"),
    (CSV, "a.mat", "not a MATLAB file"),
    (b"MATLAB 7.3 MAT-file", "a.mat", "MATLAB"),
    (CSV, "a.vtk", "not a VTK file"),
    (CSV, "a.vtu", "not a VTK file"),
]


@pytest.mark.parametrize(("data", "name", "message"), INVALID_FILES, ids=range(len(INVALID_FILES)))
def test_invalid_file_error_names_cause(data, name, message):
    with pytest.raises(InputValidationError) as raised:
        load_rod_reference(data, name)
    assert message in str(raised.value)


def test_reference_columns_rejects_one_column_for_two_names():
    with pytest.raises(InputValidationError, match='"x" is chosen for both x and u'):
        load_rod_reference(CSV, reference_columns={"x": "x", "u": "x"})


def build_oversized_npz():
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("u.npy", "w") as member,
    ):
        for _ in range(210):
            member.write(bytes(10**6))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "build_file"),
    [
        ("a.csv", lambda: bytes(MAX_UPLOAD_BYTES + 1)),
        ("a.csv", lambda: b"1,1,1\n" * 6_000_000),
        ("a.csv", lambda: b"1," * 1_000_000),
        ("a.npz", build_oversized_npz),
        ("a.mat", lambda: save_arrays(scipy.io.savemat, u=np.zeros((6000, 5000), np.uint8))),
        (
            "a.vtk",
            lambda: (
                b"# vtk DataFile Version 3.0\n\nASCII\nDATASET STRUCTURED_POINTS\nDIMENSIONS 9999 9999 9999\n"
            ),
        ),
        ("a.vtu", lambda: b'<VTKFile><UnstructuredGrid><Piece NumberOfPoints="900000000">'),
    ],
)
def test_oversized_file_is_rejected(name, build_file):
    with pytest.raises(InputValidationError, match=r"limit|at most|longer than"):
        load_rod_reference(build_file(), name)


def test_scattered_points_are_partitioned_without_interpolation():
    rng = np.random.default_rng(0)
    x, y, u = rng.random((3, 6003))
    task = build_equation_task("lap(u) = 1", UNIT_SQUARE, "boundary: u = 0", reference="a.npz")
    reference = load_uploaded_reference(task, {"a.npz": save_arrays(np.savez, x=x, y=y, u=u)})
    sets = [np.c_[reference.get_measurement_set(name)] for name in SET_NAMES]
    rows = {tuple(row) for set_rows in sets for row in set_rows}
    assert len(rows) == 6000
    assert rows <= set(zip(x, y, u, strict=True))
    expected_counts = np.histogram2d(x, y, 4, [(0, 1)] * 2)[0] / 6
    assert all(
        np.abs(np.histogram2d(*set_rows.T[:2], 4, [(0, 1)] * 2)[0] - expected_counts).max() < 10
        for set_rows in sets
    )
    assert reference.evaluate_points(np.c_[x, y][:50]) == pytest.approx(u[:50])


def test_test_set_is_whole_file_without_decision_sets():
    readings = 300.0 + np.arange(11)
    readings[7] += 20
    rows = [f"{0.0004 * index:g},1,{reading}" for index, reading in enumerate(readings)]
    points, values = load_rod_reference("\n".join(["x,t,u", *rows])).get_test_set([])
    assert points[:, 0] == pytest.approx(np.linspace(0, 1, 11))
    assert values.tolist() == readings.tolist()


@pytest.mark.parametrize("decision_sets", [["V"], ["V", "C", "G"]])
def test_test_set_is_complement_of_decision_sets(decision_sets):
    reference = load_rod_reference(CSV)
    used_values = [value for name in decision_sets for value in reference.get_measurement_set(name)[1]]
    points, values = reference.get_test_set(decision_sets)
    assert sorted([*used_values, *values]) == pytest.approx(sorted(U))
    assert reference.evaluate_points(points) == pytest.approx(values)


def test_test_set_is_set_u_after_search():
    reference = load_rod_reference(CSV)
    assert np.array_equal(
        np.c_[reference.get_test_set(["V", "H"])], np.c_[reference.get_measurement_set("U")]
    )


@pytest.mark.parametrize("decision_sets", [[], ["V"], ["V", "H"]])
def test_test_set_is_set_u_for_closed_form(decision_sets):
    reference = build_cole_hopf_reference(parse_problem(BUILTIN_TASKS["burgers"].task), 0)
    assert np.array_equal(reference.get_test_set(decision_sets)[0], generate_measurement_points(2, 0, "U"))


def test_evaluate_grid_interpolates_file_values():
    grid = load_rod_reference(CSV).evaluate_grid([np.array([0, 0.125]), np.array([0.25, 1])])
    assert grid == pytest.approx(np.array([[1252.25, 1257.5], [1257.25, 1262.5]]))
