"""The formula grammar, its parser, and accessors for parse trees."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from string import Template
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from apps.engine.formulas.identifiers import NAME_PATTERN

MAX_NESTING_DEPTH = 40
ParseNode = Tree[Token] | Token

_SQUARED = r"(\^?2|²)?"
LEIBNIZ_PATTERN = rf"[d∂]{_SQUARED}\s?u\s*\/\s*[d∂]\s?[xyztn]{_SQUARED}(\s?[d∂]\s?[xyzt])?(?![A-Za-z_0-9])"
DERIVATIVE_PATTERN = (
    # d/dx is an operator only before an operand; otherwise it is a quotient of two constants.
    rf"[d∂]{_SQUARED}\s*\/\s*[d∂]\s?[xyzt]{_SQUARED}(\s?[d∂][xyzt])?(?!\w)(?=\s*[\w(\[{{∂∇√])"
    rf"|∂(_?[xyzt]{{1,2}}|_\{{[xyzt]{{1,2}}\}}|[ₓₜ]{{1,2}}){_SQUARED}(∂[xyzt])?(?![A-Za-tv-z_0-9])"
    "|∂"
)

# A product is a flat list, since only name resolution distinguishes `sin(x)^2` from `x(1 - x)^2`.
GRAMMAR = Template(r"""
?start: disjunction | sum EQUALS disjunction -> equation
?disjunction: conjunction (OR conjunction)*
?conjunction: negation (AND negation)*
?negation: test | NOT test
?test: sum | sum (COMPARE sum)+
sum: SIGN? product (SIGN SIGN? product)*
product: factor (factor | SUBSCRIPT | (TIMES | OVER) SIGN? factor)*
factor: atom (POWER SIGN? factor | RAISED)?
?atom: NUMBER | NAME | LEIBNIZ | DERIVATIVE | OPERATOR | group
group: OPEN disjunction ("," disjunction)* CLOSE

