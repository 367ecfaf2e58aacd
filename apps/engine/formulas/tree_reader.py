"""Conversion of a parse tree to a SymPy expression."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sympy
from lark import Token, Tree
from sympy import Ge, Gt, Le, Lt

from apps.engine.formulas import ambiguities, arithmetic, grammar
from apps.engine.formulas.call_resolution import CallCandidate
from apps.engine.formulas.grammar import FormulaError, ParseNode
from apps.engine.formulas.scope import (
    FormulaScope,
    FormulaValue,
    convert_to_comparison,
    convert_to_scalar,
    get_function_name,
    is_vector,
)

COMPARISON_OPERATORS = {"<": Lt, "<=": Le, "≤": Le, ">": Gt, ">=": Ge, "≥": Ge}
LOGICAL_OPERATORS = {"disjunction": sympy.Or, "conjunction": sympy.And, "negation": sympy.Not}
NEGATIVE_ONE = sympy.S.NegativeOne


@contextmanager
def _attribute_errors_to_node(node: ParseNode) -> Iterator[None]:
    try:
        yield
    except FormulaError as error:
        if error.position is not None:
            raise
        raise FormulaError(str(error), node) from None


def read_expression(tree: ParseNode, scope: FormulaScope) -> sympy.Expr:
    if isinstance(tree, Tree) and tree.data == "equation":
        raise FormulaError("Give only the right-hand side here, with no equals sign.", tree.children[1])
    reader = ParseTreeReader(scope)
    value = _require_scalar(reader.read_node(tree), tree)
    ambiguities.check_bare_comparison(tree, scope, reader.read_node)
    return value


def read_equation(tree: Tree[Token], scope: FormulaScope) -> sympy.Expr:
    """Return the residual: the left-hand side minus the right-hand side."""
    if tree.data != "equation":
        raise FormulaError('An equation needs an equals sign. Add "= 0" if the right-hand side is zero.')
    left, _, right = tree.children
    return read_expression(left, scope) - read_expression(right, scope)


def _require_scalar(value: FormulaValue, node: ParseNode) -> sympy.Expr:
    if is_vector(value):
        raise FormulaError("Expected a scalar, not a vector. Put it inside div(...) or dot(..., ...).", node)
    return convert_to_scalar(value)


def _multiply_factors(factors: list[tuple[FormulaValue, ParseNode]]) -> FormulaValue:
    vector = next((factor for factor in factors if is_vector(factor[0])), None)
    scale = sympy.Mul(*(_require_scalar(*factor) for factor in factors if factor is not vector))
    if vector:
        return tuple(scale * component for component in vector[0])
    return arithmetic.validate_expression(scale)


class ParseTreeReader:
    """Converts one formula. Node values are memoized, since the ambiguity checks use lookahead."""

    def __init__(self, scope: FormulaScope) -> None:
        self.scope = scope
        self._values: dict[int, FormulaValue] = {}

    def read_node(self, node: Any) -> FormulaValue:
        if id(node) not in self._values:
            with _attribute_errors_to_node(node):
                self._values[id(node)] = self._evaluate_node(node)
        return self._values[id(node)]

    def _evaluate_node(self, node: Any) -> FormulaValue:
        if isinstance(node, Token):
            if node.type == "NUMBER":
                return arithmetic.convert_to_sympy_number(float(node))
            return self.scope.resolve_token(node)
        if node.data == "group":
            if len(node.children) > 3:
                raise FormulaError(f"The brackets contain a comma. {grammar.DECIMAL_POINT_HINT}", node)
            return self.read_node(node.children[1])
        if node.data == "factor":
            ambiguities.check_constant_named_e(node, self.scope)
            return self._raise_to_exponent(self.read_node(node.children[0]), node)
        if node.data in LOGICAL_OPERATORS:
            operands = [self._read_comparison(child) for child in node.children if isinstance(child, Tree)]
            return LOGICAL_OPERATORS[node.data](*operands)
        readers = {"sum": self._read_sum, "product": self._read_product, "test": self._read_comparison_chain}
        return readers[node.data](node.children)

    def _read_comparison(self, node: ParseNode) -> sympy.Basic:
        comparison = convert_to_comparison(self.read_node(node))
        if comparison is None:
            raise FormulaError('"and", "or" and "not" take comparisons, as in x > 0.2 and x < 0.4.', node)
        return comparison

    def _read_comparison_chain(self, nodes: Sequence[Any]) -> FormulaValue:
        sides = [_require_scalar(self.read_node(node), node) for node in nodes[::2]]
        relations = [COMPARISON_OPERATORS[sign] for sign in nodes[1::2]]
        return sympy.And(*map(arithmetic.build_comparison, relations, sides, sides[1:]))

    def _read_sum(self, nodes: Sequence[Any]) -> FormulaValue:
        if len(nodes) == 1:
            return self.read_node(nodes[0])
        terms, sign = [], sympy.S.One
        for node in nodes:
            if isinstance(node, Token):
                sign = -sign if node == "-" else sign
            else:
                terms.append((_multiply_factors([(sign, node), (self.read_node(node), node)]), node))
                sign = sympy.S.One
        if all(is_vector(term) for term, _ in terms):
            return tuple(sympy.Add(*components) for components in zip(*(t for t, _ in terms), strict=True))
        return arithmetic.validate_expression(sympy.Add(*(_require_scalar(*term) for term in terms)))

    def _read_product(self, nodes: Sequence[Any]) -> FormulaValue:
        factors: list[tuple[FormulaValue, ParseNode]] = []
        remaining, operator, follows_divisor = list(nodes), "*", False
        while remaining:
            previous = nodes[len(nodes) - len(remaining) - 1]
            node = remaining.pop(0)
            if isinstance(node, Token):
                if node == "-":
                    factors.append((NEGATIVE_ONE, node))
                operator = operator if node.type == "SIGN" else str(node)
                continue
            if not operator:
                ambiguities.check_juxtaposition(previous, node, follows_divisor=follows_divisor)
            with _attribute_errors_to_node(node):
                value = self._read_factor(node, remaining)
                if operator == "/":
                    value = arithmetic.build_power(_require_scalar(value, node), NEGATIVE_ONE)
                elif operator == "*" and is_vector(value) and factors and is_vector(factors[-1][0]):
                    value = sympy.Add(*map(sympy.Mul, factors.pop()[0], value))  # ∇u·∇u
            factors.append((value, node))
            follows_divisor, operator = operator == "/", ""
        return factors[0][0] if len(factors) == 1 else _multiply_factors(factors)

    def _read_factor(self, factor: Any, remaining: list[Any]) -> FormulaValue:
        """If `factor` is a function or an operator, pop its arguments from `remaining`."""
        token = factor.children[0]
        is_name_or_operator = isinstance(token, Token) and token.type != "NUMBER"
        if is_name_or_operator and remaining and isinstance(remaining[0], Tree):
            if token.type in ("OPERATOR", "DERIVATIVE"):
                return self._apply_prefix_operator(factor, remaining)
            group = remaining[0].children[0]
            if isinstance(group, Tree):
                is_call = CallCandidate(factor, remaining[0], self.scope, self.read_node).is_call()
                self.scope.call_decisions[str(token), group] = is_call
                if is_call:
                    return self._apply_function(factor, remaining.pop(0))
        value = self.read_node(factor)
        ambiguities.check_exponent_extent(factor, remaining, self.scope, self.read_node)
        return value

    def _apply_function(self, factor: Any, group_factor: Any) -> FormulaValue:
        token = factor.children[0]
        if "-" in factor.children[1:] or grammar.format_node(factor).removeprefix(token).startswith("⁻"):
            has_inverse = get_function_name(token).removesuffix("h") in ("sin", "cos", "tan")
            inverse = f"a{token}(...)" if has_inverse else "the inverse function's formula"
            hint = f"Write {inverse} for the inverse, or 1/{token}(...)."
            raise FormulaError(f"A negative power of {token} is ambiguous. {hint}", token)
        arguments = [self.read_node(node) for node in grammar.get_arguments(group_factor.children[0])]
        value = self.scope.apply_function(token, arguments)
        return self._raise_to_exponent(self._raise_to_exponent(value, factor), group_factor)

    def _apply_prefix_operator(self, factor: Any, remaining: list[Any]) -> FormulaValue:
        token, nodes = factor.children[0], list(remaining)
        if len(factor.children) > 1:
            raise FormulaError(f'"{token}" cannot be raised to a power.', token)
        if token == "√" and isinstance(remaining[0].children[0], Tree):
            return self._apply_function(factor, remaining.pop(0))
        operand = self._read_factor(remaining.pop(0), remaining)
        ambiguities.check_operand_extent(token, nodes[: len(nodes) - len(remaining)], remaining)
        if token == "Δ" and isinstance(operand, sympy.Expr) and not self.scope.get_variables(operand):
            raise FormulaError(
                "Is this a difference, or the Laplacian of a constant? Define a name with no space, "
                "such as ΔT, for the difference, or write lap(...).",
                token,
            )
        return self.scope.apply_function(token, [operand])

    def _raise_to_exponent(self, base: FormulaValue, factor: Any) -> FormulaValue:
        """Raise `base` to the exponent of `factor`, if it has one."""
        if len(factor.children) == 1:
            return base
        exponent_node = factor.children[-1]
        if isinstance(exponent_node, Token):
            exponent = arithmetic.convert_to_sympy_number(grammar.parse_superscript(exponent_node))
        else:
            exponent = _require_scalar(self.read_node(exponent_node), exponent_node)
        sign = -1 if factor.children[-2] == "-" else 1
        with _attribute_errors_to_node(factor.children[1]):
            return arithmetic.build_power(_require_scalar(base, factor), sign * exponent)
