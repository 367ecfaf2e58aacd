"""Selection of a file's table, and of its column for each coordinate and for u."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from operator import attrgetter

from apps.engine.datafiles.header_rows import HEADER_AXIS
from apps.engine.datafiles.headings import (
    NAME_ALIASES,
    POSITION_PARAMETER,
    TEMPERATURE_NAME,
    get_coordinate,
    parse_heading,
)
from apps.engine.datafiles.table import DataColumn, DataTable
from apps.engine.datafiles.timestamps import CLOCK_NAME_PREFIX
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.unit_conversion import LENGTH, TEMPERATURE, TIME, get_dimension
from apps.engine.spec.base import InputValidationError, suggest_closest_name

INDEX_HEADING = re.compile(
    r"|index|id|node|n|n[or]\.?|row|record|#|unnamed: 0|vtk\w+|(point|cell) id", re.IGNORECASE
)
AXIS_DIMENSIONS = {"x": LENGTH, "y": LENGTH, "z": LENGTH, "t": TIME}
MAX_LISTED_NAMES = 30
DimensionsByName = Mapping[str, str | None]
"""By the name of each coordinate, range and u. None where it is not known."""


@dataclass
class ColumnMatch:
    table: DataTable
    columns: dict[str, DataColumn] = field(default_factory=dict)
    """By the name of the coordinate, range or u."""
    remarks: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    """By the task's key. Empty if the match is complete."""

    @property
    def unused_columns(self) -> list[DataColumn]:
        used_labels = {column.label for column in self.columns.values()}
        return [column for column in self.table.columns if column.label not in used_labels]


def match_table(
    tables: Sequence[DataTable], units: Mapping[str, str], labels: Mapping[str, str], table_name: str | None
) -> ColumnMatch:
    """Return the best match for the names in `units`, with its errors. `labels` are the user's choices."""
    if table_name is not None:
        if table := find_table(tables, table_name):
            return match_columns(table, units, labels)
        match = match_table(tables, units, labels, None)
        match.errors = {"reference_table": describe_missing_table(tables, table_name)}
        return match

    matches = [match_columns(table, units, labels, by_name_only=table.is_secondary) for table in tables]
    complete = [match for match in matches if not match.errors]
    candidates = [match for match in complete if not match.table.is_secondary] or complete
    if not candidates:
        best = max(matches, key=lambda match: len(match.columns))
        if other_tables := [table for table in tables if table is not best.table]:
            key = list(best.errors)[-1]
            others = format_table_names(other_tables)
            best.errors[key] += f' This is the table "{best.table.name}"; the file also has {others}.'
        return best
    # An unreadable sheet may be the intended one.
    possible_tables = [match.table for match in candidates]
    possible_tables += [table for table in tables if table.error_message and not table.is_secondary]
    if len(possible_tables) > 1:
        names = format_table_names(possible_tables)
        question = f"Which table of the file holds the solution? Choose among {names}."
        candidates[0].errors = {"reference_table": question}
    return candidates[0]


def match_columns(
    table: DataTable, units: Mapping[str, str], labels: Mapping[str, str], by_name_only: bool = False
) -> ColumnMatch:
    """Match by `labels`, then by name, then by unit. A name without an unambiguous column gets an error."""
    match = ColumnMatch(table)
    if table.error_message:
        match.errors = {"reference": table.error_message}
        return match
    try:
        for name, label in labels.items():
            match.columns[name] = _find_labelled_column(table, name, label)
    except InputValidationError as error:
        match.errors = error.faults
        return match
    dimensions = {name: get_dimension(unit) or AXIS_DIMENSIONS.get(name) for name, unit in units.items()}
    _match_columns_by_name(match, dimensions)
    if not by_name_only:
        _match_columns_by_elimination(match, dimensions)
    match.errors = _find_errors(match, list(units))
    match.remarks += _describe_assumptions(match)
    return match


def _describe_assumptions(match: ColumnMatch) -> Iterator[str]:
    if "t" in match.columns and match.columns["t"].name.startswith(CLOCK_NAME_PREFIX):
        interpretation = match.columns["t"].name.removeprefix(CLOCK_NAME_PREFIX)
        yield f"t is read from the file's clock times, {interpretation}."
    if "u" in match.columns and match.columns["u"].unit:
        unit = match.columns["u"].unit
        repeated_columns = [column for column in match.unused_columns if column.is_repeated]
        if labels := [column.label for column in repeated_columns if column.unit == unit]:
            yield f"Columns with no position in their heading are left out: {_format_names(labels)}."


