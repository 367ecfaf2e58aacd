"""Name resolution and function application in formulas."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import sympy
from lark import Token, Tree

from apps.engine.formulas import arithmetic, symbols
from apps.engine.formulas.builtin_functions import BINARY, BUILTIN_FUNCTIONS, UNARY
from apps.engine.formulas.grammar import DECIMAL_POINT_HINT, FormulaError, ParseNode, get_derivative_axes
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.name_suggestions import suggest_name

FormulaValue = Any
"""An expression, a comparison, or a vector as a tuple of expressions."""
NodeReader = Callable[[ParseNode], FormulaValue]
MATH_CONSTANTS = {"pi": sympy.pi, "e": sympy.E}
OPERATOR_ARITIES = {"lap": UNARY, "grad": UNARY, "div": UNARY, "dot": BINARY, "diff": range(2, 4)}
SYMBOLIC_OPERATORS = {
    **dict.fromkeys(("Δ", "∇²", "∇^2", "∇**2"), "lap"),
    **dict.fromkeys(("∇*", "∇."), "div"),
    "∇": "grad",
    "√": "sqrt",
}
FUNCTION_ALIASES = {"laplacian": "lap", "ceiling": "ceil"}


def is_vector(value: FormulaValue) -> bool:
    return isinstance(value, tuple)


def convert_to_scalar(value: FormulaValue) -> FormulaValue:
    """Convert a comparison to its indicator function. Return any other `value` unchanged."""
    if isinstance(value, sympy.Expr | tuple):
        return value
    return sympy.Piecewise((1, value), (0, True))


def convert_to_comparison(value: FormulaValue) -> sympy.Basic | None:
    """The inverse of `convert_to_scalar`. Return None if `value` is not an indicator function."""
    if not isinstance(value, sympy.Expr | tuple):
        return value
    if isinstance(value, sympy.Piecewise) and [branch for branch, _ in value.args] == [1, 0]:
        return value.args[0].cond
    # A constant that compares fixed numbers has been evaluated already.
    return sympy.sympify(value == 1) if value in (0, 1) else None


def get_function_name(token: Token) -> str:
    if token.type == "DERIVATIVE":
        return "diff"
    if token.type == "OPERATOR":
        return SYMBOLIC_OPERATORS[re.sub(r"\s", "", token)]
    name = normalize_name(token).lower()
    return FUNCTION_ALIASES.get(name, name)


def expand_diff_axes(arguments: list[str]) -> list[str]:
    """Return the axes that follow the operand of `diff`, with `x, 2` expanded to `x, x`."""
    return arguments[:1] * int(arguments[1]) if arguments[1:] in (["1"], ["2"]) else arguments


def is_builtin_function(token: Token) -> bool:
    return get_function_name(token) in BUILTIN_FUNCTIONS or get_function_name(token) in OPERATOR_ARITIES


@dataclass(frozen=True)
class ConstantDefinition:
    """A named constant or, if it has `parameters`, a function."""

    body: sympy.Expr
    parameters: tuple[sympy.Symbol, ...] = ()


@dataclass(frozen=True)
class FormulaScope:
    coordinates: str
    constants: dict[str, Callable[[], ConstantDefinition]] = field(default_factory=dict)
    """Evaluated lazily, so that definition order is irrelevant."""
    expansion_counter: arithmetic.ExpansionCounter = field(default_factory=arithmetic.ExpansionCounter)
    call_decisions: dict[tuple[str, Tree[Token]], bool] = field(default_factory=dict)
    """Whether each parsed pair of a name and a bracket group was a call. Used for typesetting."""
    face_position: dict[str, float] = field(default_factory=dict)
    """In a condition, the position of its face, keyed by axis name."""

    def get_variables(self, expression: sympy.Expr) -> set[sympy.Symbol]:
        """Return the coordinates, u and derivatives of u that occur in `expression`."""
        coordinates = {symbols.create_symbol(axis) for axis in self.coordinates}
        return (expression.free_symbols & coordinates) | set(symbols.find_unknowns(expression))

    def requires_arguments(self, definition: ConstantDefinition) -> bool:
        """False for a function of u or the coordinates, whose bare name evaluates to its body."""
        return not all(p == symbols.U or p.name in tuple(self.coordinates) for p in definition.parameters)

    def is_unknown(self, token: Token) -> bool:
        """Whether the token is u or a derivative of u."""
        return token.type == "LEIBNIZ" or bool(re.fullmatch("u(_[xyztn]+|'*)", normalize_name(token)))

    def resolve_token(self, token: Token) -> sympy.Expr:
        if token.type == "LEIBNIZ":
            self._reject_quotient_of_constants(token)
            return self.resolve_derivative(get_derivative_axes(token), token)
        if token.type != "NAME":
            raise FormulaError(f'"{token}" needs an operand, such as u or a formula in brackets.', token)
        name = normalize_name(token)
        if name in self.constants:
            definition = self.constants[name]()
            if self.requires_arguments(definition):
                raise FormulaError(f"{token} is a function. Write {token}(...).", token)
            return definition.body
        if name in tuple(self.coordinates):
            return symbols.create_symbol(name)
        if name == "u" or name.startswith("u_"):
            return self.resolve_derivative(name[2:], token)
        if name.rstrip("'") == "u":
            return self.resolve_derivative(self._expand_primes(name[1:], token), token)
        if name in MATH_CONSTANTS or name.lower() == "pi":
            return MATH_CONSTANTS[name.lower()]
        if is_builtin_function(token):
            raise FormulaError(f"{token} needs its argument in brackets: {token}(...).", token)
        hint = suggest_name(token, self.constants, self.coordinates, [*BUILTIN_FUNCTIONS, *OPERATOR_ARITIES])
        raise FormulaError(f'Unknown name "{token}". {hint}', token)

    def _expand_primes(self, axes: str, token: Token) -> str:
        if "'" in axes and len(self.coordinates) > 1:
            raise FormulaError("A prime is ambiguous with several coordinates. Write u_x or u_t.", token)
        return axes.replace("'", self.coordinates)

    def _reject_quotient_of_constants(self, token: Token) -> None:
        """`du/dx` and `d/dx` are ambiguous where both of their names are constants."""
        numerator, _, denominator = (text.strip() for text in token.partition("/"))
        if numerator in self.constants and denominator in self.constants:
            raise FormulaError(
                f"Is {token} a derivative, or a quotient of the constants {numerator} and {denominator}? "
                f"Write diff(..., {denominator[-1]}) for the derivative, or {numerator}*(1/{denominator}).",
                token,
            )

    def resolve_derivative(self, axes: str, token: Token) -> sympy.Expr:
        if axes == "n":
            return symbols.NORMAL_DERIVATIVE
        if not set(axes) <= set(symbols.COORDINATE_NAMES):
            hint = "Add it to the constants, or differentiate along x, y, z or t."
            raise FormulaError(f'Unknown name "{token}". {hint}', token)
        for axis in axes:
            if axis not in self.coordinates:
                hint = f"the coordinates are {', '.join(self.coordinates)}"
                raise FormulaError(f"{token} is a derivative along {axis}, but {hint}.", token)
        if len(axes) > 2:
            raise FormulaError(f"{token} is of order {len(axes)}. {arithmetic.ORDER_LIMIT_HINT}", token)
        return symbols.create_derivative_symbol(*axes)

    def apply_function(self, token: Token, arguments: list[FormulaValue]) -> FormulaValue:
        value = self._evaluate_call(token, arguments)
        if get_function_name(token) not in BUILTIN_FUNCTIONS or normalize_name(token) in self.constants:
            self.expansion_counter.count_operations(value if is_vector(value) else [value])
        return value

    def _evaluate_call(self, token: Token, arguments: list[FormulaValue]) -> FormulaValue:
        if token.type == "DERIVATIVE":
            self._reject_quotient_of_constants(token)
            _check_argument_count(token, arguments, UNARY)
            axes = self._expand_primes(get_derivative_axes(token), token)
            if len(axes) > 2:
                raise FormulaError(f"{token} is of order {len(axes)}. {arithmetic.ORDER_LIMIT_HINT}")
            return self._apply_operator("diff", [*arguments, *map(symbols.create_symbol, axes)])
        if self.is_unknown(token):
            return self.resolve_token(token)
        name = normalize_name(token)
        if token.type == "OPERATOR" or name not in self.constants:
            name = get_function_name(token)
            if name not in OPERATOR_ARITIES:
                return _call_builtin_function(name, arguments)
            _check_argument_count(name, arguments, OPERATOR_ARITIES[name])
            return self._apply_operator(name, arguments)
        definition = self.constants[name]()
        parameters = definition.parameters
        if not parameters:
            variables = self.get_variables(definition.body)
            if not variables.isdisjoint(arguments):
                return definition.body  # As in q(x, y), which only names the formula's variables.
            parameters = tuple(variables)
        _check_argument_count(name, arguments, range(len(parameters), len(parameters) + 1))
        values = dict(zip(parameters, _convert_to_scalars(name, arguments), strict=True))
        return arithmetic.substitute_symbols(definition.body, values)

    def _apply_operator(self, name: str, arguments: list[FormulaValue]) -> FormulaValue:
        space, operand = self.coordinates.replace("t", ""), arguments[0]
        if name != "diff" and not space:
            raise FormulaError(f"{name} needs a space coordinate: x, y or z.")
        if name in ("div", "dot"):
            if not all(map(is_vector, arguments)):
                raise FormulaError(f"{name} takes a vector, such as k*grad(u).")
            if name == "div":
                return sympy.Add(*map(arithmetic.differentiate_continuous_expression, operand, space))
            return sympy.Add(*map(sympy.Mul, *arguments))
        operand, *_ = _convert_to_scalars(name, arguments)
        if operand.has(symbols.NORMAL_DERIVATIVE):
            raise FormulaError("u_n cannot be differentiated. Replace it with u_x, u_y or u_z.")
        if name == "diff":
            axes = expand_diff_axes([str(argument) for argument in arguments[1:]])
            if not set(axes) <= set(self.coordinates):
                raise FormulaError(
                    "Write diff(..., x), diff(..., x, 2) or diff(..., x, y), with the task's coordinates: "
                    f"{', '.join(self.coordinates)}."
                )
            derivative = arithmetic.differentiate_continuous_expression(operand, axes[0])
            return arithmetic.differentiate_expression(derivative, axes[1]) if axes[1:] else derivative
        gradient = tuple(arithmetic.differentiate_continuous_expression(operand, axis) for axis in space)
        if name == "grad":
            return gradient
        return sympy.Add(*map(arithmetic.differentiate_expression, gradient, space))


def _check_argument_count(name: str, arguments: list[FormulaValue], arity: range) -> None:
    if len(arguments) not in arity:
        expected = f"{arity[0]} to {arity[-1]}" if len(arity) > 1 else arity[0]
        noun = "argument" if expected == 1 else "arguments"
        hint = f" {DECIMAL_POINT_HINT}" if len(arguments) > arity[-1] else ""
        raise FormulaError(f"{name} takes {expected} {noun}, not {len(arguments)}.{hint}")


def _convert_to_scalars(name: str, arguments: list[FormulaValue]) -> list[sympy.Expr]:
    if any(map(is_vector, arguments)):
        raise FormulaError(f"{name} takes scalar arguments, not a vector.")
    return [convert_to_scalar(argument) for argument in arguments]


def _call_builtin_function(name: str, arguments: list[FormulaValue]) -> sympy.Expr:
    function, arity = BUILTIN_FUNCTIONS[name]
    _check_argument_count(name, arguments, arity)
    if name not in ("if", "where"):
        return arithmetic.build_function_call(function, *_convert_to_scalars(name, arguments))
    comparison = convert_to_comparison(arguments[0])
    if comparison is None:
        raise FormulaError(f"The first argument must be a comparison, as in {name}(x < 0.5, 1, 0).")
    return arithmetic.build_function_call(function, comparison, *_convert_to_scalars(name, arguments[1:]))
