"""Decoding the text files that users supply, as any editor or spreadsheet saves them."""

import math

import charset_normalizer

CANDIDATE_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
"""Among all code pages, a lone ° or µ is detected as a Cyrillic or Arabic letter."""


def decode_text(data: bytes) -> str:
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=CANDIDATE_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # The ranking judges prose, and can put a code page above valid UTF-8 in a table of numbers.
    best_match = min(matches, key=lambda match: match.encoding != "utf_8" or "\0" in str(match))
    return str(best_match).removeprefix("\ufeff")
