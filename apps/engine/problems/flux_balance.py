"""The compatibility condition of a steady Neumann problem: the net flux must equal the total source."""

from functools import lru_cache

import numpy as np
import sympy

from apps.engine.array_types import FloatArray
from apps.engine.formulas.calculus import ZERO, compute_derivative_coefficient, compute_total_derivative
from apps.engine.formulas.symbols import U, create_derivative_symbol
from apps.engine.geometry.axes import Face, get_coordinate_axes
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.problem import TASK_CACHE_SIZE, Problem
from apps.engine.spec.base import InputValidationError

BALANCE_TOLERANCE = 1e-3
"""Relative to the L1 norms of source and flux. It allows for constants entered with few digits."""


def build_imbalance_error(cause: str) -> InputValidationError:
    hint = "With only flux or periodic conditions the two must balance. Change one, or prescribe u on a face."
    return InputValidationError({"conditions": f"No solution exists: {cause}. {hint}"})


@lru_cache(maxsize=TASK_CACHE_SIZE)
def has_constant_nullspace(problem: Problem) -> bool:
    """Whether solutions are determined only up to an additive constant."""
    return not any(residual.has(U) for residual in problem.residuals)


def is_steady_and_enclosed(problem: Problem) -> bool:
    """Whether `problem` has no time axis and has a condition on each non-periodic face."""
    axes = get_coordinate_axes(problem.axes)
    face_count = len({condition.face for condition in problem.conditions})
    is_steady = all(axis.role != "time" for axis in axes)
    return is_steady and face_count >= 2 * sum(not axis.periodic for axis in axes)


def check_flux_balance(problem: Problem) -> bool:
    """Raise `InputValidationError` if source and flux differ. Return False if quadrature cannot decide."""
    name = problem.axes[0].name
    leading_coefficient = compute_derivative_coefficient(problem.equation, name, name)
    if leading_coefficient == 0:
        return False
    for equation in (problem.equation, problem.equation / leading_coefficient):
        integrals = _integrate_source_and_fluxes(problem, equation)
        if integrals is not None:
            _compare_source_and_flux(integrals)
            return True
    return False


def _integrate_source_and_fluxes(problem: Problem, equation: sympy.Expr) -> FloatArray | None:
    """Return None unless `equation` is `div(k grad u) = source` and each condition prescribes `k u_n`."""
    evaluator = DomainEvaluator(problem)
    names = [axis.name for axis in get_coordinate_axes(problem.axes)]
    conductivity = {name: compute_derivative_coefficient(equation, name, name) for name in names}
    fluxes = [k * create_derivative_symbol(name) for name, k in conductivity.items()]
    divergence = sum(map(compute_total_derivative, fluxes, names))
    integrands: list[tuple[sympy.Expr, Face | None]] = [(divergence - equation, None)]
    for condition in problem.conditions:
        face, derivative = condition.face, create_derivative_symbol(condition.face.axis)
        coefficient = compute_derivative_coefficient(condition.residual, face.axis)
        if coefficient == 0 or coefficient.has(derivative):
            return None
        normal_derivative = -face.normal_sign * condition.residual.xreplace({derivative: ZERO}) / coefficient
        integrands.append((conductivity[face.axis] * normal_derivative, face))
    if not all(evaluator.is_independent_of_unknowns(*integrand) for integrand in integrands):
        return None
    return np.array([evaluator.integrate_expression(*integrand) for integrand in integrands])


def _compare_source_and_flux(integrals: FloatArray) -> None:
    """`integrals` stacks the results of `integrate_expression`: the source, then the flux of each face."""
    source, flux = integrals[0, 0], integrals[1:, 0].sum(axis=0)
    norm, error = integrals[:, 1].sum(axis=0), integrals[:, 2].sum(axis=0)
    excess = np.nan_to_num(np.abs(source - flux) - BALANCE_TOLERANCE * norm - 3 * error)
    if excess.max() > 0:
        index = excess.argmax()
        totals = [0 if abs(row[index]) < 1e-9 * norm[index] else row[index] for row in (source, flux)]
        raise build_imbalance_error(f"the source totals {totals[0]:.4g} and the net flux is {totals[1]:.4g}")
