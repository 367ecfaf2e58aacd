"""Verification that a task's exact solution satisfies its equation, conditions and periodicity."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import sympy

from apps.engine.formulas.calculus import compute_partial_derivative
from apps.engine.formulas.symbols import create_symbol, find_unknowns
from apps.engine.geometry.axes import Face, format_face, get_axis_faces, multiply_axis_lengths
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.problem import Problem, SourceExpression
from apps.engine.spec.base import InputValidationError

MISFIT_ERROR_THRESHOLD = 1e-3
MISFIT_WARNING_THRESHOLD = 1e-7
HINTS_BY_PATH = {"equation": "Write f as the forcing to derive it.", "periodic": ""}


def check_exact_solution(problem: Problem, residuals: list[SourceExpression]) -> Iterator[str]:
    """Yield a warning for each small relative misfit. Raise `InputValidationError` for a large one."""
    if problem.exact is None:
        return
    evaluator = DomainEvaluator(problem)
    values = evaluator.sample_expression(problem.exact)
    variation = np.std(values) + 1e-6 * np.abs(values).max()
    misfits = {}
    for path, residual, face in residuals:
        subject = f"the condition on {format_face(problem.axes, face)}" if face else "the equation"
        misfits[path, subject] = _compute_relative_misfit(problem, residual, face, variation)
    for axis in problem.axes:
        if axis.periodic:
            low, high = (evaluator.sample_expression(problem.exact, face) for face in get_axis_faces(axis))
            misfits["periodic", f"periodicity along {axis.name}"] = np.mean(np.abs(high - low)) / variation
    for (path, subject), misfit in misfits.items():
        message = f"The exact solution does not satisfy {subject}: the relative residual is {misfit:.1e}."
        if misfit > MISFIT_ERROR_THRESHOLD:
            hint = HINTS_BY_PATH.get(path, "Write u = exact to use its values.")
            raise InputValidationError({path: f"{message} {hint}".strip()})
        if misfit > MISFIT_WARNING_THRESHOLD:
            yield f"{message} Errors below that value are not significant."


def _compute_relative_misfit(
    problem: Problem, residual: sympy.Expr, face: Face | None, variation: float
) -> float:
    """Return the mean |residual| of the exact solution, divided by the mean magnitude of its terms."""
    evaluator, unknowns = DomainEvaluator(problem), find_unknowns(residual)
    derivatives = {
        unknown: reduce(compute_partial_derivative, map(create_symbol, axis_names), problem.exact)
        for unknown, axis_names in unknowns.items()
    }
    partials = [compute_partial_derivative(residual, unknown).xreplace(derivatives) for unknown in unknowns]
    expressions = [residual.xreplace(derivatives), *partials, *derivatives.values()]
    residual_values, *values = evaluator.evaluate_expressions(expressions, evaluator.sample_points(face))
    magnitudes = np.split(np.abs(values), 2)
    scale = 0.0
    for axis_names, partial, derivative in zip(unknowns.values(), *magnitudes, strict=True):
        typical_size = variation / multiply_axis_lengths(problem.axes, axis_names)
        scale += partial * (derivative + typical_size if axis_names else typical_size)
    return float(np.nanmean(np.abs(residual_values)) / np.nanmean(scale))
