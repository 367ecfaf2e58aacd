"""Checks for ambiguous grouping. Each raises a `FormulaError` that names both interpretations."""

import math
from collections.abc import Sequence
from typing import Any

from lark import Token, Tree

from apps.engine.formulas import grammar
from apps.engine.formulas.grammar import FormulaError, ParseNode
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.name_suggestions import TIMES_SIGN_HINT
from apps.engine.formulas.scope import FormulaScope, NodeReader, get_function_name, is_builtin_function


def check_juxtaposition(previous: ParseNode, factor: Any, *, follows_divisor: bool) -> None:
    """Reject a literal `factor` without an operator, and `a/bc` without a space or a bracket."""
    first_token = grammar.get_first_token(factor)
    has_bracket = grammar.get_last_token(previous).type == "CLOSE" or first_token.type == "OPEN"
    if follows_divisor and grammar.are_adjacent(previous, factor) and not has_bracket:
        text, hint = grammar.format_node(factor), "Write a/(b*c) or (a/b)*c."
        raise FormulaError(f"Is {text} in the numerator or the denominator? {hint}", factor)
    if first_token.type != "NUMBER":
        return
    hint = "Write * to multiply."
    if grammar.get_single_token(previous) == "x":
        hint = TIMES_SIGN_HINT
    elif grammar.get_last_token(previous).type == "NUMBER":
        hint = "Write one number without spaces, as in 10000, or * between two factors."
    raise FormulaError(f"An operator is missing before {first_token}. {hint}", factor)


def check_constant_named_e(factor: Any, scope: FormulaScope) -> None:
    """If `scope` defines a constant e, reject `e^(-t)`, which may denote the exponential. Allow `e^2`."""
    if factor.children[0] != "e" or "e" not in scope.constants or len(factor.children) == 1:
        return
    exponent = "".join(map(grammar.format_node, factor.children[2:] or factor.children[1:]))
    tokens = [token for child in factor.children[1:] for token in grammar.iterate_tokens(child)]
    if not any(token.type in ("NAME", "SIGN") for token in tokens):
        return
    value = scope.constants["e"]().body
    if value.is_number and math.isclose(value, math.e, rel_tol=1e-3):
        return
    if exponent[0] == "(" and exponent[-1] == ")" and len(factor.children[-1].children) == 1:
        exponent = exponent[1:-1]
    raise FormulaError(
        f"Is e the constant that you defined, or Euler's number? "
        f"Write pow(e, {exponent}) for your constant, or exp({exponent}) for the exponential.",
        factor,
    )


def check_exponent_extent(
    factor: Any, remaining: Sequence[Any], scope: FormulaScope, read_node: NodeReader
) -> None:
    """Reject an unbracketed exponent that may extend into `remaining`, as in `e^-a t` or `e^-t/tau`."""
    base, exponent = factor.children[0], factor.children[-1]
    if not remaining or len(factor.children) < 3 or isinstance(exponent.children[0], Tree):
        return
    operator, next_factor = _split_next_factor(remaining)
    if operator and factor.children[1] == "**":
        return  # ** has the same precedence in all programming languages.
    is_euler = base == "e" and "e" not in scope.constants
    has_literal_divisor = operator == "/" and grammar.get_first_token(next_factor).type == "NUMBER"
    is_root = has_literal_divisor and grammar.get_single_token(exponent) == "1"
    is_exponential = is_euler or (grammar.is_literal(base) and not grammar.is_literal(exponent))
    if not is_root and not (is_exponential and _may_extend_exponent(factor, remaining, scope, read_node)):
        return
    exponent_text = "".join(map(grammar.format_node, factor.children[2:]))
    suffix = f"{operator or '*'}{grammar.format_node(next_factor)}"
    prefix = "exp(" if is_euler else f"{grammar.format_node(base)}^("
    raise FormulaError(
        f"The extent of the exponent is ambiguous. Write {prefix}...): "
        f"either {prefix}{exponent_text}{suffix}) or {prefix}{exponent_text}){suffix}.",
        next_factor,
    )


