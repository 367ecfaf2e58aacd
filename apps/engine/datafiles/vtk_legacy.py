"""Legacy `.vtk` files, up to version 5.1."""

import math
import re
from urllib.parse import unquote

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.datafiles import vtk_meshes
from apps.engine.datafiles.table import RawTable, check_table_size, convert_parser_errors
from apps.engine.datafiles.vtk_meshes import DeclaredSizeCounter, FieldArrays, VtkPiece

DTYPES_BY_VTK_TYPE = {
    "float": ">f4",
    "double": ">f8",
    "char": "i1",
    "signed_char": "i1",
    "unsigned_char": "u1",
    "short": ">i2",
    "unsigned_short": ">u2",
    "int": ">i4",
    "unsigned_int": ">u4",
    "vtkidtype": ">i4",
    "long": ">i8",
    "unsigned_long": ">u8",
    **{f"vtktypeint{8 * size}": f">i{size}" for size in (1, 2, 4, 8)},
    **{f"vtktypeuint{8 * size}": f">u{size}" for size in (1, 2, 4, 8)},
    **{f"vtktypefloat{8 * size}": f">f{size}" for size in (4, 8)},
}
CELL_SECTIONS = ("CELLS", "VERTICES", "LINES", "POLYGONS", "TRIANGLE_STRIPS")
"""In the order of the cell data."""
SCALAR_ATTRIBUTES = dict.fromkeys(("GLOBAL_IDS", "PEDIGREE_IDS", "EDGE_FLAGS"), 1)
ATTRIBUTE_COMPONENTS = {**SCALAR_ATTRIBUTES, "VECTORS": 3, "NORMALS": 3, "TENSORS": 9, "TENSORS6": 6}
PREAMBLE_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*# vtk DataFile.*\n.*\n\s*(ASCII|BINARY)", re.IGNORECASE)
LINE_PATTERN = re.compile(rb"\s*([^\n]{0,1000})\n?")
POLYHEDRON_CELL_TYPE = 42


def read_legacy_vtk(data: bytes) -> list[RawTable]:
    with convert_parser_errors("a VTK file"):
        return vtk_meshes.tabulate_pieces([LegacyVtkFile(data).read_piece()])


