"""Builders for equation tasks."""

from apps.engine.problems.parsing import parse_problem
from apps.engine.reference.computed_reference import ComputedReference
from apps.engine.reference.solver.parameter_sweep import solve_problem
from apps.engine.spec.equation_task import EquationTask

UNIT_INTERVAL = {"x": [0, 1]}
UNIT_SQUARE = {**UNIT_INTERVAL, "y": [0, 1]}
UNIT_CUBE = {**UNIT_SQUARE, "z": [0, 1]}
UNIT_TIME_INTERVAL = {"t": [0, 1]}
SPACE_TIME_DOMAIN = {**UNIT_INTERVAL, **UNIT_TIME_INTERVAL}


def build_equation_task(equation, domain, *conditions, **overrides):
    """Each of `conditions` has the form `face: equation`."""
    condition_data = [
        dict(zip(("on", "equation"), map(str.strip, condition.split(":")), strict=True))
        for condition in conditions
    ]
    return EquationTask(equation=equation, domain=domain, conditions=condition_data, **overrides)


def solve_task(task, **options):
    problem = parse_problem(task)
    return ComputedReference(problem, 0, solve_problem(problem, **options))
