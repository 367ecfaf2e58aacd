"""Boundary and initial conditions as hard constraints where possible, and otherwise as penalty terms."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import sympy

from apps.engine.array_types import FloatArray
from apps.engine.formulas.calculus import STEP_FUNCTIONS, compute_partial_derivative, extract_dirichlet_value
from apps.engine.formulas.symbols import create_symbol
from apps.engine.formulation.formulation import INTERIOR_TERM_NAME, LossTerm
from apps.engine.formulation.input_features import build_face_distance
from apps.engine.geometry.axes import Face, format_face, get_axis_faces, get_coordinate_axes
from apps.engine.geometry.face_points import generate_even_face_points
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.problem import ParsedCondition, Problem
from apps.engine.spec.training import ConstraintMode, TrainingConfig

NONSMOOTH_FUNCTIONS = (sympy.Abs, sympy.Piecewise, sympy.Min, sympy.Max, *STEP_FUNCTIONS)
LIFT_TOLERANCE = 1e-8


@dataclass(frozen=True)
class HardConstraints:
    """`lift + envelope * f` satisfies all conditions except `unmet_conditions`, for any f."""

    lift: sympy.Expr
    envelope: sympy.Expr
    unmet_conditions: tuple[ParsedCondition, ...]


def get_face_value(problem: Problem, condition: ParsedCondition) -> sympy.Expr | None:
    """Return g restricted to `condition.face` if `condition` is the Dirichlet condition `u = g`."""
    value = extract_dirichlet_value(condition.residual)
    return None if value is None else _restrict_to_face(problem, condition.face, value)


def build_hard_constraints(
    problem: Problem, mode: ConstraintMode, offset: float, excluded_faces: Collection[Face] = ()
) -> HardConstraints:
    """Apply transfinite interpolation per axis, skipping axes whose values conflict at a corner."""
    constraints = HardConstraints(sympy.Float(offset), sympy.S.One, problem.conditions)
    if mode == "penalty":
        return constraints
    enforced_values: dict[Face, sympy.Expr] = {}
    conditions = [condition for condition in problem.conditions if condition.face not in excluded_faces]
    for axis in problem.axes:
        values = _find_smooth_face_values(problem, [c for c in conditions if c.face.axis == axis.name])
        if not values:
            continue
        extended = _interpolate_along_axis(problem, constraints, values)
        extended_values = enforced_values | {condition.face: value for condition, value in values.items()}
        if _is_valid_lift(problem, extended.lift, extended_values):
            constraints, enforced_values = extended, extended_values
    return constraints


def _find_smooth_face_values(
    problem: Problem, conditions: list[ParsedCondition]
) -> dict[ParsedCondition, sympy.Expr]:
    """Exclude non-smooth values: in the lift they add a point source that collocation cannot sample."""
    values = {condition: get_face_value(problem, condition) for condition in conditions}
    return {c: g for c, g in values.items() if g is not None and not g.has(*NONSMOOTH_FUNCTIONS)}


def _interpolate_along_axis(
    problem: Problem, constraints: HardConstraints, values: dict[ParsedCondition, sympy.Expr]
) -> HardConstraints:
    lift, envelope = constraints.lift, constraints.envelope
    for condition, value in values.items():
        distance = build_face_distance(problem.axes, condition.face)
        blend_weight = 1 - distance if len(values) == 2 else 1
        lift += blend_weight * (value - _restrict_to_face(problem, condition.face, constraints.lift))
        envelope *= len(values) * distance
    return HardConstraints(lift, envelope, tuple(c for c in constraints.unmet_conditions if c not in values))


def _restrict_to_face(problem: Problem, face: Face, expression: sympy.Expr) -> sympy.Expr:
    return expression.xreplace({create_symbol(face.axis): sympy.Float(face.get_position(problem.axes))})


def _is_valid_lift(problem: Problem, lift: sympy.Expr, values: dict[Face, sympy.Expr]) -> bool:
    """Whether `lift` matches `values`, has finite curvature on their faces, and is periodic if required."""

    def evaluate_on_face(face: Face, expressions: list[sympy.Expr], inset: float = 1e-11) -> FloatArray:
        # `inset` moves the points into the interior, to detect a discontinuity at the face.
        points = generate_even_face_points(problem.axes, face, 65).clip(inset, 1 - inset)
        return np.array(DomainEvaluator(problem).evaluate_expressions(expressions, points))

    coordinates = [axis.symbol for axis in get_coordinate_axes(problem.axes)]
    curvatures = [compute_partial_derivative(compute_partial_derivative(lift, x), x) for x in coordinates]
    if lift.has(sympy.nan, sympy.zoo):
        return False
    if not all(np.isfinite(evaluate_on_face(face, curvatures, 0)).all() for face in values):
        return False
    pairs = [evaluate_on_face(face, [lift, value]) for face, value in values.items()]
    for axis in problem.axes:
        if axis.periodic:
            jet = [lift, compute_partial_derivative(lift, axis.symbol) * axis.length]
            pairs.append(np.array([evaluate_on_face(face, jet) for face in get_axis_faces(axis)]))
    face_samples = [evaluate_on_face(face, [lift]) for axis in problem.axes for face in get_axis_faces(axis)]
    scale = max(np.abs(samples).max() for samples in (*pairs, *face_samples))
    return all(np.abs(actual - expected).max() <= LIFT_TOLERANCE * scale for actual, expected in pairs)


def build_loss_terms(
    problem: Problem, conditions: tuple[ParsedCondition, ...], training: TrainingConfig
) -> tuple[LossTerm, ...]:
    """Return the interior term and a penalty term for each of `conditions`.

    The weights of the boundary terms sum to `training.boundary_weight`, as do those of the initial terms.
    """
    group_sizes = Counter(condition.face.axis == "t" for condition in conditions)
    face_counts: Counter[Face] = Counter()
    point_count = training.boundary_points if len(problem.axes) > 1 else 1
    terms = [LossTerm(INTERIOR_TERM_NAME, problem.equation, training.points)]
    for condition in conditions:
        face = condition.face
        face_counts[face] += 1
        name = format_face(problem.axes, face)
        if face_counts[face] > 1:
            name += f" ({face_counts[face]})"
        weight = training.boundary_weight / group_sizes[face.axis == "t"]
        terms.append(LossTerm(name, condition.residual, point_count, weight, face))
    return tuple(terms)
