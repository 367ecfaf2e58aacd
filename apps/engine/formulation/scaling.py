"""Scale estimates for a problem's solution and residuals, which make the loss independent of units.

They come from a least-squares fit of a low-degree polynomial to the equation and its conditions.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
import sympy
from numpy.polynomial import legendre

from apps.engine.array_types import FloatArray
from apps.engine.formulas.calculus import compute_partial_derivative
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulas.symbols import find_unknowns
from apps.engine.formulation.constraints import get_face_value
from apps.engine.geometry.axes import multiply_axis_lengths, to_physical_coordinates
from apps.engine.geometry.face_points import generate_even_face_points
from apps.engine.geometry.quasirandom import generate_sobol_points
from apps.engine.problems.domain_evaluation import DomainEvaluator
from apps.engine.problems.problem import TASK_CACHE_SIZE, Problem

POLYNOMIAL_DEGREES = {1: 8, 2: 7, 3: 4}
"""Keyed by axis count. The default is 3."""
CONDITION_WEIGHT = 10.0
MAX_FIT_ITERATIONS = 30
MIN_RELATIVE_RESIDUAL_SCALE = 0.03
"""Lower bound on a residual scale relative to its typical value, for points where all coefficients vanish."""
UNRESOLVED_CURVATURE_FACTOR = 100.0
"""Assumed curvature, in unit-box coordinates, of the solution component that the polynomial cannot fit."""


@dataclass(frozen=True)
class ProblemScales:
    offset: float
    amplitude: float
    residual_scales: dict[sympy.Expr, sympy.Expr]
    """Each residual's response to a smooth unit perturbation of u. It may depend on the coordinates."""
    coefficient_magnitudes: dict[tuple[str, ...], float]
    """The magnitude of each derivative's coefficient in the equation, in unit-box coordinates."""


