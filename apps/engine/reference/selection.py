"""Selection of a task's reference: its file, its exact solution, a closed form, or a computed one."""

import asyncio

from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import Job, JobContext, WorkUnit, WorkUnitResult
from apps.engine.problems.parsing import parse_problem
from apps.engine.reference.base import ExactReference, ReferenceSolution
from apps.engine.reference.cole_hopf import build_cole_hopf_reference
from apps.engine.spec.equation_task import EquationTask

TYPICAL_SOLVER_SECONDS = {1: 0.3, 2: 2.0, 3: 10.0, 4: 25.0}


class ReferenceJob(Job):
    """Solve `task` classically. The record is that of a `ComputedReference`."""

    tag = "solve-reference"
    cacheable = True

    task: EquationTask

    def compute_result(self, context: JobContext) -> WorkUnitResult:
        from apps.engine.reference.solver.parameter_sweep import solve_problem

        return WorkUnitResult(solve_problem(parse_problem(self.task)))


def _find_closed_form_reference(task: EquationTask) -> ReferenceSolution | None:
    problem, seed = parse_problem(task), task.paper.measurement_seed
    if problem.exact is not None:
        return ExactReference(problem, seed)
    return build_cole_hopf_reference(problem, seed)


def estimate_solver_seconds(task: EquationTask) -> float:
    """Return a rough estimate of the spectral-element solver's CPU time."""
    range_count = len(parse_problem(task).axes) - len(task.domain)
    return min(TYPICAL_SOLVER_SECONDS[len(task.domain)] * 5**range_count, 50.0)


def estimate_reference_seconds(task: EquationTask) -> float:
    """As `estimate_solver_seconds`, but zero if the reference of `task` needs no solver."""
    return 0.0 if task.reference or _find_closed_form_reference(task) else estimate_solver_seconds(task)


async def resolve_reference(task: EquationTask, context: StudyContext) -> ReferenceSolution:
    """If the solver fails, the result is not `converged`, and its `source` gives the cause."""
    if task.reference:
        from apps.engine.reference.uploaded_reference import load_uploaded_reference

        return await asyncio.to_thread(load_uploaded_reference, task, context.uploads)
    return _find_closed_form_reference(task) or await compute_numerical_reference(task, context)


async def compute_numerical_reference(task: EquationTask, context: StudyContext) -> ReferenceSolution:
    """Run the spectral-element solver, even if `task` has another reference."""
    from apps.engine.reference.computed_reference import ComputedReference

    job = ReferenceJob(task=EquationTask.model_validate(task.dump_definition()))
    record = await context.run_unit(WorkUnit(job, cost=estimate_solver_seconds(task)))
    return ComputedReference(parse_problem(task), task.paper.measurement_seed, record)
