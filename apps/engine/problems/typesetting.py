"""LaTeX for a task's formulas. Its constants distinguish the call `1/k(u)` from the product `x/L(1 - x)`."""

import re
from contextlib import suppress

from lark import Token, Tree

from apps.engine.formulas.grammar import FormulaError
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.latex import typeset_formula, typeset_text
from apps.engine.formulas.quantities import parse_quantity
from apps.engine.problems.parsing import TaskParser
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask


class TaskTypesetter:
    def __init__(self, task: EquationTask) -> None:
        self.task = task
        self._call_decisions: dict[tuple[str, Tree[Token]], bool] | None = None

    def typeset_formula(self, text: str) -> str:
        """Return "" if `text` has a syntax error."""
        left_side, equals, value = text.rpartition("=")
        quantity = parse_quantity(value)
        names = {normalize_name(key) for key in self.task.constants} - {normalize_name(left_side.strip())}
        try:
            if quantity and not quantity.unit.is_formula(names):
                number = typeset_formula(left_side + equals + quantity.number, self._get_call_decision)
                return rf"{number}\ {typeset_text(quantity.unit.text)}"
            return typeset_formula(text, self._get_call_decision)
        except FormulaError:
            return ""

    def typeset_condition(self, text: str) -> str:
        """Render a bare value g as `u = g`."""
        if re.search("(?<![<>])[=＝]", text):
            return self.typeset_formula(text)
        return self.typeset_formula(f"u = {text}")

    def typeset_constants(self) -> list[str]:
        """Render the formulas and ranges. Numeric constants are omitted."""
        lines = []
        for key, value in self.task.constants.items():
            if isinstance(value, str):
                lines.append(self.typeset_formula(f"{key} = {value}"))
            elif isinstance(value, tuple):
                bounds = [bound if isinstance(bound, str) else f"{bound:.10g}" for bound in value]
                name, low, high = map(self.typeset_formula, (key, *bounds))
                unit = typeset_text(self.task.units.get(key, ""))
                if name and low and high:
                    lines.append(rf"{name} \in \left[{low},\ {high}\right]\ {unit}")
        return list(filter(None, lines))

    def _get_call_decision(self, name: str, group: Tree[Token]) -> bool | None:
        """Parse the task lazily, since most formulas have no bracket after a divisor."""
        if self._call_decisions is None:
            self._call_decisions = {}
            with suppress(InputValidationError):
                parser = TaskParser(self.task)
                self._call_decisions = parser.definitions.scope.call_decisions
                parser.problem  # noqa: B018 (parsing populates call_decisions)
        return self._call_decisions.get((name, group))
