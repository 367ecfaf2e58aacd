"""Adaptive time stepping by the six-stage Radau IIA method, which is L-stable and of order 11."""

import numpy as np
from numpy.polynomial import legendre

from apps.engine.array_types import FloatArray
from apps.engine.reference.solver import interval_mesh
from apps.engine.reference.solver.discrete_system import DiscreteSystem, SolveFunction
from apps.engine.reference.solver.interval_mesh import IntervalMesh, NodalElement
from apps.engine.reference.solver.linear_solver import LinearSolver
from apps.engine.reference.solver.polynomial_field import PiecewisePolynomialField
from apps.engine.reference.solver.problem_instance import BudgetExceededError, SolverError

STAGE_COUNT = 6
_radau_roots = legendre.legroots([0] * (STAGE_COUNT - 1) + [-1, 1]).real
RADAU_ELEMENT = NodalElement(np.r_[0, (_radau_roots[:-1] + 1) / 2, 1])
STAGE_TIMES = RADAU_ELEMENT.nodes[1:]
STAGE_DERIVATIVE_MATRIX = RADAU_ELEMENT.derivative_matrix[1:, 1:]
_eigenvalues, _eigenvectors = np.linalg.eig(STAGE_DERIVATIVE_MATRIX)
# The eigenvalues are conjugate pairs, so only one linear system of each pair is solved.
STAGE_EIGENVALUES = _eigenvalues[_eigenvalues.imag > 0]
FROM_MODES = 2 * _eigenvectors[:, _eigenvalues.imag > 0]
TO_MODES = np.linalg.inv(_eigenvectors)[_eigenvalues.imag > 0]
TO_LOBATTO = RADAU_ELEMENT.evaluate_basis(interval_mesh.build_lobatto_element(STAGE_COUNT).nodes)[1:]
MIN_STEP_SIZE = 1e-12
MAX_FIELD_VALUES = 16_000_000


def integrate_transient_problem(
    system: DiscreteSystem, stop_times: FloatArray, tolerance: float, min_range: float
) -> PiecewisePolynomialField:
    """No step crosses one of `stop_times`, which are unit coordinates.

    `tolerance` is relative to the larger of `min_range` and the range of u so far.
    """
    stepper, is_reversed = RadauStepper(system, tolerance), system.instance.is_reversed
    state = stepper.compute_initial_state()
    values, times, slope = [state[0][None]], [0.0], np.zeros(system.shape)
    low, high, proposed_size = state[0].min(), state[0].max(), 1e-3
    for stop_time in (1 - stop_times[::-1] if is_reversed else stop_times)[1:]:
        while times[-1] < stop_time:
            remaining = stop_time - times[-1]
            step_size = remaining if remaining < 1.05 * proposed_size else min(proposed_size, remaining / 2)
            guess = np.multiply.outer(STAGE_TIMES * step_size, slope)
            stages = stepper.solve_step(state, times[-1], step_size, guess, max(high - low, min_range))
            growth = 0.3
            if stages is not None:
                step_values = np.concatenate([state[0][None], stages[0]])
                bounds = min(low, step_values.min()), max(high, step_values.max())
                highest_mode = interval_mesh.multiply_along_axis(RADAU_ELEMENT.to_modes[-1:], step_values, 0)
                # The factor makes this the step's contribution to the L2 error over the whole interval.
                error = system.compute_norm(highest_mode * system.is_interior) * step_size**0.5
                error_ratio = max(error / (tolerance * max(_compute_value_range(*bounds), min_range)), 1e-10)
                max_growth = 4 if stepper.can_increase_step else 1
                growth = float(np.clip(0.85 * error_ratio ** (-1 / STAGE_COUNT), 0.1, max_growth))
                if error_ratio <= 1:
                    values.append(interval_mesh.multiply_along_axis(TO_LOBATTO, step_values, 0))
                    times.append(stop_time if step_size == remaining else times[-1] + step_size)
                    slope = (step_values[-1] - step_values[-2]) / (step_size * (1 - STAGE_TIMES[-2]))
                    state = [derivative[-1] for derivative in stages]
                    low, high = bounds
                    growth = 1 if 0.85 <= growth < 1.3 else growth
            proposed_size = max(step_size * growth, proposed_size if growth >= 1 else 0)
            if proposed_size < MIN_STEP_SIZE or high - low > 1e150:
                time = stepper.format_time(times[-1])
                message = f"it cannot pass {time}, where the solution may blow up or form a sharp front"
                raise SolverError(message)
            if len(times) * STAGE_COUNT * system.weights.size > MAX_FIELD_VALUES:
                raise BudgetExceededError(f"it exceeds the memory limit of {MAX_FIELD_VALUES:,} values")
    field, breakpoints = np.moveaxis(np.concatenate(values), 0, -1), np.array(times)
    if is_reversed:
        field, breakpoints = field[::-1], 1 - breakpoints[::-1]
    meshes = (*system.meshes, IntervalMesh(breakpoints, STAGE_COUNT))
    return PiecewisePolynomialField(meshes, np.ascontiguousarray(field))


def _compute_value_range(low: float, high: float) -> float:
    return max(high - low, 1e-4 * max(abs(low), abs(high)), 1e-290)