def find_table(tables: Sequence[DataTable], table_name: str) -> DataTable | None:
    return next((table for table in tables if table.name.casefold() == table_name.casefold()), None)


def describe_missing_table(tables: Sequence[DataTable], table_name: str) -> str:
    choices = f"Choose among {format_table_names(tables)}." if len(tables) > 1 else "It has only one."
    return f'The file has no table "{table_name}". {choices}'


def format_table_names(tables: Sequence[DataTable]) -> str:
    return _format_names([table.name for table in tables])


def _match_columns_by_name(match: ColumnMatch, dimensions: DimensionsByName) -> None:
    columns = match.table.columns
    for column in columns:
        name = normalize_name(column.label)
        if column.unit and name in dimensions:  # The suffix of a range named T_C is no unit.
            match.columns.setdefault(name, DataColumn(column.label, name, column.values))
    duplicate_names = {column.name.partition(" #")[0] for column in columns if " #" in column.name}
    for rule in NAME_RULES:
        for name, dimension in dimensions.items():
            if name in match.columns:
                continue
            candidates = [
                column
                for column in match.unused_columns
                if column.name not in duplicate_names
                and rule(column, name, match)
                and _is_compatible(column, dimension)
                and not (name == "u" and column.is_repeated)
            ]
            if len(candidates) == 1:
                match.columns[name] = candidates[0]
    if "u" not in match.columns and dimensions.get("u") == TEMPERATURE and "T" not in duplicate_names:
        columns = [column for column in match.unused_columns if not column.is_repeated]
        temperatures = [column for column in columns if column.name == "T"]
        is_ambiguous = any(map(_is_reference_temperature, columns))
        if len(temperatures) == 1 and _is_compatible(temperatures[0], TEMPERATURE) and not is_ambiguous:
            match.columns["u"] = temperatures[0]


def _is_reference_temperature(column: DataColumn) -> bool:
    """`Reference (°C)` may be the solution or a thermocouple's reference junction."""
    return column.name.lower() == "reference" and get_dimension(column.unit) == TEMPERATURE


def _has_exact_name(column: DataColumn, name: str, match: ColumnMatch) -> bool:
    return normalize_name(column.name) == name


def _has_coordinate_alias(column: DataColumn, name: str, match: ColumnMatch) -> bool:
    return name in AXIS_DIMENSIONS and bool(re.fullmatch(NAME_ALIASES[name], column.name, re.IGNORECASE))


def _has_name_in_other_case(column: DataColumn, name: str, match: ColumnMatch) -> bool:
    return normalize_name(column.name).lower() == name.lower() and (column.name, name) != ("T", "t")


def _has_solution_alias(column: DataColumn, name: str, match: ColumnMatch) -> bool:
    is_alias = re.fullmatch(f"{NAME_ALIASES['u']}|{TEMPERATURE_NAME.pattern}", column.name, re.IGNORECASE)
    return name == "u" and bool(is_alias) and not _is_reference_temperature(column)


def _is_uppercase_time(column: DataColumn, name: str, match: ColumnMatch) -> bool:
    """`T` is a temperature unless its unit, a column for u, or a header in capitals says otherwise."""
    if (column.name, name) != ("T", "t"):
        return False
    labels = [other.label for other in match.table.columns]
    is_uppercase = len(match.columns) > 0 and all(label == label.upper() for label in labels)
    return get_dimension(column.unit) == TIME or "u" in match.columns or is_uppercase


NAME_RULES = (
    _has_exact_name,
    _has_coordinate_alias,
    _has_name_in_other_case,
    _has_solution_alias,
    _is_uppercase_time,
)
"""In decreasing order of confidence."""