def _may_extend_exponent(
    factor: Any, remaining: Sequence[Any], scope: FormulaScope, read_node: NodeReader
) -> bool:
    base, exponent = factor.children[0], factor.children[-1]
    operator, next_factor = _split_next_factor(remaining)
    next_token = grammar.get_first_token(next_factor)
    is_negated = factor.children[-2] == "-"
    if not operator and grammar.are_adjacent(factor, next_factor):
        return True
    is_function = next_token.type != "OPEN" and is_builtin_function(next_token)
    if next_token == "e" or (is_function and normalize_name(next_token) not in scope.constants):
        return False
    if not scope.get_variables(read_node(exponent)):
        # The exponent of an exponential usually contains a variable, which `next_factor` may supply.
        is_plain_power = grammar.is_literal(base) or (bool(operator) and grammar.is_literal(exponent))
        return is_negated or not is_plain_power
    if next_token.type == "OPEN" or scope.is_unknown(next_token):
        return is_negated and operator == "/"
    return is_negated or operator != "*"


def check_operand_extent(operator_token: Token, operand: Sequence[Any], remaining: Sequence[Any]) -> None:
    """Reject a prefix operator, such as `d/dx`, that may apply to a power or to the `remaining` factors."""
    name, operand_text = get_function_name(operator_token), " ".join(map(grammar.format_node, operand))
    symbol = operator_token.replace("*", "·") if name == "div" else str(operator_token)
    if len(operand[-1].children) > 1:
        raise FormulaError(
            f"Does {symbol} apply to the power, or only to its base? "
            f"Write {symbol}({operand_text}), or ({symbol}(...))^n to raise the result.",
            operator_token,
        )
    if not remaining or grammar.is_rewritten_derivative(operator_token):
        return
    operator, next_factor = _split_next_factor(remaining)
    is_bracketed = isinstance(operand[0].children[0], Tree)
    if is_bracketed:
        is_ambiguous = name in ("diff", "div") and not operator  # d/dx (1 + x) du/dx
    elif name == "sqrt":
        is_ambiguous = not operator and grammar.are_adjacent(operand[-1], next_factor)
    else:
        is_ambiguous = name in ("diff", "div") or (not operator and operand_text != "u")
    if is_ambiguous:
        suffix = f"{operator or '*'}..."
        bracketed_operand = operand_text if is_bracketed else f"({operand_text})"
        raise FormulaError(
            f"Does {symbol} also apply to the factors after {operand_text}? "
            f"Write {symbol}({operand_text}{suffix}) if so, or {symbol}{bracketed_operand}{suffix} if not.",
            operator_token,
        )


def check_bare_comparison(node: Any, scope: FormulaScope, read_node: NodeReader) -> None:
    """Reject an unbracketed `5*x < 0.5`, which may denote `5*(x < 0.5)`. Allow `x < L/2`."""
    if node.data in ("disjunction", "conjunction", "negation"):
        for child in node.children:
            if isinstance(child, Tree):
                check_bare_comparison(child, scope, read_node)
    elif node.data == "test":
        for side in node.children[::2]:
            factors = [factor for term in side.children if isinstance(term, Tree) for factor in term.children]
            is_call = len(factors) == 2 and is_builtin_function(grammar.get_first_token(side))
            if len(factors) > 1 and not is_call and scope.get_variables(read_node(side)):
                raise FormulaError(
                    f"Is all of {grammar.format_node(side)} compared, or only a part? Use brackets: "
                    "(5*x < 0.5) compares the product, and 5*(x < 0.5) multiplies the result.",
                    node.children[1],
                )


def _split_next_factor(remaining: Sequence[Any]) -> tuple[str, Any]:
    """Return the next operator in `remaining` (empty for juxtaposition) and the factor after it."""
    operator = remaining[0].replace("×", "*") if isinstance(remaining[0], Token) else ""
    return operator, next(node for node in remaining if isinstance(node, Tree))
