"""A file's rows as distinct points in a task's unit box, cached by the file and its column mapping."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from apps.engine.array_types import BoolArray, FloatArray
from apps.engine.datafiles.cache import SharedCache
from apps.engine.datafiles.column_mapping import ColumnMatch, match_table
from apps.engine.datafiles.loader import DataFile, read_tables
from apps.engine.datafiles.table import AmbiguousDecimalError, DataTable, FileFormatError
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.unit_conversion import DIMENSIONLESS_UNITS, UnitConversionError, convert_values
from apps.engine.geometry.axes import Axis, to_unit_coordinates
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.problem import Problem
from apps.engine.reference.measurement_sets import SET_NAMES
from apps.engine.spec.base import InputValidationError, suggest_closest_name
from apps.engine.spec.equation_task import UPLOAD_READING_KEYS, EquationTask

FACE_TOLERANCE = 1e-5
"""How far outside the domain, as a fraction of it, a point may lie and count as on its face."""
MIN_ADVISED_POINTS = 600
FAULT_CODES = (-999, -999.9, -999.99, -9999, -9999.9, -99999, 9999, 9999.9, 99999, -9.9e37, 9.9e37, 9.91e37)
"""Sentinel values that loggers write for a missing reading. The last three are SCPI's overload and NaN."""
MAX_CACHE_BYTES = 300_000_000


@dataclass(frozen=True, eq=False)
class FilePoints:
    cache_key: Hashable
    points: FloatArray
    """Distinct and sorted, in the unit box."""
    values: FloatArray
    remarks: tuple[str, ...]
    table_name: str
    """Empty if the file has only one table."""
    value_label: str
    value_unit: str
    """The unit that the values were converted from; empty if none is stated."""


_file_points_cache: SharedCache[FilePoints | dict[str, str]] = SharedCache(
    MAX_CACHE_BYTES,
    lambda result: result.points.nbytes + result.values.nbytes if isinstance(result, FilePoints) else 0,
)


def load_tables(file: DataFile, decimal_mark: str | None) -> list[DataTable]:
    """As `read_tables`, but raise `InputValidationError` with the task's key as its path."""
    try:
        return read_tables(file, decimal_mark)
    except AmbiguousDecimalError as error:
        raise InputValidationError({"reference_decimal": str(error)}) from None
    except FileFormatError as error:
        raise InputValidationError({"reference": str(error)}) from None


def load_file_points(task: EquationTask, problem: Problem, file: DataFile) -> FilePoints:
    def map_points_or_errors() -> FilePoints | dict[str, str]:
        try:
            return _map_points(task, problem, tables, key)
        except InputValidationError as error:
            return error.faults

    tables = load_tables(file, task.reference_decimal)
    options = task.model_dump_json(include=UPLOAD_READING_KEYS)
    key = (file.digest, file.format, problem.axes, problem.unit, options)
    result = _file_points_cache.get_or_compute(key, map_points_or_errors)
    if isinstance(result, dict):
        raise InputValidationError(dict(result))
    return result


def _map_points(task: EquationTask, problem: Problem, tables: list[DataTable], key: Hashable) -> FilePoints:
    units = {**{axis.name: axis.unit for axis in problem.axes}, "u": problem.unit}
    labels = _normalize_keys(task.reference_columns, "reference_columns", list(units))
    stated_units = _normalize_keys(task.reference_units, "reference_units", list(units))
    match = match_table(tables, units, labels, task.reference_table)
    if match.errors:
        raise InputValidationError(match.errors)
    file_units = {name: stated_units.get(name, match.columns[name].unit) for name in units}
    remarks = match.remarks + [
        f"The file gives {name} in {file_unit}. The task states no unit, so it is not converted."
        for name, file_unit in file_units.items()
        if file_unit and file_unit not in DIMENSIONLESS_UNITS and not units[name]
    ]
    rows = np.column_stack([_convert_column(match, name, file_units[name], units[name]) for name in units])
    is_complete = np.isfinite(rows).all(axis=1)
    if not is_complete.any():
        raise InputValidationError({"reference": f"No row has a number for each of {', '.join(units)}."})
    if not is_complete.all():
        remarks.append(f"Rows of the file that lack a number are left out: {np.sum(~is_complete):,}.")
        rows = rows[is_complete]
    file_values = match.columns["u"].values[is_complete]
    is_fault = _find_fault_codes(file_values)
    if is_fault.any():
        code, row_count = file_values[is_fault][0], is_fault.sum()
        remarks.append(f"Rows with a logger's fault code, such as {code:g}, are left out: {row_count:,}.")
        rows = rows[~is_fault]
    for axis, coordinates in zip(problem.axes, rows.T, strict=False):
        remarks += _check_coverage(axis, coordinates, is_unit_confirmed=axis.name in stated_units)
    with np.errstate(all="ignore"):
        points, values = to_unit_coordinates(problem.axes, rows[:, :-1]), rows[:, -1].copy()
    del rows, file_values
    is_inside = np.all((points >= -FACE_TOLERANCE) & (points <= 1 + FACE_TOLERANCE), axis=1)
    if not is_inside.all():
        row_count = np.sum(~is_inside)
        remarks.append(f"Points of the file that lie outside the domain are left out: {row_count:,}.")
        points, values = points[is_inside], values[is_inside]
    np.clip(points, 0, 1, out=points)
    points += 0.0  # No negative zero.
    points, values = _remove_duplicates(problem, points, values)
    if len(points) < len(SET_NAMES):
        message = f"The six sets need 6 distinct points in the domain, and the file has {len(points)}."
        raise InputValidationError({"reference": message})
    if len(points) < MIN_ADVISED_POINTS:
        set_size = len(points) // len(SET_NAMES)
        noun = "point" if set_size == 1 else "points"
        remarks.append(f"The file gives each measurement set only {set_size} {noun}, so errors are rough.")
    points.setflags(write=False)
    values.setflags(write=False)
    table_name = match.table.name if sum(not table.is_secondary for table in tables) > 1 else ""
    value_label = match.columns["u"].label
    return FilePoints(key, points, values, tuple(remarks), table_name, value_label, file_units["u"])


