"""Fast diagonalisation: the exact inverse of a sum of one-dimensional operators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from apps.engine.reference.solver.discrete_system import DiscreteSystem, SolveFunction
from apps.engine.reference.solver.interval_mesh import multiply_along_axis, reshape_for_axis

OperatorCoefficients = dict[tuple[int, ...], Any]
"""Coefficients at the nodes, by the order of the derivative along each axis."""
MAX_PECLET_NUMBER = 25.0
"""Above this, convection makes the eigenvector matrix ill-conditioned."""


@dataclass(frozen=True)
class AxisFactorization:
    """The eigendecomposition of one axis's operator, after its boundary nodes are eliminated."""

    coefficients: np.ndarray
    eigenvalues: np.ndarray
    to_modes: np.ndarray
    from_modes: np.ndarray
    boundary_from_interior: np.ndarray
    boundary_from_rhs: np.ndarray
    """Boundary values are `boundary_from_interior @ interior values + boundary_from_rhs @ boundary rhs`."""
    rhs_coupling: np.ndarray
    """Maps the boundary right-hand side to its contribution to the interior rows."""


def _apply_mode_matrix(matrix: np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
    """As `multiply_along_axis`, without promoting a real `matrix` to complex."""
    if np.iscomplexobj(values) and not np.iscomplexobj(matrix) and axis < values.ndim - 1:
        real_values = np.ascontiguousarray(values).view(np.float64)
        return multiply_along_axis(matrix, real_values, axis).view(np.complex128)
    return multiply_along_axis(matrix, values, axis)


class SeparablePreconditioner:
    """Inverts the separable operator that results from averaging each coefficient over the other axes."""

    def __init__(self, system: DiscreteSystem) -> None:
        self.system, self._axes = system, range(len(system.shape))
        self._factorizations: dict[int, AxisFactorization] = {}
        face_indices = [{block.slices[axis + 1].start for block in system.blocks} for axis in self._axes]
        self._boundary = [[end for end in (0, -1) if end in ends] for ends in face_indices]
        self._interior = tuple(slice(int(0 in ends), -1 if -1 in ends else None) for ends in face_indices)

    def build_inverse(self, operator: OperatorCoefficients) -> SolveFunction | None:
        system, axes = self.system, self._axes
        zero = np.zeros(system.shape)
        reaction, convection, diffusion = (
            [operator.get(tuple(order if other == axis else 0 for other in axes), zero) for axis in axes]
            for order in range(3)
        )
        diagonal = reaction[0] + sum(
            convection[axis] * reshape_for_axis(system.matrices[axis][1].diagonal(), axis, len(axes))
            for axis in axes
        )
        scale = np.where(system.is_interior, sum(diffusion), diagonal)
        if not scale.all():
            return None
        factors = []
        for axis in axes:
            terms = [np.real(term[axis] / scale) for term in (reaction, convection, diffusion)]
            try:
                factors.append(self._factorize_axis(axis, terms))
            except np.linalg.LinAlgError:
                return None
        shift = np.average(reaction[0] / scale, weights=system.weights * system.is_interior)
        spectrum = shift + sum(reshape_for_axis(factors[axis].eigenvalues, axis, len(axes)) for axis in axes)
        is_dirichlet = ~system.is_interior & (diagonal == reaction[0])

        def solve_system(rhs: np.ndarray) -> np.ndarray:
            rhs = rhs / scale
            return np.where(is_dirichlet, rhs, self._apply_inverse(factors, spectrum, rhs))

        return solve_system

    def _apply_inverse(
        self, factors: list[AxisFactorization], spectrum: np.ndarray, rhs: np.ndarray
    ) -> np.ndarray:
        interior, values = self._interior, rhs[self._interior]
        for axis, factor in enumerate(factors):
            if ends := self._boundary[axis]:
                boundary_rhs = rhs[(*interior[:axis], ends, *interior[axis + 1 :])]
                values = values - multiply_along_axis(factor.rhs_coupling, boundary_rhs, axis)
        for axis, factor in enumerate(factors):
            values = _apply_mode_matrix(factor.to_modes, values, axis)
        values = values / spectrum
        for axis, factor in enumerate(factors):
            values = _apply_mode_matrix(factor.from_modes, values, axis)
        solution = np.zeros_like(rhs)
        solution[interior] = values if np.iscomplexobj(rhs) else values.real
        for axis, factor in enumerate(factors):
            if ends := self._boundary[axis]:
                solved_axes = (slice(None),) * axis
                face = (*solved_axes, ends, *interior[axis + 1 :])
                interior_values = solution[(*solved_axes, *interior[axis:])]
                solution[face] = multiply_along_axis(factor.boundary_from_rhs, rhs[face], axis)
                solution[face] += multiply_along_axis(factor.boundary_from_interior, interior_values, axis)
        return solution

    def _factorize_axis(self, axis: int, terms: list[np.ndarray]) -> AxisFactorization:
        """`terms` are the coefficients of the derivatives of orders 0 to 2 along `axis`."""
        system, interior, ends = self.system, self._interior[axis], self._boundary[axis]
        slices = (*self._interior[:axis], slice(None), *self._interior[axis + 1 :])
        other_axes = tuple(other for other in self._axes if other != axis)
        weights = system.weights[slices]
        coefficients = np.array([np.average(term[slices], other_axes, weights) for term in terms])
        coefficients[0, interior] = 0
        ratios = np.abs(coefficients[1, interior] / coefficients[2, interior])
        length = system.instance.mesh_axes[axis].length
        peclet_number = ratios @ system.meshes[axis].weights[interior] * length
        if not peclet_number <= MAX_PECLET_NUMBER:
            coefficients[1, interior] = 0
        cached = self._factorizations.get(axis)
        if cached and np.allclose(cached.coefficients, coefficients, rtol=0.05, atol=0):
            return cached
        derivatives = system.matrices[axis]
        matrix: Any = sum(coefficients[order, :, None] * derivatives[order].toarray() for order in range(3))
        from_rhs = np.linalg.inv(matrix[np.ix_(ends, ends)])
        from_interior = -from_rhs @ matrix[ends, interior]
        schur_complement = matrix[interior, interior] + matrix[interior, ends] @ from_interior
        eigenvalues, vectors = np.linalg.eig(schur_complement)
        if not eigenvalues.imag.any():
            eigenvalues, vectors = eigenvalues.real, np.ascontiguousarray(vectors.real)
        system.instance.budget.add_cost(2e-9 * len(eigenvalues) ** 3)
        coupling = matrix[interior, ends] @ from_rhs
        self._factorizations[axis] = AxisFactorization(
            coefficients, eigenvalues, np.linalg.inv(vectors), vectors, from_interior, from_rhs, coupling
        )
        return self._factorizations[axis]
