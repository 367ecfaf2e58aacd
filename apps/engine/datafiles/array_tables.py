"""Named arrays as tables: columns, matrices of columns, mesh grids, or axes with a field."""

import math
from collections.abc import Mapping
from itertools import islice, permutations

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.datafiles.headings import is_coordinate_heading
from apps.engine.datafiles.table import FileFormatError, RawTable, check_count, check_table_size

MAX_ARRAYS = 200
MAX_MATRIX_WIDTH = 16
MAX_TABLES = 8
MAX_AXES = 5
ArrayShape = tuple[int, ...]
RawColumns = list[tuple[str, FloatArray]]


def check_array_sizes(value_counts: list[int]) -> None:
    """Check the arrays' declared sizes, before any is decoded."""
    check_count(len(value_counts), MAX_ARRAYS, "arrays")
    check_table_size(value_count=sum(value_counts))


def tabulate_arrays(named_arrays: Mapping[str, np.ndarray]) -> list[RawTable]:
    """Return a table for each array shape. The largest is primary, though it may be unrelated data."""
    max_size = max((array.size for array in named_arrays.values()), default=0)
    arrays = {}
    for name, array in named_arrays.items():
        if array.size and _is_real_valued(array):
            arrays[name] = np.squeeze(array.real).astype(np.float64, copy=False)
        elif array.size and array.size == max_size:
            raise FileFormatError(f"{name} is complex. Save its real part, or its magnitude.")
    constants = [(name, array) for name, array in arrays.items() if not array.ndim]
    sorted_arrays = sorted(arrays.values(), key=np.size, reverse=True)
    shapes = list(dict.fromkeys(array.shape for array in sorted_arrays if array.ndim))
    if not shapes:
        return [RawTable(constants)]

    tables: list[RawTable] = []
    seen_headings: set[str] = set()
    value_count = 0
    for index, shape in enumerate(shapes[:MAX_TABLES]):
        name = "arrays of shape " + "x".join(map(str, shape))
        try:
            columns = _tabulate_grid(arrays, shape, value_count) or _tabulate_columns(arrays, shape)
            check_table_size(column_count=len(columns))
        except FileFormatError as error:
            if not index:
                tables.append(RawTable([], name, is_secondary=True, error_message=str(error)))
            continue
        headings = {heading for heading, _ in columns}
        if index and (len(columns) < 2 or headings <= seen_headings):
            continue
        seen_headings |= headings
        value_count += sum(values.size for _, values in columns)
        tables.append(RawTable(columns + constants, name, is_secondary=index > 0))
    if len(tables) == 1 and tables[0].error_message:
        raise FileFormatError(tables[0].error_message)
    return tables


def _is_real_valued(array: np.ndarray) -> bool:
    return not (np.iscomplexobj(array) and np.abs(array.imag).max() > 1e-9 * np.abs(array.real).max())


def _tabulate_grid(arrays: dict[str, FloatArray], shape: ArrayShape, earlier_value_count: int) -> RawColumns:
    """Tabulate fields that have a vector for each axis. An ambiguous axis order gives a column per order."""
    if not 2 <= len(shape) <= MAX_AXES:
        return []
    vectors = [name for name, array in arrays.items() if array.ndim == 1 and len(array) in shape]
    monotonic = [name for name in vectors if _is_monotonic(arrays[name])]
    monotonic.sort(key=lambda name: not (name == "T" or is_coordinate_heading(name)))
    axes: list[str] = []
    for length in shape:
        axes += islice((name for name in monotonic if len(arrays[name]) == length and name not in axes), 1)
    if len(axes) < len(shape):
        return []
    fields, lengths = {}, dict(zip(axes, shape, strict=True))
    for name, array in arrays.items():
        orders = [order for order in permutations(axes) if tuple(map(lengths.get, order)) == array.shape]
        for order in orders:
            heading = f"{name}[{','.join(order)}]" if len(orders) > 1 else name
            fields[heading] = array.transpose([order.index(axis) for axis in axes])
    row_count = math.prod(shape)
    check_table_size(row_count, earlier_value_count + row_count * len(fields))
    grids = np.meshgrid(*(arrays[axis] for axis in axes), indexing="ij", copy=False)
    return [(name, array.ravel()) for name, array in (*zip(axes, grids, strict=True), *fields.items())]


def _is_monotonic(vector: FloatArray) -> bool:
    return bool(np.all(vector[1:] > vector[:-1]) or np.all(vector[1:] < vector[:-1]))


def _tabulate_columns(arrays: dict[str, FloatArray], shape: ArrayShape) -> RawColumns:
    same_shape = {name: array for name, array in arrays.items() if array.shape == shape}
    row_count = max(shape)
    has_vectors = any(array.shape == (row_count,) for array in arrays.values())
    has_coordinates = any(map(is_coordinate_heading, same_shape))
    if len(shape) < 2 or (len(same_shape) > 1 and (has_coordinates or not has_vectors)):
        check_table_size(math.prod(shape))
        return [(name, array.ravel()) for name, array in same_shape.items()]
    if len(shape) > 2 or min(shape) > MAX_MATRIX_WIDTH:
        name, lengths = next(iter(same_shape)), " and ".join(map(str, shape))
        message = f"{name} has no coordinates. Save with it increasing vectors of lengths {lengths}."
        raise FileFormatError(message)
    check_table_size(row_count)
    columns = []
    for name, array in arrays.items():
        if array.shape == (row_count,):
            columns.append((name, array))
        elif array.ndim == 2 and row_count in array.shape:
            vectors = array.T if len(array) == row_count else array
            columns += [(f"{name} column {number}", vector) for number, vector in enumerate(vectors, 1)]
    return columns
