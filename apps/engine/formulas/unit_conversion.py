"""Recognition of unit spellings, and conversion of values between units."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

from apps.engine.array_types import FloatArray

LENGTH, TIME, TEMPERATURE = "[length]", "[time]", "[temperature]"
DIMENSIONLESS_UNITS = ("1", "-")
MAX_UNIT_LENGTH = 40

# NFKC turns º into o, ⁰ into 0 and ˚ into a combining ring. Â° and U+FFFD are a mangled °.
# Microcontrollers print * for it.
DEGREE_PATTERN = r"(?:(?:Â?°|[o0*\ufffd]|\u030a|deg(?:rees?|rés?)?|grad(?:os?|i)?)[ _.-]{0,2})?"
UNIT_SPELLINGS = {
    "degC": (TEMPERATURE, rf"{DEGREE_PATTERN}(?:c|cel[sc]ius|centigrade)|c ?°|°\u0441"),
    "degF": (TEMPERATURE, rf"{DEGREE_PATTERN}(?:f|fahrenheit)|f ?°"),
    "degR": (TEMPERATURE, rf"(?:°|deg) ?r|{DEGREE_PATTERN}rankine"),
    "K": (TEMPERATURE, rf"{DEGREE_PATTERN}(?:k|kelvins?)"),
    "ns": (TIME, r"ns|nsecs?|nanoseconds?"),
    "us": (TIME, r"[uμ](?:s|secs?)|microseconds?"),
    "ms": (TIME, r"ms|msecs?|millis(?:econds?|ekunden)?"),
    "s": (TIME, r"s|se[ck]s?\.?|seconds?|sekunden?|secondes?"),
    "min": (TIME, r"mins?\.?|minute[sn]?"),
    "h": (TIME, r"h|hrs?\.?|hours?|stunden?"),
    "day": (TIME, r"d|days?|tage?"),
    "year": (TIME, r"yrs?|years?"),
    "nm": (LENGTH, r"nm|nanomet(?:er|re)s?"),
    "um": (LENGTH, r"[uμ]m|microns?|micromet(?:er|re)s?"),
    "mm": (LENGTH, r"mm|millimet(?:er|re)s?"),
    "cm": (LENGTH, r"cm|centimet(?:er|re)s?"),
    "m": (LENGTH, r"m|met(?:er|re)s?"),
    "km": (LENGTH, r"km|kilomet(?:er|re)s?"),
    "inch": (LENGTH, r"in\.?|inch(?:es)?"),
    "ft": (LENGTH, r"ft|feet|foot"),
}
"""Maps Pint's name to the dimension and a case-insensitive pattern. C and F are not coulomb and farad."""
UNIT_SYMBOL_PATTERN = r"(?:[nuμmckMG]?(?:m|s|K|g|Pa|bar|V|A|W|J|N|Hz|mol|L)|h|min|psi|atm|ppm|%)(?:\^?-?\d)?"
COMPOUND_UNIT = re.compile(rf"(?:1/)?{UNIT_SYMBOL_PATTERN}(?:[ */·.(]{{1,2}}{UNIT_SYMBOL_PATTERN}\)?){{0,5}}")
SAFE_EXPRESSION = re.compile(r"(?:(?:[^\W\d]|[°%])++(?:(?:\^|\*\*)?-?\d)?|1(?=/)|[ */·()])++")
"""Excludes arithmetic on numbers, which Pint would evaluate."""
CASE_SENSITIVE_SYMBOLS = ("Mm", "mS", "uS", "μS", "nS", "mM", "uM", "μM", "nM", "Nm")
"""Mixed case is deliberate: mS is a millisiemens and mM a millimolar."""


class UnitConversionError(ValueError):
    """A unit is unknown, or has a different dimension than the target unit."""


@lru_cache(maxsize=1024)
def match_unit_spelling(text: str) -> tuple[str, str] | None:
    """Return Pint's name and the dimension if `text` is a unit of length, time or temperature."""
    text = unicodedata.normalize("NFKC", text).strip()
    if text in CASE_SENSITIVE_SYMBOLS:
        return None
    for name, (dimension, pattern) in UNIT_SPELLINGS.items():
        if re.fullmatch(pattern, text, re.IGNORECASE):
            return name, dimension
    return None


def is_common_unit(text: str) -> bool:
    """Stricter than Pint, which parses most short words as a unit."""
    return len(text) <= MAX_UNIT_LENGTH and bool(match_unit_spelling(text) or COMPOUND_UNIT.fullmatch(text))


def get_dimension(text: str) -> str | None:
    """Return the dimension in Pint's notation, or None if `text` is empty, dimensionless or unknown."""
    if spelling := match_unit_spelling(text):
        return spelling[1]
    if not text or text in DIMENSIONLESS_UNITS:
        return None
    try:
        dimensionality = _parse_unit(text).dimensionality
    except UnitConversionError:
        return None
    return str(dimensionality) if dimensionality else None


def convert_values(values: FloatArray, source_unit: str, target_unit: str) -> FloatArray:
    """Return `values` unchanged if either unit is empty. May raise `UnitConversionError`."""
    if not source_unit or not target_unit or source_unit == target_unit:
        return values
    source, target = _parse_unit(source_unit), _parse_unit(target_unit)
    if source_unit == "mS" and get_dimension(target_unit) == TIME:  # A common misspelling of ms.
        source = _parse_unit("ms")
    if source.dimensionality != target.dimensionality:
        raise UnitConversionError(f"{source_unit} cannot be converted to {target_unit}.")
    return _get_registry().convert(values, source, target)


@cache
def _get_registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _parse_unit(text: str) -> Any:
    if spelling := match_unit_spelling(text):
        return _get_registry().parse_units(spelling[0])
    expression = "dimensionless" if text in DIMENSIONLESS_UNITS else unicodedata.normalize("NFKC", text)
    expression = expression.replace("−", "-")
    if re.fullmatch(r"[^/()]+/[^/()]+", expression):  # W/m2K and W/m K mean W/(m2 K) and W/(m K).
        expression = expression.replace("/", "/(") + ")"
    try:
        if len(expression) <= MAX_UNIT_LENGTH and SAFE_EXPRESSION.fullmatch(expression):
            return _get_registry().parse_units(re.sub(r"(?<=[A-Za-z])\^?(-?\d)", r"^\1 ", expression))
    except Exception:  # Pint's parser raises errors of many types on text that is not a unit.
        pass
    raise UnitConversionError(f'"{text}" is not a known unit, such as mm, ms, K, degC or W/(m K).')
