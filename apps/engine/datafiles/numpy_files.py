"""NumPy's `.npz` and `.npy` files."""

import io
import math
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from apps.engine.datafiles.array_tables import MAX_ARRAYS, check_array_sizes, tabulate_arrays
from apps.engine.datafiles.table import RawTable, check_count, check_unpacked_size, convert_parser_errors

NUMERIC_KINDS = "fiuc"


def read_npz(data: bytes) -> list[RawTable]:
    with convert_parser_errors("an npz file of numeric arrays"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_unpacked_size(sum(member.file_size for member in members))
        check_count(len(members), MAX_ARRAYS, "arrays")
        arrays = _load_arrays({member.filename[:-4]: partial(archive.open, member) for member in members})
    return tabulate_arrays(arrays)


def read_npy(data: bytes) -> list[RawTable]:
    with convert_parser_errors("an npy file of numbers"):
        arrays = _load_arrays({"array": partial(io.BytesIO, data)})
    return tabulate_arrays(arrays)


def _load_arrays(openers: Mapping[str, Callable[[], IO[bytes]]]) -> dict[str, np.ndarray]:
    """Load the numeric arrays, and the numeric fields of structured ones. Pickled objects are skipped."""
    value_counts, numeric_names, byte_count = [], [], 0
    for name, open_file in openers.items():
        with open_file() as file:
            shape, dtype = _read_header(file)
        field_types = [dtype[field] for field in dtype.names] if dtype.names else [dtype]
        field_sizes = [math.prod(type_.shape) for type_ in field_types if type_.base.kind in NUMERIC_KINDS]
        if field_sizes and not dtype.hasobject:
            numeric_names.append(name)
            value_counts += [abs(math.prod(shape)) * size for size in field_sizes]
            byte_count += abs(math.prod(shape)) * dtype.itemsize
    check_array_sizes(value_counts)
    check_unpacked_size(byte_count)

    arrays = {}
    for name in numeric_names:
        with openers[name]() as file:
            array = npy_format.read_array(file, allow_pickle=False)
        if not array.dtype.names:
            arrays[name] = array
        for field in array.dtype.names or ():
            if array[field].dtype.kind in NUMERIC_KINDS:
                is_duplicate = field in arrays or (field != name and field in numeric_names)
                arrays[f"{name}.{field}" if is_duplicate else field] = array[field]
    return arrays


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    # Version 3 differs from 2 only in the encoding of field names.
    is_version_1 = npy_format.read_magic(file) == (1, 0)
    read_header = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype
