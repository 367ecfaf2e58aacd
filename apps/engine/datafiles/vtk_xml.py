"""VTK's XML files: `.vtu`, `.vtp`, `.vts`, `.vtr` and `.vti`."""

import base64
import lzma
import math
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.datafiles import vtk_meshes
from apps.engine.datafiles.table import FileFormatError, RawTable, check_table_size, convert_parser_errors
from apps.engine.datafiles.vtk_meshes import DeclaredSizeCounter, FieldArrays, VtkPiece

DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "vtkZLibDataCompressor": zlib.decompressobj,
    "vtkLZMADataCompressor": lzma.LZMADecompressor,
}
GRID_TYPES = ("StructuredGrid", "RectilinearGrid", "ImageData")
CELL_SECTIONS = {
    "Cells": "NumberOfCells",
    "Verts": "NumberOfVerts",
    "Lines": "NumberOfLines",
    "Polys": "NumberOfPolys",
    "Strips": "NumberOfStrips",
}
"""With the attribute that counts each, in the order of the cell data."""
NUMERIC_TYPE = re.compile(r"U?Int(8|16|32|64)|Float(32|64)")


def read_vtk_xml(data: bytes) -> list[RawTable]:
    with convert_parser_errors("a VTK file"):
        return vtk_meshes.tabulate_pieces(VtkXmlFile(data).read_pieces())


class VtkXmlFile:
    def __init__(self, data: bytes) -> None:
        self._appended: bytes | memoryview = b""
        self._is_appended_raw = False
        # Raw appended data are not XML.
        if appended := re.search(rb"<AppendedData\b([^>]*)>\s*_", data):
            self._appended = memoryview(data)[appended.end() :]
            self._is_appended_raw = b"raw" in appended[1]
            data = data[: appended.start()] + b"</VTKFile>"
        if b"<!ENTITY" in data:
            raise ValueError("it defines XML entities")
        check_table_size(sum(map(int, re.findall(rb"NumberOfPoints\s*=\s*[\"']\s*(\d{1,18})", data))))
        self._root = ElementTree.fromstring(data)
        self._byte_order = ">" if self._root.get("byte_order") == "BigEndian" else "<"
        self._header_type = self._get_dtype(self._root.get("header_type", "UInt32"))
        self._compressor = self._root.get("compressor")
        self._sizes = DeclaredSizeCounter()

    def read_pieces(self) -> list[VtkPiece]:
        data_set_type = self._root.attrib["type"]
        data_set = self._root.find(data_set_type)
        if data_set is None or data_set_type not in ("UnstructuredGrid", "PolyData", *GRID_TYPES):
            raise FileFormatError(f"A VTK {data_set_type[:40]} is not read. Save one data set as .vtu.")
        # A piece with no points has no arrays to decode.
        elements = [element for element in data_set.findall("Piece") if _count_points_and_cells(element)[0]]
        for element in elements:
            point_count, cell_count = _count_points_and_cells(element)
            self._sizes.add_values(point_count, 3)
            for section, row_count in (("PointData", point_count), ("CellData", cell_count)):
                for array in _find_numeric_arrays(element, section):
                    self._sizes.add_values(row_count, _count_components(array))
        return [self._read_piece(data_set, element) for element in elements]

    def _read_piece(self, data_set: Element, element: Element) -> VtkPiece:
        point_count, cell_count = _count_points_and_cells(element)
        points = self._read_points(data_set, element, point_count)
        if data_set.tag in GRID_TYPES:
            compute_centres = partial(vtk_meshes.compute_grid_centres, points, _get_dimensions(element))
        else:
            compute_centres = partial(self._compute_centres, element, points)
        point_fields = self._read_fields(element, "PointData", point_count)
        cell_fields = self._read_fields(element, "CellData", cell_count)
        return VtkPiece(points, compute_centres, point_fields, cell_fields)

    def _read_points(self, data_set: Element, element: Element, point_count: int) -> FloatArray:
        if data_set.tag == "RectilinearGrid":
            arrays = zip(_find_numeric_arrays(element, "Coordinates"), _get_dimensions(element), strict=True)
            axes = [self._decode_array(array, length) for array, length in arrays]
            return vtk_meshes.build_grid_points(axes)
        if data_set.tag == "ImageData":
            extent = list(map(int, element.attrib["Extent"].split()))
            return vtk_meshes.build_image_points(extent, data_set.attrib)
        (array,) = _find_numeric_arrays(element, "Points")
        component_count = min(3, _count_components(array))
        points = np.zeros((point_count, 3))
        values = self._decode_array(array, point_count * component_count)
        points[:, :component_count] = values.reshape(-1, component_count)
        return points

    def _read_fields(self, element: Element, section: str, row_count: int) -> FieldArrays:
        fields = {}
        for array in _find_numeric_arrays(element, section):
            component_count = _count_components(array)
            values = self._decode_array(array, row_count * component_count)
            fields[array.get("Name", "unnamed")] = values.reshape(row_count, component_count)
        return fields

    def _compute_centres(self, element: Element, points: FloatArray) -> FloatArray:
        centres = [np.empty((0, 3))]
        for section, attribute in CELL_SECTIONS.items():
            if cell_count := int(element.get(attribute, 0)):
                self._sizes.add_values(cell_count, 1)
                arrays = {array.get("Name"): array for array in _find_numeric_arrays(element, section)}
                end_offsets = self._decode_array(arrays["offsets"], cell_count)
                self._sizes.add_indices(int(end_offsets[-1]))
                connectivity = self._decode_array(arrays["connectivity"], int(end_offsets[-1]))
                centres.append(vtk_meshes.compute_cell_centres(points, connectivity, end_offsets))
        return np.concatenate(centres)

    def _get_dtype(self, vtk_type: str) -> np.dtype[Any]:
        return np.dtype(vtk_type.lower()).newbyteorder(self._byte_order)  # type: ignore[arg-type]

    def _decode_array(self, array: Element, value_count: int) -> np.ndarray:
        """Decode exactly `value_count` values. Binary data beyond them are not decompressed."""
        dtype = self._get_dtype(array.attrib["type"])
        array_format = array.get("format", "ascii")
        # The data may follow a child element, such as an InformationKey.
        text = "".join([array.text or "", *(child.tail or "" for child in array)]).strip()
        if not value_count:
            return np.empty(0)
        if array_format == "ascii":
            values = np.fromstring(text, sep=" ") if text else np.empty(0)
        else:
            if array_format == "appended":
                source = self._appended[int(array.attrib["offset"]) :]
                stream = ByteStream(source, is_base64=not self._is_appended_raw)
            else:
                stream = ByteStream("".join(text.split()).encode(), is_base64=True)
            values = np.frombuffer(self._read_bytes(stream, value_count * dtype.itemsize), dtype)
        if len(values) != value_count:
            raise ValueError(f"{array.get('Name')} has {len(values):,} values, expected {value_count:,}")
        return values

    def _read_bytes(self, stream: "ByteStream", byte_count: int) -> bytes | bytearray:
        def read_integers(count: int) -> list[int]:
            return np.frombuffer(stream.read(count * self._header_type.itemsize), self._header_type).tolist()

        if not self._compressor:
            (stored_count,) = read_integers(1)
            return stream.read(min(stored_count, byte_count + 8))
        if self._compressor not in DECOMPRESSORS:
            raise FileFormatError(
                f"{self._compressor[:40]} is not supported. Save the file with the compressor ZLib or None."
            )
        block_count, _, _ = read_integers(3)
        decoded = bytearray()
        for compressed_size in read_integers(min(block_count, byte_count)):
            decompressor = DECOMPRESSORS[self._compressor]()
            decoded += decompressor.decompress(stream.read(compressed_size), byte_count + 1 - len(decoded))
            if len(decoded) > byte_count:
                raise FileFormatError(f"An array unpacks to over its declared limit of {byte_count:,} bytes.")
        return decoded


