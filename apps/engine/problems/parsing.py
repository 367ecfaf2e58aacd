"""Conversion of an `EquationTask` to a `Problem`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import sympy

from apps.engine.formulas import arithmetic, calculus
from apps.engine.formulas.grammar import FormulaError, parse_formula
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.scope import ConstantDefinition
from apps.engine.formulas.symbols import NORMAL_DERIVATIVE, find_unknowns
from apps.engine.formulas.tree_reader import read_equation
from apps.engine.geometry.axes import Axis, Face, get_coordinate_axes
from apps.engine.problems.conditions import assign_conditions_to_faces, check_condition_count, read_condition
from apps.engine.problems.definitions import ConstantTable, attribute_errors_to_field
from apps.engine.problems.problem import TASK_CACHE_SIZE, Problem
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask, IntervalSpec

MAX_RANGES = 6
SCALE_FACTOR_PATTERN = re.compile(r"\s*([*×·]|[/x]\s*\d|[eE][-+]?\d)")
DERIVED_FORCING_NAME = "f"
FORCING_PLACEHOLDER = sympy.Dummy(DERIVED_FORCING_NAME, real=True)


def parse_problem(task: EquationTask) -> Problem:
    """Raise `InputValidationError`, with paths relative to `task`, if it is invalid."""
    return _parse_problem_json(task.model_dump_json())


@lru_cache(maxsize=TASK_CACHE_SIZE)
def _parse_problem_json(task_json: str) -> Problem:
    return TaskParser(EquationTask.model_validate_json(task_json)).problem


class TaskParser:
    """Parses each component of `task` lazily, so that the editor can preview the valid ones."""

    def __init__(self, task: EquationTask) -> None:
        self.task = task
        self.definitions = ConstantTable(task)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        task, ranges, units = self.task, self.definitions.ranges, self.definitions.units
        for periodic_name in task.periodic:
            if periodic_name not in task.domain:
                raise InputValidationError({"periodic": f"{periodic_name} is not in the domain."})
        if len(ranges) > MAX_RANGES:
            message = f"At most {MAX_RANGES} constants may be ranges, not {len(ranges)}."
            raise InputValidationError({"constants": message})
        self._check_units()
        axes = []
        for name in self.definitions.scope.coordinates:
            low, high = self._parse_interval(f"domain.{name}", name, task.domain[name])
            axes.append(Axis(name, low, high, units.get(name, ""), periodic=name in task.periodic))
        for name, key in sorted(ranges.items()):
            bounds = task.constants[key]
            assert isinstance(bounds, tuple)
            low, high = self._parse_interval(f"constants.{key}", name, bounds)
            axes.append(Axis(name, low, high, units.get(name, ""), logarithmic=0 < 10 * low <= high))
        return tuple(axes)

    def _check_units(self) -> None:
        names = [*self.task.domain, *self.task.constants, "u"]
        canonical_names = set(map(normalize_name, names))
        errors = {}
        for name, unit in self.task.units.items():
            if normalize_name(name) not in canonical_names:
                errors[f"units.{name}"] = f"Unknown name. The choices are {', '.join(names)}."
            elif normalize_name(name) in self.definitions.ranges and SCALE_FACTOR_PATTERN.match(unit):
                errors[f"units.{name}"] = (
                    f'Is "{unit}" a unit, or a factor of the range? A unit only labels the range. '
                    "Multiply both bounds by the factor, and give the unit without it."
                )
        if errors:
            raise InputValidationError(errors)

    def _parse_interval(self, path: str, name: str, bounds: IntervalSpec) -> tuple[float, float]:
        with attribute_errors_to_field(path):
            if any(isinstance(bound, str) and not bound.strip() for bound in bounds):
                raise FormulaError(f"Give both bounds, or remove {name}.")
            low, high = (self.definitions.evaluate_position(bound, name) for bound in bounds)
            if not high - low > 1e-12 * max(abs(low), abs(high)):
                raise FormulaError(f"The lower bound, {low:g}, must be below the upper bound, {high:g}.")
        return low, high

    @cached_property
    def exact_solution(self) -> sympy.Expr | None:
        if self.task.exact is None:
            return None
        exact = self.definitions.scope.constants["exact"]().body
        if find_unknowns(exact):
            raise InputValidationError({"exact": "The exact solution may contain coordinates, but not u."})
        return exact

    @cached_property
    def _raw_equation(self) -> sympy.Expr:
        scope = self.definitions.scope
        if self.task.exact is not None:
            coordinates = tuple(axis.symbol for axis in get_coordinate_axes(self.axes))
            forcing = partial(ConstantDefinition, FORCING_PLACEHOLDER, coordinates)
            scope = replace(scope, constants={DERIVED_FORCING_NAME: forcing, **scope.constants})
        with attribute_errors_to_field("equation"):
            equation = read_equation(parse_formula(self.task.equation), scope)
            if equation.has(NORMAL_DERIVATIVE):
                raise FormulaError("u_n is defined only on a face. Write u_x, u_y or u_z here.")
            if not any(find_unknowns(equation).values()):
                raise FormulaError("The equation must contain a derivative of u, such as u_xx or u_t.")
        return equation

    @cached_property
    def derived_forcing(self) -> sympy.Expr | None:
        """The `f` for which the exact solution satisfies the equation, or None if the task defines `f`."""
        equation = self._raw_equation
        if self.exact_solution is None or not equation.has(FORCING_PLACEHOLDER):
            return None
        factor = calculus.compute_partial_derivative(equation, FORCING_PLACEHOLDER)
        if factor.has(FORCING_PLACEHOLDER):
            raise InputValidationError({"equation": "A derived f must occur linearly, as in lap(u) = f."})
        with attribute_errors_to_field("exact"):
            forcing = -equation.xreplace({FORCING_PLACEHOLDER: sympy.S.Zero}) / factor
            return arithmetic.substitute_solution(forcing, self.exact_solution)

    @cached_property
    def equation(self) -> sympy.Expr:
        if self.derived_forcing is None:
            return self._raw_equation
        return self._raw_equation.xreplace({FORCING_PLACEHOLDER: self.derived_forcing})

    @cached_property
    def condition_faces(self) -> list[tuple[int, Face]]:
        return assign_conditions_to_faces(self.task, self.axes, self.definitions)

    @cached_property
    def problem(self) -> Problem:
        """Collects the errors of all components in one `InputValidationError`."""
        errors: dict[str, str] = {}

        def collect_errors[Part](parse: Callable[[], Part]) -> Part | None:
            try:
                return parse()
            except InputValidationError as error:
                errors.update(error.all_errors)
                return None

        for constant in self.definitions.scope.constants.values():
            collect_errors(constant)
        collect_errors(lambda: self.exact_solution)
        collect_errors(lambda: self.equation)
        condition_faces = collect_errors(lambda: self.condition_faces) or []
        parsed_conditions = [
            collect_errors(partial(read_condition, self.task, *entry, self.axes, self.definitions))
            for entry in condition_faces
        ]
        if errors:
            raise InputValidationError(errors)
        conditions = tuple(filter(None, parsed_conditions))
        check_condition_count(self.axes, self.equation, self.condition_faces)
        return Problem(
            self.axes, self.equation, conditions, self.exact_solution, self.task.units.get("u", "")
        )
