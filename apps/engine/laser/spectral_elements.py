"""Gauss-Lobatto spectral elements on one axis, with the second derivative diagonalised."""

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from apps.engine.array_types import FloatArray


class SpectralElementAxis:
    """Eigenmodes of -d²/dx² with Neumann ends. With `dirichlet_low`, the low end is zero instead."""

    def __init__(self, edges: FloatArray, degree: int, dirichlet_low: bool = False) -> None:
        self.edges, self.degree = edges, degree
        polynomial = legendre.Legendre.basis(degree)
        local_nodes = np.concatenate([[-1], polynomial.deriv().roots().real, [1]])
        weights = 2 / (degree * (degree + 1) * polynomial(local_nodes) ** 2)
        self._to_legendre = np.linalg.inv(legendre.legvander(local_nodes, degree))
        slopes = legendre.legvander(local_nodes, degree - 1) @ legendre.legder(self._to_legendre)

        node_count = (len(edges) - 1) * degree + 1
        self.nodes, mass, stiffness = (
            np.empty(node_count),
            np.zeros(node_count),
            np.zeros((node_count, node_count)),
        )
        for element, half_width in enumerate(np.diff(edges) / 2):
            element_nodes = slice(element * degree, (element + 1) * degree + 1)
            self.nodes[element_nodes] = edges[element] + half_width * (1 + local_nodes)
            mass[element_nodes] += half_width * weights
            stiffness[element_nodes, element_nodes] += slopes.T @ (weights[:, None] * slopes) / half_width

        free = slice(int(dirichlet_low), None)
        mass_root = np.sqrt(mass[free])
        eigenvalues, vectors = np.linalg.eigh(stiffness[free, free] / np.outer(mass_root, mass_root))
        self.eigenvalues = np.maximum(eigenvalues, 0)
        self.modes = np.zeros((node_count, len(eigenvalues)))
        """Each mode's values at the nodes."""
        self.modes[free] = vectors / mass_root[:, None]
        self.projection = np.ascontiguousarray(self.modes.T * mass)
        """Maps nodal values to modal amplitudes."""

    def compute_stencil(self, positions: FloatArray) -> tuple[NDArray[np.int64], FloatArray]:
        """Return the node indices and the interpolation weights for each of `positions`."""
        element = np.clip(np.searchsorted(self.edges, positions) - 1, 0, len(self.edges) - 2)
        low, high = self.edges[element], self.edges[element + 1]
        weights = (
            legendre.legvander(2 * (positions - low) / (high - low) - 1, self.degree) @ self._to_legendre
        )
        return element[:, None] * self.degree + np.arange(self.degree + 1), weights

    def evaluate_modes(self, positions: FloatArray) -> FloatArray:
        nodes, weights = self.compute_stencil(positions)
        values: FloatArray = np.einsum("pn,pnm->pm", weights, self.modes[nodes])
        return values
