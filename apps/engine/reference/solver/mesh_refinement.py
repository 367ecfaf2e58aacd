"""Adaptive mesh refinement, and the estimate of the remaining error."""

import math
from dataclasses import dataclass, replace

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.reference.solver.discrete_system import DiscreteSystem
from apps.engine.reference.solver.initial_mesh import build_initial_mesh
from apps.engine.reference.solver.interval_mesh import IntervalMesh, TensorMesh
from apps.engine.reference.solver.polynomial_field import PiecewisePolynomialField
from apps.engine.reference.solver.problem_instance import BudgetExceededError, ProblemInstance, SolverError
from apps.engine.reference.solver.steady_state import solve_steady_state
from apps.engine.reference.solver.time_integration import (
    MAX_FIELD_VALUES,
    STAGE_COUNT,
    integrate_transient_problem,
)


@dataclass(frozen=True)
class MeshLimits:
    degree: int
    verification_degree: int
    initial_elements: int
    max_initial_elements: int
    """Per axis, after narrow peaks of the data terms are resolved."""
    min_width: float
    """Rounding error grows as an element narrows."""
    max_nodes: int


MESH_LIMITS = {
    0: MeshLimits(8, 12, 1, 1, 1.0, 1),
    1: MeshLimits(8, 12, 8, 64, 1e-7, 4000),
    2: MeshLimits(8, 11, 4, 16, 1e-5, 130_000),
    3: MeshLimits(8, 10, 2, 5, 3e-4, 1_500_000),
    4: MeshLimits(6, 8, 2, 3, 1e-2, 400_000),
}
"""By the number of mesh axes."""
MAX_INITIAL_RETRIES = 3


@dataclass(frozen=True)
class RefinedSolution:
    field: PiecewisePolynomialField
    error: float
    """The root mean square of the change in the last refinement, in the unit of u."""
    stop_reason: str
    """Empty if the target error was reached."""


def solve_instance(instance: ProblemInstance, target_error: float, max_cost: float) -> RefinedSolution:
    """Refine until the error is `target_error` times the solution's variation, or the cost is `max_cost`."""
    with np.errstate(all="ignore"):
        return AdaptiveMeshSolver(instance, instance.budget.cost + max_cost).solve_to_target(target_error)


