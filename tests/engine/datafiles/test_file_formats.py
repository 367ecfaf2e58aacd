"""Encodings, workbooks, MATLAB, NumPy and VTK files, and the limits on their decoded size.

VTK 9.7 wrote the files in `vtk/`. Each has T = 300 + x + 10 y + 100 z, a vector, strings and point ids.
"""

import base64
import io
import sys
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from apps.engine.datafiles import reader_process
from apps.engine.datafiles.column_stacking import build_tables
from apps.engine.datafiles.formats import detect_format, run_reader
from apps.engine.datafiles.table import FileFormatError
from apps.engine.spec.base import InputValidationError
from tests.support.data_files import (
    POSITIONS_MM,
    ROD_ROWS,
    ROD_ROWS_SI,
    TIMES_SECONDS,
    assert_rod_solution,
    build_workbook,
    compute_celsius,
    format_table,
    read_reference,
)
from tests.support.task_builders import UNIT_SQUARE, build_equation_task

HEADER = ("x (mm)", "t (s)", "T (°C)")
SOLUTION = np.array(ROD_ROWS_SI)[:, 2].reshape(4, 3)
GRID = {"x": np.array(POSITIONS_MM) / 1000, "t": np.array(TIMES_SECONDS, float), "u": SOLUTION}
SCIPY_FILES = Path(scipy.io.__file__).parent / "matlab/tests/data"


def save_arrays(save, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def save_matlab(buffer, **arrays):
    scipy.io.savemat(buffer, arrays, do_compression=True)


def build_matlab_73(fill_file):
    h5py = pytest.importorskip("h5py")
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=512) as file:
        fill_file(file)
    return b"MATLAB 7.3 MAT-file".ljust(512) + buffer.getvalue()[512:]


def read_tables_in_process(file_name, data):
    raw_tables = run_reader(detect_format(file_name, data), data, None)
    return [table for raw_table in raw_tables for table in build_tables(raw_table)]


def format_array(name, values, components=1):
    text = " ".join(map(str, np.ravel(values)))
    return f'<DataArray type="Float64" Name="{name}" NumberOfComponents="{components}">{text}</DataArray>'


def format_piece(y, point_data="", cell_data=""):
    """Return the XML of a row of four pixels, whose centres are at x = 1/8 to 7/8."""
    points = [(x / 4, y + side, 0) for side in (-0.25, 0.25) for x in range(5)]
    cells = format_array("connectivity", [(n, n + 1, n + 5, n + 6) for n in range(4)])
    cells += format_array("offsets", [4, 8, 12, 16]) + format_array("types", [8] * 4)
    return (
        f'<Piece NumberOfPoints="10" NumberOfCells="4"><Points>{format_array("p", points, 3)}</Points>'
        f"<Cells>{cells}</Cells><PointData>{point_data}</PointData><CellData>{cell_data}</CellData></Piece>"
    )


def format_vtu(pieces, attributes=""):
    start = f'<VTKFile type="UnstructuredGrid" version="2.2" {attributes}>'
    return f"{start}<UnstructuredGrid>{pieces}</UnstructuredGrid></VTKFile>".encode()


def read_square(data, **overrides):
    task = build_equation_task("lap(u) = 0", UNIT_SQUARE, "boundary: u_n = 0", reference="a.vtu", **overrides)
    return read_reference(data, "a.vtu", task)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("x (mm);t;T (°C)", ROD_ROWS),
        ("x (µm);t;T (degC)", [(1000 * x, t, celsius) for x, t, celsius in ROD_ROWS]),
        (
            "x (µm);Durée (s);Température °C;q (W/m²)",
            [(1000 * x, t, celsius, 1) for x, t, celsius in ROD_ROWS],
        ),
    ],
)
def test_short_text_is_decoded(encoding, header, rows):
    assert_rod_solution(
        read_reference(format_table(header, rows, ";").replace("\n", "\r\n").encode(encoding))
    )


