"""A number with a unit, such as `15 W/(m K)`. The unit is checked against the task's, never converted."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from apps.engine.formulas.grammar import HOMOGLYPH_TRANSLATION, FormulaError
from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.unit_conversion import (
    LENGTH,
    MAX_UNIT_LENGTH,
    TEMPERATURE,
    TIME,
    convert_values,
    match_unit_spelling,
)

_POWER_OF_TEN_PATTERN = r"10(?:(?:\^|\*\*)(?:[-+]?\d+|\([-+]?\d+\))|⁻?[⁰¹²³⁴-⁹]+)"
_MANTISSA_PATTERN = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
QUANTITY_PATTERN = re.compile(
    rf"\s*(?P<number>[-+]?(?>{_POWER_OF_TEN_PATTERN}|{_MANTISSA_PATTERN}(?:\s*[*×]\s*{_POWER_OF_TEN_PATTERN})?))\s*(?P<unit>[^*\s].{{0,40}}?)\s*"
)
SYMBOL_PATTERN = re.compile(r"(?:°|deg )?[A-Za-zμΩ]+")
UNIT_SYNTAX_PATTERN = re.compile(r"(?:1?\s*/\s*)?\(?S(?:[\s*./]*\(?S\)?)*")
"""Matched after each symbol and its exponent are replaced by S."""
UNIT_EXPONENT_PATTERN = r"(?:(?:\^|\*\*)(?:-?\d|\(-?\d\))|-\d|[234])?"
PREFIXED_SYMBOL_PATTERN = re.compile(r"[nuμmckMG]?(g|J|W|N|Pa|Hz|mol|V|A|Ω)|(rad)|bar|atm|psi")
SI_UNITS = {LENGTH: "m", TIME: "s", TEMPERATURE: "K", "g": "kg"}
"""Keyed by dimension. The dimension of a derived unit is its symbol without a prefix."""
IMPLIED_DIMENSIONS = {"W": (TIME,), "Hz": (TIME,), "N": (LENGTH, TIME), "Pa": (LENGTH, TIME)}
"""Dimensions that must be in SI units: W is J/s, so it requires a task whose time is in seconds."""
AXIS_DIMENSIONS = {"x": LENGTH, "y": LENGTH, "z": LENGTH, "t": TIME, "u": TEMPERATURE}


@dataclass(frozen=True)
class UnitSymbol:
    name: str
    dimension: str


@dataclass(frozen=True)
class PhysicalUnit:
    text: str
    symbols: tuple[UnitSymbol, ...]
    is_bracketed: bool
    """`[m]` is a unit even if a constant is named m."""

    def is_formula(self, names: Collection[str]) -> bool:
        """Whether `text` is also a valid formula in the constants `names`."""
        words = re.findall(r"°?[^\W\d]\w*", self.text)
        return not self.is_bracketed and all(normalize_name(word) in names for word in words)

    def is_plausible_unit(self, axis: str | None) -> bool:
        """Whether `text` is as likely a unit as a factor in a value of `axis` (None: of a constant)."""
        if axis in AXIS_DIMENSIONS:
            return self.text.isalpha() and [s.dimension for s in self.symbols] == [AXIS_DIMENSIONS[axis]]
        if self.text.startswith("/") or self.text in ("d", "g") or re.search(r"-\s*\d|\w\d", self.text):
            return False
        return len(self.symbols) == 1 or "/" in self.text


@dataclass(frozen=True)
class PhysicalQuantity:
    number: str
    unit: PhysicalUnit


def parse_unit(text: str) -> PhysicalUnit | None:
    """Return None unless `text` consists of common unit symbols of distinct dimensions."""
    text = text.strip()
    is_bracketed = text.startswith("[") and text.endswith("]")
    text = text[1:-1].strip() if is_bracketed else text
    normalized = _normalize_unit(text)
    if len(text) > MAX_UNIT_LENGTH or normalized.count("(") != normalized.count(")"):
        return None
    structure = re.sub(SYMBOL_PATTERN.pattern + UNIT_EXPONENT_PATTERN, "S", normalized)
    if not UNIT_SYNTAX_PATTERN.fullmatch(structure):
        return None
    words = SYMBOL_PATTERN.findall(normalized)
    symbols = tuple(filter(None, map(_identify_symbol, words)))
    if len({symbol.dimension for symbol in symbols}) < len(words):
        return None
    return PhysicalUnit(text, symbols, is_bracketed)


def parse_quantity(text: str) -> PhysicalQuantity | None:
    match = QUANTITY_PATTERN.fullmatch(text.translate(HOMOGLYPH_TRANSLATION))
    unit = parse_unit(text[match.start("unit") :]) if match else None
    return PhysicalQuantity(text[: match.end("number")], unit) if match and unit else None


def strip_unit(
    text: str, names: Collection[str], task_units: Mapping[str, str], axis: str | None = None
) -> str:
    """Return the numeric part if `text` is a quantity, and otherwise `text` unchanged.

    `names` are the task's constants. `axis` is the coordinate, or u, of which `text` is a value.
    """
    quantity = parse_quantity(text)
    if quantity is None:
        return text
    number, unit = quantity.number.strip(), quantity.unit
    if not unit.is_formula(names):
        _check_units(quantity, task_units, axis)
        return quantity.number
    if unit.is_plausible_unit(axis):
        raise FormulaError(describe_ambiguous_unit(number, unit.text))
    return text


def describe_ambiguous_unit(value_text: str, unit_text: str) -> str:
    return (
        f"Is {unit_text} a unit here, or a product of constants? "
        f"Write {value_text} [{unit_text}] for the unit, or {value_text}*{unit_text} for the product."
    )


def _normalize_unit(text: str) -> str:
    text = re.sub("⁻?[⁰¹²³⁴-⁹]", r"^\g<0>", text.replace("º", "°"))
    text = unicodedata.normalize("NFKC", text).translate(HOMOGLYPH_TRANSLATION)
    text = re.sub(r"(/\(?\w+(?:\^\d)?)-(?=K|°C)", r"\1 ", text)  # W/m-K
    return re.sub(r"(?<=/)(mm|cm|m|kg|g|mol)K\b", r"\1 K", text)  # W/mK is per metre and kelvin.


def _identify_symbol(word: str) -> UnitSymbol | None:
    if prefixed := PREFIXED_SYMBOL_PATTERN.fullmatch(word):
        return UnitSymbol(word, prefixed[1] or prefixed[2] or "Pa")
    # Unlike file headings, formulas are case-sensitive: C, H and Ms are identifiers.
    is_symbol = word in ("m", "s", "h", "d", "K") or word.startswith(("°", "deg"))
    spelling = match_unit_spelling(word) if is_symbol or (len(word) > 1 and word.islower()) else None
    return UnitSymbol(*spelling) if spelling else None


def _get_task_unit(dimension: str, task_units: Mapping[str, str], axis: str | None) -> str:
    """Return the unit of `dimension` in `task_units`, defaulting to the SI unit."""
    for name in (axis or "", *AXIS_DIMENSIONS):
        spelling = match_unit_spelling(task_units.get(name, ""))
        if spelling and spelling[1] == dimension:
            return spelling[0]
    return SI_UNITS.get(dimension, dimension)


def _check_units(quantity: PhysicalQuantity, task_units: Mapping[str, str], axis: str | None) -> None:
    """Raise `FormulaError` if `quantity.unit` differs from `task_units`, since it is not converted."""
    unit = quantity.unit
    if unit.text == task_units.get(axis or ""):
        return
    if axis in tuple("xyzt") and [symbol.dimension for symbol in unit.symbols] != [AXIS_DIMENSIONS[axis]]:
        raise FormulaError(f"{unit.text} is neither a unit of {axis} nor a constant.")
    for symbol in unit.symbols:
        expected = _get_task_unit(symbol.dimension, task_units, axis)
        if not _is_equivalent(unit, symbol, expected):
            raise FormulaError(
                f"{unit.text} does not match this task's unit, {expected}, and numbers are not converted. "
                f"{_suggest_conversion(quantity, symbol, expected)}"
            )
        for dimension in IMPLIED_DIMENSIONS.get(symbol.dimension, ()):
            task_unit = _get_task_unit(dimension, task_units, None)
            if task_unit != SI_UNITS[dimension]:
                raise FormulaError(
                    f"{symbol.name} is defined in {SI_UNITS[dimension]}, but this task uses {task_unit}. "
                    "Numbers are not converted: give the value in the task's units, with no unit after it."
                )


def _is_equivalent(unit: PhysicalUnit, symbol: UnitSymbol, expected: str) -> bool:
    """In a compound unit such as W/(m K), a kelvin equals a degree Celsius."""
    is_compound = len(unit.symbols) > 1 or "/" in unit.text
    return symbol.name == expected or (is_compound and {symbol.name, expected} == {"K", "degC"})


def describe_range_unit_mismatch(name: str, unit_text: str, task_units: Mapping[str, str]) -> str:
    """Return a warning if `unit_text` differs from `task_units`, and otherwise ""."""
    unit = parse_unit(unit_text)
    if unit is None:
        return ""
    for symbol in unit.symbols:
        expected = _get_task_unit(symbol.dimension, task_units, None)
        if not _is_equivalent(unit, symbol, expected):
            return (
                f"The range {name} is in {unit_text}, but this task uses {expected}, not {symbol.name}. "
                "Numbers are not converted: give its bounds in the task's units, or convert it in formulas."
            )
    return ""


def _suggest_conversion(quantity: PhysicalQuantity, symbol: UnitSymbol, expected: str) -> str:
    hint = f"Give the value with {expected} in place of {symbol.name}"
    is_single_symbol = SYMBOL_PATTERN.fullmatch(_normalize_unit(quantity.unit.text))
    if is_single_symbol and re.fullmatch(rf"\s*-?{_MANTISSA_PATTERN}", quantity.number):
        (value,) = convert_values(np.array([float(quantity.number)]), symbol.name, expected)
        hint = f"Write {value:.10g} {expected}"
    if symbol.dimension in AXIS_DIMENSIONS.values():
        axis = next(name for name, dimension in AXIS_DIMENSIONS.items() if dimension == symbol.dimension)
        return f"{hint}. If the whole task is in {symbol.name}, state that as the unit of {axis} instead."
    return f"{hint}."
