"""A mesh of the unit interval, with a Gauss-Lobatto nodal basis on each element."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse

from apps.engine.array_types import FloatArray, IndexArray

ONE_SIDED_OFFSET = 1e-12


class NodalElement:
    """A Lagrange basis through `nodes` on [0, 1], and matrices that act on nodal values."""

    def __init__(self, nodes: FloatArray) -> None:
        self.nodes = nodes
        self.to_modes = np.asarray(np.linalg.inv(self._evaluate_legendre_modes(nodes)), np.float64)
        self.weights = self.to_modes[0]
        derivative = 2 * legendre.legval(2 * nodes - 1, legendre.legder(self.to_modes)).T
        self.derivative_matrix = derivative - np.diag(derivative.sum(axis=1))

    def evaluate_basis(self, points: FloatArray) -> FloatArray:
        return self._evaluate_legendre_modes(points) @ self.to_modes

    def _evaluate_legendre_modes(self, points: FloatArray) -> FloatArray:
        return np.asarray(legendre.legvander(2 * points - 1, len(self.nodes) - 1), np.float64)


@cache
def build_lobatto_element(degree: int) -> NodalElement:
    return NodalElement((np.r_[-1, legendre.Legendre.basis(degree).deriv().roots().real, 1] + 1) / 2)


def multiply_along_axis(matrix: Any, values: np.ndarray, axis: int) -> np.ndarray:
    """Apply the dense or sparse `matrix` along `axis` of `values`."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if sparse.issparse(matrix):
        product = matrix @ np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
        return np.moveaxis(product.reshape(-1, *before, *after), 0, axis)
    if not after:
        return (values.reshape(-1, values.shape[axis]) @ matrix.T).reshape(*before, -1)
    return (matrix @ values.reshape(*before, values.shape[axis], -1)).reshape(*before, -1, *after)


def reshape_for_axis(vector: np.ndarray, axis: int, axis_count: int) -> np.ndarray:
    """Reshape `vector` to broadcast along `axis` of an array with `axis_count` axes."""
    return vector.reshape(-1, *[1] * (axis_count - axis - 1))


@dataclass(frozen=True, eq=False)
class IntervalMesh:
    breakpoints: FloatArray
    degree: int
    periodic: bool = False
    jumps: tuple[float, ...] = ()
    """The breakpoints at which a data term is discontinuous."""

    @property
    def size(self) -> int:
        return len(self.widths) * self.degree + (0 if self.periodic else 1)

    @property
    def element(self) -> NodalElement:
        return build_lobatto_element(self.degree)

    @cached_property
    def widths(self) -> FloatArray:
        return np.diff(self.breakpoints)

    @cached_property
    def connectivity(self) -> IndexArray:
        """The node indices of each element."""
        return (np.arange(len(self.widths))[:, None] * self.degree + np.arange(self.degree + 1)) % self.size

    @cached_property
    def nodes(self) -> FloatArray:
        return np.append(self.map_to_elements(self.element.nodes[:-1]), 1.0)[: self.size]

    @cached_property
    def weights(self) -> FloatArray:
        element_weights = np.outer(self.widths, self.element.weights)
        return np.bincount(self.connectivity.ravel(), element_weights.ravel()).astype(np.float64)

    @cached_property
    def derivative_matrices(self) -> tuple[Any, Any, Any]:
        """Of orders 0 to 2, by Galerkin's method with a lumped mass: collocation inside the elements."""
        weak_derivative = self.element.weights[:, None] * self.element.derivative_matrix
        stiffness = -self.element.derivative_matrix.T @ weak_derivative / self.widths[:, None, None]
        identity = sparse.eye_array(self.size, format="csr")
        return identity, self._assemble_matrix(weak_derivative), self._assemble_matrix(stiffness)

    def _assemble_matrix(self, element_matrices: FloatArray) -> Any:
        rows, columns = np.broadcast_arrays(self.connectivity[:, :, None], self.connectivity[:, None, :])
        entries = (element_matrices / self.weights[rows]).ravel()
        return sparse.csr_array((entries, (rows.ravel(), columns.ravel())), shape=(self.size, self.size))

    @cached_property
    def data_samples(self) -> tuple[FloatArray, IndexArray, Any]:
        """The points at which data terms are sampled, their node indices, and the matrix that averages them.

        A node on a jump is sampled once from each side, which preserves the method's order.
        """
        jumps = (*self.jumps, 0.0) if self.periodic else self.jumps
        elements = np.flatnonzero(np.isin(self.breakpoints[:-1], jumps))
        jump_nodes = elements * self.degree
        nodes = np.append(np.arange(self.size), jump_nodes)
        points = np.append(self.nodes, (self.breakpoints[elements] - ONE_SIDED_OFFSET) % 1)
        points[jump_nodes] += ONE_SIDED_OFFSET
        # At a corner, a data term may be multivalued.
        points = np.clip(points, ONE_SIDED_OFFSET, 1 - ONE_SIDED_OFFSET)
        left_weights = self.widths[elements - 1] / (self.widths[elements - 1] + self.widths[elements])
        weights = np.append(np.ones(self.size), left_weights)
        weights[jump_nodes] -= left_weights
        return points, nodes, sparse.csr_array((weights, (nodes, np.arange(len(nodes)))))

    def map_to_elements(self, local_points: FloatArray) -> FloatArray:
        """Return the positions of `local_points`, given on [0, 1], in one element after another."""
        return (self.breakpoints[:-1, None] + self.widths[:, None] * local_points).ravel()

    def find_element_indices(self, points: FloatArray) -> IndexArray:
        return np.clip(np.searchsorted(self.breakpoints, points, side="right") - 1, 0, len(self.widths) - 1)

    def evaluate_basis(self, points: FloatArray) -> tuple[IndexArray, FloatArray]:
        """Return, for each point, the node indices of its element and their interpolation weights."""
        indices = self.find_element_indices(points)
        local_points = (points - self.breakpoints[indices]) / self.widths[indices]
        return self.connectivity[indices], self.element.evaluate_basis(local_points)

    def build_interpolation_matrix(self, points: FloatArray) -> Any:
        return self._build_row_matrix(*self.evaluate_basis(points))

    def build_projection(self, oversampling: int) -> tuple[FloatArray, Any]:
        """Return quadrature points, and the matrix that projects values at them onto the nodal basis."""
        nodes, weights = legendre.leggauss(self.degree)
        local_points = (np.arange(oversampling)[:, None] + (nodes + 1) / 2).ravel() / oversampling
        points = self.map_to_elements(local_points)
        weights = np.outer(self.widths, np.tile(weights, oversampling)).ravel() / (2 * oversampling)
        return points, (self.build_interpolation_matrix(points).T * weights / self.weights[:, None]).tocsr()

    def build_mode_matrix(self, mode: int) -> Any:
        """Return the matrix that gives each element's Legendre coefficient with the index `mode`."""
        entries = np.tile(self.element.to_modes[mode], (len(self.widths), 1))
        return self._build_row_matrix(self.connectivity, entries)

    def _build_row_matrix(self, nodes: IndexArray, entries: FloatArray) -> Any:
        row_starts = np.arange(len(nodes) + 1) * (self.degree + 1)
        return sparse.csr_array((entries.ravel(), nodes.ravel(), row_starts), shape=(len(nodes), self.size))


TensorMesh = tuple[IntervalMesh, ...]
