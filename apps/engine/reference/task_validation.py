"""Validation of a task before it is queued: its formulas, its solvability and its uploaded reference."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from apps.engine.geometry.axes import get_parameter_axes
from apps.engine.problems import flux_balance, well_posedness
from apps.engine.problems.exact_solution import check_exact_solution
from apps.engine.problems.finiteness import check_finiteness
from apps.engine.problems.parsing import TaskParser, parse_problem
from apps.engine.problems.problem import TASK_CACHE_SIZE, Problem, SourceExpression
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask

TRIAL_SOLVE_SECONDS = 0.3


def validate_task(task: EquationTask, uploads: Mapping[str, bytes], path: str = "task") -> list[str]:
    """Return warnings about `task`, or raise `InputValidationError` with paths prefixed by `path`."""
    try:
        warnings = check_formulas(task)
        if task.reference:
            from apps.engine.reference.uploaded_reference import check_reference, load_uploaded_reference

            warnings += check_reference(task, load_uploaded_reference(task, uploads))
        return warnings
    except InputValidationError as error:
        raise error.prefix_paths(path) from None


def check_formulas(task: EquationTask) -> list[str]:
    """`validate_task` without the checks of the uploaded file. Error paths are relative to `task`."""
    return list(_check_task_json(task.model_dump_json()))


@lru_cache(maxsize=TASK_CACHE_SIZE)
@np.errstate(all="ignore")
def _check_task_json(task_json: str) -> tuple[str, ...]:
    task = EquationTask.model_validate_json(task_json)
    problem = parse_problem(task)
    residuals = [SourceExpression("equation", problem.equation)]
    for (index, face), condition in zip(TaskParser(task).condition_faces, problem.conditions, strict=True):
        residuals.append(SourceExpression(f"conditions.{index}.equation", condition.residual, face))
    if problem.exact is not None:
        check_finiteness(problem, SourceExpression("exact", problem.exact))
    for residual in residuals:
        check_finiteness(problem, residual)
    if flux_balance.is_steady_and_enclosed(problem) and not flux_balance.check_flux_balance(problem):
        _check_flux_balance_numerically(problem)
    well_posedness.check_initial_conditions(problem)
    well_posedness.check_transport_direction(problem)
    return (
        *check_exact_solution(problem, residuals),
        *well_posedness.describe_boundary_discontinuities(problem),
        *well_posedness.describe_degeneracies(problem),
    )


def _check_flux_balance_numerically(problem: Problem) -> None:
    """With convection, source and flux balance under a weight function that only a solve determines."""
    if not flux_balance.has_constant_nullspace(problem) or get_parameter_axes(problem.axes):
        return
    from apps.engine.reference.solver import mesh_refinement, problem_instance

    budget = problem_instance.SolverBudget(TRIAL_SOLVE_SECONDS)
    instance = problem_instance.ProblemInstance(problem, {}, budget)
    try:
        mesh_refinement.solve_instance(instance, 1e-3, TRIAL_SOLVE_SECONDS)
    except problem_instance.FluxImbalanceError as error:
        raise flux_balance.build_imbalance_error(str(error)) from None
    except problem_instance.SolverError:
        pass  # The trial solve is inconclusive, which does not invalidate the task.
