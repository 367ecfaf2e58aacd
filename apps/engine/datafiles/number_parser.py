"""Numbers as spreadsheets write them, with one decimal mark for a whole file."""

import re
from array import array

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.datafiles.table import AmbiguousDecimalError, FileFormatError

SENSOR_FAULT_TOKENS = {"open", "burnout", "over", "ol"}
MISSING_VALUE_TOKENS = {"", "nan", "na", "n/a", "#n/a", "#nv", "null", "none", "inf", *SENSOR_FAULT_TOKENS}
"""`#NV` is German Excel's `#N/A`."""
TO_ASCII = str.maketrans("−–dD", "--ee", " '’\xa0\u202f\u2009")
NUMBER_PATTERNS = {
    ".": re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+(\.\d*)?|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)"),
    ",": re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|(\d+,?\d*|,\d+)([eE][-+]?\d+)?)"),
}
"""By decimal mark. The other mark may group thousands."""
DECIMAL_MARK_NAMES = {".": "point", ",": "comma"}
OTHER_MARK = {".": ",", ",": "."}


def is_number(cell: str) -> bool:
    return bool(_find_decimal_marks(cell.translate(TO_ASCII))) or cell.lower() in ("nan", "inf", "-inf")


def is_unambiguous_decimal_mark(mark: str, text: str) -> bool:
    """Whether `text` uses `mark` in a way that cannot group thousands."""
    return bool(re.search(rf"[{mark}](?:(?!\d{{3}}\b)\d|(?<=\b0.)|(?<=\d{{4}}.))", text))


def parse_number(text: str) -> float:
    """Parse a number in a heading, where a single point or comma is the decimal mark."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise FileFormatError(f'"{text[:40]}" in the header is not a number.') from None


class NumberParser:
    """Collects cells. One such as 1.200 is deferred until another shows which mark is the decimal one."""

    def __init__(self, stated_mark: str | None, point_is_decimal: bool = False) -> None:
        """`point_is_decimal` is for dialects in which a point never groups thousands."""
        self._point_is_decimal = point_is_decimal
        self._values = array("d")
        self._mark = stated_mark
        self._mark_source = "the stated decimal mark"
        # By the mark in the cell. A deferred cell is stored as a decimal, 1,000 times less than if grouped.
        self._deferred_indices = {".": array("q"), ",": array("q")}
        self._first_deferred: dict[str, tuple[str, int]] = {}

    @property
    def value_count(self) -> int:
        return len(self._values)

    @property
    def has_decimal_mark(self) -> bool:
        return self._mark is not None

    def confirm_decimal_mark(self, mark: str, text: str, line_number: int) -> bool:
        """Whether `mark` is the decimal mark, by the earlier cells or else by the numbers in `text`."""
        if self._mark is None and is_unambiguous_decimal_mark(mark, text):
            self._set_decimal_mark(mark, line_number)
        return self._mark == mark

    def append_values(self, values: FloatArray) -> None:
        self._values.frombytes(values.tobytes())

    def append_cell(self, cell: str | float, line_number: int) -> None:
        self._values.append(self._parse_cell(cell, line_number) if isinstance(cell, str) else cell)

    def get_values(self) -> FloatArray:
        """Raises `AmbiguousDecimalError` if the deferred cells are still ambiguous."""
        if self._mark is None and self._point_is_decimal and "," not in self._first_deferred:
            self._mark = "."
        if self._mark is None and self._first_deferred:
            mark = "," if "," in self._first_deferred else "."
            cell, line_number = self._first_deferred[mark]
            other_mark, text = OTHER_MARK[mark], cell.translate(TO_ASCII)
            decimal, grouped_integer = _convert_to_float(text, mark), _convert_to_float(text, other_mark)
            raise AmbiguousDecimalError(
                f'Line {line_number:,}: is "{cell}" {decimal:g} or {grouped_integer:.0f}? '
                f"The {DECIMAL_MARK_NAMES[mark]} may mark decimals or thousands. "
                f'State the decimal mark: "{mark}" for the first, "{other_mark}" for the second.'
            )
        values = np.frombuffer(self._values)
        grouped = np.frombuffer(self._deferred_indices["." if self._mark == "," else ","], np.int64)
        values[grouped] = np.round(1000 * values[grouped])
        return values

    def _set_decimal_mark(self, mark: str, line_number: int) -> None:
        self._mark, self._mark_source = mark, f"line {line_number:,}"

    def _parse_cell(self, cell: str, line_number: int) -> float:
        if self._mark and OTHER_MARK[self._mark] not in cell and "_" not in cell:
            try:
                return float(cell.replace(",", "."))
            except ValueError:
                pass
        if cell.lower().lstrip("+-") in MISSING_VALUE_TOKENS:
            return np.nan
        text = cell.translate(TO_ASCII)
        marks = _find_decimal_marks(text)
        if not marks:
            raise FileFormatError(
                f'Line {line_number:,}: "{cell[:40]}" is not a real number. Correct it, or remove the line.'
            )
        if self._mark is None and len(marks) == 1:
            self._set_decimal_mark(marks[0], line_number)
        if self._mark:
            if self._mark not in marks:
                raise FileFormatError(
                    f'Line {line_number:,}: "{cell[:40]}" has another decimal mark than {self._mark_source}. '
                    "Use one."
                )
            return _convert_to_float(text, self._mark)
        mark = "," if "," in text else "."
        if mark in text:
            self._deferred_indices[mark].append(len(self._values))
            self._first_deferred.setdefault(mark, (cell, line_number))
        return _convert_to_float(text, mark)


def _find_decimal_marks(text: str) -> list[str]:
    """Return the decimal marks under which `text` is a number."""
    return [mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(text)]


def _convert_to_float(text: str, mark: str) -> float:
    return float(text.replace(OTHER_MARK[mark], "").replace(",", "."))
