"""From a reader's raw table to tables with one point per row."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.datafiles.headings import (
    ColumnHeading,
    HeadingParameter,
    format_label,
    get_coordinate,
    parse_heading,
)
from apps.engine.datafiles.number_parser import parse_number
from apps.engine.datafiles.table import DataColumn, DataTable, FileFormatError, RawTable, check_table_size
from apps.engine.formulas.unit_conversion import UnitConversionError, convert_values

UNSTACKED_TABLE_NAME = "columns as written"
VALIDITY_MASK_NAME = "vtkValidPointMask"
"""ParaView writes 0 in this array, and in every field, at sample points outside the mesh."""
HeadingWithValues = tuple[ColumnHeading, FloatArray]


def build_tables(raw_table: RawTable) -> list[DataTable]:
    """Return one table, or for a wide layout, with a column per time or position, a stacked one as well."""
    if raw_table.error_message:
        return [DataTable(raw_table.name, [], [], raw_table.is_secondary, raw_table.error_message)]
    row_count = max((values.size for _, values in raw_table.columns), default=0)
    parsed = [(parse_heading(text), np.broadcast_to(values, row_count)) for text, values in raw_table.columns]
    labels = [heading.label for heading, _ in parsed]
    if VALIDITY_MASK_NAME in labels:
        is_valid = parsed.pop(labels.index(VALIDITY_MASK_NAME))[1] != 0
        row_count = int(is_valid.sum())
        parsed = [(heading, values[is_valid]) for heading, values in parsed]
    if not row_count:
        return []

    def build_column(heading: ColumnHeading, values: FloatArray) -> DataColumn:
        if raw_table.length_unit and not heading.unit and heading.name.lower() in ("x", "y", "z", "r"):
            unit = raw_table.length_unit
            return DataColumn(format_label(heading.name, unit), heading.name, values, unit)
        name = heading.label if heading.parameters else heading.name
        return DataColumn(heading.label, name, values, heading.unit)

    def build_table(name: str, columns: list[DataColumn], is_secondary: bool) -> DataTable:
        return DataTable(name, _suffix_duplicate_names(columns), raw_table.text_headings, is_secondary)

    unstacked = [build_column(heading, values) for heading, values in parsed]
    wide = [(heading, values) for heading, values in parsed if heading.parameters]
    fixed_columns = [build_column(heading, values) for heading, values in parsed if not heading.parameters]
    stacked = _stack_columns(fixed_columns, wide) if wide else None
    if stacked is None:
        return [build_table(raw_table.name, unstacked, raw_table.is_secondary)]
    unstacked_name = f"{raw_table.name}, {UNSTACKED_TABLE_NAME}" if raw_table.name else UNSTACKED_TABLE_NAME
    return [
        build_table(raw_table.name or "stacked columns", stacked, raw_table.is_secondary),
        build_table(unstacked_name, unstacked, is_secondary=True),
    ]


def _stack_columns(fixed_columns: list[DataColumn], wide: list[HeadingWithValues]) -> list[DataColumn] | None:
    """Stack the `wide` columns by parameter. Return None unless all quantities have the same parameters."""
    parameter_names = [parameter.name for parameter in wide[0][0].parameters]
    if any([parameter.name for parameter in heading.parameters] != parameter_names for heading, _ in wide):
        return None
    # Beside a column of times, `T (average of 10 s)` states no time.
    if any(get_coordinate(column.name) in parameter_names for column in fixed_columns):
        return None
    units, parameter_values = [], []
    for parameters in zip(*(heading.parameters for heading, _ in wide), strict=True):
        unit, converted_values = _convert_parameters(parameters)
        units.append(unit)
        parameter_values.append(converted_values)
    parameter_sets = list(zip(*parameter_values, strict=True))

    series = _group_columns_by_quantity([heading for heading, _ in wide], parameter_sets)
    shared_sets = [parameter_sets[index] for index in next(iter(series.values()))]
    if any([parameter_sets[index] for index in indices] != shared_sets for indices in series.values()):
        return None

    block_size, block_count = len(wide[0][1]), len(shared_sets)
    row_count = block_size * block_count
    check_table_size(row_count, row_count * (len(fixed_columns) + len(units) + len(series)))
    columns = [
        replace(column, values=np.tile(column.values, block_count), is_repeated=block_count > 1)
        for column in fixed_columns
    ]
    for name, unit, levels in zip(parameter_names, units, np.array(shared_sets).T, strict=True):
        is_constant = np.all(levels == levels[0])
        values = np.broadcast_to(levels[0], row_count) if is_constant else np.repeat(levels, block_size)
        columns.append(DataColumn(format_label(name, unit), name, values, unit))
    for (name, unit), indices in series.items():
        values = np.concatenate([wide[index][1] for index in indices])
        columns.append(DataColumn(format_label(name, unit), name, values, unit))
    return columns


def _group_columns_by_quantity(
    headings: list[ColumnHeading], parameter_sets: list[tuple[float, ...]]
) -> dict[tuple[str, str], list[int]]:
    """Return the indices of `headings` by name and unit, sorted by `parameter_sets`."""
    names = [heading.name or "u" for heading in headings]
    if len(set(parameter_sets)) == len(parameter_sets):
        # Sensors, such as TC1 at x=0 and TC2 at x=5, or top, middle and bottom, measure one quantity.
        stems = {re.sub(r"[ _#]?\d+", "", name) or "u" for name in names}
        if len(stems) == 1 and len(set(names)) > 1:
            names = [*stems] * len(names)
        elif len(set(names)) == len(names) > 1 and (len(names) > 2 or headings[0].unit):
            names = ["u"] * len(names)
    series = defaultdict(list)
    for index in sorted(range(len(headings)), key=parameter_sets.__getitem__):
        series[names[index], headings[index].unit].append(index)
    return series


def _convert_parameters(parameters: tuple[HeadingParameter, ...]) -> tuple[str, list[float]]:
    """Return the first stated unit of `parameters`, and their values in that unit."""
    unit = next((parameter.unit for parameter in parameters if parameter.unit), "")
    values = []
    for parameter in parameters:
        value = parse_number(parameter.value)
        if unit and value and not parameter.unit:
            raise FileFormatError(
                f"The heading {parameter.name}={parameter.value} has no unit, and another has {unit}. "
                "State the unit in every heading."
            )
        try:
            values.append(float(convert_values(np.array(value), parameter.unit, unit)))
        except UnitConversionError as error:
            raise FileFormatError(str(error)) from None
    return unit, values


def _suffix_duplicate_names(columns: list[DataColumn]) -> list[DataColumn]:
    label_counts: Counter[str] = Counter()
    numbered = []
    for column in columns:
        label_counts[column.label] += 1
        if label_counts[column.label] > 1:
            name = f"{column.name} #{label_counts[column.label]}"
            label = format_label(name, column.unit)
            if column.label != format_label(column.name, column.unit):
                label = f"{column.label} #{label_counts[column.label]}"
            column = replace(column, label=label, name=name)
        numbered.append(column)
    return numbered
