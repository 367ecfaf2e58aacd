"""MATLAB's `.mat` files. Variables that are not numeric arrays are skipped."""

import io
import math
from typing import Any

import numpy as np

from apps.engine.datafiles.array_tables import check_array_sizes, tabulate_arrays
from apps.engine.datafiles.table import FileFormatError, RawTable, check_unpacked_size, convert_parser_errors

NUMERIC_CLASSES = ("double", "single", "int", "uint")


def read_matlab(data: bytes) -> list[RawTable]:
    is_hdf5 = data.startswith(b"MATLAB 7.3") or data.startswith(b"\x89HDF", 512)
    with convert_parser_errors("a MATLAB file"):
        arrays = _load_hdf5_arrays(data) if is_hdf5 else _load_legacy_arrays(data)
    if not arrays:
        message = "The file holds no numeric array. Save a struct s with save(..., '-struct', 's')."
        raise FileFormatError(message)
    return tabulate_arrays(arrays)


def _load_legacy_arrays(data: bytes) -> dict[str, np.ndarray]:
    """Load the numeric arrays of a file of version 4 to 7."""
    from scipy.io import matlab

    if matlab.matfile_version(io.BytesIO(data))[0] == 0:
        variable_files = [io.BytesIO(data)]
    else:
        # One file for each variable, since one that SciPy cannot list would hide all the others.
        # The variable with no name holds the workspace of function handles and objects.
        variable_files = [file for name, file in matlab.varmats_from_mat(io.BytesIO(data)) if name]
    variables = []
    for file in variable_files:
        try:
            listing = matlab.whosmat(file)
        except TypeError:  # A string, a table or another object has no shape.
            continue
        for name, shape, matlab_class in listing:
            if matlab_class.startswith(NUMERIC_CLASSES):
                variables.append((name, shape, file))
    check_array_sizes([math.prod(shape) for _, shape, _ in variables])
    return {name: matlab.loadmat(file, variable_names=[name])[name] for name, _, file in variables}


def _load_hdf5_arrays(data: bytes) -> dict[str, np.ndarray]:
    """Load the numeric arrays of a file of version 7.3."""
    try:
        import h5py
    except ImportError:
        raise FileFormatError(
            "MATLAB 7.3 files need the package h5py, which is not installed on this Python. "
            "Install it, or save the file again with save(..., '-v7')."
        ) from None

    with h5py.File(io.BytesIO(data), "r") as file:
        # Links and external storage would read other files of this machine.
        nodes = {name: file[name] for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)}
        datasets = {name: node for name, node in nodes.items() if isinstance(node, h5py.Dataset)}
        datasets = {name: dataset for name, dataset in datasets.items() if _is_numeric_dataset(dataset)}
        check_array_sizes([dataset.size for dataset in datasets.values()])
        check_unpacked_size(sum(dataset.nbytes for dataset in datasets.values()))
        arrays = {name: np.asarray(dataset[()]).T for name, dataset in datasets.items()}  # Column-major.
    for name, array in arrays.items():
        if array.dtype.names:
            arrays[name] = array["real"] + 1j * array["imag"]
    return arrays


def _is_numeric_dataset(dataset: Any) -> bool:
    matlab_class = dataset.attrs.get("MATLAB_class", b"double")
    if isinstance(matlab_class, bytes):
        matlab_class = matlab_class.decode("ascii", "replace")
    return (
        matlab_class.startswith(NUMERIC_CLASSES)
        and "MATLAB_empty" not in dataset.attrs
        and "MATLAB_object_decode" not in dataset.attrs
        and not dataset.external
        and not dataset.is_virtual
        and (dataset.dtype.kind in "fiu" or dataset.dtype.names == ("real", "imag"))
    )