class AdaptiveMeshSolver:
    def __init__(self, instance: ProblemInstance, cost_limit: float) -> None:
        self.instance, self.cost_limit = instance, cost_limit
        self.limits = limits = MESH_LIMITS[len(instance.mesh_axes)]
        sizes = limits.degree, limits.initial_elements, limits.max_initial_elements
        self.meshes = tuple(build_initial_mesh(instance, axis, *sizes) for axis in instance.mesh_axes)
        time = instance.marching_axis
        self.stop_times = build_initial_mesh(instance, time, 6, 4, 64).breakpoints if time else None
        self.fields: list[PiecewisePolynomialField] = []
        """The last two solutions."""
        self.last_solve_cost = 0.0
        self.tolerance = 1e-4

    def solve_to_target(self, target_error: float) -> RefinedSolution:
        threshold = 10 * target_error
        self._solve_on_initial_mesh()
        try:
            while True:
                stop_reason = self._refine_mesh(threshold)
                meshes = tuple(replace(mesh, degree=self.limits.verification_degree) for mesh in self.meshes)
                self._solve_on_mesh(meshes, self.tolerance / 20)
                solution = self._compare_last_solutions("")
                if solution.error <= target_error * solution.field.variation:
                    return solution
                if stop_reason or threshold < 1e-3 * target_error or not self._is_within_budget(2):
                    stop_reason = stop_reason or "refining it further would take too long"
                    return replace(solution, stop_reason=stop_reason)
                threshold *= max(0.003, 0.3 * target_error * solution.field.variation / solution.error)
                self.fields.reverse()
        except SolverError as error:
            if len(self.fields) < 2:
                raise
            return self._compare_last_solutions(str(error))

    def _solve_on_initial_mesh(self) -> None:
        """Retry with uniform refinement, since a solve can fail because the mesh is too coarse."""
        for retries_left in reversed(range(MAX_INITIAL_RETRIES + 1)):
            try:
                return self._solve_on_mesh(self.meshes, self.tolerance)
            except SolverError as error:
                if isinstance(error, BudgetExceededError) or not retries_left or not self.meshes:
                    raise
                refined = tuple(self._split_elements(mesh, np.ones(len(mesh.widths))) for mesh in self.meshes)
                if not (self._is_within_node_limit(refined) and self._is_within_budget(4 ** len(refined))):
                    raise
                self.meshes = refined

    def _refine_mesh(self, threshold: float) -> str:
        """Refine until the error indicators are below `threshold`. Return the stop reason if they are not."""
        while True:
            field, axes = self.fields[-1], range(len(self.meshes))
            indicators = [field.compute_error_indicators(axis) / field.variation for axis in axes]
            error = float(np.sqrt(sum(np.sum(values**2) for values in indicators)))
            refined, stop_reason = self.meshes, ""
            if error > threshold:
                refined, stop_reason = self._build_finer_mesh(indicators, threshold)
            tolerance = max(threshold, error / 30) / 10
            if refined is self.meshes and self.tolerance <= 3 * tolerance:
                return stop_reason
            self.tolerance = threshold / 100 if self.stop_times is None else min(self.tolerance, tolerance)
            self._solve_on_mesh(refined, self.tolerance)
            self.meshes = refined

    def _build_finer_mesh(self, indicators: list[FloatArray], threshold: float) -> tuple[TensorMesh, str]:
        indicators = [
            values * (mesh.widths > 2 * self.limits.min_width)
            for values, mesh in zip(indicators, self.meshes, strict=True)
        ]
        maximum = max(values.max() for values in indicators)
        element_threshold = threshold / np.sqrt(sum(map(len, indicators)))
        if maximum <= element_threshold:
            return self.meshes, "the solution has a jump or a singular point that no mesh resolves"
        for fraction in (0.003, 0.1, 0.5):
            cutoff = max(fraction * maximum, element_threshold)
            marks = [np.where(values > cutoff, values, 0) for values in indicators]
            refined = tuple(map(self._split_elements, self.meshes, marks))
            growth = _count_nodes(refined) / _count_nodes(self.meshes)
            if self._is_within_node_limit(refined) and self._is_within_budget(growth):
                return refined, ""
        return self.meshes, "a finer mesh would be too large"

    def _split_elements(self, mesh: IntervalMesh, marks: FloatArray) -> IntervalMesh:
        """Bisect the elements with positive `marks`. Grade a dominant one towards a face or a jump."""
        breakpoints = list(mesh.breakpoints[:-1][marks > 0] + mesh.widths[marks > 0] / 2)
        for index in np.flatnonzero(np.isin(mesh.breakpoints, (0.0, 1.0, *mesh.jumps))):
            for element, direction in ((index, 1), (index - 1, -1)):
                neighbour = element + direction
                if 0 <= element < len(marks) and 0 <= neighbour < len(marks):
                    width = mesh.widths[element]
                    if marks[element] > 30 * marks[neighbour] and 8 * self.limits.min_width < width < 0.1:
                        breakpoints.append(mesh.breakpoints[index] + direction * width / 8)
        return replace(mesh, breakpoints=np.union1d(mesh.breakpoints, breakpoints))

    def _is_within_node_limit(self, meshes: TensorMesh) -> bool:
        if len(meshes) > 1 and max(mesh.size for mesh in meshes) > 700:
            return False
        return _count_nodes(meshes) <= self.limits.max_nodes

    def _is_within_budget(self, growth: float) -> bool:
        """Whether a solve on `growth` times the nodes, and its verification, fit the cost limit."""
        verification = 2 * (self.limits.verification_degree / self.limits.degree) ** len(self.meshes)
        if self.fields and self.fields[-1].values.size * growth * verification > MAX_FIELD_VALUES:
            return False
        expected_cost = self.last_solve_cost * growth**1.3 * (1 + verification)
        return self.instance.budget.cost + expected_cost <= self.cost_limit

    def _solve_on_mesh(self, meshes: TensorMesh, tolerance: float) -> None:
        self._check_size(meshes)
        initial_cost, system = self.instance.budget.cost, DiscreteSystem(self.instance, meshes)
        previous = self.fields[-1] if self.fields else None
        try:
            if self.stop_times is None:
                field = solve_steady_state(system, max(tolerance, 1e-12), previous)
            else:
                min_range = 1e-5 * previous.variation if previous else 0.0
                field = integrate_transient_problem(system, self.stop_times, max(tolerance, 1e-13), min_range)
        finally:
            self.last_solve_cost = self.instance.budget.cost - initial_cost
        self.fields = [*self.fields[-1:], field]

    def _check_size(self, meshes: TensorMesh) -> None:
        """Jumps in the data terms can make even the initial mesh too large."""
        node_count, max_nodes = _count_nodes(meshes), self.instance.budget.max_nodes
        if self.stop_times is not None:
            max_nodes = min(max_nodes, MAX_FIELD_VALUES // (2 * STAGE_COUNT))
        max_nodes //= self.instance.memory_factor
        if node_count > max_nodes:
            raise BudgetExceededError(f"it needs {node_count:,} mesh nodes, and the limit is {max_nodes:,}")

    def _compare_last_solutions(self, stop_reason: str) -> RefinedSolution:
        """Uses quadrature on the last mesh, since scattered points would miss a thin singular region."""
        previous, last = self.fields
        change = last.values - previous.evaluate_grid([mesh.nodes for mesh in last.meshes])
        return RefinedSolution(last, float(np.sqrt(last.compute_mean(change**2))), stop_reason)


def _count_nodes(meshes: TensorMesh) -> int:
    return math.prod(mesh.size for mesh in meshes)