def test_comment_in_another_code_page_is_skipped():
    assert_rod_solution(read_reference(format_table("% 因变量 温度\nx (mm),t,T (degC)").encode("gbk")))


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROD_ROWS],
        [
            [],
            [None, "Run 7"],
            [None, "x", "t", "T"],
            [None, "mm", "s", "°C"],
            *([None, *row] for row in ROD_ROWS),
        ],
        [HEADER, *((x, t, str(celsius).replace(".", ",")) for x, t, celsius in ROD_ROWS), (1, 1, "#N/A")],
        [
            [None, "T (°C)"],
            ["x (mm)", *TIMES_SECONDS],
            *([x, *(compute_celsius(x, t) for t in TIMES_SECONDS)] for x in POSITIONS_MM),
        ],
    ],
)
def test_workbook_is_read(rows):
    assert_rod_solution(
        read_reference(build_workbook({"Notes": [["By hand"]], "Data": rows, "Empty": []}), "a.xlsx")
    )


def test_numeric_workbook_cells_need_no_decimal_mark():
    (table,) = read_tables_in_process("a.xlsx", build_workbook({"Data": [["x", "u"], [1, 950], [2, 1.234]]}))
    assert table.columns[1].values.tolist() == [950, 1.234]


def test_workbook_error_names_the_sheet_and_the_row():
    data = build_workbook({"Data": [[], HEADER, *ROD_ROWS, (1, 1, "#DIV/0!")]})
    with pytest.raises(FileFormatError, match='Sheet "Data": Line 15: "#DIV/0!"'):
        read_tables_in_process("a.xlsx", data)


@pytest.mark.parametrize("other_rows", [ROD_ROWS[:9], [*ROD_ROWS, (1, 1, "typo")]])
def test_two_data_sheets_require_reference_table(other_rows):
    data = build_workbook({"Run 1": [HEADER, *other_rows], "Run 2": [HEADER, *ROD_ROWS]})
    with pytest.raises(InputValidationError, match=r'reference_table: Which table .* "Run \d", "Run \d"'):
        read_reference(data, "a.xlsx")
    reference = read_reference(data, "a.xlsx", reference_table="Run 2")
    assert_rod_solution(reference)
    assert reference.source == "The file a.xlsx (Run 2), with 12 points."


def test_text_with_xls_suffix_is_read():
    assert_rod_solution(read_reference(format_table("\t".join(HEADER), delimiter="\t"), "logger.xls"))


def test_matlab_73_is_read():
    def fill_file(file):
        for name, array in GRID.items():
            file[name] = np.atleast_2d(array).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
        file["title"] = np.zeros((500, 1), np.uint16)
        file["title"].attrs["MATLAB_class"] = np.bytes_("char")
        file.create_group("#refs#")["a"] = np.zeros(1000)

    assert_rod_solution(read_reference(build_matlab_73(fill_file), "a.mat"))


def test_matlab_73_skips_external_storage(tmp_path):
    np.arange(9.0).tofile(tmp_path / "private")
    external = [(str(tmp_path / "private"), 0, 72)]
    data = build_matlab_73(lambda file: file.create_dataset("u", (9,), "f8", external=external))
    with pytest.raises(FileFormatError, match="no numeric array"):
        read_tables_in_process("a.mat", data)


def test_matlab_73_error_suggests_v7_without_h5py(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(FileFormatError, match=r"h5py.*'-v7'"):
        read_tables_in_process("a.mat", b"MATLAB 7.3 MAT-file")


@pytest.mark.parametrize("file_name", ["sqr.mat", "some_functions.mat", "testmatlabstring_7_WIN64.mat"])
def test_matlab_workspace_with_function_handles_or_strings_is_read(file_name):
    if not (SCIPY_FILES / file_name).exists():
        pytest.skip("This build of SciPy has no files that MATLAB wrote.")
    workspace = (SCIPY_FILES / file_name).read_bytes() + save_arrays(save_matlab, **GRID)[128:]
    assert_rod_solution(read_reference(workspace, "a.mat"))


@pytest.mark.parametrize(
    "unrelated_arrays",
    [
        {"noise": np.zeros(500)},
        {"stiffness": np.eye(40)},
        {"a": np.arange(99), "b": np.arange(99), "notes": np.array([{}]), "title": np.array("rod")},
    ],
)
def test_solution_is_matched_despite_larger_unrelated_arrays(unrelated_arrays):
    assert_rod_solution(read_reference(save_arrays(np.savez, **GRID, **unrelated_arrays), "a.npz"))


def test_units_are_parsed_from_array_names():
    rows = np.array(ROD_ROWS, [("x_mm", "f4"), ("time_s", "i4"), ("T_degC", "f8")])
    assert_rod_solution(read_reference(save_arrays(np.save, arr=rows), "a.npy"))


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent / "vtk").iterdir()), ids=lambda path: path.name
)
def test_file_written_by_vtk_is_read(path):
    (table,) = read_tables_in_process(path.name, path.read_bytes())
    assert [column.label for column in table.columns] == ["x", "y", "z", "T (K)", "vel 1", "vel 2", "vel 3"]
    x, y, z, temperature = (column.values for column in table.columns[:4])
    assert table.row_count in (12, 24, 35)
    assert temperature == pytest.approx(300 + x + 10 * y + 100 * z)


