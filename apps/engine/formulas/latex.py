"""LaTeX rendering of formula text and of SymPy expressions."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import sympy
from lark import Token, Tree
from sympy.printing.latex import LatexPrinter

from apps.engine.formulas.grammar import are_adjacent, get_derivative_axes, parse_formula, parse_superscript
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.scope import expand_diff_axes, get_function_name, is_builtin_function

GREEK_NAME_PATTERN = re.compile(
    "alpha|beta|[gG]amma|[dD]elta|epsilon|zeta|eta|[tT]heta|kappa|[lL]ambda|mu|nu|[xX]i|pi|rho|[sS]igma|tau|[pP]hi|chi|[pP]si|[oO]mega"
)
LATEX_RELATIONS = {"==": "=", "<=": r"\le", "≤": r"\le", ">=": r"\ge", "≥": r"\ge"}
LATEX_LOGICAL_OPERATORS = {"AND": r"\text{ and }", "OR": r"\text{ or }", "NOT": r"\text{not }"}
LATEX_PREFIX_OPERATORS = {"lap": r"\Delta", "grad": r"\nabla", "div": r"\nabla\cdot"}
LATEX_DELIMITERS = {"abs": ("|", "|"), "floor": (r"\lfloor", r"\rfloor"), "ceil": (r"\lceil", r"\rceil")}
LATEX_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0307": "dot", "\u0308": "ddot"}
CallDecisionLookup = Callable[[str, Tree[Token]], bool | None]
"""Returns whether a name and its bracket group were parsed as a call, or None if they were not parsed."""


def typeset_formula(text: str, get_call_decision: CallDecisionLookup = lambda name, group: None) -> str:
    """Raise `FormulaError` if `text` has a syntax error. Undefined names are allowed."""
    return _ParseTreeTypesetter(get_call_decision).format_node(parse_formula(text))


def typeset_text(text: str) -> str:
    """Render `text`, such as a unit, upright. LaTeX control characters are escaped or removed."""
    escaped = re.sub(r"[%&#_$]", r"\\\g<0>", re.sub(r"[\\{}~]", "", text))
    escaped = escaped.replace("·", r"}\cdot\text{")
    raised = re.sub(r"(?:\^|\*\*)(-?\d+|\(-?\d+\))|\^", r"}^{\1}\\text{", escaped)
    return rf"\text{{{raised}}}"


def _wrap_in_parentheses(content: str) -> str:
    return rf"\left({content}\right)" if re.search(r"\\frac|\\left|\\begin", content) else f"({content})"


def _format_token(token: Token) -> str:
    if token.type == "NUMBER":
        return _format_scientific_notation(token.lower())
    if token.type == "LEIBNIZ":
        return f"u_{{{get_derivative_axes(token)}}}"
    if token.type == "DERIVATIVE":
        return "".join(rf"\partial_{{{axis}}}" for axis in get_derivative_axes(token))
    if token.type in LATEX_LOGICAL_OPERATORS:
        return LATEX_LOGICAL_OPERATORS[token.type]
    if token.type == "OPERATOR":
        return LATEX_PREFIX_OPERATORS.get(get_function_name(token), r"\surd")
    if token.type == "NAME":
        return _format_name(normalize_name(token))
    return LATEX_RELATIONS.get(token, str(token))


def _format_scientific_notation(number: str) -> str:
    digits, _, exponent = number.partition("e")
    sign = "-" if exponent.startswith("-") else ""
    power = f"10^{{{sign}{exponent.lstrip('+-0') or 0}}}"
    return digits if not exponent else f"{{{power}}}" if digits == "1" else rf"{{{digits} \times {power}}}"


def _format_name(name: str) -> str:
    unprimed = name.rstrip("'")
    stem, _, subscript = unprimed.partition("_")
    match = re.fullmatch(r"(\D+)(\d+)", stem)
    if match and not subscript:
        stem, subscript = match.groups()
    if subscript == "inf":
        subscript = r"\infty"
    elif subscript and stem != "u":
        subscript = _format_word(subscript.replace("_", ","))
    else:
        subscript = subscript.replace("_", ",")
    return "{" + _format_word(stem) + (f"_{{{subscript}}}" if subscript else "") + name[len(unprimed) :] + "}"


def _format_word(word: str) -> str:
    decomposed = unicodedata.normalize("NFD", word)
    if decomposed[-1] in LATEX_ACCENTS and len(decomposed) > 1:
        return rf"\{LATEX_ACCENTS[decomposed[-1]]}{{{_format_word(decomposed[:-1])}}}"
    if GREEK_NAME_PATTERN.fullmatch(word):
        return rf"\{word}"
    if word.startswith("Delta"):
        return rf"\Delta {_format_word(word.removeprefix('Delta'))}"
    if not word.isascii():
        return typeset_text(word)
    return word if len(word) == 1 else rf"\mathrm{{{word}}}"


@dataclass(frozen=True)
class _ParseTreeTypesetter:
    get_call_decision: CallDecisionLookup

    def format_node(self, node: Any) -> str:
        if isinstance(node, Token):
            return _format_token(node)
        if node.data == "product":
            return self._format_product(node.children)
        if node.data == "factor":
            return self.format_node(node.children[0]) + self._format_exponent(node)
        if node.data == "group":
            return _wrap_in_parentheses(r",\ ".join(map(self.format_node, node.children[1:-1])))
        return " ".join(map(self.format_node, node.children))

    def _format_exponent(self, factor: Any) -> str:
        if len(factor.children) == 1:
            return ""
        exponent = factor.children[-1]
        if isinstance(exponent, Token):
            return f"^{{{parse_superscript(exponent)}}}"
        sign = "-" if factor.children[-2] == "-" else ""
        return f"^{{{sign}{self._format_factor(exponent)[1]}}}"

    def _format_factor(self, factor: Any) -> tuple[str, str]:
        """Return `factor` with its outer brackets, and without them for use in a fraction or an exponent."""
        atom = factor.children[0]
        if len(factor.children) == 1 and isinstance(atom, Tree) and len(atom.children) == 3:
            content = self.format_node(atom.children[1])
            return _wrap_in_parentheses(content), content
        text = self.format_node(factor)
        return text, text

    def _format_product(self, nodes: list[Any]) -> str:
        factors: list[tuple[str, str]] = []
        remaining, operator, sign = list(nodes), "", ""
        while remaining:
            node = remaining.pop(0)
            if isinstance(node, Token):
                operator, sign = (operator, str(node)) if node.type == "SIGN" else (str(node), "")
                continue
            call = self._format_call(node, remaining, is_divisor=operator == "/")
            wrapped, content = (call, call) if call else self._format_factor(node)
            if operator == "/":
                numerator = factors[0][1] if len(factors) == 1 else _join_factors(factors)
                factors = [(rf"\frac{{{numerator}}}{{{sign}{content}}}",) * 2]
            else:
                signed = sign + wrapped
                factors.append((_wrap_in_parentheses(signed), signed) if sign else (wrapped, content))
            operator = sign = ""
        return _join_factors(factors)

    def _format_call(self, factor: Any, remaining: list[Any], *, is_divisor: bool) -> str:
        """Render a call and pop its arguments from `remaining`. Return "" if `factor` is not a call."""
        token = factor.children[0]
        if not (isinstance(token, Token) and remaining and isinstance(remaining[0], Tree)):
            return ""
        group = remaining[0].children[0]
        if not isinstance(group, Tree):
            is_prefixed = token.type in ("OPERATOR", "DERIVATIVE")
            return f"{_format_token(token)} {self.format_node(remaining.pop(0))}" if is_prefixed else ""
        if token.type == "NUMBER":
            return ""
        if is_divisor and token.type in ("NAME", "LEIBNIZ"):
            # A call and a product render differently only in a denominator.
            is_call = self.get_call_decision(str(token), group)
            if is_call is None:
                is_call = is_builtin_function(token) or are_adjacent(factor, remaining[0])
            if not is_call:
                return ""
        if not is_builtin_function(token):
            if not (is_divisor or are_adjacent(factor, remaining[0])):
                return ""
            return self.format_node(factor) + self.format_node(remaining.pop(0))
        arguments = [self.format_node(child) for child in group.children[1:-1]]
        inner_exponent = self._format_exponent(factor)
        outer_exponent = self._format_exponent(remaining.pop(0))
        body = _format_notation(token, arguments)
        if not body:
            operand = _wrap_in_parentheses(r",\ ".join(arguments))
            name = get_function_name(token)
            return rf"\operatorname{{{name}}}{inner_exponent}{{{operand}}}{outer_exponent}"
        exponent = inner_exponent or outer_exponent
        return _wrap_in_parentheses(body) + exponent if exponent else body


def _format_notation(token: Token, arguments: list[str]) -> str:
    """Render a function that has special notation, such as `sqrt`. Return "" for any other."""
    name, argument = get_function_name(token), arguments[0]
    operand = argument if re.fullmatch(r"\{\w\}", argument) else _wrap_in_parentheses(argument)
    if token.type == "DERIVATIVE":
        axes = get_derivative_axes(token)
        return operand + axes if "'" in axes else _format_token(token) + operand
    if name == "diff" and len(arguments) > 1:
        return "".join(rf"\partial_{{{axis}}}" for axis in expand_diff_axes(arguments[1:])) + operand
    if name in ("if", "where") and len(arguments) == 3:
        condition, if_true, if_false = arguments
        return rf"\begin{{cases}}{if_true} & {condition} \\ {if_false} & \text{{otherwise}}\end{{cases}}"
    if len(arguments) > 1:
        return ""
    if name in LATEX_PREFIX_OPERATORS:
        return f"{LATEX_PREFIX_OPERATORS[name]} {operand}"
    if name in LATEX_DELIMITERS:
        return rf"\left{LATEX_DELIMITERS[name][0]} {argument}\right{LATEX_DELIMITERS[name][1]}"
    return rf"\sqrt{{{argument}}}" if name == "sqrt" else ""


def _join_factors(factors: list[tuple[str, str]]) -> str:
    text = factors[0][0]
    for (previous, _), (current, _) in pairwise(factors):
        is_dot_product = all(factor.startswith(r"\nabla ") for factor in (previous, current))
        text += (r" \cdot " if is_dot_product or re.match(r"\{?[\d.]", current) else r"\,") + current
    return text


class _ExpressionLatexPrinter(LatexPrinter):
    def _print_Float(self, number: sympy.Expr) -> str:
        return _format_scientific_notation(f"{float(number):.7g}")

    def _print_Rational(self, number: sympy.Rational) -> str:
        return super()._print_Rational(number) if number.q < 100 else self._print_Float(number)

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        return _format_name(symbol.name)


def typeset_expression(expression: sympy.Expr) -> str:
    return str(_ExpressionLatexPrinter().doprint(expression))
