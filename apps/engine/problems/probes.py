"""Resolving probes to numbers, and checking that each is a point of each task's domain."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from apps.engine.formulas.identifiers import normalize_name
from apps.engine.problems.definitions import ConstantTable, attribute_errors_to_field
from apps.engine.problems.parsing import parse_problem
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask, validate_number_or_formula
from apps.engine.spec.experiment_base import MAX_PROBES

RELATIVE_BOUNDARY_TOLERANCE = 1e-6
"""Relative to an axis's length, so that a probe at 6.283186 is on the face at 2 pi."""
MAX_FORMULA_EVALUATIONS = 2000
"""The limit on the number of distinct probe formulas times the number of tasks."""
RawProbe = dict[str, Annotated[float | str, BeforeValidator(validate_number_or_formula)]]
RAW_PROBES_ADAPTER: TypeAdapter[tuple[RawProbe, ...]] = TypeAdapter(
    Annotated[tuple[RawProbe, ...], Field(max_length=MAX_PROBES)]
)


def resolve_probes(raw_probes: Any, tasks: Mapping[str, EquationTask]) -> list[dict[str, float]]:
    """Return `raw_probes` with canonical axis names, and with formulas such as `L/2` evaluated."""
    try:
        probes = RAW_PROBES_ADAPTER.validate_python(raw_probes)
    except ValidationError as error:
        raise InputValidationError.from_pydantic_error(error).prefix_paths("probes") from None
    probes = tuple({name: _parse_literal(value) for name, value in probe.items()} for probe in probes)
    formulas = {value for probe in probes for value in probe.values() if isinstance(value, str)}
    if len(formulas) * len(tasks) > MAX_FORMULA_EVALUATIONS:
        limit = MAX_FORMULA_EVALUATIONS // len(tasks)
        message = f"Probes may hold {limit:,} distinct formulas, not {len(formulas):,}."
        raise InputValidationError({"probes": message})
    resolved_points: list[dict[str, float]] = []
    for path, task in tasks.items():
        try:
            resolver = ProbeResolver(task)
        except InputValidationError as error:
            raise error.prefix_paths(path) from None
        points = [resolver.resolve_probe(probe, f"probes.{index}") for index, probe in enumerate(probes)]
        if resolver.errors:
            raise InputValidationError(resolver.errors)
        for index, (point, other_point) in enumerate(zip(points, resolved_points, strict=False)):
            if point != other_point:
                message = "Its formulas have a different value in each task. Give numbers."
                raise InputValidationError({f"probes.{index}": message})
        resolved_points = points
    return resolved_points


def _parse_literal(value: float | str) -> float | str:
    """Convert `value` to a float if it is a quoted number, which needs no formula parser."""
    with suppress(ValueError):
        if math.isfinite(float(value)):
            return float(value)
    return value


class ProbeResolver:
    """Resolves probes against one task, and collects their errors by path."""

    def __init__(self, task: EquationTask) -> None:
        self.axes = {axis.name: axis for axis in parse_problem(task).axes}
        self.definitions = ConstantTable(task)
        self.errors: dict[str, str] = {}
        self._formula_values: dict[tuple[str, str], float] = {}

    def resolve_probe(self, probe: Mapping[str, float | str], path: str) -> dict[str, float]:
        point: dict[str, float] = {}
        for raw_name, raw_value in probe.items():
            name, value_path = normalize_name(raw_name), f"{path}.{raw_name}"
            if name not in self.axes:
                self.errors[value_path] = f"The task has no axis {name}. Its axes are {', '.join(self.axes)}."
            elif name in point:
                self.errors[value_path] = f"The axis {name} is given twice."
            else:
                point[name] = self._resolve_value(name, raw_value, value_path)
        for name in self.axes:
            if name not in point:
                self.errors[f"{path}.{name}"] = f"A probe gives each of {', '.join(self.axes)}."
        return point

    def _resolve_value(self, name: str, raw_value: float | str, path: str) -> float:
        try:
            value = self._evaluate_formula(name, raw_value) if isinstance(raw_value, str) else raw_value
        except InputValidationError as error:
            self.errors[path] = str(error)
            return math.nan
        axis = self.axes[name]
        tolerance = RELATIVE_BOUNDARY_TOLERANCE * axis.length
        if not axis.low - tolerance <= value <= axis.high + tolerance:
            self.errors[path] = f"{value:.10g} is outside [{axis.low:.10g}, {axis.high:.10g}]."
        return value

    def _evaluate_formula(self, name: str, formula: str) -> float:
        if (name, formula) not in self._formula_values:
            with attribute_errors_to_field(""):
                self._formula_values[name, formula] = self.definitions.evaluate_position(formula, name)
        return self._formula_values[name, formula]
