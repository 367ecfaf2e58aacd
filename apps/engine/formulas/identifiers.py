"""The syntax and normalization of identifiers."""

import re
import unicodedata

_LATIN_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏḀ-ỿЀ-ӿℓ"
_GREEK_LETTERS = "α-ορ-ωΑ-Ωµϵϕϑϱϰ\u2126"
_COMBINING_ACCENTS = "\u0300-\u036f"
_SUBSCRIPT_LETTERS = "ₐₑₒₓₕₖₗₘₙₚₛₜᵢⱼᵣᵤᵥ"
_PRIMES_PATTERN = "['′″‴]*"
_INDEX_PATTERN = f"(?:[{_LATIN_LETTERS}0-9]+|[{_GREEK_LETTERS}∞][0-9]*)"
# A Greek letter is a complete identifier, so that `2πx` and `ρc` are products.
_GREEK_STEM_PATTERN = f"[{_GREEK_LETTERS}][{_COMBINING_ACCENTS}]*[0-9]*"
_STEM_PATTERN = f"(?:[{_LATIN_LETTERS}][{_LATIN_LETTERS}{_COMBINING_ACCENTS}0-9]*|{_GREEK_STEM_PATTERN})"
_UNKNOWN_PATTERN = rf"u(?:_[xyztn]+|_\{{[xyztn]+\}})?(?![{_LATIN_LETTERS}0-9_∞₀-₉])"
NAME_PATTERN = (
    rf"π|(?:Δ(?!{_UNKNOWN_PATTERN}){_STEM_PATTERN}|(?!Δ){_STEM_PATTERN}){_PRIMES_PATTERN}"
    rf"(?:_\{{{_INDEX_PATTERN}\}}|(?:_{_INDEX_PATTERN})*)(?:∞|[{_SUBSCRIPT_LETTERS}]*[₀-₉]*){_PRIMES_PATTERN}"
)
"""`ΔT` is one name; `Δu` is an operator and its operand."""


def normalize_name(raw_name: str) -> str:
    """Return `nu` for ν, `u_xx` for `u_{xx}`, `T0` for T₀, `T_inf` for T_∞ and `q''` for q″."""
    name = re.sub(f"[{_SUBSCRIPT_LETTERS}]+", r"_\g<0>", raw_name)
    name = unicodedata.normalize("NFKC", name).replace("{", "").replace("}", "")
    name = re.sub("_?∞", "_inf", name.replace('"', "''").replace("∆", "Δ"))
    name = re.sub("[α-ωΑ-Ω]", _transliterate_greek_letter, name)
    without_primes, prime_count = re.subn("['′’]", "", name)
    return without_primes + "'" * prime_count


def _transliterate_greek_letter(letter: re.Match[str]) -> str:
    word = unicodedata.name(letter[0], letter[0]).split()[-1].replace("LAMDA", "LAMBDA")
    return word.capitalize() if letter[0].isupper() else word.lower()
