"""A 1D heat solution, and writers for round-trip tests of the file readers."""

import io
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pytest

from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.reference.uploaded_reference import check_reference, load_uploaded_reference
from tests.support.task_builders import build_equation_task

POSITIONS_MM, TIMES_SECONDS = [0, 5, 10, 15], [0, 60, 120]


def compute_celsius(position_mm, time):
    return 20 + time * (15 - position_mm) / 8


ROD_ROWS = [(x, t, compute_celsius(x, t)) for x in POSITIONS_MM for t in TIMES_SECONDS]
"""In mm, s and °C."""
ROD_ROWS_SI = [(x / 1000, t, celsius + 273.15) for x, t, celsius in ROD_ROWS]


def build_rod_task(file_name="data.csv", **overrides):
    overrides = {"units": {"x": "m", "t": "s", "u": "K"}, "reference": file_name, **overrides}
    conditions = ("t = 0: u = 293.15", "x = 0: u_n = 15 t", "x = 0.015: u = 293.15")
    return build_equation_task("u_t = 1e-5 u_xx", {"x": [0, 0.015], "t": [0, 120]}, *conditions, **overrides)


def read_reference(data, file_name="data.csv", task=None, **overrides):
    """Load `data` as an uploaded reference, and validate it as a submission does."""
    task = task or build_rod_task(file_name, **overrides)
    reference = load_uploaded_reference(task, {file_name: data.encode() if isinstance(data, str) else data})
    check_reference(task, reference)
    return reference


def assert_rod_solution(reference):
    rows = np.c_[to_physical_coordinates(reference.problem.axes, reference.points), reference.values]
    assert rows == pytest.approx(np.array(ROD_ROWS_SI))


def format_table(header, rows=ROD_ROWS, delimiter=","):
    lines = [delimiter.join(cell if isinstance(cell, str) else f"{cell:g}" for cell in row) for row in rows]
    return "\n".join([header, *lines]) + "\n"


def build_workbook(sheets):
    """Return .xlsx bytes. `sheets` maps each sheet name to its rows, or to their XML."""
    main_ns = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    relationship_ns = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    package_ns = "http://schemas.openxmlformats.org/package/2006/relationships"
    entries, links, members = "", "", {}
    for number, (name, rows) in enumerate(sheets.items(), 1):
        entries += f'<sheet name="{name}" sheetId="{number}" r:id="rId{number}"/>'
        target = f"worksheets/s{number}.xml"
        links += f'<Relationship Id="rId{number}" Type="{relationship_ns}/worksheet" Target="{target}"/>'
        content = rows if isinstance(rows, str) else "".join(map(_format_row, enumerate(rows, 1)))
        members[f"xl/worksheets/s{number}.xml"] = (
            f'<worksheet xmlns="{main_ns}"><sheetData>{content}</sheetData></worksheet>'
        )
    members["xl/workbook.xml"] = (
        f'<workbook xmlns="{main_ns}" xmlns:r="{relationship_ns}"><sheets>{entries}</sheets></workbook>'
    )
    members["xl/_rels/workbook.xml.rels"] = f'<Relationships xmlns="{package_ns}">{links}</Relationships>'
    root_link = f'<Relationship Id="rId1" Type="{relationship_ns}/officeDocument" Target="xl/workbook.xml"/>'
    members["_rels/.rels"] = f'<Relationships xmlns="{package_ns}">{root_link}</Relationships>'
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path, content in members.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def _format_row(numbered_row):
    number, row = numbered_row
    cells = ""
    for letter, value in zip("ABCDEFGH", row, strict=False):
        if isinstance(value, str) and value.startswith("#"):
            cells += f'<c r="{letter}{number}" t="e"><v>{value}</v></c>'
        elif isinstance(value, str):
            cells += f'<c r="{letter}{number}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        elif value is not None:
            cells += f'<c r="{letter}{number}"><v>{value}</v></c>'
    return f'<row r="{number}">{cells}</row>'