LEIBNIZ.5: /$leibniz/
DERIVATIVE.4: /$derivative/
SUBSCRIPT: /(?<=[)\]}])(_[xyzt]{1,2}(?!\w)|_\{[xyzt]{1,2}\}|['′]{1,2}|″)/
AND.4: /and(?!\w)|&&?|∧/
OR.4: /or(?!\w)|\|\||∨|\|(?=\s*\([^|]*[<>≤≥])/
NOT.4: /not(?!\w)|¬/
NAME.3: /$name/
OPERATOR.2: /Δ|∇(²|\^2|\*\*2|\s*[*.])?|√/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
RAISED: /⁻?[⁰¹²³⁴-⁹]+/
POWER.2: "**" | "^"
SIGN: "+" | "-"
TIMES: "*" | "×"
OVER: "/"
EQUALS: /==?/
COMPARE: /[<>]=?|[≤≥]/
OPEN: /[(\[{]/
CLOSE: /[)\]}]/
%ignore /[\s\u200b\ufeff]+/
""").substitute(leibniz=LEIBNIZ_PATTERN, derivative=DERIVATIVE_PATTERN, name=NAME_PATTERN)
HOMOGLYPH_TRANSLATION = str.maketrans('−–—‐‑·⋅∙•∗÷⁄’＝∆"', "-----*****//'=Δ″")
"""Maps single characters to single characters, which preserves error positions."""
DECIMAL_POINT_HINT = "Use a decimal point, as in 0.5."
CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
SYNTAX_ERROR_HINTS = {
    "|": "Write abs(...) for an absolute value. A condition needs no |x=L: it applies on its face.",
    "\\": "Write plain text, not LaTeX: a/b, sin(x), pi.",
    ",": "Use a decimal point and no thousands separator, as in 0.5 and 1500.",
    ";": "Give one formula here, with commas between a function's arguments.",
    "?": "Write a choice as in if(x < 0.5, 1, 0).",
    "#": "Remove the comment.",
    ".": "Write * and ^ with no dot before them, and functions with no prefix.",
    "%": "Write mod(a, b) for a remainder, or 0.05 for 5%.",
    "!": "Compare with <, <=, > or >=, and negate a comparison with not.",
    "°": "A unit may follow a plain number only, as in T0 = 20 °C.",
    "<": "Put a comparison in brackets, as in 5 (x < 0.5).",
    ">": "Put a comparison in brackets, as in 5 (x > 0.5).",
    "=": "An equation has exactly one equals sign, and an expression has none.",
}


class FormulaError(ValueError):
    """An invalid formula. `location` is the character index or the parse node of the error."""

    def __init__(self, message: str, location: int | ParseNode | None = None) -> None:
        while isinstance(location, Tree):
            location = location.children[0]
        self.position = location.start_pos if isinstance(location, Token) else location
        super().__init__(message if self.position is None else f"At character {self.position + 1}: {message}")


@cache
def _get_parser() -> Lark:
    return Lark(GRAMMAR, parser="lalr", lexer="basic")


@lru_cache(maxsize=1024)
def parse_formula(text: str) -> Tree[Token]:
    if not text.strip():
        raise FormulaError("The formula is empty.")
    _match_brackets(text)
    try:
        tree = _get_parser().parse(text.translate(HOMOGLYPH_TRANSLATION))
    except UnexpectedCharacters as error:
        hint = SYNTAX_ERROR_HINTS.get(error.char, "A formula has numbers, names, brackets and + - * / ^.")
        raise FormulaError(f'Invalid character "{error.char}". {hint}', error.pos_in_stream) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            raise FormulaError("Unexpected end of formula. Add an operand.", len(text.rstrip()) - 1) from None
        hint = SYNTAX_ERROR_HINTS.get(error.token[0], "A number or a name is missing before it.")
        raise FormulaError(f'Unexpected "{error.token}". {hint}', error.token) from None
    _check_nesting_depth(tree)
    for product in tree.find_data("product"):
        product.children = _rewrite_derivatives_as_prefix(product.children)
    return tree


def _match_brackets(text: str) -> None:
    open_positions: list[int] = []
    for position, character in enumerate(text):
        if character in CLOSING_BRACKETS:
            open_positions.append(position)
        elif character in CLOSING_BRACKETS.values():
            if not open_positions:
                raise FormulaError(f'Unmatched "{character}". Remove it, or open a bracket.', position)
            expected = CLOSING_BRACKETS[text[open_positions.pop()]]
            if character != expected:
                raise FormulaError(f'Mismatched "{character}". Write "{expected}".', position)
    if open_positions:
        bracket = text[open_positions[-1]]
        raise FormulaError(f'Unclosed "{bracket}". Add "{CLOSING_BRACKETS[bracket]}".', open_positions[-1])


def _check_nesting_depth(tree: Tree[Token]) -> None:
    stack = [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_NESTING_DEPTH:
            raise FormulaError(f"Brackets and powers may be nested at most {MAX_NESTING_DEPTH} deep.", node)
        child_depth = depth + (node.data == "factor")
        stack += [(child, child_depth) for child in node.children if isinstance(child, Tree)]


def _rewrite_derivatives_as_prefix(nodes: list[Any]) -> list[Any]:
    """Rewrite a product's `(f)_x`, `(f)'` and `d(f)/dx` as a DERIVATIVE token followed by its operand."""
    rewritten: list[Any] = []
    for node in nodes:
        if isinstance(node, Token) and node.type == "SUBSCRIPT":
            operand = rewritten.pop()
            follows_name = rewritten and get_last_token(rewritten[-1]).type in ("NAME", "OPERATOR")
            if len(operand.children) > 1 or (follows_name and are_adjacent(rewritten[-1], operand)):
                raise FormulaError(f"The operand of {node} is ambiguous. Write diff(..., x).", node)
            rewritten += [_build_derivative(node, operand), operand]
        elif len(rewritten) >= 3 and _is_quotient_of_differentials([*rewritten[-3:], node]):
            numerator, operand, _ = rewritten[-3:]
            text = f"{format_node(numerator)}/{format_node(node)}"
            rewritten[-3:] = [_build_derivative(text, numerator), operand]
        else:
            rewritten.append(node)
    return rewritten


def _is_quotient_of_differentials(nodes: list[ParseNode]) -> bool:
    numerator, operand, operator, denominator = nodes
    if operator != "/" or isinstance(numerator, Token) or isinstance(operand, Token):
        return False
    if not re.fullmatch(r"[d∂](\^?2|²)?", format_node(numerator)):
        return False
    is_delimited = get_first_token(numerator) == "∂" or isinstance(operand.children[0], Tree)
    return is_delimited and bool(re.fullmatch(r"([d∂][xyzt](\^?2|²)?){1,2}", format_node(denominator)))


def _build_derivative(text: str, location: ParseNode) -> Tree[Token]:
    position = get_first_token(location).start_pos
    return Tree("factor", [Token("DERIVATIVE", str(text), start_pos=position, end_pos=position)])


def is_rewritten_derivative(token: Token) -> bool:
    """Whether `token` was synthesized from `(f)_x` or `d(f)/dx`, and so has an empty source span."""
    return token.start_pos == token.end_pos


def get_derivative_axes(token: Token) -> str:
    """Return `xx` for d^2u/dx^2, d²/dx² or ∂_xx, and primes for `(f)'`."""
    numerator, slash, denominator = unicodedata.normalize("NFKC", token).replace("′", "'").rpartition("/")
    differentials = re.findall(r"([xyztn'])(\^?2)?", denominator)
    axes = "".join(axis * (2 if exponent else 1) for axis, exponent in differentials)
    if not axes:
        raise FormulaError('"∂" needs a coordinate. Write u_x, ∂u/∂x or diff(..., x).', token)
    if slash and len(axes) != (2 if "2" in numerator else 1):
        raise FormulaError(f"{token} has mismatched orders. Write u_{axes} or diff(..., x, 2).", token)
    return axes


def parse_superscript(token: Token) -> int:
    return int(unicodedata.normalize("NFKC", token[:12]).translate(HOMOGLYPH_TRANSLATION))


def get_single_token(node: ParseNode) -> Token | None:
    """Return the token of `node` if it has exactly one, and otherwise None."""
    while isinstance(node, Tree):
        if len(node.children) != 1:
            return None
        node = node.children[0]
    return node


def is_literal(node: ParseNode) -> bool:
    token = get_single_token(node)
    return token is not None and token.type == "NUMBER"


def iterate_tokens(node: ParseNode) -> Iterator[Token]:
    return iter([node]) if isinstance(node, Token) else node.scan_values(lambda _: True)


def get_first_token(node: ParseNode) -> Token:
    return next(iterate_tokens(node))


def get_last_token(node: ParseNode) -> Token:
    while isinstance(node, Tree):
        node = node.children[-1]
    return node


def are_adjacent(left: ParseNode, right: ParseNode) -> bool:
    """Whether no space separates two consecutive nodes."""
    return get_last_token(left).end_pos == get_first_token(right).start_pos


def get_arguments(group: Tree[Token]) -> list[ParseNode]:
    return group.children[1:-1]


def format_node(node: ParseNode) -> str:
    """Reconstruct the source text of `node` for an error message."""
    if isinstance(node, Token):
        return str(node)
    if node.data == "group":
        return f"{node.children[0]}{', '.join(map(format_node, get_arguments(node)))}{node.children[-1]}"
    text = format_node(node.children[0])
    for left, right in pairwise(node.children):
        text += ("" if are_adjacent(left, right) else " ") + format_node(right)
    return text
