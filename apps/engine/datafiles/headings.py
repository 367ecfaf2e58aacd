"""A column heading's name, unit and parameters, as in `T (degC) @ t=0.5 s`. Every format uses this."""

import re
import unicodedata
from dataclasses import dataclass

from apps.engine.datafiles.timestamps import CLOCK_NAME_PREFIX
from apps.engine.formulas import unit_conversion

NAME_ALIASES = {
    **{
        axis: rf"{axis}[-_ ]?(coord(inate)?s?|pos(ition)?|star|mesh|{axis})|(points|coords?)[:_ ]{index}"
        rf"|(coord(inate)?|pos(ition)?)[-_ ]?{axis}"
        for index, axis in enumerate("xyz")
    },
    "t": rf"times?|tt|t_star|tspan|elapsed([-_ ]time)?|{CLOCK_NAME_PREFIX}.*"
    r"|zeit|temps|tiempo|tempo|tijd|tid|czas|время|时间|時間",
    "u": r"u_?(sol|exact|ref|true|star|u)|solution|exact|reference|values?",
}
TEMPERATURE_NAME = re.compile(r"temp\.?|temp[eé]ratu(r|re|ra|ur)|температура|温度", re.IGNORECASE)
AMBIGUOUS_UNITS = ("min", "in", "ft", "tag", "of", "ok")
"""Units that are also common words or subscripts."""
POSITION_PARAMETER = "position"
"""The name of a parameter that a heading gives as a bare length, as in `T at 5 mm`."""

NUMBER_PATTERN = r"[-+]?(?:\d+(?:[.,]\d+)*\.?|\.\d+)(?:[eE][-+]?\d+)?"
ASSIGNMENT_PATTERN = rf"([^\W\d][\w.]*)(?: ?[\[(]([^\[\]()=]+)[\])])? ?= ?({NUMBER_PATTERN})"
PARAMETER_PATTERN = re.compile(rf"{ASSIGNMENT_PATTERN}(.*)")
FIRST_PARAMETER_PATTERN = re.compile(rf"(?<![^\W_]){ASSIGNMENT_PATTERN}")
BARE_QUANTITY = re.compile(
    rf"(?:^|(?<=[ _@(\[]))(?:([xyzt])_?)?({NUMBER_PATTERN})[ _]?([^\W\d_]+)(?=$|[ _)\]])"
)
COMSOL_POINT = re.compile(rf"(.*), Point: \(({NUMBER_PATTERN}(?:, {NUMBER_PATTERN}){{0,2}})\)")
"""A heading of a point evaluation or a probe table: `Temperature (degC), Point: (0.005, 0)`."""
BRACKETS_PATTERN = re.compile(r"\[([^\[\]]*)\]|[{<]([^{}<>]*)[}>]|\(((?:[^()]|\([^()]*\))*)\)")
ARGUMENTS_PATTERN = re.compile(r"[xyzt](\s*,\s*[xyzt])*", re.IGNORECASE)
SUFFIX_SEPARATOR = re.compile(
    r" (?:in|en) |_in_| ?[/,:;] ?| - |[ _.-]|(?=°)|(?<=[a-zT])(?=[Dd]eg)|(?<=[Tt]emp)(?=[CFK]$)"
)


@dataclass(frozen=True)
class HeadingParameter:
    name: str
    value: str
    """As written: its decimal mark is not known here."""
    unit: str


@dataclass(frozen=True)
class ColumnHeading:
    label: str
    name: str
    unit: str = ""
    parameters: tuple[HeadingParameter, ...] = ()


def parse_heading(text: str) -> ColumnHeading:
    text = " ".join(unicodedata.normalize("NFKC", text[:500]).replace("−", "-").split())
    stem, parameters = _split_parameters(text)
    name, unit, is_trailing = _split_unit(stem)
    if parameters:
        is_unit_only = bool(unit) and strip_brackets(name) == unit  # As in `x=5 mm (°C)`.
        return ColumnHeading(text, "" if is_unit_only else name, unit, parameters)
    if is_trailing:
        return ColumnHeading(format_label(name, unit), name, unit)
    return ColumnHeading(text, name, unit)