class _PolynomialResidual:
    """One residual at fixed points, as a function of the polynomial's coefficients."""

    def __init__(self, problem: Problem, residual: sympy.Expr, points: FloatArray) -> None:
        self.residual, unknowns = residual, find_unknowns(residual)
        self._symbols = [axis.symbol for axis in problem.axes]
        self._partials = {names: compute_partial_derivative(residual, u) for u, names in unknowns.items()}
        expressions = [residual, *self._partials.values()]
        self._evaluate = compile_expressions(expressions, [*self._symbols, *unknowns])
        self._columns = to_physical_coordinates(problem.axes, points).T
        self._bases = np.array([_evaluate_basis(problem, points, names) for names in self._partials])
        self._length_factors = {names: multiply_axis_lengths(problem.axes, names) for names in self._partials}

    def _evaluate_residual_and_partials(self, coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
        values = np.array(self._evaluate(*self._columns, *self._bases @ coefficients))
        return values[0], np.nan_to_num(values[1:], nan=0, posinf=0, neginf=0)

    def compute_residuals(self, coefficients: FloatArray) -> FloatArray:
        return self._evaluate_residual_and_partials(coefficients)[0]

    def compute_jacobian(self, coefficients: FloatArray) -> FloatArray:
        _, partials = self._evaluate_residual_and_partials(coefficients)
        return np.einsum("up,upc->pc", partials, self._bases)

    def compute_coefficient_magnitudes(self, coefficients: FloatArray) -> dict[tuple[str, ...], float]:
        _, partials = self._evaluate_residual_and_partials(coefficients)
        pairs = zip(self._length_factors.items(), partials, strict=True)
        return {names: _estimate_typical_magnitude(values) / factor for (names, factor), values in pairs}

    def compute_residual_scale(self, coefficients: FloatArray) -> sympy.Expr:
        """Assume a perturbation length of half the box. Partials that contain u use their typical value."""
        magnitudes = self.compute_coefficient_magnitudes(coefficients)
        typical_scale = math.hypot(*(2 ** len(names) * value for names, value in magnitudes.items())) or 1.0
        squares = []
        for names, partial in self._partials.items():
            magnitude = magnitudes[names] if find_unknowns(partial) else partial / self._length_factors[names]
            squares.append((2 ** len(names) / typical_scale * magnitude) ** 2)
        lower_bound = MIN_RELATIVE_RESIDUAL_SCALE if any(magnitudes.values()) else 1
        scale = typical_scale * sympy.sqrt(sympy.Add(*squares) + lower_bound**2)
        return sympy.Float(_round_to_significant_digits(float(scale))) if scale.is_number else scale

    def compute_row_weights(self, coefficients: FloatArray) -> FloatArray:
        evaluate_scale = compile_expressions([self.compute_residual_scale(coefficients)], self._symbols)
        (scales,) = evaluate_scale(*self._columns)
        return np.nan_to_num(1 / scales / np.sqrt(len(scales)))


def _evaluate_basis(problem: Problem, points: FloatArray, axis_names: tuple[str, ...] = ()) -> FloatArray:
    """Return the `axis_names` derivative of a Legendre or Fourier product basis, as [point, function]."""
    degree = POLYNOMIAL_DEGREES.get(len(problem.axes), 3)
    powers = np.array([p for p in product(range(degree + 1), repeat=len(problem.axes)) if sum(p) <= degree])
    basis = np.ones((len(points), len(powers)))
    for axis, column, power in zip(problem.axes, points.T, powers.T, strict=True):
        order = axis_names.count(axis.name)
        if axis.periodic:
            frequencies = 2 * np.pi * ((power + 1) // 2)
            phases = np.outer(column, frequencies) + (order - power % 2) * np.pi / 2
            basis *= np.cos(phases) * (frequencies / axis.length) ** order
        else:
            series = legendre.legder(np.eye(degree + 1), order, 2 / axis.length)
            basis *= legendre.legval(2 * column - 1, series).T[:, power]
    return basis


@lru_cache(maxsize=TASK_CACHE_SIZE)
@np.errstate(all="ignore")
def estimate_scales(problem: Problem) -> ProblemScales:
    axes = problem.axes
    interior_points = generate_sobol_points(1024, len(axes), 0)
    fits = [_PolynomialResidual(problem, problem.equation, interior_points)]
    for condition in problem.conditions:
        face_points = generate_even_face_points(axes, condition.face, 128)
        fits.append(_PolynomialResidual(problem, condition.residual, face_points))
    basis, dirichlet_values = _evaluate_basis(problem, interior_points), _sample_dirichlet_values(problem)
    constant = np.eye(basis.shape[1])[0]
    initial_value = dirichlet_values.mean() if dirichlet_values.size else 1.0
    coefficients, misfit = _fit_polynomial(fits, constant * initial_value)
    if not dirichlet_values.size and misfit > 1e-6:
        # If only a term such as u^4 fixes the level, its gradient at u = 1 is too small. Restart at 1000.
        candidate, candidate_misfit = _fit_polynomial(fits, constant * 1000)
        if candidate_misfit < misfit / 10 and np.isfinite(_stack_residuals(fits, candidate)).all():
            coefficients, misfit = candidate, candidate_misfit
    samples = np.concatenate([basis @ coefficients, dirichlet_values])
    amplitude = max(np.ptp(samples) / 2, misfit / UNRESOLVED_CURVATURE_FACTOR, 1e-6 * np.abs(samples).max())
    return ProblemScales(
        _round_to_significant_digits(coefficients[0]),
        _round_to_significant_digits(amplitude or 1.0),
        {fit.residual: fit.compute_residual_scale(coefficients) for fit in fits},
        fits[0].compute_coefficient_magnitudes(coefficients),
    )


def _sample_dirichlet_values(problem: Problem) -> FloatArray:
    samples = [np.empty(0)]
    for condition in problem.conditions:
        value = get_face_value(problem, condition)
        if value is not None:
            points = generate_even_face_points(problem.axes, condition.face, 257)
            samples.append(DomainEvaluator(problem).evaluate_expression(value, points))
    values = np.concatenate(samples)
    return values[np.isfinite(values)]


def _stack_residuals(fits: list[_PolynomialResidual], coefficients: FloatArray) -> FloatArray:
    return np.concatenate([fit.compute_residuals(coefficients) for fit in fits])


def _fit_polynomial(fits: list[_PolynomialResidual], coefficients: FloatArray) -> tuple[FloatArray, float]:
    """Run Gauss-Newton with backtracking. Return the coefficients and the misfit in units of u."""
    is_defined, misfit = np.isfinite(_stack_residuals(fits, coefficients)), 0.0
    for _ in range(MAX_FIT_ITERATIONS):
        condition_weights = [CONDITION_WEIGHT * fit.compute_row_weights(coefficients) for fit in fits[1:]]
        weights = np.concatenate([fits[0].compute_row_weights(coefficients), *condition_weights])[is_defined]
        residuals = weights * _stack_residuals(fits, coefficients)[is_defined]
        jacobian = np.concatenate([fit.compute_jacobian(coefficients) for fit in fits])[is_defined]
        step = np.linalg.lstsq(weights[:, None] * jacobian, residuals, rcond=1e-7)[0]
        misfit = float(np.linalg.norm(residuals))
        for halving_count in range(20):
            candidate = coefficients - step / 2**halving_count
            if np.linalg.norm(weights * _stack_residuals(fits, candidate)[is_defined]) < 0.999 * misfit:
                coefficients = candidate
                break
        else:
            break
    return coefficients, misfit


def _estimate_typical_magnitude(values: FloatArray) -> float:
    """Return the upper quartile of the nonzero magnitudes, which is robust to poles such as 1/x."""
    return float(np.quantile(np.abs(values[values != 0]), 0.75)) if values.any() else 0.0


def _round_to_significant_digits(value: float) -> float:
    return float(f"{value:.4g}")
