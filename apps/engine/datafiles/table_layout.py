"""Finding the header and the numbers in rows of cells, from a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from apps.engine.datafiles import header_rows
from apps.engine.datafiles.header_rows import CellRow, MatrixHeader
from apps.engine.datafiles.headings import get_base_dimension, get_coordinate, parse_heading, strip_brackets
from apps.engine.datafiles.number_parser import NumberParser, is_number
from apps.engine.datafiles.table import FileFormatError, RawTable, check_table_size
from apps.engine.datafiles.timestamps import CLOCK_TIME_PATTERN, DATE_PATTERN, TimestampParser
from apps.engine.formulas.unit_conversion import TIME, match_unit_spelling

SAMPLE_ROW_COUNT = 300
"""Rows from which the layout is detected."""
REQUIRED_HEADING = re.compile(r"[xyztu]\s*($|[(\[])", re.IGNORECASE)
SUMMARY_ROW = re.compile(
    r'^"?(total|sum|mean|average|(min|max)(imum)?|summe|mittelwert):?"?($|[,;\t|])',
    re.IGNORECASE | re.MULTILINE,
)


class NoNumbersError(FileFormatError):
    """A file or a sheet holds only text."""


@dataclass(frozen=True)
class TableLayout:
    first_line_number: int
    """Of the first row of numbers."""
    headings: list[str]
    numeric_indices: list[int]
    delimiter_hint: str
    matrix_header: MatrixHeader | None = None
    skips_summaries: bool = True
    """False where `Mean` or the like labels the rows of data themselves."""
    clock_parser: TimestampParser | None = None
    """Set if no numeric column gives the time, and a column of clock times does."""

    @property
    def width(self) -> int:
        return len(self.headings)

    def parse_row(
        self, cells: Sequence[str | float], line_number: int, parser: NumberParser, allow_short: bool = True
    ) -> None:
        """Append a row's numbers to `parser`. A repeated header or a row of totals is skipped."""
        if all(isinstance(cell, str) and not is_number(cell) for cell in cells):
            self._check_repeated_header(list(map(str, cells)), line_number)
            return
        if self.skips_summaries and isinstance(cells[0], str) and SUMMARY_ROW.match(cells[0]):
            return
        min_length = self.numeric_indices[-1] + 1 if allow_short else self.width
        if len(cells) < min_length or any(cell != "" for cell in cells[self.width :]):
            raise FileFormatError(
                f"Line {line_number:,} has {len(cells)} values where the others have {self.width}."
                + self.delimiter_hint
            )
        for index in self.numeric_indices:
            parser.append_cell(cells[index], line_number)
        if self.clock_parser:
            self.clock_parser.append_row(cells)

    def _check_repeated_header(self, row: CellRow, line_number: int) -> None:
        """Reject a header `row` whose units differ from those of the first header, which apply throughout."""
        if len(row) <= self.numeric_indices[-1] or not (
            header_rows.has_coordinate(row) or header_rows.is_unit_row(row)
        ):
            return
        for index in self.numeric_indices:
            unit = match_unit_spelling(parse_heading(row[index]).unit or strip_brackets(row[index]))
            first_unit = match_unit_spelling(parse_heading(self.headings[index]).unit)
            if unit and first_unit and unit != first_unit:
                raise FileFormatError(
                    f'Line {line_number:,} has the heading "{row[index][:40]}" in the column '
                    f'"{self.headings[index]}". Give one table with one unit for each column.'
                )

    def build_table(self, parser: NumberParser, name: str = "", length_unit: str = "") -> RawTable:
        headings = [self.headings[index] for index in self.numeric_indices]
        if self.matrix_header:
            # The header's numbers share the file's decimal mark.
            body_size = parser.value_count
            for cell in self.matrix_header.axis_cells:
                parser.append_cell(cell, self.first_line_number - 1)
            values, axis_values = np.split(parser.get_values(), [body_size])
            headings = self.matrix_header.build_headings(axis_values.tolist())
        else:
            values = parser.get_values()
        columns = list(zip(headings, values.reshape(-1, len(headings)).T, strict=True))
        numeric_indices = set(self.numeric_indices)
        if self.clock_parser:
            columns += self.clock_parser.build_columns()
            numeric_indices.add(self.clock_parser.column_index)
        text_headings = [text for index, text in enumerate(self.headings) if index not in numeric_indices]
        return RawTable(columns, name, length_unit, list(filter(None, text_headings)))


