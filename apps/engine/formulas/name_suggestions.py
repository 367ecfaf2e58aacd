"""Hints for an undefined name. They never suggest a different quantity or function, such as `t` for `T`."""

import re
from collections.abc import Collection

from apps.engine.formulas.identifiers import normalize_name
from apps.engine.formulas.symbols import COORDINATE_NAMES

COMMON_FIELD_NAMES = ("theta", "phi", "psi", "Temp", "temp")
"""Common multi-letter names for the unknown."""
DEFINE_CONSTANT_HINT = "add it to the constants"
TIMES_SIGN_HINT = (
    "If x is a multiplication sign, replace it with *, as in 5*10^3. For the coordinate, write x*10."
)
NOTATION_HINTS = {
    "x10": TIMES_SIGN_HINT,
    "u\u0307": 'For the derivative in time, write "u_t".',
    "ü": 'For the second derivative in time, write "u_tt".',
    **dict.fromkeys(("insulated", "adiabatic", "symmetry"), 'For a face with no flux, write "u_n = 0".'),
    "H": f"For the unit step, write step(...). Otherwise {DEFINE_CONSTANT_HINT}.",
    "delta": f"For a Dirac impulse, write a narrow pulse of area 1. Otherwise {DEFINE_CONSTANT_HINT}.",
}
UNIT_SYMBOLS = ("K", "W", "J", "kg", "Pa", "mol")
UNIT_HINT = "A unit may follow a constant's plain number only, as in 15 W/(m K)."


def suggest_name(
    raw_name: str, constants: Collection[str], coordinates: str, functions: Collection[str]
) -> str:
    name = normalize_name(raw_name)
    if name in tuple(COORDINATE_NAMES):
        return f"Add {name} to the domain, or remove it here."
    if raw_name.startswith("Δ") and len(raw_name) > 1:
        return (
            f"Is it a difference, or the Laplacian of {raw_name[1:]}? "
            f"Add {raw_name} to the constants for the difference, or write lap({raw_name[1:]})."
        )
    if name in NOTATION_HINTS:
        return NOTATION_HINTS[name]
    if name in ("f", "exact"):
        return f"Give an exact solution, from which it follows, or {DEFINE_CONSTANT_HINT}."
    if derivative_hint := _suggest_derivative(name, constants, coordinates):
        return f"{derivative_hint} Otherwise {DEFINE_CONSTANT_HINT}."
    for candidate in (*constants, *functions):
        if _is_misspelling(name, candidate) or name.replace("_", "") == candidate.replace("_", ""):
            return f'Did you mean "{candidate}"? If not, {DEFINE_CONSTANT_HINT}.'
    if name in UNIT_SYMBOLS:
        return f"{UNIT_HINT} If it is no unit, {DEFINE_CONSTANT_HINT}."
    for constant in constants:
        if constant.lower() == name.lower():
            return f'Names are case-sensitive, so "{constant}" is a different constant. Define {raw_name}.'
    factor_names = [*constants, *coordinates, "u", "pi"]
    factor_names += [f"u_{axis * order}" for axis in coordinates for order in (1, 2)]
    for index in range(1, len(name)):
        if name[:index] in factor_names and name[index:] in factor_names:
            return (
                f'If it is a product, write "{name[:index]}*{name[index:]}", '
                f"in brackets where it is a divisor or an exponent. Otherwise {DEFINE_CONSTANT_HINT}."
            )
    if len(raw_name) == 1 or name in COMMON_FIELD_NAMES:
        return f"If it is the unknown, write u. Otherwise {DEFINE_CONSTANT_HINT}."
    return f"It is not built in, so {DEFINE_CONSTANT_HINT}."


def _suggest_derivative(name: str, constants: Collection[str], coordinates: str) -> str:
    if match := re.fullmatch(f"u([{coordinates}]{{1,2}})", name):
        return f'Did you mean "u_{match[1]}"?'
    match = re.fullmatch(f"(.+)_([{coordinates}n]{{1,2}})", name)
    if match and match[1] not in constants:
        return f'If {match[1]} is the unknown, which is called u here, write "u_{match[2]}".'
    if match and "n" not in match[2]:
        return f"For a derivative of {match[1]}, write diff({match[1]}, {', '.join(match[2])})."
    stem = name.rstrip("'")
    if stem != name and stem in constants:
        return f"A prime does not differentiate {stem}: write its derivative explicitly."
    if name[0] == "d" and name[1:] in constants:
        return f"For a derivative along a coordinate, write d/d{coordinates[0]}({name[1:]})."
    if re.fullmatch("d2?[A-Zcvw]", name):
        return f"If {name[-1]} is the unknown, which is called u here, replace it with u."
    return ""


def _is_misspelling(name: str, candidate: str) -> bool:
    """Whether `name` is `candidate` with two letters transposed or, in a long word, one deleted."""
    if not (name.isalpha() and name[0] == candidate[0]):
        return False
    for index in range(1, len(candidate) - 1):
        transposed = candidate[:index] + candidate[index + 1] + candidate[index] + candidate[index + 2 :]
        if name == transposed or (len(candidate) >= 6 and name == candidate[:index] + candidate[index + 1 :]):
            return True
    return False
