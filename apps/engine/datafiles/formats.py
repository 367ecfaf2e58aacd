"""Detection of a file's format, and dispatch to its reader."""

from pathlib import PurePath
from typing import Literal

from apps.engine.datafiles.table import FileFormatError, RawTable

FileFormat = Literal["text", "workbook", "matlab", "npz", "npy", "vtk-legacy", "vtk-xml"]
FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    ".npz": "npz",
    ".npy": "npy",
    ".mat": "matlab",
    ".vtk": "vtk-legacy",
    **dict.fromkeys((".vtu", ".vtp", ".vts", ".vtr", ".vti"), "vtk-xml"),
}
"""Any other file is a workbook or text, by its signature: loggers write text with the suffix `.xls`."""
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
UNSUPPORTED_FORMAT_HINTS = {
    **dict.fromkeys((".pvd", ".pvtu", ".vtm"), "It only lists other files. Save the data as one .vtu."),
    **dict.fromkeys((".zip", ".gz"), "Unpack it, and upload the file inside."),
    ".mph": "Export the data from COMSOL as text, in the spreadsheet format.",
}


def detect_format(file_name: str, data: bytes) -> FileFormat:
    suffix = PurePath(file_name).suffix.lower()
    if suffix in UNSUPPORTED_FORMAT_HINTS:
        raise FileFormatError(f"{suffix} files are not read. {UNSUPPORTED_FORMAT_HINTS[suffix]}")
    return FORMATS_BY_SUFFIX.get(suffix, "workbook" if data.startswith(WORKBOOK_SIGNATURES) else "text")


def run_reader(file_format: FileFormat, data: bytes, decimal_mark: str | None) -> list[RawTable]:
    """Readers are imported on demand, since each child process needs only one."""
    match file_format:
        case "text":
            from apps.engine.datafiles.delimited_text import read_text

            return read_text(data, decimal_mark)
        case "workbook":
            from apps.engine.datafiles.workbooks import read_workbook

            return read_workbook(data, decimal_mark)
        case "matlab":
            from apps.engine.datafiles.matlab import read_matlab

            return read_matlab(data)
        case "npz" | "npy":
            from apps.engine.datafiles.numpy_files import read_npy, read_npz

            return read_npz(data) if file_format == "npz" else read_npy(data)
        case "vtk-legacy":
            from apps.engine.datafiles.vtk_legacy import read_legacy_vtk

            return read_legacy_vtk(data)
        case "vtk-xml":
            from apps.engine.datafiles.vtk_xml import read_vtk_xml

            return read_vtk_xml(data)