def test_legacy_polyhedron_centre_is_vertex_mean():
    data = b"""# vtk DataFile Version 4.2
        tetrahedron
        ASCII
        DATASET UNSTRUCTURED_GRID
        POINTS 4 float
        0 0 0  4 0 0  0 4 0  0 0 4
        CELLS 1 18
        17 4  3 0 1 2  3 0 1 3  3 0 2 3  3 1 2 3
        CELL_TYPES 1
        42
        CELL_DATA 1
        SCALARS T float
        7"""
    assert [column.values.item() for column in read_tables_in_process("a.vtk", data)[0].columns] == [
        1,
        1,
        1,
        7,
    ]


@pytest.mark.parametrize(
    "point_data",
    [
        format_array("vtkOriginalPointIds", range(10)),
        format_array("GlobalNodeID", range(10)) + format_array("vtkGhostType", [0] * 10),
        format_array("velocity", range(30), 3),
        "",
    ],
)
def test_cell_data_of_all_pieces_are_read(point_data):
    ids = format_array("vtkOriginalCellIds", range(4))
    pieces = format_piece(0.25, point_data, format_array("T", [1, 3, 5, 7]) + ids)
    pieces += format_piece(0.75, point_data, format_array("T", [2, 4, 6, 8]) + ids)
    reference = read_square(format_vtu(pieces))
    assert reference.values.tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert reference.points[:3].tolist() == [[0.125, 0.25], [0.125, 0.75], [0.375, 0.25]]


def test_point_and_cell_data_require_explicit_selection():
    point_data, cell_data = format_array("p", [9] * 10), format_array("T", [1] * 4)
    data = format_vtu(format_piece(0.25, point_data, cell_data) + format_piece(0.75, point_data, cell_data))
    with pytest.raises(InputValidationError, match='"point data", "cell data"'):
        read_square(data)
    assert read_square(data, reference_columns={"u": "T"}).values.tolist() == [1] * 8
    assert read_square(data, reference_table="point data").values.tolist() == [9] * 15


def format_legacy_image(geometry, values):
    header = "# vtk DataFile Version 3.0\nimage\nASCII\nDATASET STRUCTURED_POINTS"
    return f"{header}\n{geometry}\nPOINT_DATA 3\nSCALARS T float\nLOOKUP_TABLE default\n{values}".encode()


@pytest.mark.parametrize(
    "geometry",
    [
        "DIMENSIONS 3 1 1\nORIGIN 2 0 0\nSPACING 0.5 1 1",
        "DIMENSIONS 3 1 1\nORIGIN 2 0 0\nASPECT_RATIO 0.5 1 1",
        "EXTENT 4 6 0 0 0 0\nSPACING 0.5 1 1",
        "DIMENSIONS 1 3 1\nORIGIN 2 0 0\nSPACING 1 0.5 1\nDIRECTION 0 1 0 -1 0 0 0 0 1",
    ],
)
def test_legacy_image_geometry_is_applied(geometry):
    (table,) = read_tables_in_process("a.vtk", format_legacy_image(geometry, "7 nan\r\n\t-9e-1"))
    assert table.columns[0].values.tolist() == [2, 2.5, 3]
    np.testing.assert_array_equal(table.columns[3].values, [7, np.nan, -0.9])


@pytest.mark.parametrize("values", ["7 8", "7 8\nSCALARS p float\n1 2 3", "7 8,5 9"])
def test_legacy_ascii_array_is_rejected_when_truncated_or_malformed(values):
    with pytest.raises(FileFormatError, match="not a VTK file, or it is damaged"):
        read_tables_in_process("a.vtk", format_legacy_image("DIMENSIONS 3 1 1", values))


