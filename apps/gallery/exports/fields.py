"""Fields as CSV and VTK."""

import io
import tempfile
from collections.abc import Iterator
from itertools import batched, chain, product
from pathlib import Path

import numpy as np

from apps.figures.heatmaps import FloatingArray, PlotCoordinate
from apps.gallery.contents.artifacts import ExportTable, GridField, format_column_heading
from apps.gallery.exports import tables

VTK_CELLS_BY_DIMENSION: dict[int, tuple[str, list[tuple[int, ...]]]] = {
    1: ("line", [(0,), (1,)]),
    2: ("quad", [(0, 0), (1, 0), (1, 1), (0, 1)]),
    3: ("hexahedron", [(*corner, top) for top in (0, 1) for corner in [(0, 0), (1, 0), (1, 1), (0, 1)]]),
}
"""By dimension: VTK's cell, and its corners in VTK's order."""
CSV_CHUNK_ROW_COUNT = 4096
"""Formatting all rows at once would take five times the file's size in memory."""


def _format_values(values: FloatingArray) -> Iterator[str]:
    """Use enough digits to round-trip the dtype of `values`."""
    chunks = np.array_split(values.ravel(), values.size // CSV_CHUNK_ROW_COUNT + 1)
    numbers = chain.from_iterable(chunk.tolist() for chunk in chunks)
    return map("{:.9g}".format if values.dtype == np.float32 else repr, numbers)


def export_csv(field: GridField) -> bytes:
    """Write one row per node, with the last axis varying fastest."""
    layers = field.compute_layers()
    headings = [format_column_heading(axis.name, axis.unit) for axis in field.coordinates]
    headings += [format_column_heading(name, field.unit) for name in layers]
    file = io.BytesIO()
    file.write(tables.export_csv(ExportTable(headings, [])))
    nodes = map(",".join, product(*(_format_values(axis.values) for axis in field.coordinates)))
    rows = map(",".join, zip(nodes, *map(_format_values, layers.values()), strict=True))
    for chunk in batched(rows, CSV_CHUNK_ROW_COUNT):
        file.write("\r\n".join([*chunk, ""]).encode())
    return file.getvalue()


def export_vtk(field: GridField) -> bytes:
    """Mesh the space axes, with one point array for each value of the other axes.

    With fewer than two space axes, the first two axes are meshed, such as x and t.
    """
    import meshio

    axes = field.coordinates
    dimension_count = max(sum(axis.name in ("x", "y", "z") for axis in axes), min(len(axes), 2))
    mesh_axes, other_axes = axes[:dimension_count], axes[dimension_count:]
    nodes = np.stack(np.meshgrid(*(axis.values for axis in mesh_axes), indexing="ij"), axis=-1)
    points = np.pad(nodes.reshape(-1, dimension_count), ((0, 0), (0, 3 - dimension_count)))
    arrays = {
        name + _format_coordinate_suffix(other_axes, index): values[(..., *index)].ravel()
        for name, values in field.compute_layers().items()
        for index in np.ndindex(*(len(axis.values) for axis in other_axes))
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "field.vtu")
        meshio.write(path, meshio.Mesh(points, [_build_vtk_cells(nodes.shape[:-1])], point_data=arrays))
        return path.read_bytes()


def _format_coordinate_suffix(axes: tuple[PlotCoordinate, ...], indices: tuple[int, ...]) -> str:
    return "".join(
        f" {axis.name}={axis.values[node_index]:.8g}" for axis, node_index in zip(axes, indices, strict=True)
    )


def _build_vtk_cells(shape: tuple[int, ...]) -> tuple[str, np.ndarray]:
    node_ids = np.arange(np.prod(shape), dtype=np.int32).reshape(shape).squeeze()
    cell_type, corners = VTK_CELLS_BY_DIMENSION[node_ids.ndim]
    slices = slice(None, -1), slice(1, None)
    return cell_type, np.column_stack(
        [node_ids[tuple(slices[offset] for offset in corner)].ravel() for corner in corners]
    )
