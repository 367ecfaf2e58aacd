"""Parsing the editor's range syntax: `[low, high]`, with optional arithmetic on both bounds and a unit."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from apps.engine.formulas.builtin_functions import BUILTIN_FUNCTIONS
from apps.engine.formulas.grammar import HOMOGLYPH_TRANSLATION, FormulaError, iterate_tokens, parse_formula
from apps.engine.formulas.identifiers import NAME_PATTERN, normalize_name
from apps.engine.formulas.quantities import describe_ambiguous_unit, parse_unit
from apps.engine.formulas.scope import FormulaScope
from apps.engine.formulas.tree_reader import read_expression
from apps.engine.spec.equation_task import MAX_FORMULA_LENGTH

_ENDPOINT_PATTERN = r"(?:[^\[\](),]|\((?:[^()]|\([^()]*\))*\))*+"
RANGE_PATTERN = re.compile(
    rf"(?P<prefix>[^\[]*)\[(?P<low>{_ENDPOINT_PATTERN}),(?P<high>{_ENDPOINT_PATTERN})\](?P<suffix>.*)"
)
LABEL_START_PATTERN = re.compile(r"(?:1\s*/|/|\()?\s*(?P<word>[^\W\d]\w*|[°%℃])")
NUMERIC_TOKEN_TYPES = ("NUMBER", "SIGN", "TIMES", "OVER", "POWER", "RAISED", "OPEN", "CLOSE")
LABEL_SCALE_PATTERN = re.compile(r"[*×/+\s]\s*(?<!\*\*)(?!1\s*/)\.?\d")


@dataclass(frozen=True)
class ParsedRange:
    low: str
    high: str
    unit: str


def parse_range(text: str, names: Collection[str]) -> ParsedRange | None:
    """Return None if `text` is not a range, and raise `FormulaError` if it is ambiguous.

    `names` are the names of the other constants.
    """
    match = RANGE_PATTERN.fullmatch(text) if len(text) <= MAX_FORMULA_LENGTH else None
    # Square brackets may also hold a function's arguments, as in max[x, 0].
    if not match or re.split(r"\W", match["prefix"].rstrip())[-1].lower() in BUILTIN_FUNCTIONS:
        return None
    operation, unit = _split_suffix(match["suffix"].strip(), names, f"[{match['low']},{match['high']}]")
    prefix = match["prefix"].strip()
    if not (prefix or operation):
        return ParsedRange(match["low"], match["high"], unit)
    prefix += "*" if re.search(r"[\w)]$", prefix) else ""
    operation = f"*{operation}" if re.match(r"[\w.(]", operation) else operation
    low, high = (f"{prefix}({match[end].strip()}){operation}" for end in ("low", "high"))
    return ParsedRange(_evaluate_numeric_formula(low), _evaluate_numeric_formula(high), unit)


def _evaluate_numeric_formula(formula: str) -> str:
    """Evaluate `(5)*1e4` to `50000`. Return `formula` unchanged if it has a constant or an error."""
    with suppress(FormulaError):
        tree = parse_formula(formula)
        if all(token.type in NUMERIC_TOKEN_TYPES for token in iterate_tokens(tree)):
            return f"{float(read_expression(tree, FormulaScope(''))):.15g}"
    return formula


def format_unit(unit: str, names: Collection[str]) -> str:
    """Return the range suffix that `parse_range` parses as `unit`."""
    match = LABEL_START_PATTERN.match(unit)
    return f"[{unit}]" if match and _is_defined_name(match["word"], names) else unit


def _split_suffix(suffix: str, names: Collection[str], range_text: str) -> tuple[str, str]:
    """Split `suffix` into the operation on both bounds and the unit."""
    suffix = re.sub(r"^[eE](?=[-+−]?\d)", "*1e", suffix)
    suffix = re.sub(r"^[xX]\s*(?=\d)", "*", suffix)
    for start in [0, *(space.end() for space in re.finditer(r"\s+", suffix))]:
        operation, label = suffix[:start].strip(), suffix[start:]
        is_complete = not operation or operation.translate(HOMOGLYPH_TRANSLATION)[-1] not in "*×/+-^("
        unit = _parse_unit_label(label, names, range_text + operation) if is_complete else None
        if unit is not None:
            return operation, unit
    return suffix, ""


def _parse_unit_label(label: str, names: Collection[str], value_text: str) -> str | None:
    """Return the unit in `label`, or None if `label` is arithmetic."""
    if label in ("-", "1"):
        return label
    if bracketed := re.fullmatch(r"\[([^\[\]]*)\]", label):
        return bracketed[1].strip()
    if unit := parse_unit(label):
        if not unit.is_formula(names):
            return label
        if unit.is_plausible_unit(None):
            raise FormulaError(describe_ambiguous_unit(value_text, label))
        return None
    match = LABEL_START_PATTERN.match(label)
    if not match or _is_defined_name(match["word"], names):
        return None
    if LABEL_SCALE_PATTERN.search(label):
        raise FormulaError(
            f'Is "{label}" a unit, or does it scale the range? Write the factor first, as in [1, 5]*1e4 W, '
            f"or write [{label}] for a unit."
        )
    return label


def _is_defined_name(word: str, names: Collection[str]) -> bool:
    match = re.match(NAME_PATTERN, word)
    name = normalize_name(match[0]) if match else ""
    return name in names or name == "pi" or name in BUILTIN_FUNCTIONS