class ByteStream:
    """Raw or base64 bytes. In base64 a header and its data may be padded separately, or together."""

    def __init__(self, source: bytes | memoryview, is_base64: bool) -> None:
        self._source = memoryview(source)
        self._is_base64 = is_base64
        self._position = 0
        self._remainder = b""

    def read(self, byte_count: int) -> bytes:
        if not self._is_base64:
            return bytes(self._consume_bytes(byte_count))
        missing_count = max(0, byte_count - len(self._remainder))
        decoded = self._remainder + base64.b64decode(self._consume_bytes(4 * math.ceil(missing_count / 3)))
        self._remainder = decoded[byte_count:]
        return decoded[:byte_count]

    def _consume_bytes(self, length: int) -> memoryview:
        self._position += length
        return self._source[self._position - length : self._position]


def _find_numeric_arrays(element: Element, section: str) -> list[Element]:
    arrays = element.findall(f"{section}/DataArray")
    return [array for array in arrays if NUMERIC_TYPE.fullmatch(array.get("type", ""))]


def _count_components(array: Element) -> int:
    return int(array.get("NumberOfComponents") or 1)


def _get_dimensions(element: Element) -> list[int]:
    return vtk_meshes.get_extent_dimensions(list(map(int, element.attrib["Extent"].split())))


def _count_points_and_cells(element: Element) -> tuple[int, int]:
    if "Extent" in element.attrib:
        dimensions = _get_dimensions(element)
        return math.prod(dimensions), math.prod(max(1, length - 1) for length in dimensions)
    cell_count = sum(int(element.get(attribute, 0)) for attribute in CELL_SECTIONS.values())
    return int(element.attrib["NumberOfPoints"]), cell_count