class RadauStepper:
    """Times are fractions of the duration, measured from the initial condition."""

    def __init__(self, system: DiscreteSystem, tolerance: float) -> None:
        assert system.instance.marching_axis
        self.system, self.tolerance, self.axis = system, tolerance, system.instance.marching_axis
        self.is_reversed = system.instance.is_reversed
        self.duration = -self.axis.length if self.is_reversed else self.axis.length
        self.linear_solver = LinearSolver(system)
        self.can_increase_step = True
        """Whether the last step took few enough Newton iterations for a longer step to converge."""
        self._solvers_by_step_size: dict[float, list[SolveFunction]] = {}

    def _to_unit_time(self, times: FloatArray) -> FloatArray:
        return 1 - times if self.is_reversed else times

    def format_time(self, time: float) -> str:
        start = self.axis.high if self.is_reversed else self.axis.low
        return f"{self.axis.name} = {start + time * self.duration:.4g}"

    def compute_initial_state(self) -> list[FloatArray]:
        """Return u, and u_t for an equation of second order, by Newton's method at each node."""
        system, order, blocks = self.system, self.system.instance.time_order, self.system.initial_blocks
        unknowns = [(self.axis.name,) * index for index in range(order)]
        derivatives = sorted(set(unknowns).union(*(block.residual.derivatives for block in blocks)))
        if any(system.get_time_order(derivative) >= order for derivative in derivatives):
            raise SolverError("its initial condition does not give the value of u")
        is_linear = all(block.residual.is_linear for block in blocks)
        state = np.full((order, 1, *system.shape), 0.0 if is_linear else 1.0)
        for block in blocks:
            block.update_data_terms(self._to_unit_time(np.zeros(1)))
        for _ in range(100):
            jets = system.compute_jets(list(state), derivatives)
            residual = np.empty((1, *system.shape, order))
            jacobian = np.empty((*residual.shape, order))
            for row, block in enumerate(blocks):
                residual[..., row] = block.compute_residual(jets)
                partials = block.compute_partials(jets)
                for column, unknown in enumerate(unknowns):
                    jacobian[..., row, column] = partials.get(unknown, 0.0)
            if not (np.isfinite(residual).all() and np.linalg.det(jacobian).all()):
                break
            step = np.moveaxis(np.linalg.solve(jacobian, residual[..., None])[..., 0], -1, 0)
            state = state - step
            if np.abs(step).max() <= 1e-11 * np.abs(state).max():
                return list(state[:, 0])
        raise SolverError("its initial conditions do not give one finite starting state")

    def solve_step(
        self, state: list[FloatArray], time: float, step_size: float, change: FloatArray, value_range: float
    ) -> list[FloatArray] | None:
        """Return `state` at the stages, or None if Newton's method fails from the guess `change` of u."""
        system, physical_step = self.system, step_size * self.duration
        # The last stage samples the data terms just before the step's end, where they may jump.
        system.update_data_terms(self._to_unit_time(time + step_size * STAGE_TIMES * (1 - 1e-11)))
        solvers = self._solvers_by_step_size.get(step_size)
        self._solvers_by_step_size.clear()
        value_range = max(value_range, _compute_value_range(state[0].min(), state[0].max()))
        previous_norm = np.inf
        for iteration in range(16):
            jets = system.compute_jets(self._compute_time_derivatives(state, change, physical_step))
            residual = system.compute_residual(jets)
            if not np.isfinite(residual).all():
                return None
            try:
                if not solvers:
                    partials = system.compute_partials(jets)
                    rates = [eigenvalue / physical_step for eigenvalue in STAGE_EIGENVALUES]
                    solvers = [self.linear_solver.build_solve_function(partials, rate) for rate in rates]
                residual_modes = interval_mesh.multiply_along_axis(TO_MODES, residual, 0)
                modes = [solve(rhs) for solve, rhs in zip(solvers, residual_modes, strict=True)]
            except BudgetExceededError:
                raise
            except SolverError:
                return None
            correction = interval_mesh.multiply_along_axis(FROM_MODES, np.array(modes), 0).real
            change = change - correction
            norm = system.compute_norm(correction)
            scale = max(value_range, np.abs(change).max())
            ratio = norm / previous_norm if iteration else 0.9
            has_stalled = iteration and ratio > 0.5 and norm < 1e-9 * scale
            if has_stalled or (ratio < 1 and norm * ratio / (1 - ratio) <= 0.1 * self.tolerance * scale):
                if iteration <= 3:
                    self._solvers_by_step_size[step_size] = solvers
                self.can_increase_step = iteration <= 9
                return self._compute_time_derivatives(state, change, physical_step)[: len(state)]
            if not ratio < (1 if iteration > 1 else 2):
                return None
            previous_norm = norm
        return None

    def _compute_time_derivatives(
        self, state: list[FloatArray], change: FloatArray, physical_step: float
    ) -> list[FloatArray]:
        matrix = STAGE_DERIVATIVE_MATRIX / physical_step
        derivatives = [state[0] + change, interval_mesh.multiply_along_axis(matrix, change, 0)]
        if len(state) > 1:
            derivatives.append(interval_mesh.multiply_along_axis(matrix, derivatives[1] - state[1], 0))
        return derivatives
