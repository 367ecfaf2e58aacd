"""Steady problems: damped Newton's method, with pseudo-time continuation where it fails."""

from collections.abc import Iterator

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.problems.flux_balance import has_constant_nullspace
from apps.engine.reference.solver.discrete_system import DiscreteSystem, SolveFunction
from apps.engine.reference.solver.interval_mesh import reshape_for_axis
from apps.engine.reference.solver.linear_solver import LinearSolver
from apps.engine.reference.solver.polynomial_field import PiecewisePolynomialField
from apps.engine.reference.solver.problem_instance import BudgetExceededError, FluxImbalanceError, SolverError
from apps.engine.reference.solver.residual_block import NodalJets, ResidualBlock

NO_CONVERGENCE_MESSAGE = "Newton's method finds no solution, and there may be none"
NULLSPACE_SHIFT = 1e-3
"""The diagonal shift that regularises the Jacobian if any constant can be added to u."""
MAX_RELATIVE_IMBALANCE = 0.05
CANDIDATE_CONSTANTS = np.r_[0, np.logspace(-6, 9, 151), -np.logspace(-6, 9, 151)]


def solve_steady_state(
    system: DiscreteSystem, tolerance: float, previous: PiecewisePolynomialField | None
) -> PiecewisePolynomialField:
    system.update_data_terms(np.zeros(1))
    newton = NewtonSolver(system, tolerance)
    for use_pseudo_time in (False, True):
        for guess in _generate_initial_guesses(system, previous):
            try:
                values = newton.find_root(newton.integrate_pseudo_time(guess) if use_pseudo_time else guess)
                return PiecewisePolynomialField(system.meshes, values)
            except SolverError as error:
                if system.is_linear or isinstance(error, BudgetExceededError):
                    raise
    raise SolverError(NO_CONVERGENCE_MESSAGE)


def _generate_initial_guesses(
    system: DiscreteSystem, previous: PiecewisePolynomialField | None
) -> Iterator[FloatArray]:
    if previous:
        yield previous.evaluate_grid([mesh.nodes for mesh in system.meshes])
    blocks = [block for block in system.boundary_blocks if () in block.residual.derivatives]
    constants = [_fit_constant(system, block) for block in blocks]
    for constant in dict.fromkeys([float(np.mean(constants)) if constants else 0.0, max([1.0, *constants])]):
        yield np.full(system.shape, constant)


def _fit_constant(system: DiscreteSystem, block: ResidualBlock) -> float:
    """Return the constant u, among `CANDIDATE_CONSTANTS`, that minimises the residual of `block`."""
    shape = (len(CANDIDATE_CONSTANTS), *system.shape)
    jets = dict.fromkeys(system.derivatives, np.broadcast_to(0.0, shape))
    jets[()] = np.broadcast_to(reshape_for_axis(CANDIDATE_CONSTANTS, 0, len(shape)), shape)
    misfits = np.abs(block.compute_residual(jets)).reshape(shape[0], -1).mean(axis=1)
    return float(CANDIDATE_CONSTANTS[np.nan_to_num(misfits, nan=np.inf).argmin()])


class NewtonSolver:
    def __init__(self, system: DiscreteSystem, tolerance: float) -> None:
        self.system, self.tolerance, self.linear_solver = system, tolerance, LinearSolver(system)
        self.has_nullspace = has_constant_nullspace(system.instance.problem)

    def find_root(self, values: FloatArray) -> FloatArray:
        system, jets = self.system, self._compute_jets(values)
        solve, previous_norm = None, np.inf
        for _ in range(40):
            if solve is None or not system.is_linear:
                solve = self._invert_jacobian(jets, NULLSPACE_SHIFT if self.has_nullspace else 0.0)
            raw_step = solve(system.compute_residual(jets)[0])
            step = self._subtract_mean(raw_step)
            norm = system.compute_norm(step)
            scale = PiecewisePolynomialField(system.meshes, values - step).variation
            if not np.isfinite(norm):
                break
            # A small step that no longer decreases is rounding error.
            if norm <= self.tolerance * scale or 0.5 * previous_norm < norm < 1e-6 * scale:
                if NULLSPACE_SHIFT * system.compute_norm(raw_step - step) > MAX_RELATIVE_IMBALANCE * scale:
                    break
                return self._subtract_mean(values - step)
            previous_norm, previous_jets = norm, jets
            for damping in 0.5 ** np.arange(12):
                jets = self._compute_jets(values - damping * step)
                if system.is_linear or norm < 1e-6 * scale:
                    break
                if self._has_pole_between(previous_jets, jets):
                    continue
                residual = system.compute_residual(jets)[0]
                is_finite = np.isfinite(residual).all()
                if is_finite and system.compute_norm(self._subtract_mean(solve(residual))) < norm:
                    break
            else:
                break
            values = values - damping * step
        if self.has_nullspace and system.is_linear:
            raise FluxImbalanceError("the source and the fluxes do not balance")
        raise SolverError(NO_CONVERGENCE_MESSAGE)

    def integrate_pseudo_time(self, values: FloatArray) -> FloatArray:
        """Advance `values` towards the steady state by implicit Euler steps of size 1 / `shift`."""
        shift, previous_norm = 1e4, np.inf
        for _ in range(300):
            jets = self._compute_jets(values)
            step = self._invert_jacobian(jets, shift)(self.system.compute_residual(jets)[0])
            norm = self.system.compute_norm(step)
            is_stable = norm <= 4 * previous_norm
            if not is_stable or self._has_pole_between(jets, self._compute_jets(values - step)):
                shift *= 4
                previous_norm *= 1.5
                continue
            values, previous_norm, shift = values - step, norm, shift / 1.5
            if shift < 1e-2:
                break
        return values

    def _has_pole_between(self, before: NodalJets, after: NodalJets) -> bool:
        """Beyond a pole, such as that of u/(K + u), the discrete equations have spurious solutions."""
        return any(block.has_pole_between(before, after) for block in self.system.blocks)

    def _compute_jets(self, values: FloatArray) -> NodalJets:
        return self.system.compute_jets([values[None]])

    def _invert_jacobian(self, jets: NodalJets, shift: float) -> SolveFunction:
        """`shift` is applied to the diagonal, in units of the slowest diffusion rate."""
        partials = self.system.compute_partials(jets)
        diffusion_rates = [
            partials[axis.name, axis.name] / axis.length**2
            for axis in self.system.instance.mesh_axes
            if (axis.name, axis.name) in partials
        ]
        if shift and diffusion_rates:
            partials[()] = partials[()] - shift * min(diffusion_rates, key=self.system.compute_norm)
        return self.linear_solver.build_solve_function(partials)

    def _subtract_mean(self, values: FloatArray) -> FloatArray:
        return values - np.sum(values * self.system.weights) if self.has_nullspace else values
