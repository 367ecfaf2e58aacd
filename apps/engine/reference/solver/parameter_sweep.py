"""The numerical solution of a problem over all of its parameter ranges."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord, NamedArrays
from apps.engine.geometry.axes import get_parameter_axes, to_physical_coordinates
from apps.engine.geometry.quasirandom import generate_roberts_points
from apps.engine.problems.problem import Problem
from apps.engine.reference.solver import sparse_grid
from apps.engine.reference.solver.mesh_refinement import RefinedSolution, solve_instance
from apps.engine.reference.solver.problem_instance import ProblemInstance, SolverBudget, SolverError
from apps.engine.reference.solver.sparse_grid import SparseGridNode

SOLVER_BUDGET_SECONDS = 25.0
"""The default cost limit, in the nominal seconds of `SolverBudget`."""
TARGET_ERRORS = {1: 1e-9, 2: 2e-8, 3: 2e-7, 4: 1e-6}
"""Error relative to the solution's variation, by the number of coordinates."""
RANGE_TARGET_ERROR = 3e-6
MAX_STORED_VALUES = 30_000_000


def solve_problem(problem: Problem, max_cost: float = SOLVER_BUDGET_SECONDS) -> ArrayRecord:
    """Return the record of a `ComputedReference`. It has no members if the solver fails."""
    try:
        return ParameterSweep(problem, max_cost).build_record()
    except SolverError as error:
        return ArrayRecord({"members": [], "stopped_by": str(error)})


class ParameterSweep:
    """Solves at each node of a sparse grid. A problem without parameter ranges has one node, `()`."""

    def __init__(self, problem: Problem, max_cost: float) -> None:
        self.problem = problem
        self.ranges = get_parameter_axes(problem.axes)
        self.budget = SolverBudget(max_cost * (2 if self.ranges else 1))
        points = generate_roberts_points(2048, len(problem.axes))
        self.points, self.unit_parameters = np.hsplit(points, [len(problem.axes) - len(self.ranges)])
        self.solutions: dict[SparseGridNode, RefinedSolution] = {}
        self._values: dict[SparseGridNode, FloatArray] = {}

    def evaluate_node(self, node: SparseGridNode) -> FloatArray:
        if node in self._values:
            return self._values[node]
        values = to_physical_coordinates(self.ranges, np.array(node))
        parameters = {axis.name: float(value) for axis, value in zip(self.ranges, values, strict=True)}
        target_error, max_cost = TARGET_ERRORS[self.points.shape[1]], self.budget.soft_limit
        if self.ranges:
            target_error = max(target_error, RANGE_TARGET_ERROR / 3)
            max_cost /= 4 + 4 * len(self.ranges)
        instance = ProblemInstance(self.problem, parameters, self.budget)
        try:
            self.solutions[node] = solve_instance(instance, target_error, max_cost)
        except SolverError as error:
            assignments = ", ".join(f"{name} = {value:.4g}" for name, value in parameters.items())
            raise SolverError(f"with {assignments}, {error}" if parameters else str(error)) from None
        self._values[node] = self.solutions[node].field.evaluate_points(self.points)
        return self._values[node]

    def _is_within_budget(self, nodes: set[SparseGridNode]) -> bool:
        growth = len(nodes | set(self.solutions)) / len(self.solutions)
        value_count = sum(solution.field.values.size for solution in self.solutions.values())
        fits_memory = growth * value_count <= MAX_STORED_VALUES
        return fits_memory and growth * self.budget.cost <= self.budget.soft_limit

    def build_record(self) -> ArrayRecord:
        grid: list[tuple[int, ...]] = [()]
        interpolation_error = 0.0
        if self.ranges:
            grid, interpolation_error = sparse_grid.refine_sparse_grid(
                self.evaluate_node, self.unit_parameters, RANGE_TARGET_ERROR, self._is_within_budget
            )
        weights = sparse_grid.compute_interpolation_weights(grid, self.unit_parameters)
        values = sum(weight * self.evaluate_node(node) for node, weight in weights.items())
        solutions = self.solutions.values()
        mesh_error = np.sqrt(np.mean([solution.error**2 for solution in solutions]))
        error = float(np.hypot(interpolation_error, mesh_error))
        norm = max(float(np.sqrt(np.mean(np.square(values)))), 1e-290)
        variation = max(float(np.std(values)), 1e-5 * norm)
        stop_reason = next((solution.stop_reason for solution in solutions if solution.stop_reason), "")
        if interpolation_error > RANGE_TARGET_ERROR * variation:
            stop_reason = "the solution changes too sharply across the ranges"
        members = []
        arrays: NamedArrays = {}
        for index, (node, solution) in enumerate(self.solutions.items()):
            attributes, field_arrays = solution.field.to_record_data(str(index))
            members.append({"setting": node, **attributes})
            arrays |= field_arrays
        errors = {"error": error / norm, "variation_error": error / variation}
        return ArrayRecord({"members": members, "grid": grid, "stopped_by": stop_reason, **errors}, arrays)
