"""Solution of the linearised equations by sparse LU, or by GMRES with a separable preconditioner."""

from functools import cache, cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gmres, splu

from apps.engine.reference.solver.discrete_system import DiscreteSystem, SolveFunction
from apps.engine.reference.solver.preconditioner import OperatorCoefficients, SeparablePreconditioner
from apps.engine.reference.solver.problem_instance import BudgetExceededError, SolverError
from apps.engine.reference.solver.residual_block import NodalJets

MAX_DIRECT_UNKNOWNS = {0: 1, 1: 1_000_000, 2: 90_000, 3: 12_000, 4: 0}
"""By the number of mesh axes."""
FILL_IN_FACTOR_3D = 30
"""LU factors in three dimensions take about the memory of a mesh with this many times the nodes."""
MAX_KRYLOV_VALUES = 40_000_000
SINGULAR_MATRIX_MESSAGE = "its linearised equations have no unique solution"


class LinearSolver:
    def __init__(self, system: DiscreteSystem) -> None:
        self.system, self.size, self._budget = system, system.weights.size, system.instance.budget
        self._orders = sorted(set(map(system.get_spatial_orders, system.derivatives)))
        self._is_iterative = len(system.shape) > 1
        factored_size = self.size * (FILL_IN_FACTOR_3D if len(system.shape) > 2 else 1)
        fits_memory = factored_size <= self._budget.max_nodes
        self._can_factorize = fits_memory and self.size <= MAX_DIRECT_UNKNOWNS[len(system.shape)]
        self._preconditioner = SeparablePreconditioner(system)

    def build_solve_function(self, partials: NodalJets, rate: complex = 0.0) -> SolveFunction:
        """Return the inverse of the Jacobian, with each time derivative replaced by a factor `rate`."""
        operator: OperatorCoefficients = dict.fromkeys(self._orders, 0 * rate)
        for derivative, values in partials.items():
            orders = self.system.get_spatial_orders(derivative)
            operator[orders] = operator[orders] + values * rate ** self.system.get_time_order(derivative)
        if not all(np.isfinite(coefficient).all() for coefficient in operator.values()):
            raise SolverError("a term is not finite for the values that u takes")
        if not self.system.shape:
            return lambda rhs: rhs / operator[()]
        factorize_once = cache(lambda: self._factorize_operator(operator))

        def solve_system(rhs: np.ndarray) -> np.ndarray:
            solution = self._run_gmres(operator, rhs) if self._is_iterative else None
            if solution is not None:
                return solution
            if not self._can_factorize:
                raise BudgetExceededError("its linear system is too large to factorise, and GMRES fails")
            self._is_iterative = False
            return factorize_once()(rhs)

        return solve_system

    def _run_gmres(self, operator: OperatorCoefficients, rhs: np.ndarray) -> np.ndarray | None:
        system, shape = self.system, self.system.shape
        solve_approximately = self._preconditioner.build_inverse(operator)
        if solve_approximately is None:
            return None
        scale = np.sqrt(system.weights)

        def apply_preconditioner(residual: Any) -> np.ndarray:
            self._budget.add_cost(3e-4 + self.size * (1e-7 + 5e-10 * sum(shape)))
            return (solve_approximately(residual) * scale).ravel()

        def apply_operator(vector: np.ndarray) -> np.ndarray:
            values = vector.reshape(shape) / scale
            terms = (c * system.apply_spatial_derivative(orders, values) for orders, c in operator.items())
            return apply_preconditioner(sum(terms))

        rhs = apply_preconditioner(rhs)
        if not np.isfinite(rhs).all():
            return None
        matrix = LinearOperator((self.size, self.size), apply_operator, dtype=rhs.dtype)
        restart = min(50, MAX_KRYLOV_VALUES // self.size)
        max_cycles = 1 if self._can_factorize else 250 // restart
        solution, status = gmres(matrix, rhs, rtol=1e-4, restart=restart, maxiter=max_cycles)
        return None if status else solution.reshape(shape) / scale

    @cached_property
    def _sparsity_pattern(self) -> tuple[Any, Any, Any]:
        """The CSC row indices and column starts, and the matrix from operator coefficients to entries."""
        matrices = self.system.matrices
        terms = [reduce(sparse.kron, map(getitem, matrices, orders)).tocoo() for orders in self._orders]
        positions = np.concatenate([term.col.astype(np.int64) * self.size + term.row for term in terms])
        positions, entry_indices = np.unique(positions, return_inverse=True)
        input_indices = np.concatenate([index * self.size + term.row for index, term in enumerate(terms)])
        data = np.concatenate([term.data for term in terms])
        to_entries = sparse.csr_array((data, (entry_indices, input_indices)))
        column_starts = np.searchsorted(positions, np.arange(self.size + 1) * self.size)
        return (positions % self.size).astype(np.int32), column_starts.astype(np.int32), to_entries

    def _factorize_operator(self, operator: OperatorCoefficients) -> SolveFunction:
        rows, column_starts, to_entries = self._sparsity_pattern
        entries = to_entries @ np.concatenate([operator[orders].ravel() for orders in self._orders])
        row_norms = np.bincount(rows, np.abs(entries), self.size)
        if not row_norms.all():
            raise SolverError(SINGULAR_MATRIX_MESSAGE)
        matrix = sparse.csc_array((entries / row_norms[rows], rows, column_starts), (self.size, self.size))
        try:
            factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3, options={"SymmetricMode": True})
        except RuntimeError:
            raise SolverError(SINGULAR_MATRIX_MESSAGE) from None
        self._budget.add_cost(2e-4 + 5e-8 * factors.nnz + 2e-10 * factors.nnz**2 / self.size)

        def solve_system(rhs: np.ndarray) -> np.ndarray:
            self._budget.add_cost(2e-5 + 4e-9 * factors.nnz)
            return factors.solve(rhs.ravel() / row_norms).reshape(rhs.shape)

        return solve_system
