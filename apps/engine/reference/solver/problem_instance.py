"""A problem with fixed parameter values, and its division into mesh axes and a marching axis."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from apps.engine.formulas.calculus import get_derivative_order
from apps.engine.geometry.axes import Axis, get_coordinate_axes
from apps.engine.problems.problem import ParsedCondition, Problem
from apps.engine.reference.solver.pointwise_residual import PointwiseResidual, compile_pointwise_residual

TYPICAL_TERM_COUNT = 24


class SolverError(Exception):
    """No solution was found. The message is a clause that gives the cause, shown to the user."""


class BudgetExceededError(SolverError):
    """The limit on computation or memory is exceeded."""


class FluxImbalanceError(SolverError):
    """A linear task with only flux conditions has no steady solution."""


@dataclass
class SolverBudget:
    """Cost in nominal seconds. It is counted, not timed, so that every machine stops at the same mesh."""

    soft_limit: float
    """Refinement stops at this cost. At twice this cost, a solve is aborted."""
    cost: float = 0.0
    max_nodes: int = 4_000_000
    """Per mesh. A mesh's arrays are allocated before its cost can be counted."""

    def add_cost(self, seconds: float) -> None:
        self.cost += seconds
        if self.cost > 2 * self.soft_limit:
            raise BudgetExceededError("it needs more work than the solver allows")


@dataclass(frozen=True)
class ProblemInstance:
    problem: Problem
    parameters: Mapping[str, float]
    budget: SolverBudget

    @cached_property
    def coordinates(self) -> tuple[Axis, ...]:
        return get_coordinate_axes(self.problem.axes)

    @cached_property
    def marching_axis(self) -> Axis | None:
        """Time, or the only coordinate, if all of its conditions are at one end."""
        axis = self.coordinates[-1]
        faces = {condition.face for condition in self.problem.conditions if condition.face.axis == axis.name}
        can_march = len(self.coordinates) == 1 or axis.role == "time"
        return axis if can_march and len(faces) == 1 else None

    @cached_property
    def mesh_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.coordinates if axis != self.marching_axis)

    @cached_property
    def initial_conditions(self) -> list[ParsedCondition]:
        name = self.marching_axis.name if self.marching_axis else None
        return [condition for condition in self.problem.conditions if condition.face.axis == name]

    @property
    def is_reversed(self) -> bool:
        """Whether marching starts at the upper end of `marching_axis`."""
        return any(condition.face.side for condition in self.initial_conditions)

    @cached_property
    def time_order(self) -> int:
        axis = self.marching_axis
        return get_derivative_order(self.problem.equation, axis.name) if axis else 0

    def compile_residual(self, condition: ParsedCondition | None) -> PointwiseResidual:
        """Return the residual of `condition`, or of the equation if it is None."""
        residual = condition.residual if condition else self.problem.equation
        return compile_pointwise_residual(residual, self.problem.axes)

    @cached_property
    def memory_factor(self) -> int:
        """Divides the node limit, since each data term is stored as an array over the nodes."""
        residuals = map(self.compile_residual, (None, *self.problem.conditions))
        return 1 + sum(len(residual.data_terms) for residual in residuals) // TYPICAL_TERM_COUNT

    def to_physical_columns(self, unit_columns: Mapping[str, Any]) -> list[Any]:
        """Return the physical values of every axis, given the unit-box coordinates by name."""
        columns = [
            axis.low * (1 - unit_columns[axis.name]) + axis.high * unit_columns[axis.name]
            for axis in self.coordinates
        ]
        return [*columns, *(self.parameters[axis.name] for axis in self.problem.axes[len(columns) :])]
