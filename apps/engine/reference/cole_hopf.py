"""The Cole-Hopf solution of the viscous Burgers equation with homogeneous Dirichlet conditions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy

from apps.engine.array_types import FloatArray
from apps.engine.formulas.calculus import compute_derivative_coefficient, extract_dirichlet_value
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulas.symbols import U, create_derivative_symbol
from apps.engine.geometry.axes import Axis, Face
from apps.engine.geometry.quasirandom import generate_roberts_points
from apps.engine.problems.problem import Problem
from apps.engine.reference.base import ReferenceSolution

SINE_SAMPLE_COUNT = 1024
MAX_QUADRATURE_TERMS = 4000
"""Quadrature nodes times sine modes. Above this, the spectral-element solver is faster."""


@dataclass(frozen=True, eq=False)
class ColeHopfReference(ReferenceSolution):
    """`u_t + speed u u_x = viscosity u_xx` on the unit square, with a sine series as the initial value.

    u is the mean of the initial values at `y = x + sqrt(4 viscosity t) z`, weighted by
    `exp(-z^2 - speed/(2 viscosity) * their integral up to y)`.
    """

    speed: float
    viscosity: float
    wavenumbers: FloatArray
    amplitudes: FloatArray

    @property
    def source(self) -> str:
        return "The Cole-Hopf integral, which solves this form of Burgers' equation exactly."

    @cached_property
    def estimated_error(self) -> float:
        points = generate_roberts_points(256, 2)
        coarse = self._evaluate_integral(points, self.node_count)
        fine = self._evaluate_integral(points, 2 * self.node_count)
        return float(np.linalg.norm(coarse - fine) / np.linalg.norm(fine))

    def evaluate_points(self, unit_points: FloatArray) -> FloatArray:
        chunks = np.array_split(unit_points, len(unit_points) // 256 + 1)
        return np.concatenate([self._evaluate_integral(chunk, self.node_count) for chunk in chunks])

    @property
    def _max_z(self) -> float:
        potential = np.sum(np.abs(self.speed * self.amplitudes) / self.wavenumbers) / self.viscosity
        return float(np.sqrt(potential + 36))

    @property
    def node_count(self) -> int:
        max_gradient = np.sum(np.abs(self.speed * self.amplitudes) * self.wavenumbers)
        max_curvature = 1 + max_gradient + 4 * self.viscosity * self.wavenumbers.max() ** 2
        return int(2 * self._max_z * np.sqrt(max_curvature) / 0.4)

    def _evaluate_integral(self, points: FloatArray, node_count: int) -> FloatArray:
        z = np.linspace(-self._max_z, self._max_z, node_count)
        origins = points[:, :1] + np.sqrt(4 * self.viscosity * points[:, 1:]) * z
        phases = origins[..., None] * self.wavenumbers
        potentials = self.speed * self.amplitudes / (2 * self.viscosity * self.wavenumbers)
        exponent = np.cos(phases) @ potentials - z**2
        weights = np.exp(exponent - exponent.max(axis=1, keepdims=True))
        return np.sum(weights * (np.sin(phases) @ self.amplitudes), axis=1) / weights.sum(axis=1)


def build_cole_hopf_reference(problem: Problem, seed: int) -> ColeHopfReference | None:
    """Return None unless `problem` has exactly the form of `ColeHopfReference`."""
    if [axis.name for axis in problem.axes] != ["x", "t"] or len(problem.conditions) != 3:
        return None
    values = {condition.face: extract_dirichlet_value(condition.residual) for condition in problem.conditions}
    initial_value = values.get(Face("t", 0))
    if initial_value is None or not all(values.get(Face("x", side)) == 0 for side in (0, 1)):
        return None
    mass = compute_derivative_coefficient(problem.equation, "t")
    diffusion = compute_derivative_coefficient(problem.equation, "x", "x")
    convection = compute_derivative_coefficient(compute_derivative_coefficient(problem.equation, "x"))
    if not all(coefficient.is_number and coefficient != 0 for coefficient in (mass, diffusion, convection)):
        return None
    u_t, u_x, u_xx = (create_derivative_symbol(*axis_names) for axis_names in ("t", "x", "xx"))
    if sympy.expand_mul(problem.equation - mass * u_t - convection * U * u_x - diffusion * u_xx) != 0:
        return None
    x, t = problem.axes
    viscosity = float(-diffusion / mass) * t.length / x.length**2
    series = _fit_sine_series(initial_value, x, t)
    if viscosity <= 0 or series is None:
        return None
    speed = float(convection / mass) * t.length / x.length
    reference = ColeHopfReference(problem, seed, speed, viscosity, *series)
    term_count = reference.node_count * len(reference.wavenumbers)
    return reference if term_count <= MAX_QUADRATURE_TERMS and reference.estimated_error < 1e-10 else None


def _fit_sine_series(initial_value: sympy.Expr, x: Axis, t: Axis) -> tuple[FloatArray, FloatArray] | None:
    """Return wavenumbers and amplitudes, if at most 64 sines give `initial_value` to rounding error."""
    evaluate = compile_expressions([initial_value], [x.symbol, t.symbol])
    points, wavenumbers = (np.arange(SINE_SAMPLE_COUNT) + 0.5) / SINE_SAMPLE_COUNT, np.pi * np.arange(1, 65)
    (values,) = evaluate(x.low + x.length * points, t.low)
    amplitudes = 2 * values @ np.sin(np.outer(points, wavenumbers)) / SINE_SAMPLE_COUNT
    max_amplitude = np.abs(amplitudes).max()
    is_significant = np.abs(amplitudes) > 1e-13 * max_amplitude
    wavenumbers, amplitudes = wavenumbers[is_significant], amplitudes[is_significant]
    test_points = generate_roberts_points(4 * SINE_SAMPLE_COUNT, 1)
    (test_values,) = evaluate(x.low + x.length * test_points[:, 0], t.low)
    error = np.abs(test_values - np.sin(test_points * wavenumbers) @ amplitudes).max()
    return (wavenumbers, amplitudes) if is_significant.any() and error <= 1e-12 * max_amplitude else None
