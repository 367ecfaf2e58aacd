"""Detection of terms that are not finite in the domain: undefined regions and poles."""

from collections.abc import Iterator

import numpy as np
import sympy

from apps.engine.array_types import FloatArray
from apps.engine.formulas.symbols import find_unknowns
from apps.engine.geometry.axes import Face
from apps.engine.geometry.quasirandom import generate_roberts_points
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.problem import Problem, SourceExpression
from apps.engine.spec.base import InputValidationError

MAX_DIVISORS = 12
ZERO_SEARCH_ITERATIONS = 42
POLE_TEST_DISTANCES = np.array([1e-4, 1e-5, 1e-7, 1e-8, 1e-9])
"""A pole grows at all of these. Rounding error grows only at the small, a regularized pole at the large."""


def check_finiteness(problem: Problem, source: SourceExpression) -> None:
    """Raise `InputValidationError` at `source.path` if a subexpression without u is not finite."""
    path, expression, face = source
    evaluator = DomainEvaluator(problem)
    points = evaluator.sample_points(face)
    forcing = sympy.Add(*(term for term in sympy.Add.make_args(expression) if not find_unknowns(term)))
    for term in dict.fromkeys([forcing, *_iterate_known_subexpressions(expression - forcing)]):
        if not term.free_symbols:
            continue
        is_finite = np.isfinite(evaluator.evaluate_expression(term, points))
        if is_finite.all():
            # A coefficient may have a pole on the boundary, as u_x/x does on the axis of a cylinder.
            point = _find_pole(evaluator, term, face, include_boundary=term is forcing and face is None)
            cause = "is unbounded near {}. Check for a division by zero or a logarithm of zero"
        else:
            point = points[is_finite.argmin()]
            cause = "is undefined or overflows at {}. Check for a root or a logarithm of a negative number"
        if point is not None:
            cause = cause.format(evaluator.format_point(point, term.free_symbols))
            raise InputValidationError({path: f"A term is not finite in the domain: it {cause}."})


def _iterate_known_subexpressions(node: sympy.Basic) -> Iterator[sympy.Expr]:
    """Yield the maximal subexpressions of `node` that contain no unknown."""
    if isinstance(node, sympy.Expr) and not find_unknowns(node):
        yield node
    elif not isinstance(node, sympy.Piecewise):
        for argument in node.args:
            yield from _iterate_known_subexpressions(argument)


def _find_pole(
    evaluator: DomainEvaluator, term: sympy.Expr, face: Face | None, *, include_boundary: bool
) -> FloatArray | None:
    """Return a point of the unit box near which `term` is unbounded, or None."""
    is_free = evaluator.get_free_axis_mask(face)
    is_used = is_free & [term.has(axis.symbol) for axis in evaluator.axes]
    for divisor in _find_divisors(term)[:MAX_DIVISORS]:
        point = _find_divisor_zero(evaluator, divisor, face)
        if point is None or (not include_boundary and np.any(np.abs(point[is_used] - 0.5) > 0.5 - 1e-7)):
            continue
        directions = (2 * generate_roberts_points(8, len(point)) - 1) * is_free
        neighbors = np.clip(point + directions * POLE_TEST_DISTANCES[:, None, None], 0, 1)
        values = np.abs(evaluator.evaluate_expression(term, neighbors.reshape(-1, len(point))))
        maxima = np.where(np.isfinite(values), values, 0).reshape(neighbors.shape[:2]).max(axis=1)
        if np.all(maxima[1:] > 1.05 * maxima[:-1]):
            return point.round(9)
    return None


def _find_divisors(term: sympy.Expr) -> list[sympy.Expr]:
    divisors = {node.base for node in term.atoms(sympy.Pow) if node.exp.is_negative}
    divisors |= {node.args[0] for node in term.atoms(sympy.log)}
    divisors |= {sympy.cos(node.args[0]) for node in term.atoms(sympy.tan)}
    return sorted((divisor for divisor in divisors if divisor.free_symbols), key=sympy.default_sort_key)


def _find_divisor_zero(
    evaluator: DomainEvaluator, divisor: sympy.Expr, face: Face | None
) -> FloatArray | None:
    """Bisect if `divisor` changes sign. Otherwise minimize its magnitude in a shrinking neighborhood."""
    evaluate, points = evaluator.compile_function([divisor]), evaluator.sample_points(face)
    values = evaluate(points)[0]
    if values.min() < 0 < values.max():
        low, high = points[values.argmin()], points[values.argmax()]
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if evaluate(middle[None])[0][0] < 0 else (low, middle)
        return low
    offsets = (2 * generate_roberts_points(128, points.shape[1]) - 1) * evaluator.get_free_axis_mask(face)
    best_point = points[np.abs(values).argmin()]
    for level in range(2, 2 + ZERO_SEARCH_ITERATIONS):
        candidates = np.vstack([best_point, np.clip(best_point + offsets * 0.5**level, 0, 1)])
        magnitudes = np.nan_to_num(np.abs(evaluate(candidates)[0]), nan=np.inf)
        best_point = candidates[magnitudes.argmin()]
    return best_point if magnitudes.min() <= 1e-9 * np.median(np.abs(values)) else None