def format_label(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def get_coordinate(name: str) -> str | None:
    """Return the coordinate that the column `name` denotes. `T` denotes none: it is usually a temperature."""
    for axis in "xyzt":
        if name != "T" and re.fullmatch(f"{axis}|{NAME_ALIASES[axis]}", name, re.IGNORECASE):
            return axis
    return None


def is_coordinate_heading(text: str) -> bool:
    return get_coordinate(parse_heading(text).name) is not None


def get_base_dimension(unit: str) -> str | None:
    """Return `LENGTH`, `TIME` or `TEMPERATURE` for a common spelling of such a `unit`, and else None."""
    spelling = unit_conversion.match_unit_spelling(unit)
    return spelling[1] if spelling else None


def strip_brackets(text: str) -> str:
    match = BRACKETS_PATTERN.fullmatch(text.strip())
    return _get_bracket_content(match) if match else text.strip()


def _get_bracket_content(brackets: re.Match[str]) -> str:
    return "".join(filter(None, brackets.groups())).strip()


def _split_parameters(text: str) -> tuple[str, tuple[HeadingParameter, ...]]:
    """Split `T (K) @ 1: L=1 mm, t=0`, `T(x=5 mm) [K]` or `T at 5 mm` into the quantity and its parameters."""
    text = re.sub(r"(?<=[^\W_])_(?=[xyzt] ?=)", " ", text)
    if point := COMSOL_POINT.fullmatch(text):
        values = zip("xyz", point[2].split(", "), strict=False)
        return point[1], tuple(HeadingParameter(axis, value, "") for axis, value in values)
    if first_match := FIRST_PARAMETER_PATTERN.search(text):
        stem, tail = text[: first_match.start()], text[first_match.start() :]
        if stem.count("(") > stem.count(")") or stem.count("[") > stem.count("]"):
            opening = max(stem.rfind("("), stem.rfind("["))
            if brackets := BRACKETS_PATTERN.match(text, opening):
                stem = f"{text[:opening]} {text[brackets.end() :]}"
                tail = text[first_match.start() : brackets.end() - 1]
        parameters = []
        for part in re.split(r"[,; ] ?(?=[^\W\d][\w.]* ?=)", tail):
            match = PARAMETER_PATTERN.fullmatch(part.strip(",; "))
            if not match:
                return text, ()
            unit, quantity_unit = _split_parameter_unit(match[1], match[4].strip())
            parameters.append(HeadingParameter(match[1], match[3], match[2] or unit))
            stem += quantity_unit
        return _strip_connectives(stem), tuple(parameters)
    for match in BARE_QUANTITY.finditer(text):
        dimension = get_base_dimension(match[3])
        if dimension in (unit_conversion.LENGTH, unit_conversion.TIME) and match[3] not in ("D", "d", "in"):
            name = "t" if dimension == unit_conversion.TIME else POSITION_PARAMETER
            if match[1] and _is_expected_dimension(match[1], dimension):
                name = match[1]
            stem = f"{text[: match.start()].rstrip('_')} {text[match.end() :].lstrip('_')}"
            stem = re.sub(r"\( *\)|\[ *\]", "", stem)
            return _strip_connectives(stem), (HeadingParameter(name, match[2], match[3]),)
    return text, ()


def _split_parameter_unit(name: str, text: str) -> tuple[str, str]:
    """Return the unit after a parameter's value, and the quantity's bracketed unit that may follow it."""
    last_brackets = re.search(r"(?:^| )([\[(][^\[\]]*[\])])$", text)
    if last_brackets and last_brackets.start():
        return strip_brackets(text[: last_brackets.start()]), f" {last_brackets[1]}"
    dimension = get_base_dimension(strip_brackets(text))
    if last_brackets and dimension and get_coordinate(name) and not _is_expected_dimension(name, dimension):
        return "", f" {last_brackets[1]}"
    return strip_brackets(text), ""


def _strip_connectives(stem: str) -> str:
    stem = re.sub(r"@ ?(\d+:)?|\b(at|bei)\b|^\d+:", " ", stem)
    return " ".join(stem.split()).strip(",;:_ ")


def _split_unit(text: str) -> tuple[str, str, bool]:
    """Return the name, the unit, and whether the unit ends `text`, delimited by brackets or ` / `."""
    bare_unit = strip_brackets(text)
    if (
        unit_conversion.match_unit_spelling(bare_unit)
        and len(bare_unit) > 1
        and bare_unit.lower() not in AMBIGUOUS_UNITS
    ):
        return text, bare_unit, False
    groups = []
    for match in BRACKETS_PATTERN.finditer(text):
        content = _get_bracket_content(match)
        is_axis_order = match[1] and "," in content  # As in `usol[x,t]`.
        if not ARGUMENTS_PATTERN.fullmatch(content) and not is_axis_order:
            groups.append((match, content.removeprefix("in ")))
    unit_groups = [(match, unit) for match, unit in groups if unit_conversion.is_common_unit(unit)]
    if unit_groups:
        match, unit = unit_groups[-1]
        if len({unit_conversion.match_unit_spelling(other) or other for _, other in unit_groups}) > 1:
            # Conversion rejects this, so that the user states which applies.
            unit = " or ".join(other for _, other in unit_groups)
        return _remove_span(text, match), unit, match.end() == len(text)
    bare_text = " ".join(BRACKETS_PATTERN.sub(" ", text).split())
    name, unit = _split_suffix(text)
    if not unit and bare_text != text:
        name, unit = _split_suffix(bare_text)
    if unit:
        return _remove_arguments(name), unit, text == f"{name} / {unit}"
    if groups and groups[-1][0].start():
        match, unit = groups[-1]
        return _remove_span(text, match), unit, match.end() == len(text)
    name, slash, unit = text.partition(" / ")
    if slash:
        return name, unit, True
    return _remove_arguments(text), "", _remove_arguments(text) != text


def _remove_span(text: str, match: re.Match[str]) -> str:
    name = text[: match.start()].rstrip(" /,_").removesuffix(" in") + text[match.end() :]
    return _remove_arguments(name.strip())


def _remove_arguments(name: str) -> str:
    """Return `u` for the `name` `u(x, t)`."""
    return re.sub(rf"(?<=\S) ?\({ARGUMENTS_PATTERN.pattern}\)$", "", name, flags=re.IGNORECASE)


def _split_suffix(text: str) -> tuple[str, str]:
    """Split a unit without brackets from the name, as in `T/°C`, `x_mm` or `Temperature in °C`."""
    for separator in SUFFIX_SEPARATOR.finditer(text):
        name, unit = text[: separator.start()], text[separator.end() :]
        if name and _is_unit_suffix(name, separator[0], unit):
            return name, unit
    # A temperature unit is unmistakable in the middle of a heading too, as in `T °C measured`.
    if match := re.search(r"(?<=\S)[ _/]?((?:°|[Dd]eg[ _]?)[CFK])(?=[ _])", text):
        return text[: match.start()] + text[match.end() :], match[1]
    return text, ""


def _is_unit_suffix(name: str, separator: str, unit: str) -> bool:
    """Subscripts and divisors are not units: `T_s`, `T_c`, `u_h`, `u_min`, `x/L`, `y/h`."""
    if not unit_conversion.is_common_unit(unit):
        return False
    dimension = get_base_dimension(unit)
    is_symbol = len(name) < 3
    if dimension == unit_conversion.TEMPERATURE:
        if get_coordinate(name) in ("x", "y", "z") or (unit in "cfk" and is_symbol):
            return False
        # A lone letter may also number a series, as in `Sensor C`.
        is_temperature = re.search(r"^(t|tc|u)\d*(?![^\W_])|temp|theta", name, re.IGNORECASE)
        return len(unit) > 1 or bool(is_temperature) or separator.strip() not in ("", "_", "-", ".")
    if get_coordinate(name) or TEMPERATURE_NAME.fullmatch(name):
        return _is_expected_dimension(name, dimension)
    is_subscript = len(unit) == 1 or unit.lower() in AMBIGUOUS_UNITS
    if separator in ("_", "-", "."):
        return not is_subscript or (len(name) > 3 and unit in ("s", "m"))
    is_time_unit = separator != " " and dimension == unit_conversion.TIME and not is_symbol
    return not is_subscript or unit in ("s", "m") or is_time_unit


def _is_expected_dimension(name: str, dimension: str | None) -> bool:
    coordinate = get_coordinate(name)
    if coordinate is None:
        return dimension == unit_conversion.TEMPERATURE
    return dimension == (unit_conversion.TIME if coordinate == "t" else unit_conversion.LENGTH)