def test_points_outside_validity_mask_are_excluded():
    text = format_table(
        "Points:0,t,T,vtkValidPointMask", [(*row, 1) for row in ROD_ROWS_SI] + [(0.001, 0, 0, 0)]
    )
    assert_rod_solution(read_reference(text))


def build_npy(dtype, shape):
    """Return only the header, since the size check must not need the data."""
    buffer = io.BytesIO()
    header = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


def build_npz(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, member in enumerate(members):
            archive.writestr(f"a{number}.npy", member)
    return buffer.getvalue()


def build_vtu_with_many_arrays():
    arrays = "".join(f'<DataArray type="UInt8" Name="a{n}" format="binary"/>' for n in range(1500))
    return format_vtu(
        f'<Piece NumberOfPoints="200000" NumberOfCells="0"><PointData>{arrays}</PointData></Piece>'
    )


def build_vtu_with_understated_array():
    block = zlib.compress(bytes(20_000_000), 1)
    text = base64.b64encode(np.array([1, 24, 24, len(block)], "<u4").tobytes()) + base64.b64encode(block)
    array = f'<DataArray type="Float64" NumberOfComponents="3" format="binary">{text.decode()}</DataArray>'
    piece = f'<Piece NumberOfPoints="1" NumberOfCells="0"><Points>{array}</Points></Piece>'
    return format_vtu(piece, 'compressor="vtkZLibDataCompressor"')


def build_ods_with_repeated_rows():
    cell = '<table:table-cell table:number-columns-repeated="50" office:value-type="float" office:value="1"/>'
    row = f'<table:table-row table:number-rows-repeated="900000">{cell}</table:table-row>'
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("content.xml", f"<table:table>{row}</table:table>")
    return buffer.getvalue()


OVERSIZED_FILES = {
    "repeated.ods": build_ods_with_repeated_rows,
    "fields.npz": lambda: build_npz(build_npy([(f"f{n}", "u1") for n in range(190)], (10**6,))),
    "subarray.npz": lambda: build_npz(build_npy([("f", "u1", (190,))], (10**6,))),
    "members.npz": lambda: build_npz(*[build_npy("u1", (4 * 10**6,))] * 7),
    "bytes.npy": lambda: build_npy("u1", (10**9,)),
    "arrays.vtu": build_vtu_with_many_arrays,
    "understated.vtu": build_vtu_with_understated_array,
    "image.vti": lambda: (
        b'<VTKFile type="ImageData"><ImageData><Piece Extent="0 999 0 999 0 999"/></ImageData></VTKFile>'
    ),
    "field.vtk": lambda: (
        b"# vtk DataFile Version 5.1\n\nASCII\nPOINT_DATA 99999\nFIELD f 1\nT 1000 99999 float\n"
    ),
    "chunked.mat": lambda: build_matlab_73(
        lambda file: file.create_dataset("u", (10**5, 10**4), "u1", chunks=True)
    ),
    "sparse.xlsx": lambda: build_workbook(
        {"A": '<row><c r="A1"><v>1</v></c><c r="CZ900000"><v>1</v></c></row>'}
    ),
}


@pytest.mark.parametrize("file_name", OVERSIZED_FILES)
def test_oversized_file_is_rejected_before_allocation(file_name):
    data = OVERSIZED_FILES[file_name]()
    tracemalloc.start()
    try:
        with pytest.raises(FileFormatError, match="limit"):
            read_tables_in_process(file_name, data)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_workbook_is_rejected_above_unpacked_size_limit():
    buffer = io.BytesIO(build_workbook({"Data": [HEADER, *ROD_ROWS]}))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.getinfo("xl/sharedStrings.xml").file_size = 2 * 10**9
    with pytest.raises(FileFormatError, match="unpacks to 2,000 MB"):
        read_tables_in_process("a.xlsx", buffer.getvalue())


def test_reader_process_failure_is_reported_and_not_cached(monkeypatch):
    data = build_workbook({"Retried": [HEADER, *ROD_ROWS]})
    with monkeypatch.context() as patch:
        patch.setattr(reader_process.sys, "executable", "false")
        with pytest.raises(InputValidationError, match="The reader ended with status 1"):
            read_reference(data, "a.xlsx")
    assert_rod_solution(read_reference(data, "a.xlsx"))
