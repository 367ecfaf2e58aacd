"""Detection of a wrong unit in an uploaded file, by comparing its values with the task's conditions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy

from apps.engine.array_types import FloatArray
from apps.engine.formulas import unit_conversion
from apps.engine.formulas.symbols import U, find_unknowns
from apps.engine.geometry.axes import Face, format_face, get_coordinate_axes
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.problem import ParsedCondition, Problem
from apps.engine.reference.file_points import FACE_TOLERANCE, FilePoints
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask

MAX_COMPARED_POINTS = 2000
"""Per condition."""
MAX_MISFIT_ON_FACE = 0.25
"""Root mean square, as a fraction of the range of u."""
MAX_FACE_DISTANCE = 0.1
"""As a fraction of the domain. Beyond it, a source term makes u independent of the condition."""
MIN_TEMPERATURE_MISFIT = 30.0
"""In degrees. Near room temperature, the three scales differ by more."""
TEMPERATURE_UNITS = ("degC", "K", "degF")


@dataclass(frozen=True)
class FaceComparison:
    """The file's values nearest to a face, and what the condition there prescribes."""

    face: Face
    distance: float
    """As a fraction of the domain. 1 for a condition on a flux, which gives only the ambient value."""
    file_values: FloatArray
    prescribed_values: FloatArray

    def compute_misfit(self, convert: Callable[[FloatArray], FloatArray] = np.asarray) -> float:
        return float(np.sqrt(np.mean((convert(self.file_values) - self.prescribed_values) ** 2)))


def check_consistency(task: EquationTask, problem: Problem, file_points: FilePoints) -> list[str]:
    """Raise `InputValidationError` for a mismatch, or return a remark if `reference_units` has u's unit."""
    comparisons = [_compare_condition(problem, condition, file_points) for condition in problem.conditions]
    comparison, better_unit = _find_conflict(problem, file_points, list(filter(None, comparisons)))
    if comparison is None:
        return []
    relation = "At" if comparison.distance <= FACE_TOLERANCE else "Nearest to"
    conflict = (
        f'{relation} {format_face(problem.axes, comparison.face)}, column "{file_points.value_label}" gives '
        f"{_format_range(comparison.file_values, problem.unit)}, where the task's condition has "
        f"{_format_range(comparison.prescribed_values, problem.unit)}."
    )
    stated_unit = task.reference_units.get("u", "")
    if stated_unit in unit_conversion.DIMENSIONLESS_UNITS or (stated_unit and problem.unit):
        return [f"{conflict} Errors include this difference."]
    if not problem.unit:
        question = (
            "Are the two in different units? To convert the file, state the unit of u in the task and in the "
            'file. To use its values as they are, state "1" as its unit.'
        )
    else:
        unit = file_points.value_unit or problem.unit
        if better_unit:
            question = f'Is the column in {better_unit} or in {unit}? State "{better_unit}"'
        else:
            question = f"Is the column in another unit, or in {unit}? State the other unit"
        question += f' as the unit of u in the file to convert from it, or "{unit}" to keep this reading.'
    raise InputValidationError({"reference_units.u": f"{conflict} {question}"})


