"""Classifies `name(...)` as a call or a product, and raises `FormulaError` if it is ambiguous."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
from lark import Token, Tree

from apps.engine.formulas import grammar
from apps.engine.formulas.calculus import compute_partial_derivative
from apps.engine.formulas.grammar import FormulaError
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.scope import ConstantDefinition, FormulaScope, NodeReader, is_builtin_function
from apps.engine.formulas.symbols import U, create_symbol, find_unknowns


@dataclass(frozen=True)
class CallCandidate:
    """Two consecutive factors: a name, and a bracket group."""

    name_factor: Any
    group_factor: Any
    scope: FormulaScope
    read_node: NodeReader

    def is_call(self) -> bool:
        """Raises `FormulaError` if both a call and a product are plausible."""
        if self.scope.is_unknown(self.token):
            return self._is_call_of_unknown()
        if normalize_name(self.token) not in self.scope.constants:
            return is_builtin_function(self.token)
        definition = self.scope.constants[normalize_name(self.token)]()
        if definition.parameters:
            return self._is_call_of_function(definition)
        if self.is_adjacent and is_builtin_function(self.token):
            raise self._build_ambiguity_error(f"the built-in function {self.token}", "rename the constant")
        return self._is_call_of_constant(definition.body)

    @property
    def token(self) -> Token:
        return self.name_factor.children[0]

    @property
    def arguments(self) -> list[Any]:
        return grammar.get_arguments(self.group_factor.children[0])

    @property
    def is_adjacent(self) -> bool:
        return grammar.are_adjacent(self.name_factor, self.group_factor)

    @cached_property
    def argument_names(self) -> list[str]:
        """The name of each argument that is a single identifier, and an empty string for any other."""
        tokens = map(grammar.get_single_token, self.arguments)
        return [normalize_name(token) if token and token.type == "NAME" else "" for token in tokens]

    @property
    def argument_text(self) -> str:
        return ", ".join(map(grammar.format_node, self.arguments))

    def _is_call_of_unknown(self) -> bool:
        coordinates = tuple(self.scope.coordinates)
        if all(name in coordinates for name in self.argument_names):
            if self.token != "u" and len(self.arguments) == 1 and not self.is_adjacent:
                interpretation = f"{self.token} as a function of {self.argument_text}"
                raise self._build_ambiguity_error(interpretation, "remove the space")
            return True
        if self.is_adjacent and self._is_point_on_face():
            return True
        hint = "Write u alone: a condition applies on its face, and shifts or delays are not supported."
        if len(self.arguments) > 1:
            raise FormulaError(hint, self.token)
        is_point = any(self._is_unambiguous_argument(create_symbol(axis)) for axis in coordinates)
        if grammar.is_literal(self.arguments[0]) or (self.is_adjacent and is_point):
            raise FormulaError(
                f"Is this {self.token} at {self.argument_text}, or a product? {hint} "
                f"Write {self._format_product()} for the product.",
                self.token,
            )
        return False

    def _is_point_on_face(self) -> bool:
        """Whether the arguments restate the condition's face, as in `u(L, t)` on x = L."""
        coordinates = self.scope.coordinates
        if not self.scope.face_position or len(self.arguments) != len(coordinates):
            return False
        for axis, name, argument in zip(coordinates, self.argument_names, self.arguments, strict=True):
            if axis in self.scope.face_position:
                value = self.read_node(argument)
                is_number = isinstance(value, sympy.Expr) and value.is_number and value.is_real
                if not (is_number and math.isclose(value, self.scope.face_position[axis])):
                    return False
            elif name != axis:
                return False
        return True

    def _is_call_of_function(self, definition: ConstantDefinition) -> bool:
        # The bare name of "k(u)" is a value too, so `k (u_xx + u_yy)` may be a product.
        if len(self.arguments) > 1 or self.scope.requires_arguments(definition):
            return True
        if self.argument_names == [parameter.name for parameter in definition.parameters]:
            return True
        interpretation = f"{self.token} at {definition.parameters[0].name} = {self.argument_text}"
        # In `h(u - 300)` with the definition "h(t)", u is unlikely to be the value of t.
        accepts_u = U in definition.parameters
        if self._is_unambiguous_factor() or (not accepts_u and self.read_node(self.arguments[0]).has(U)):
            hint = f'define it with a separate parameter, as in "{self.token}(s)",'
            raise self._build_ambiguity_error(interpretation, hint)
        if not self.is_adjacent:
            raise self._build_ambiguity_error(interpretation, "remove the space")
        return True

    def _is_call_of_constant(self, body: sympy.Expr) -> bool:
        variables = self.scope.get_variables(body)
        if all(name in (*self.scope.coordinates, "u") for name in self.argument_names):
            self._check_variable_list(variables)
            return True
        parameters = sorted((v.name for v in variables), key=lambda name: (name == "t", name)) or ["x"]
        definition_hint = f'define it as a function, "{self.token}({", ".join(parameters)})",'
        if len(self.arguments) > 1:
            message = f"{self.token} takes no arguments. To call it, {definition_hint[:-1]}."
            raise FormulaError(f"{message} {grammar.DECIMAL_POINT_HINT}", self.token)
        if self._is_unambiguous_factor():
            return False
        is_single_token = grammar.get_single_token(self.arguments[0]) is not None
        interpretation = f"{self.token} evaluated at {self.argument_text}"
        if not variables:
            # A product needs no brackets around one token, so they suggest a call.
            if self.is_adjacent and is_single_token:
                hint = f"write {self.token} alone, since it is a plain number,"
                raise self._build_ambiguity_error(interpretation, hint)
            return False
        is_argument = len(variables) == 1 and self._is_unambiguous_argument(*variables)
        value = self.read_node(self.arguments[0])
        if self.is_adjacent:
            # In `q(a)`, a range a that q depends on is not a value of q's variable.
            if not is_argument or value in body.free_symbols:
                raise self._build_ambiguity_error(interpretation, definition_hint)
            return True
        if is_argument and (is_single_token or self.scope.get_variables(value)):
            raise self._build_ambiguity_error(interpretation, "remove the space")
        return False

    def _check_variable_list(self, variables: set[sympy.Symbol]) -> None:
        """Allow `q(x, t)`, which lists `variables`. Reject `q(y, x)`, which may denote a permutation."""
        call_text = f"{self.token}({self.argument_text})"
        hint = f'Write {self.token}*{self.argument_names[0]} to multiply, or define "{call_text}".'
        if variables.isdisjoint(map(create_symbol, self.argument_names)):
            raise FormulaError(f"{self.token} does not depend on {self.argument_text}. {hint}", self.token)
        spatial_names = [name for name in self.argument_names if name in ("x", "y", "z")]
        if spatial_names != sorted(set(spatial_names)):
            raise FormulaError(
                f"Does {call_text} exchange the coordinates? Write {self.token} alone "
                f'if not, or define it as a function, such as "{self.token}(x, y)".',
                self.token,
            )

    def _is_unambiguous_factor(self) -> bool:
        """Whether the argument is a vector, a comparison or contains a derivative of u."""
        value = self.read_node(self.arguments[0])
        return not isinstance(value, sympy.Expr) or any(find_unknowns(value).values())

    def _is_unambiguous_argument(self, variable: sympy.Symbol) -> bool:
        """Whether the argument is a constant (`300`, `L/2`) or affine in `variable` (`t - 5`, `2x`).

        `(1 - x)`, `(u - 300)` and `(x/L)^2` are excluded, since they are common as factors.
        """
        argument = self.arguments[0]
        value = self.read_node(argument)
        if not isinstance(value, sympy.Expr) or (variable != U and find_unknowns(variable)):
            return False
        if len(self.group_factor.children) > 1 and grammar.get_single_token(argument) is None:
            return False
        terms = [child for child in argument.children if isinstance(child, Tree)]
        if not self.scope.get_variables(value):
            return len(terms) == 1
        if find_unknowns(value) or variable.name not in grammar.iterate_tokens(terms[0]):
            return False
        derivative = compute_partial_derivative(value, variable)
        return bool(derivative != 0) and not self.scope.get_variables(derivative)

    def _format_product(self) -> str:
        return f"{grammar.format_node(self.name_factor)}*({self.argument_text})"

    def _build_ambiguity_error(self, interpretation: str, hint: str) -> FormulaError:
        return FormulaError(
            f"Is this a product, or {interpretation}? "
            f"Write {self._format_product()} for the product, or {hint} for the call.",
            self.token,
        )
