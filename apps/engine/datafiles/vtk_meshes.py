"""A VTK data set as two tables: values at the points, and values at the cells' centres."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.datafiles.headings import format_label, parse_heading
from apps.engine.datafiles.table import MAX_VALUES, RawTable, check_count, check_table_size

POINT_DATA, CELL_DATA = "point data", "cell data"
MAX_CONNECTIVITY = 2 * MAX_VALUES
"""Vertices of all cells together: enough for as many hexahedra as a file may have points."""
METADATA_ARRAY_PATTERN = re.compile(
    r"vtk(?!ValidPointMask$)\w+|(global|pedigree|process|object|block|region|point|cell|node|element|material)"
    r"[ _]?(node|element|point|cell)?[ _]?ids?|ids?|gmsh:\w+|normals|tcoords|arc_length",
    re.IGNORECASE,
)
FieldArrays = dict[str, np.ndarray]
"""By name, with a row for each point or cell."""


@dataclass
class VtkPiece:
    points: FloatArray
    compute_centres: Callable[[], FloatArray]
    point_fields: FieldArrays
    cell_fields: FieldArrays


class DeclaredSizeCounter:
    """Accumulates the sizes that a file declares, so that each is checked before it is decoded."""

    def __init__(self) -> None:
        self._value_count = 0
        self._index_count = 0

    def add_values(self, row_count: int, component_count: int) -> None:
        if row_count < 0 or component_count < 1:
            raise ValueError(f"an array has {row_count} rows and {component_count} components")
        self._value_count += row_count * component_count
        check_table_size(row_count, self._value_count, component_count)

    def add_indices(self, index_count: int) -> None:
        self._index_count += abs(index_count)
        check_count(self._index_count, MAX_CONNECTIVITY, "cell vertices")


def build_grid_points(axes: Sequence[FloatArray]) -> FloatArray:
    """Return the tensor product of `axes` in VTK's order, in which x varies fastest."""
    grids = np.meshgrid(*reversed(axes), indexing="ij", copy=False)
    return np.stack(grids[::-1], axis=-1).reshape(-1, 3).astype(np.float64, copy=False)


def get_extent_dimensions(extent: Sequence[int]) -> list[int]:
    """`extent` is the first and the last index along x, y and z."""
    return [max(0, extent[2 * axis + 1] - extent[2 * axis] + 1) for axis in range(3)]


def build_image_points(extent: Sequence[int], attributes: Mapping[str, str]) -> FloatArray:
    """`attributes` may have the data set's `Origin`, `Spacing` and `Direction`, as text."""
    origin = np.array(attributes.get("Origin", "0 0 0").split(), float)
    spacing = np.array(attributes.get("Spacing", "1 1 1").split(), float)
    direction = np.array(attributes.get("Direction", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
    axes = [spacing[axis] * np.arange(extent[2 * axis], extent[2 * axis + 1] + 1) for axis in range(3)]
    return origin + build_grid_points(axes) @ direction.T


def compute_grid_centres(points: FloatArray, dimensions: Sequence[int]) -> FloatArray:
    centres = points.reshape(*reversed(dimensions), 3)
    for axis in range(3):
        if centres.shape[axis] > 1:
            layers = centres.swapaxes(0, axis)
            centres = ((layers[1:] + layers[:-1]) / 2).swapaxes(0, axis)
    return centres.reshape(-1, 3)


def compute_cell_centres(points: FloatArray, connectivity: np.ndarray, end_offsets: np.ndarray) -> FloatArray:
    """Return the mean of each cell's vertices, for any cell type. It is NaN for an empty cell."""
    offsets = np.concatenate([[0], end_offsets.astype(np.int64)])
    vertex_counts = np.diff(offsets)
    if np.any(vertex_counts < 0) or offsets[-1] != len(connectivity) or np.any(connectivity < 0):
        raise ValueError("the cells' offsets do not match their connectivity")
    has_vertices = vertex_counts > 0
    starts, indices = offsets[:-1][has_vertices], connectivity.astype(np.intp, copy=False)
    centres = np.full((len(vertex_counts), 3), np.nan)
    for axis in range(3):
        sums = np.add.reduceat(points[indices, axis], starts)
        centres[has_vertices, axis] = sums / vertex_counts[has_vertices]
    return centres


def tabulate_pieces(pieces: list[VtkPiece]) -> list[RawTable]:
    """A field that is given both at the points and in the cells is read at the points."""
    pieces = [piece for piece in pieces if len(piece.points)]
    point_names = _list_fields([piece.point_fields for piece in pieces])
    cell_names = _list_fields([piece.cell_fields for piece in pieces])
    cell_names = [name for name in cell_names if name not in point_names]
    tables = []
    if cell_names:
        centres = [piece.compute_centres() for piece in pieces]
        tables.append(_build_table(CELL_DATA, centres, [piece.cell_fields for piece in pieces], cell_names))
    if pieces and (point_names or not cell_names):
        points = [piece.points for piece in pieces]
        tables.append(_build_table(POINT_DATA, points, [piece.point_fields for piece in pieces], point_names))
    return tables[::-1]


def _list_fields(piece_fields: list[FieldArrays]) -> list[str]:
    names = dict.fromkeys(name for fields in piece_fields for name in fields)
    return [name for name in names if not METADATA_ARRAY_PATTERN.fullmatch(name)]


def _build_table(
    name: str, points: list[FloatArray], piece_fields: list[FieldArrays], names: list[str]
) -> RawTable:
    all_points = np.concatenate(points)
    columns = list(zip("xyz", all_points.T, strict=True))
    for field_name in names:
        component_count = next(fields[field_name].shape[1] for fields in piece_fields if field_name in fields)
        column_count = len(columns) + component_count
        check_table_size(len(all_points), len(all_points) * column_count, column_count)
        # A piece that lacks the field gives NaN rows, which are counted in a remark.
        parts = [
            fields.get(field_name, np.broadcast_to(np.nan, (len(piece_points), component_count)))
            for piece_points, fields in zip(points, piece_fields, strict=True)
        ]
        if any(len(part) != len(piece_points) for part, piece_points in zip(parts, points, strict=True)):
            raise ValueError(f"the length of {field_name} does not match the {name}")
        components = np.concatenate(parts, dtype=np.float64).T
        if component_count == 1:
            columns.append((field_name, components[0]))
            continue
        heading = parse_heading(field_name)
        for number, values in enumerate(components, 1):
            columns.append((format_label(f"{heading.name} {number}", heading.unit), values))
    return RawTable(columns, name)
