"""The input points of a prediction, from a data file or from command-line arguments."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.datafiles import column_mapping
from apps.engine.datafiles.column_mapping import ColumnMatch
from apps.engine.datafiles.loader import identify_file, read_tables
from apps.engine.datafiles.table import MAX_ROWS, AmbiguousDecimalError, DataTable, FileFormatError
from apps.engine.datafiles.timestamps import CLOCK_NAME_PREFIX
from apps.engine.datafiles.vtk_meshes import POINT_DATA
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.unit_conversion import UnitConversionError, convert_values, get_dimension
from apps.engine.inference.predictor import Predictor
from apps.engine.spec.base import InputValidationError


def read_input_points(
    predictor: Predictor,
    file_name: str,
    data: bytes,
    argument_names: Collection[str],
    decimal_mark: str | None = None,
    table_name: str | None = None,
) -> tuple[dict[str, FloatArray], list[str]]:
    """Return the file's columns for inputs not in `argument_names`, in the model's units, and remarks."""
    argument_names = set(map(normalize_name, argument_names))
    units = {name: unit for name, unit in predictor.input_units.items() if name not in argument_names}
    try:
        match = _match_inputs(read_tables(identify_file(file_name, data), decimal_mark), units, table_name)
        column_names = [column.name for column in match.table.columns]
        if repeated := [name for name in column_names if normalize_name(name) in argument_names]:
            raise InputValidationError(dict.fromkeys(repeated, "It is also in the file. Give it once."))
        if "t" in units:
            _reject_ambiguous_clock_times(match)
        values = {
            name: convert_values(column.values, column.unit, units[name])
            for name, column in match.columns.items()
        }
    except AmbiguousDecimalError as error:
        raise InputValidationError({"--decimal": str(error)}) from None
    except (FileFormatError, UnitConversionError) as error:
        raise InputValidationError({"points": str(error)}) from None
    if not values:
        message = f"No column is named for an input. Head them with {', '.join(predictor.axes)}."
        raise InputValidationError({"points": message})
    remarks = match.remarks + [
        f"The file gives {name} in {column.unit}. The model states no unit, so it is not converted."
        for name, column in match.columns.items()
        if get_dimension(column.unit) and not units[name]
    ]
    if unused_labels := [column.label for column in match.unused_columns]:
        remarks.append(f"Columns that are no input of the model are left out: {', '.join(unused_labels)}.")
    return values, remarks


def _reject_ambiguous_clock_times(match: ColumnMatch) -> None:
    names = [column.name for column in match.unused_columns if column.name.startswith(CLOCK_NAME_PREFIX)]
    if len(names) > 1:
        choices = " or ".join(name.removeprefix(CLOCK_NAME_PREFIX) for name in names)
        message = f"Are the file's clock times meant {choices}? Give t as a column of numbers."
        raise InputValidationError({"t": message})


def _match_inputs(tables: list[DataTable], units: Mapping[str, str], table_name: str | None) -> ColumnMatch:
    """Match the names in `units` in the table `table_name`, or else in the table with the most matches."""
    if table_name is not None:
        if not (table := column_mapping.find_table(tables, table_name)):
            raise InputValidationError({"--table": column_mapping.describe_missing_table(tables, table_name)})
        tables = [table]
    matches = [column_mapping.match_columns(table, units, {}) for table in tables]
    best = max(matches, key=lambda match: len(match.columns))
    possible = [m.table for m in matches if len(m.columns) == len(best.columns) or m.table.error_message]
    candidates = [table for table in possible if not table.is_secondary]
    if len(candidates) > 1 and best.table.name != POINT_DATA:
        names = column_mapping.format_table_names(candidates)
        message = f"Which table of the file holds the points? Choose among {names}."
        raise InputValidationError({"--table": message})
    if best.table.error_message:
        raise FileFormatError(best.table.error_message)
    return best


def parse_grid_arguments(arguments: Sequence[str]) -> dict[str, FloatArray]:
    """Parse `arguments` such as `x=10` (one value) and `t=0:3:31` (31 evenly spaced values) into a grid."""
    axis_values: dict[str, FloatArray] = {}
    for argument in arguments:
        name, _, text = argument.partition("=")
        if name in axis_values:
            raise InputValidationError({name: "It is given twice."})
        try:
            axis_values[name] = _parse_axis_values(text)
        except ValueError:
            message = f'Write it like {name}=0.5, or {name}=0:3:31 for 31 even values, not "{text}".'
            raise InputValidationError({name: message}) from None
        if math.prod(map(len, axis_values.values())) > MAX_ROWS:
            raise InputValidationError({name: f"{argument} makes more than {MAX_ROWS:,} points."})
    # Sparse arrays broadcast to the full grid, which is never allocated.
    return dict(zip(axis_values, np.meshgrid(*axis_values.values(), indexing="ij", sparse=True), strict=True))


def _parse_axis_values(text: str) -> FloatArray:
    if ":" not in text:
        return np.array([float(text)])
    first, last, count = text.split(":")
    if int(count) < 2:
        raise ValueError(f"count must be at least 2, not {count}")
    return np.linspace(float(first), float(last), min(int(count), MAX_ROWS + 1))
