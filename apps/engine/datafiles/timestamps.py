"""A logger's column of clock times or timestamps, such as `00:01:00` or `08.01.2027 10:00:00`, in seconds."""

import datetime
import re
from array import array
from collections.abc import Sequence

import numpy as np

from apps.engine.array_types import FloatArray

SECONDS_PER_DAY = 86_400
CLOCK_NAME_PREFIX = "elapsed time, "
MONTH_NAMES = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
MONTH_PATTERN = rf"\d\d?|(?ai:{'|'.join(MONTH_NAMES)})"
DATE_PATTERN = re.compile(
    rf"(\d{{1,4}})(?P<separator>[-./]| (?=\D))({MONTH_PATTERN})(?P=separator)(\d{{1,4}})"
)
CLOCK_TIME_PATTERN = re.compile(
    rf"(?:(?P<date>{DATE_PATTERN.pattern}),?[ T]+)?"
    r"(?P<fields>\d{1,5}:[0-5]?\d(?::[0-5]?\d)?(?:[.,]\d+)?) ?(?P<meridiem>[AP]M)?"
    r"(?P<offset>Z|[-+]\d\d:?\d\d)?",
    re.IGNORECASE,
)


class TimestampParser:
    """Collects one column's cells. Ambiguous cells give one column for each interpretation."""

    def __init__(self, heading: str, column_index: int, date_column_index: int | None) -> None:
        self._heading = heading.lower()
        self.column_index = column_index
        self._date_column_index = date_column_index
        self._seconds = array("d")
        self._date_indices = array("q")
        self._index_by_date: dict[str, int] = {}
        self._has_hours = False
        """Whether a cell has three fields, or AM or PM. `01:30` alone may also be minutes and seconds."""
        self._has_fraction = False

    def append_row(self, cells: Sequence[str | float]) -> None:
        text = _get_cell(cells, self.column_index)
        if DATE_PATTERN.fullmatch(text):  # A workbook's timestamp at midnight.
            text += " 0:00"
        match = CLOCK_TIME_PATTERN.fullmatch(text)
        date = match["date"] if match and match["date"] else _get_cell(cells, self._date_column_index)
        self._date_indices.append(self._index_by_date.setdefault(date, len(self._index_by_date)))
        self._seconds.append(self._parse_seconds(match) if match else np.nan)

    def build_columns(self) -> list[tuple[str, FloatArray]]:
        """Return a heading and the seconds for each distinct interpretation."""
        seconds = np.frombuffer(self._seconds)
        if any(map(DATE_PATTERN.fullmatch, self._index_by_date)):
            interpretations = self._read_timestamps(seconds)
        else:
            interpretations = self._read_clock_times(seconds)
        columns: list[tuple[str, FloatArray]] = []
        for description, values in interpretations.items():
            if not any(np.array_equal(values, other, equal_nan=True) for _, other in columns):
                columns.append((f"{CLOCK_NAME_PREFIX}{description} (s)", values))
        return columns

    def _parse_seconds(self, match: re.Match[str]) -> float:
        """Two fields are taken as hours and minutes here."""
        fields = [float(field) for field in match["fields"].replace(",", ".").split(":")]
        self._has_hours |= len(fields) == 3 or bool(match["meridiem"])
        self._has_fraction |= not match["fields"].replace(":", "").isdigit()
        hours, minutes, seconds = [*fields, 0.0][:3]
        if match["meridiem"]:
            hours = hours % 12 + (12 if match["meridiem"].upper() == "PM" else 0)
        if match["offset"] and match["offset"].upper() != "Z":
            sign = -1 if match["offset"].startswith("-") else 1
            hours -= sign * int(match["offset"][1:3])
            minutes -= sign * int(match["offset"][-2:])
        return 3600 * hours + 60 * minutes + seconds

    def _read_timestamps(self, seconds: FloatArray) -> dict[str, FloatArray]:
        interpretations = {}
        for field_order in ("ymd", "dmy", "mdy"):
            day_numbers = _parse_dates(list(self._index_by_date), field_order)
            if day_numbers is not None:
                days = day_numbers[np.frombuffer(self._date_indices, np.int64)]
                values = SECONDS_PER_DAY * _subtract_minimum(days) + seconds
                description = f"since the first reading, dates {'-'.join(field_order)}"
                interpretations[description] = _subtract_minimum(values)
        return interpretations

    def _read_clock_times(self, seconds: FloatArray) -> dict[str, FloatArray]:
        if self._has_hours or "h:m" in self._heading:
            seconds_by_format = {"": seconds}
        elif self._has_fraction or re.search("m(in)?:s", self._heading):
            seconds_by_format = {"": seconds / 60}
        else:
            seconds_by_format = {"hours:minutes ": seconds, "minutes:seconds ": seconds / 60}
        interpretations = {}
        for time_format, values in seconds_by_format.items():
            interpretations[f"{time_format}as written"] = values
            elapsed = _subtract_minimum(_unwrap_midnight(values))
            interpretations[f"{time_format}since the first reading"] = elapsed
        return interpretations


def _get_cell(cells: Sequence[str | float], index: int | None) -> str:
    return str(cells[index]) if index is not None and index < len(cells) else ""


def _subtract_minimum(values: FloatArray) -> FloatArray:
    return values - np.fmin.reduce(values)


def _unwrap_midnight(seconds: FloatArray) -> FloatArray:
    """A time of day that falls by more than 12 hours is on the next day."""
    is_finite = np.isfinite(seconds)
    finite_seconds = seconds[is_finite]
    if np.any(finite_seconds >= SECONDS_PER_DAY):
        return seconds
    day_counts = np.cumsum(np.diff(finite_seconds, prepend=finite_seconds[:1]) < -SECONDS_PER_DAY / 2)
    unwrapped = seconds.copy()
    unwrapped[is_finite] += SECONDS_PER_DAY * day_counts
    return unwrapped


def _parse_dates(dates: list[str], field_order: str) -> FloatArray | None:
    """Return ordinals, with NaN for text that is not a date, or None if one is invalid in `field_order`."""
    day_numbers = np.full(len(dates), np.nan)
    for index, text in enumerate(dates):
        match = DATE_PATTERN.fullmatch(text)
        if not match:
            continue
        fields = dict(zip(field_order, (match[1], match[3], match[4]), strict=True))
        if match[3].isalpha():  # As MATLAB writes it: 08-Jan-2027.
            if field_order != "dmy":
                return None
            fields["m"] = str(MONTH_NAMES.index(match[3].capitalize()) + 1)
        if match["separator"] == "." and field_order == "mdy":
            return None
        # Only dashes put a two-digit year first.
        if field_order == "ymd" and len(fields["y"]) < 4 and match["separator"] != "-":
            return None
        year = int(fields["y"]) + (2000 if len(fields["y"]) < 4 else 0)
        try:
            day_numbers[index] = datetime.date(year, int(fields["m"]), int(fields["d"])).toordinal()
        except ValueError:
            return None
    return day_numbers
