"""A task's constants: numbers, ranges and formulas, which may reference each other in any order."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import sympy
from lark import Token

from apps.engine.formulas.arithmetic import convert_to_sympy_number
from apps.engine.formulas.grammar import FormulaError, get_single_token, iterate_tokens, parse_formula
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.quantities import strip_unit
from apps.engine.formulas.scope import ConstantDefinition, FormulaScope
from apps.engine.formulas.symbols import COORDINATE_NAMES, create_symbol
from apps.engine.formulas.tree_reader import read_expression
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import ConstantSpec, EquationTask


@contextmanager
def attribute_errors_to_field(path: str) -> Iterator[None]:
    """Convert formula errors to an `InputValidationError` at the field `path`."""
    try:
        yield
    except FormulaError as error:
        raise InputValidationError({path: str(error)}) from None
    except RecursionError:
        raise InputValidationError({path: "The expanded formula is nested too deeply."}) from None


def parse_constant_signature(key: str) -> tuple[str, tuple[str, ...]]:
    """Return the name and the parameter names in `key`, such as `k` or `k(u)`."""
    name, bracket, parameter_text = key.strip().partition("(")
    if name in ("and", "or", "not"):
        raise FormulaError(f'The name "{name}" is a logical operator. Choose another.')
    raw_names = [name, *(parameter_text.removesuffix(")").split(",") if bracket else [])]
    try:
        tokens = [get_single_token(parse_formula(word)) for word in raw_names]
    except FormulaError:
        tokens = [None]
    names = [normalize_name(token) for token in tokens if isinstance(token, Token) and token.type == "NAME"]
    if len(names) < len(raw_names) or len(set(names)) < len(names):
        raise FormulaError('A name is a letter, then letters, digits or "_". Name a function as in "k(u)".')
    return names[0], tuple(names[1:])


class ConstantTable:
    def __init__(self, task: EquationTask) -> None:
        self.scope = FormulaScope("".join(axis for axis in COORDINATE_NAMES if axis in task.domain))
        self.ranges: dict[str, str] = {}
        """Maps the normalized name of each range to its key in `task.constants`."""
        self._resolved: dict[str, ConstantDefinition] = {}
        self._errors: dict[str, InputValidationError] = {}
        self._resolution_stack: list[str] = []
        self.units = {normalize_name(name): unit for name, unit in task.units.items()}
        for key, raw_value in task.constants.items():
            with attribute_errors_to_field(f"constants.{key}"):
                self._declare_constant(key, raw_value)
        if task.exact is not None:
            self.scope.constants["exact"] = partial(self._resolve_constant, "exact", "exact", (), task.exact)

    def _declare_constant(self, key: str, raw_value: ConstantSpec) -> None:
        name, parameters = parse_constant_signature(key)
        is_range = isinstance(raw_value, tuple)
        reserved = (*(COORDINATE_NAMES if is_range else self.scope.coordinates), "u", "pi", "exact")
        # A range remains a symbol in the problem, where any symbol with the prefix u_ is a derivative.
        if name in reserved or re.fullmatch("u'+|u_.+" if is_range else "u'+|u_[xyztn]+'*", name):
            raise FormulaError(f'The name "{name}" is reserved. Choose another.')
        if name in self.scope.constants:
            raise FormulaError(f'"{name}" is defined twice.')
        if isinstance(raw_value, tuple):
            if parameters:
                raise FormulaError("A function takes a formula, not a range.")
            self.ranges[name] = key
            self.scope.constants[name] = partial(ConstantDefinition, create_symbol(name))
        else:
            path = f"constants.{key}"
            self.scope.constants[name] = partial(self._resolve_constant, name, path, parameters, raw_value)

    def _resolve_constant(
        self, name: str, path: str, parameters: tuple[str, ...], raw_value: float | str
    ) -> ConstantDefinition:
        if name in self._resolution_stack:
            cycle = " uses ".join([*self._resolution_stack, name])
            raise InputValidationError({path: f"The definition is circular: {cycle}."})
        if name in self._errors:
            raise self._errors[name]
        if name not in self._resolved:
            self._resolution_stack.append(name)
            try:
                with attribute_errors_to_field(path):
                    self._resolved[name] = self._read_definition(name, parameters, raw_value)
            except InputValidationError as error:
                self._errors[name] = error
                raise
            finally:
                self._resolution_stack.pop()
        return self._resolved[name]

    def _read_definition(
        self, name: str, parameters: tuple[str, ...], value: float | str
    ) -> ConstantDefinition:
        variables = ("u", *self.scope.coordinates)
        symbols = {p: create_symbol(p) if p in variables else sympy.Dummy(p, real=True) for p in parameters}
        if not isinstance(value, str):
            return ConstantDefinition(convert_to_sympy_number(value), tuple(symbols.values()))
        if re.fullmatch(r"[^(]*\[[^()]*,.*\].*", value):
            raise FormulaError("A range is a list of two bounds, not a string. Write k = [1e4, 5e4].")
        text = value if parameters else strip_unit(value, self.scope.constants.keys() - {name}, self.units)
        tree = parse_formula(text)
        # Resolving dependencies first makes the recursion depth independent of the definition order.
        for token in iterate_tokens(tree):
            dependency = normalize_name(token)
            if dependency in self.scope.constants and dependency not in parameters:
                self.scope.constants[dependency]()
        arguments = {p: partial(ConstantDefinition, s) for p, s in symbols.items() if p not in variables}
        scope = replace(self.scope, constants={**self.scope.constants, **arguments})
        return ConstantDefinition(read_expression(tree, scope), tuple(symbols.values()))

    def evaluate_position(self, raw_value: float | str, axis: str) -> float:
        """Evaluate a number or formula as a position on `axis`: a bound, a face or a probe coordinate."""
        if not isinstance(raw_value, str):
            return float(convert_to_sympy_number(raw_value))
        text = strip_unit(raw_value, self.scope.constants.keys() - {axis}, self.units, axis)
        value = read_expression(parse_formula(text), self.scope)
        if not value.is_number:
            variable = min(map(str, value.free_symbols))
            raise FormulaError(f"The position on {axis} must be a fixed number, but depends on {variable}.")
        return float(value)