def _find_fault_codes(values: FloatArray) -> BoolArray:
    """Mask the `values` in `FAULT_CODES` that are further from all other values than half of their range."""
    is_code = np.isin(values, FAULT_CODES)
    if is_code.all() or not is_code.any():
        return np.zeros(len(values), bool)
    readings = values[~is_code]
    margin = np.ptp(readings) / 2
    return is_code & ((values < readings.min() - margin) | (values > readings.max() + margin))


def _normalize_keys(choices: Mapping[str, str], task_key: str, names: list[str]) -> dict[str, str]:
    """Replace each key of `choices` by its canonical spelling in `names`, such as `lambda` for λ."""
    errors = {
        f"{task_key}.{key}": f"The task has no {key}. {suggest_closest_name(key, names)}"
        for key in choices
        if normalize_name(key) not in names
    }
    if errors:
        raise InputValidationError(errors)
    return {normalize_name(key): choice for key, choice in choices.items()}


def _convert_column(match: ColumnMatch, name: str, file_unit: str, task_unit: str) -> FloatArray:
    column = match.columns[name]
    try:
        return convert_values(column.values, file_unit, task_unit)
    except UnitConversionError as error:
        message = f'Column "{column.label}": {error} State its unit in the file, or choose another column.'
        raise InputValidationError({f"reference_units.{name}": message}) from None


def _check_coverage(axis: Axis, coordinates: FloatArray, is_unit_confirmed: bool) -> Iterator[str]:
    """Yield a remark if `coordinates` cover only part of `axis`. Raise an error if their scale differs."""
    low, high, length = coordinates.min(), coordinates.max(), axis.length
    overlap = (min(high, axis.high) - max(low, axis.low)) / length
    description = (
        f"The file's {axis.name} runs from {low:.6g} to {high:.6g}, "
        f"and the task's from {axis.low:.6g} to {axis.high:.6g}."
    )
    is_other_scale = high - low > 50 * length or 0 < high - low < 0.02 * length
    if overlap < -FACE_TOLERANCE or (is_other_scale and not (is_unit_confirmed and axis.unit)):
        advice = f"Check the columns, and state the unit of {axis.name} in the task and in the file."
        raise InputValidationError({"reference": f"{description} {advice}"})
    if overlap < 0.8:
        yield f"{description} Errors are measured only where the file has points."


def _remove_duplicates(
    problem: Problem, points: FloatArray, values: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The result is sorted, so it does not depend on the order of the file's rows."""
    order = np.lexsort(points.T[::-1])
    points, values = points[order], values[order]
    repeats = np.flatnonzero(np.all(points[1:] == points[:-1], axis=1))
    if not len(repeats):
        return points, values
    differences = np.abs(values[repeats + 1] - values[repeats])
    if differences.max() > 0.01 * np.ptp(values):
        index = repeats[differences.argmax()]
        location = DomainEvaluator(problem).format_point(points[index])
        conflict = f"The file gives u as both {values[index]:.6g} and {values[index + 1]:.6g} at {location}."
        advice = "Export one solution, with every coordinate that it depends on."
        raise InputValidationError({"reference": f"{conflict} {advice}"})
    return np.delete(points, repeats, axis=0), np.delete(values, repeats)
