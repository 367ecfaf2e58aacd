"""Corners with incompatible conditions, as in a quench or a step in flux.

The solution is singular there, and is smooth only in the distance and the direction from the corner.
Both become input features, and the unbounded interior residual is tapered.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

import numpy as np
import sympy

from apps.engine.formulas.calculus import compute_partial_derivative, get_derivative_order
from apps.engine.formulas.symbols import create_symbol, find_unknowns
from apps.engine.formulation.constraints import get_face_value
from apps.engine.formulation.input_features import build_face_distance
from apps.engine.formulation.scaling import estimate_scales
from apps.engine.geometry.axes import Face
from apps.engine.geometry.face_points import generate_even_face_points
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.problem import TASK_CACHE_SIZE, ParsedCondition, Problem

CORNER_MISMATCH_TOLERANCE = 1e-3
"""Relative to the amplitude of the solution."""
CORNER_OFFSET = 1e-9
"""Distance from the corner at which conditions are compared, since they may be undefined at it."""


@dataclass(frozen=True)
class SingularCorner:
    faces: frozenset[Face]
    features: tuple[sympy.Expr, ...]
    taper: sympy.Expr
    boundary_layers: tuple[tuple[Face, float], ...]
    """The face and the diffusion depth at the final time, if that depth is small."""


@lru_cache(maxsize=TASK_CACHE_SIZE)
def find_singular_corners(problem: Problem) -> tuple[SingularCorner, ...]:
    corners: dict[frozenset[Face], SingularCorner] = {}
    for condition, other in permutations(problem.conditions, 2):
        faces = frozenset((condition.face, other.face))
        if faces in corners or not _is_diffusive_corner(problem, condition.face, other.face):
            continue
        if _are_conditions_incompatible(problem, condition, other):
            corners[faces] = _build_singular_corner(problem, condition.face, other.face)
    return tuple(corners.values())


def _is_diffusive_corner(problem: Problem, first: Face, second: Face) -> bool:
    """At any other corner, a discontinuity propagates as a front and is not localized."""
    orders = [get_derivative_order(problem.equation, face.axis) for face in (first, second)]
    return second.axis not in (first.axis, "t") and orders == [1 if first.axis == "t" else 2, 2]


def _are_conditions_incompatible(
    problem: Problem, condition: ParsedCondition, other: ParsedCondition
) -> bool:
    """Whether the Dirichlet value of `condition` violates `other` where their faces intersect."""
    value, unknowns = get_face_value(problem, condition), find_unknowns(other.residual)
    if value is None or any(condition.face.axis in names or len(names) > 1 for names in unknowns.values()):
        return False
    scales = estimate_scales(problem)
    jet = {
        unknown: compute_partial_derivative(value, create_symbol(axis_names[0])) if axis_names else value
        for unknown, axis_names in unknowns.items()
    }
    misfit = other.residual.xreplace(jet) / (scales.amplitude * scales.residual_scales[other.residual])
    points = generate_even_face_points(problem.axes, other.face, 65)
    points[:, condition.face.get_axis_index(problem.axes)] = abs(condition.face.side - CORNER_OFFSET)
    misfits = DomainEvaluator(problem).evaluate_expression(misfit, points)
    return bool((np.abs(misfits) > CORNER_MISMATCH_TOLERANCE).any())


def _build_singular_corner(problem: Problem, first: Face, second: Face) -> SingularCorner:
    magnitudes = estimate_scales(problem).coefficient_magnitudes
    first_distance, second_distance = (build_face_distance(problem.axes, face) for face in (first, second))
    first_magnitude = magnitudes[first.axis,] if first.axis == "t" else magnitudes[first.axis, first.axis]
    # The squared unit-box length along `second.axis` that is equivalent to the whole of `first.axis`.
    second_magnitude = magnitudes[second.axis, second.axis]
    squared_length = float(np.clip(second_magnitude / (first_magnitude or 1.0), 1e-8, 1e4))
    first_term = 2 * first_distance if first.axis == "t" else first_distance**2
    squared_distance = second_distance**2 + squared_length * first_term + 1e-12 * squared_length
    distance, squared_radius = sympy.sqrt(squared_distance), min(squared_length, 1.0)
    radial_feature = 2 * distance / sympy.sqrt(squared_distance + 4 * squared_radius) - 1
    features = [2 * second_distance / distance - 1, radial_feature]
    if first.axis != "t":
        features.append(2 * squared_length**0.5 * first_distance / distance - 1)
    depth = 5 * squared_length**0.5
    boundary_layers = ((second, depth),) if first.axis == "t" and depth < 0.3 else ()
    taper = sympy.sqrt(squared_distance / (squared_distance + squared_radius / 4))
    return SingularCorner(frozenset((first, second)), tuple(features), taper, boundary_layers)