def _compare_condition(
    problem: Problem, condition: ParsedCondition, file_points: FilePoints
) -> FaceComparison | None:
    """Compare with the u at which no flux crosses the face. Return None unless `condition` is linear in u."""
    derivatives = [symbol for symbol in find_unknowns(condition.residual) if symbol != U]
    residual = condition.residual.xreplace(dict.fromkeys(derivatives, sympy.S.Zero))
    if not residual.has(U):
        return None
    column = condition.face.get_axis_index(problem.axes)
    distances = np.abs(file_points.points[:, column] - condition.face.side)
    distance = float(distances.min())
    indices = np.flatnonzero(distances <= distance + FACE_TOLERANCE)
    indices = indices[:: 1 + len(indices) // MAX_COMPARED_POINTS]
    points = file_points.points[indices]
    points[:, column] = condition.face.side

    with np.errstate(all="ignore"):
        residuals = [residual.xreplace({U: sympy.Integer(value)}) for value in range(3)]
        at_zero, at_one, at_two = DomainEvaluator(problem).evaluate_expressions(residuals, points)
        prescribed = at_zero / (at_zero - at_one)
        is_valid = np.isfinite(prescribed) & np.isclose(at_two - at_one, at_one - at_zero, rtol=1e-4, atol=0)
    # Where two faces meet, their conditions may differ.
    coordinates = np.delete(points[:, : len(get_coordinate_axes(problem.axes))], column, axis=1)
    is_on_edge = np.any(np.abs(coordinates - 0.5) >= 0.5 - FACE_TOLERANCE, axis=1)
    if np.any(is_valid & ~is_on_edge):
        is_valid &= ~is_on_edge
    elif is_on_edge.any():
        distance = 1.0
    if not is_valid.any():
        return None
    file_values = file_points.values[indices][is_valid]
    return FaceComparison(condition.face, 1.0 if derivatives else distance, file_values, prescribed[is_valid])


def _find_conflict(
    problem: Problem, file_points: FilePoints, comparisons: list[FaceComparison]
) -> tuple[FaceComparison | None, str]:
    """Return a comparison with a large misfit, if any, and a temperature unit that would remove it."""
    if not comparisons:
        return None, ""
    prescribed = np.concatenate([comparison.prescribed_values for comparison in comparisons])
    low, high = file_points.values.min(), file_points.values.max()
    scale = float(max(high - low, np.ptp(prescribed), 0.01 * np.abs(prescribed).max()))
    on_face = [comparison for comparison in comparisons if comparison.distance <= FACE_TOLERANCE]
    # On the faces the file must meet every condition. Away from them it need only be close to one.
    select = max if on_face else min
    comparison = select(on_face or comparisons, key=FaceComparison.compute_misfit)
    misfit = comparison.compute_misfit()

    dimension = unit_conversion.get_dimension(problem.unit or file_points.value_unit)
    is_temperature = dimension == unit_conversion.TEMPERATURE
    is_unit_stated = bool(problem.unit and file_points.value_unit)
    if is_temperature and misfit > MIN_TEMPERATURE_MISFIT and (on_face or not is_unit_stated):
        misfits = {}
        for unit in TEMPERATURE_UNITS:
            convert = _build_unit_converter(problem, file_points, unit)
            misfits[unit] = select(other.compute_misfit(convert) for other in on_face or comparisons)
        best_unit = min(misfits, key=misfits.__getitem__)
        if misfits[best_unit] < misfit / 4:
            return comparison, best_unit
        gap = max(low - prescribed.max(), prescribed.min() - high)
        if gap > max(scale, MIN_TEMPERATURE_MISFIT):
            return comparison, ""
    if on_face:
        is_far = misfit > MAX_MISFIT_ON_FACE * scale
    else:
        is_far = comparison.distance < MAX_FACE_DISTANCE and misfit > 2 * scale
    return (comparison if is_far else None), ""


def _build_unit_converter(
    problem: Problem, file_points: FilePoints, unit: str
) -> Callable[[FloatArray], FloatArray]:
    """Return the conversion that assumes the file is in `unit`, or the task is if it states no unit."""
    if not problem.unit:
        return lambda values: unit_conversion.convert_values(values, file_points.value_unit, unit)

    def reinterpret_values(values: FloatArray) -> FloatArray:
        as_written = unit_conversion.convert_values(values, problem.unit, file_points.value_unit)
        return unit_conversion.convert_values(as_written, unit, problem.unit)

    return reinterpret_values


def _format_range(values: FloatArray, unit: str) -> str:
    ends = dict.fromkeys(f"{end + 0.0:.4g}" for end in (values.min(), values.max()))
    return f"{' to '.join(ends)} {unit}".strip()