def _match_columns_by_elimination(match: ColumnMatch, dimensions: DimensionsByName) -> None:
    for name, dimension in dimensions.items():
        if name == "u" or name in match.columns:
            continue
        if column := _find_column_by_unit(match, name, dimensions):
            match.columns[name] = column
            if column.name != POSITION_PARAMETER:
                match.remarks.append(f'Column "{column.label}" is read as {name}, because of its unit.')
        elif name in AXIS_DIMENSIONS:
            # Conversion then reports that the unit does not fit.
            named_columns = [column for column in match.unused_columns if column.name == name]
            if len(named_columns) == 1 and not _is_compatible(named_columns[0], dimension):
                match.columns[name] = named_columns[0]

    missing_names = [name for name in dimensions if name not in match.columns and name != "u"]
    header_axes = [column for column in match.unused_columns if column.name == HEADER_AXIS]
    if len(missing_names) == 1 and header_axes:
        match.columns[missing_names[0]] = header_axes[0]
        match.remarks.append(f"The numbers in the file's header row are read as {missing_names[0]}.")

    if set(dimensions) - set(match.columns) == {"u"}:
        remaining = [column for column in match.unused_columns if not INDEX_HEADING.fullmatch(column.name)]
        remaining = [column for column in remaining if not column.is_repeated]
        quantities = [column for column in remaining if not get_coordinate(column.name)]
        quantities = quantities or [column for column in remaining if column.is_varying]
        compatible = [column for column in quantities if _is_compatible(column, dimensions["u"])]
        candidates = compatible or quantities
        # A scalar variable is not the solution.
        candidates = [column for column in candidates if column.values.strides != (0,)] or candidates
        if len(candidates) == 1:
            match.columns["u"] = candidates[0]


def _find_column_by_unit(match: ColumnMatch, name: str, dimensions: DimensionsByName) -> DataColumn | None:
    """Return the only column with the dimension of `name`, if no other name could have that dimension."""
    dimension = dimensions[name]
    competing_names = [other for other in dimensions if other != name and dimensions[other] == dimension]
    if dimension is None or any(other != "u" or other not in match.columns for other in competing_names):
        return None
    columns = [column for column in match.unused_columns if not INDEX_HEADING.fullmatch(column.name)]
    is_u_unmatched = "u" in dimensions and "u" not in match.columns
    may_be_u = is_u_unmatched and dimensions["u"] is None and dimension != TIME
    if may_be_u and not all(column.unit or column.name in ("T", HEADER_AXIS) for column in columns):
        return None
    candidates = [column for column in columns if get_dimension(column.unit) == dimension]
    candidates = [column for column in candidates if column.name != "u"]
    if len(candidates) != 1 or get_coordinate(candidates[0].name) in ("x", "y", "z"):
        return None
    return candidates[0] if candidates[0].is_varying else None


def _is_compatible(column: DataColumn, dimension: str | None) -> bool:
    return dimension is None or get_dimension(column.unit) in (None, dimension)


def _find_errors(match: ColumnMatch, names: list[str]) -> dict[str, str]:
    table = match.table
    choices = f"Choose among {_format_names([column.label for column in table.columns])}."
    if table.text_headings:
        choices += f" These columns hold no numbers: {_format_names(table.text_headings)}."
    if missing_names := [name for name in names if name not in match.columns]:
        return {
            f"reference_columns.{name}": f"It is not clear which column holds {name}. {choices}"
            for name in missing_names
        }
    for (name, column), (other_name, other_column) in combinations(match.columns.items(), 2):
        if column.label == other_column.label:
            return {"reference_columns": f'"{column.label}" is chosen for both {name} and {other_name}.'}
    for column in match.unused_columns:
        is_coordinate = column.name in ("x", "y", "z", "X", "Y", "Z", "t", "time", "Time")
        coordinate = get_coordinate(column.name)
        # A second column for a coordinate that the task has, such as the time in other units, is harmless.
        if is_coordinate and column.is_varying and not (coordinate == "t" and "t" in names):
            return {"reference": f"The file's points vary along {column.name}, which the task does not have."}
    return {}


def _find_labelled_column(table: DataTable, name: str, label: str) -> DataColumn:
    for normalize in (str, _normalize_label):
        expected = normalize(label)
        for get_text in (attrgetter("label"), attrgetter("name")):
            candidates = [column for column in table.columns if normalize(get_text(column)) == expected]
            if len(candidates) == 1:
                return candidates[0]
    labels = [column.label for column in table.columns[:MAX_LISTED_NAMES]]
    message = f'The file has no one column "{label}". {suggest_closest_name(label, labels)}'
    raise InputValidationError({f"reference_columns.{name}": message})


def _normalize_label(label: str) -> str:
    """Make a verbatim heading, such as `T [°C]`, equal to its label `T (°C)`."""
    return parse_heading(label).label.lower().replace(" ", "")


def _format_names(names: list[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in names[:MAX_LISTED_NAMES])
    return f"{listed}, ..." if len(names) > MAX_LISTED_NAMES else listed
