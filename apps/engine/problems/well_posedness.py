"""Errors for ill-posed problems, and warnings for discontinuous or degenerate ones."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import sympy

from apps.engine.formulas.calculus import (
    compute_derivative_coefficient,
    extract_dirichlet_value,
    get_derivative_order,
)
from apps.engine.formulas.quantities import describe_range_unit_mismatch
from apps.engine.formulas.symbols import find_unknowns, set_unknowns_to_zero
from apps.engine.geometry.axes import (
    Face,
    format_face,
    get_axis_faces,
    get_coordinate_axes,
    get_parameter_axes,
)
from apps.engine.problems.conditions import MissingConditionError
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.flux_balance import has_constant_nullspace
from apps.engine.problems.problem import Problem
from apps.engine.spec.base import InputValidationError


def check_initial_conditions(problem: Problem) -> None:
    """Raise `InputValidationError` unless the initial conditions determine u and, at second order, u_t."""
    axis = get_coordinate_axes(problem.axes)[-1]
    conditions = [condition for condition in problem.conditions if condition.face.axis == axis.name]
    if not (axis.role == "time" or axis == problem.axes[0]) or len({c.face for c in conditions}) != 1:
        return
    derivatives = [axis.name * order for order in range(len(conditions))]
    jacobian = [[compute_derivative_coefficient(c.residual, *d) for d in derivatives] for c in conditions]
    if sympy.Matrix(jacobian).det("berkowitz") == 0:
        location = format_face(problem.axes, conditions[0].face)
        expected = f"both u and u_{axis.name}" if len(conditions) > 1 else "the value of u"
        raise InputValidationError({"conditions": f"The conditions on {location} must give {expected}."})


def check_transport_direction(problem: Problem) -> None:
    """Raise `InputValidationError` for backward diffusion, or for an inflow face without a condition."""
    evaluator, equation = DomainEvaluator(problem), problem.equation
    order = get_derivative_order(equation, "t")
    time_coefficient = compute_derivative_coefficient(equation, *"t" * order)
    if not order or find_unknowns(time_coefficient):
        return
    for axis in (axis for axis in problem.axes if axis.role == "space"):
        name = axis.name
        diffusivity = -compute_derivative_coefficient(equation, name, name) / time_coefficient
        if not find_unknowns(diffusivity) and np.all(evaluator.sample_expression(diffusivity) < 0):
            message = (
                f"With this sign of u_{name}{name}, perturbations grow without bound, so the initial value "
                f"problem is ill-posed. Did you mean u_{'t' * order} = +u_{name}{name} times a coefficient?"
            )
            raise InputValidationError({"equation": message})
        if order == get_derivative_order(equation, name) == 1 and not axis.periodic:
            velocity = compute_derivative_coefficient(equation, name) / time_coefficient
            for face in set(get_axis_faces(axis)) - {condition.face for condition in problem.conditions}:
                inflow = -face.normal_sign * velocity
                if not find_unknowns(inflow) and np.any(evaluator.sample_expression(inflow, face) > 1e-12):
                    location = format_face(problem.axes, face)
                    raise MissingConditionError({face: f"{location}, where the flow enters"})


def describe_boundary_discontinuities(problem: Problem) -> Iterator[str]:
    """Yield a warning for each corner or periodic pair of faces at which Dirichlet values differ."""
    evaluator = DomainEvaluator(problem)
    candidates = [(c.face, extract_dirichlet_value(c.residual)) for c in problem.conditions]
    face_values = [(face, value) for face, value in candidates if value is not None]
    if not face_values:
        return
    samples = np.concatenate([evaluator.sample_expression(value, face) for face, value in face_values])
    tolerance = 1e-3 * np.ptp(samples) + 1e-9 * np.abs(samples).max()
    # Each side of a junction is a value, the face on which it is prescribed, and the intersecting face.
    junctions: list[tuple[tuple[sympy.Expr, Face, Face], ...]] = [
        ((value, face, other_face), (other_value, other_face, face))
        for (face, value), (other_face, other_value) in combinations(face_values[::-1], 2)
        if face.axis != other_face.axis
    ]
    for axis in (axis for axis in problem.axes if axis.periodic):
        axis_faces = get_axis_faces(axis)
        junctions += [tuple((value, face, side) for side in axis_faces) for face, value in face_values]
    for sides in junctions:
        left, right = (evaluator.sample_expression(*side) for side in sides)
        index = np.nan_to_num(np.abs(left - right), posinf=0).argmax()
        if abs(left[index] - right[index]) > tolerance:
            first, second, third = (format_face(problem.axes, face) for face in (*sides[0][1:], sides[1][2]))
            location = f"where {first} meets {second}"
            if third != first:
                location = f"on {first}, between the periodic faces {second} and {third}"
            yield (
                f"u jumps from {left[index]:.6g} to {right[index]:.6g} {location}. "
                "The task is still solved, and the error will be largest there."
            )


def describe_degeneracies(problem: Problem) -> Iterator[str]:
    """Yield warnings for a non-unique or trivial solution, and for unused or mismatched ranges."""
    if has_constant_nullspace(problem):
        yield (
            "No condition fixes the level of u, so any constant can be added to the solution. "
            "Only differences of u are determined, and errors are measured without that constant."
        )
    if all(set_unknowns_to_zero(residual) == 0 for residual in problem.residuals):
        yield "u = 0 satisfies the equation and every condition, so training converges to this solution."
    units = {axis.name: axis.unit for axis in problem.axes} | {"u": problem.unit}
    for axis in get_parameter_axes(problem.axes):
        if warning := describe_range_unit_mismatch(axis.name, axis.unit, units):
            yield warning
        if not any(residual.has(axis.symbol) for residual in problem.residuals):
            yield f"The range {axis.name} appears in no formula, and only adds an input dimension."