class LegacyVtkFile:
    def __init__(self, data: bytes) -> None:
        preamble = PREAMBLE_PATTERN.match(data)
        if not preamble:
            raise ValueError('it does not start with "# vtk DataFile", a title, and ASCII or BINARY')
        self._data, self._position = data, preamble.end()
        self._is_binary = preamble[1].upper() == b"BINARY"
        self._sizes = DeclaredSizeCounter()
        self._geometry: dict[str, np.ndarray] = {}
        self._extent: list[int] = []
        self._image_attributes: dict[str, str] = {}
        self._cells: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._fields: dict[str, FieldArrays] = {"FIELD_DATA": {}, "POINT_DATA": {}, "CELL_DATA": {}}
        self._section, self._row_count = "FIELD_DATA", 0
        self._last_component_count = 0
        self._cell_types: np.ndarray = np.empty(0)

    def read_piece(self) -> VtkPiece:
        while tokens := self._read_tokens():
            self._read_block(tokens[0].upper(), tokens[1:])
        points = self._build_points()

        def compute_centres() -> FloatArray:
            if self._extent:
                return vtk_meshes.compute_grid_centres(points, vtk_meshes.get_extent_dimensions(self._extent))
            if np.any(self._cell_types == POLYHEDRON_CELL_TYPE):
                cells = _replace_faces(*self._cells["CELLS"], self._cell_types)
                return vtk_meshes.compute_cell_centres(points, *cells)
            sections = [self._cells[name] for name in CELL_SECTIONS if name in self._cells]
            return np.concatenate([vtk_meshes.compute_cell_centres(points, *cells) for cells in sections])

        return VtkPiece(points, compute_centres, self._fields["POINT_DATA"], self._fields["CELL_DATA"])

    def _read_block(self, keyword: str, arguments: list[str]) -> None:
        match keyword:
            case "DATASET":
                pass
            case "DIMENSIONS":
                self._set_extent([index for length in arguments for index in (0, int(length) - 1)])
            case "EXTENT":
                self._set_extent(list(map(int, arguments)))
            case "ORIGIN" | "SPACING" | "DIRECTION":
                self._image_attributes[keyword.title()] = " ".join(arguments)
            case "ASPECT_RATIO":
                self._image_attributes["Spacing"] = " ".join(arguments)
            case "POINTS":
                self._geometry[keyword] = self._read_array(int(arguments[0]), 3, arguments[1])
            case "X_COORDINATES" | "Y_COORDINATES" | "Z_COORDINATES":
                self._geometry[keyword] = self._read_array(int(arguments[0]), 1, arguments[1]).ravel()
            case _ if keyword in CELL_SECTIONS:
                self._cells[keyword] = self._read_cells(int(arguments[0]), int(arguments[1]))
            case "CELL_TYPES":
                check_table_size(int(arguments[0]))
                self._cell_types = self._read_values(int(arguments[0]), "int")
            case "POINT_DATA" | "CELL_DATA":
                self._section, self._row_count = keyword, int(arguments[0])
            case "FIELD":
                for _ in range(int(arguments[1])):
                    self._read_field()
            case _:
                self._read_attribute(keyword, arguments)

    def _set_extent(self, extent: list[int]) -> None:
        if len(extent) != 6 or not all(vtk_meshes.get_extent_dimensions(extent)):
            raise ValueError(f"its extent is {extent}")
        check_table_size(math.prod(vtk_meshes.get_extent_dimensions(extent)))
        self._extent = extent

    def _read_attribute(self, keyword: str, arguments: list[str]) -> None:
        colour_type = "unsigned_char" if self._is_binary else "float"
        if keyword == "SCALARS":
            if self._peek_keyword() == "LOOKUP_TABLE":
                self._read_tokens()
            component_count = int(arguments[2]) if len(arguments) > 2 else 1
            self._store_field(arguments[0], self._row_count, component_count, arguments[1])
        elif keyword in ATTRIBUTE_COMPONENTS:
            self._store_field(arguments[0], self._row_count, ATTRIBUTE_COMPONENTS[keyword], arguments[1])
        elif keyword == "TEXTURE_COORDINATES":
            self._read_array(self._row_count, int(arguments[1]), arguments[2])
        elif keyword == "COLOR_SCALARS":
            self._read_array(self._row_count, int(arguments[1]), colour_type)
        elif keyword == "LOOKUP_TABLE":
            self._read_array(int(arguments[1]), 4, colour_type)
        else:
            raise ValueError(f'"{keyword[:40]}" is not a keyword')

    def _read_field(self) -> None:
        tokens = self._read_tokens()
        if tokens != ["NULL_ARRAY"]:
            name, component_count, row_count, vtk_type = tokens
            self._store_field(name, int(row_count), int(component_count), vtk_type)

    def _store_field(self, name: str, row_count: int, component_count: int, vtk_type: str) -> None:
        if vtk_type.lower() in ("string", "utf8_string"):
            self._sizes.add_values(row_count, component_count)
            self._skip_strings(row_count * component_count)
        else:
            values = self._read_array(row_count, component_count, vtk_type)
            self._fields[self._section][unquote(name)] = values

    def _read_cells(self, first_count: int, index_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the connectivity, and each cell's end offset in it."""
        check_table_size(first_count - 1)
        self._sizes.add_indices(index_count)
        if self._peek_keyword() == "OFFSETS":
            offsets = self._read_values(first_count, self._read_tokens()[1])
            return self._read_values(index_count, self._read_tokens()[1]), offsets[1:]
        # Before version 5.1, each cell's vertices follow their count.
        values = self._read_values(index_count, "int").astype(np.int64)
        count_positions = np.empty(first_count, np.int64)
        position = 0
        for index in range(first_count):
            count_positions[index] = position
            position += values.item(position) + 1
        return np.delete(values, count_positions), np.cumsum(values[count_positions])

    def _build_points(self) -> FloatArray:
        geometry = self._geometry
        if "POINTS" in geometry:
            return geometry["POINTS"].astype(np.float64)
        if not self._extent:
            raise ValueError("it has no points")
        if "X_COORDINATES" in geometry:
            axes = [geometry[f"{axis}_COORDINATES"] for axis in "XYZ"]
            if list(map(len, axes)) != vtk_meshes.get_extent_dimensions(self._extent):
                raise ValueError("its coordinates do not match its dimensions")
            return vtk_meshes.build_grid_points(axes)
        return vtk_meshes.build_image_points(self._extent, self._image_attributes)

    def _read_tokens(self) -> list[str]:
        """Split the next line that is neither empty nor in a METADATA block. Return [] at end of file."""
        while True:
            line = LINE_PATTERN.match(self._data, self._position)
            assert line
            self._position = line.end()
            if line[1].strip().upper() != b"METADATA":
                return line[1].decode("utf-8", "replace").split()
            self._skip_metadata()

    def _skip_metadata(self) -> None:
        """A METADATA block ends at an empty line, but an unnamed component has an empty line too."""
        while line := self._read_line():
            if line.upper() == b"COMPONENT_NAMES":
                for _ in range(self._last_component_count):
                    self._read_line()

    def _read_line(self) -> bytes:
        start, end = self._position, self._data.find(b"\n", self._position)
        self._position = len(self._data) if end < 0 else end + 1
        return self._data[start : self._position].strip()

    def _peek_keyword(self) -> str:
        position = self._position
        tokens = self._read_tokens()
        self._position = position
        return tokens[0].upper() if tokens else ""

    def _read_array(self, row_count: int, component_count: int, vtk_type: str) -> np.ndarray:
        self._sizes.add_values(row_count, component_count)
        self._last_component_count = component_count
        return self._read_values(row_count * component_count, vtk_type).reshape(row_count, component_count)

    def _read_values(self, value_count: int, vtk_type: str) -> np.ndarray:
        dtype = DTYPES_BY_VTK_TYPE.get(vtk_type.lower())
        if dtype is None or value_count < 0:
            raise ValueError(f'an array has {value_count} values of the type "{vtk_type[:40]}"')
        if self._is_binary:
            values = np.frombuffer(self._data, dtype, value_count, self._position)
            self._position += values.nbytes
            return values
        # Possessive quantifiers keep no backtracking state.
        tokens = re.compile(rb"(?:\s*+\S++){%d}+" % value_count).match(self._data, self._position)
        if not tokens:
            raise ValueError(f"an array has fewer than its {value_count:,} values")
        self._position = tokens.end()
        return np.fromstring(tokens[0], sep=" ")

    def _skip_strings(self, string_count: int) -> None:
        for _ in range(string_count):
            if not self._is_binary:
                self._position = self._data.index(b"\n", self._position) + 1
                continue
            # The first two bits give the size of the big-endian length that they start.
            header_size = (8, 4, 2, 1)[self._data[self._position] >> 6]
            header = int.from_bytes(self._data[self._position : self._position + header_size])
            self._position += header_size + header % 2 ** (8 * header_size - 2)


def _replace_faces(
    connectivity: np.ndarray, end_offsets: np.ndarray, cell_types: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A polyhedron lists its face count, then each face's size and vertices. Keep its distinct vertices."""
    cells = np.split(connectivity.astype(np.int64), end_offsets[:-1].astype(np.int64))
    for index in np.flatnonzero(cell_types == POLYHEDRON_CELL_TYPE):
        faces, vertices, position = cells[index].tolist(), set(), 1
        while position < len(faces):
            end = position + 1 + abs(faces[position])
            vertices.update(faces[position + 1 : end])
            position = end
        cells[index] = np.array(sorted(vertices), np.int64)
    return np.concatenate(cells), np.cumsum(list(map(len, cells)))