def detect_layout(
    sample: dict[int, CellRow], get_rows_above: Callable[[int, int], list[CellRow]], delimiter_hint: str = ""
) -> TableLayout:
    """`sample` holds the first rows by line number, without comments.

    `get_rows_above(line_number, width)` returns the candidates for the header, comments included.
    """
    line_numbers, rows = list(sample), list(sample.values())
    number_counts = [sum(map(is_number, row)) for row in rows]
    if not any(number_counts):
        raise NoNumbersError("No row of numbers was found. Give a header, then one point a line.")
    # Of equally frequent counts the largest is taken, so that a title with a number is not read as data.
    frequencies = Counter(filter(None, number_counts))
    modal_count = max(frequencies, key=lambda count: (frequencies[count], count))
    start = next(index for index, count in enumerate(number_counts) if count >= modal_count)
    width = Counter(map(len, rows[start:])).most_common(1)[0][0]
    check_table_size(column_count=width)
    start += _count_preamble_rows(rows[start:], width)
    numeric_indices = _find_columns(rows[start:], width, is_number)
    clock_indices = _find_columns(rows[start:], width, CLOCK_TIME_PATTERN.fullmatch)

    rows_above = get_rows_above(line_numbers[start], width)
    if matrix_header := header_rows.find_matrix_header(rows_above, width, numeric_indices):
        return TableLayout(line_numbers[start], [""] * width, numeric_indices, delimiter_hint, matrix_header)

    while start and _is_incomplete_row(rows[start - 1], width, numeric_indices):
        start -= 1
    rows_above = get_rows_above(line_numbers[start], width)
    headings = header_rows.find_headings(rows_above, width, numeric_indices, delimiter_hint)
    # Text under a heading such as x or u is an error to report, and not a column of notes to skip.
    required_indices = {index for index, heading in enumerate(headings) if REQUIRED_HEADING.match(heading)}
    numeric_indices = sorted({*numeric_indices, *required_indices} - set(clock_indices))
    if not numeric_indices:
        raise NoNumbersError("No column of numbers was found. Give a header, then one point a line.")
    skips_summaries = not SUMMARY_ROW.match(rows[start][0])
    clock_parser = None
    if clock_indices and not any(_is_time_heading(headings[index]) for index in numeric_indices):
        date_index = min(_find_columns(rows[start:], width, DATE_PATTERN.fullmatch), default=None)
        clock_parser = TimestampParser(headings[clock_indices[0]], clock_indices[0], date_index)
    return TableLayout(
        line_numbers[start], headings, numeric_indices, delimiter_hint, None, skips_summaries, clock_parser
    )


def _count_preamble_rows(rows: list[CellRow], width: int) -> int:
    """Settings above the header, such as `Gain,1.002`, hold numbers too, but do not fit the columns."""
    numeric_indices = _find_columns(rows, width, is_number)
    clock_indices = _find_columns(rows, width, CLOCK_TIME_PATTERN.fullmatch)
    has_passed_header = False
    for index, row in enumerate(rows):
        if not any(map(is_number, row)):
            has_passed_header |= header_rows.has_coordinate(row)
            continue
        has_numbers = all(is_number(cell) for cell in header_rows.select_cells(row, numeric_indices) if cell)
        has_times = all(map(CLOCK_TIME_PATTERN.fullmatch, header_rows.select_cells(row, clock_indices)))
        if has_numbers and has_times and not any(row[width:]):
            return index if has_passed_header else 0
    return 0


def _is_time_heading(text: str) -> bool:
    heading = parse_heading(text)
    names = [heading.name, *(parameter.name for parameter in heading.parameters)]
    return "t" in map(get_coordinate, names) or get_base_dimension(heading.unit) == TIME


def _is_incomplete_row(row: CellRow, width: int, numeric_indices: list[int]) -> bool:
    """Whether `row` is data with a missing or invalid cell, as opposed to a title or a header."""
    number_count = sum(map(is_number, header_rows.select_cells(row, numeric_indices)))
    is_mostly_numeric = 2 * number_count >= max(1, len(numeric_indices)) and not any(row[width:])
    return is_mostly_numeric and not header_rows.has_coordinate(row) and not header_rows.is_unit_row(row)


def _find_columns(rows: list[CellRow], width: int, predicate: Callable[[str], object]) -> list[int]:
    """Return the indices of the columns in which most of the non-empty cells satisfy `predicate`."""
    indices = []
    for index in range(width):
        cells = [row[index] for row in rows if index < len(row) and row[index]]
        if 2 * sum(bool(predicate(cell)) for cell in cells) > len(cells):
            indices.append(index)
    return indices
