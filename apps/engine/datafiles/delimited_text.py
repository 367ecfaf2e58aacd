"""Tables in text: CSV in its dialects, and COMSOL's spreadsheet export."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from apps.engine.datafiles.header_rows import MAX_HEADER_ROWS, CellRow
from apps.engine.datafiles.headings import NUMBER_PATTERN
from apps.engine.datafiles.number_parser import NumberParser, is_number
from apps.engine.datafiles.table import FileFormatError, RawTable, check_table_size, convert_parser_errors
from apps.engine.datafiles.table_layout import SAMPLE_ROW_COUNT, SUMMARY_ROW, TableLayout, detect_layout
from apps.engine.formulas.unit_conversion import DIMENSIONLESS_UNITS, is_common_unit
from apps.engine.text_encoding import decode_text

BLOCK_LENGTH = 200_000
MAX_LINE_LENGTH = 100_000
MAX_NULL_CHARACTERS = 4
COMMENT_PREFIXES = ("%", "#")
SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?")
BLANK_CHARACTERS = " \t,;|\"'\xa0\x1a"
MULTILINE_CELL = re.compile(r'"(?<![^,;\t|\n]")[^"\n]*+(?:\n[^"\n]*+){1,9}"(?![^,;\t|\n])')
"""A quoted cell with line breaks, as Excel writes a heading whose unit is on a second line."""

COMSOL_METADATA = re.compile(
    r"%\s*(Model|Version|Date|Dimension|Nodes|Elements|Expressions|Description|Table|Length unit)"
    r"\s*[:,;]\s*(.*)"
)
BRACKETED_TEXT_PATTERN = r"(?:\((?:[^()]|\([^()]*\))*\)|\[[^\[\]]*\])"
SPACED_UNIT = re.compile(rf"{BRACKETED_TEXT_PATTERN}|\S+")
# A word after a value is its unit, unless `=`, `(` or `@` shows that it starts the next heading.
VALUE_UNIT = r"(?: ?\[[^\[\]]*\]| \([^\s()]+\)(?! ?@)| (?!\d+: )[^\s=@,;]++(?! ?[(\[@=]))"
SPACED_PARAMETER = rf"[^\W\d][\w.]* ?= ?{NUMBER_PATTERN}{VALUE_UNIT}?"
SPACED_PARAMETERS = rf"(?:\d+: )?{SPACED_PARAMETER}(?:[,;] ?{SPACED_PARAMETER})*"
SPACED_HEADING = re.compile(
    rf'"[^"]*"|{SPACED_PARAMETERS}(?!\S)'
    rf"|(?:{BRACKETED_TEXT_PATTERN}|\S)+(?: / \S+| (?:in )?°\S+|(?<![)\]]) {BRACKETED_TEXT_PATTERN})?"
    rf"(?: @ {SPACED_PARAMETERS})?"
)


def read_text(data: bytes, decimal_mark: str | None) -> list[RawTable]:
    check_table_size(max(data.count(b"\n"), data.count(b"\r")) - SAMPLE_ROW_COUNT)
    with convert_parser_errors("text"):
        text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\0", 0, 4096) > MAX_NULL_CHARACTERS:
        raise FileFormatError("This is binary data. Save it as CSV, .xlsx, .npz, .mat, .vtk or .vtu.")
    if '"' in text:
        text = MULTILINE_CELL.sub(lambda cell: cell[0].replace("\n", " "), text)
    data_lines = ((number, line) for number, line in _iterate_lines(text) if _is_data_line(line))
    sample_lines = dict(islice(data_lines, SAMPLE_ROW_COUNT))
    delimiter = _detect_delimiter(list(sample_lines.values())[len(sample_lines) // 3 :])
    metadata = _read_comsol_metadata(text)
    layout = detect_layout(
        {number: _split_line(line, delimiter) for number, line in sample_lines.items()},
        partial(_read_header_rows, text, delimiter, bool(metadata)),
        " With decimal commas, separate the columns by semicolons." if delimiter == "," else "",
    )
    row_count = text.count("\n") - layout.first_line_number + 1
    check_table_size(value_count=row_count * layout.width)

    parser = NumberParser(decimal_mark, point_is_decimal=delimiter == "," or bool(metadata))
    for line_number, lines in _iterate_blocks(text):
        skipped_count = max(0, layout.first_line_number - line_number)
        line_number, lines = line_number + skipped_count, lines[skipped_count:]
        if _parse_regular_lines(lines, line_number, delimiter, layout, parser):
            continue
        for number, line in enumerate(lines, line_number):
            if _is_data_line(line):
                layout.parse_row(_split_line(line, delimiter), number, parser, allow_short=bool(delimiter))
    length_unit = metadata.get("Length unit", "").strip(BLANK_CHARACTERS)
    return [layout.build_table(parser, length_unit="" if length_unit == "null" else length_unit)]


def _iterate_blocks(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield blocks of lines, with their first line numbers. A list of all lines would triple the memory."""
    start, line_number = 0, 1
    while start < len(text):
        end = text.find("\n", start + BLOCK_LENGTH)
        end = len(text) if end < 0 else end
        lines = text[start:end].split("\n")
        if max(map(len, lines)) > MAX_LINE_LENGTH:
            message = f"A line is longer than {MAX_LINE_LENGTH:,} characters. Give one point a line."
            raise FileFormatError(message)
        yield line_number, lines
        start, line_number = end + 1, line_number + len(lines)


def _iterate_lines(text: str) -> Iterator[tuple[int, str]]:
    for line_number, lines in _iterate_blocks(text):
        yield from enumerate(lines, line_number)


def _is_data_line(line: str) -> bool:
    content = line.lstrip(BLANK_CHARACTERS)
    return bool(content) and (not content.startswith(COMMENT_PREFIXES) or content.startswith(SHEET_ERRORS))


def _detect_delimiter(lines: list[str]) -> str | None:
    """Return None if `lines` are delimited by runs of spaces."""
    lines = [re.sub(r'"[^"]*"', "0", line) for line in lines]
    # A date and a time in one cell are not two numbers.
    lines = [re.sub(r" +\d\d?:\d\d", "", line) for line in lines]
    for delimiter in (";", "|", "\t", ","):
        if 2 * sum(delimiter in line.strip(" ") for line in lines) > len(lines):
            is_spaced = 2 * sum(bool(re.search(r"\d +[-+]?\d", line)) for line in lines) > len(lines)
            return None if is_spaced and delimiter in "\t," else delimiter
    return None


def _split_line(line: str, delimiter: str | None) -> CellRow:
    if '"' in line:
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter or " ", skipinitialspace=True))
    else:
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def _read_comsol_metadata(text: str) -> dict[str, str]:
    """Return the `% Key: value` lines at the start of `text`. Empty for another program's file."""
    metadata = {}
    for _, line in _iterate_lines(text):
        if _is_data_line(line):
            break
        if re.fullmatch(r"%\s*(Coordinates|Grid)\s*", line):
            message = 'This is a sectionwise or grid export. In COMSOL, choose the data format "Spreadsheet".'
            raise FileFormatError(message)
        if match := COMSOL_METADATA.match(line.strip(BLANK_CHARACTERS)):
            metadata[match[1]] = match[2]
    return {} if list(metadata) == ["Date"] else metadata


def _read_header_rows(
    text: str, delimiter: str | None, is_comsol: bool, end_line_number: int, width: int
) -> list[CellRow]:
    lines: deque[str] = deque(maxlen=MAX_HEADER_ROWS)
    for _, line in islice(_iterate_lines(text), end_line_number - 1):
        is_metadata = is_comsol and COMSOL_METADATA.match(line.strip(BLANK_CHARACTERS))
        if line.strip(BLANK_CHARACTERS) and not is_metadata:
            lines.append(line.strip(" ").lstrip("%#"))
    return [_split_header(line, delimiter, width) for line in lines]


def _split_header(line: str, delimiter: str | None, width: int) -> CellRow:
    if delimiter and delimiter in line:
        return _rejoin_cells(_split_line(line, delimiter), width)
    if not delimiter and len(line.split()) == width - 1 and all(map(is_number, line.split())):
        return ["", *line.split()]  # A matrix's header. Spaces cannot delimit its empty corner.
    # Headings with spaces in them are usually aligned by wider gaps.
    aligned = re.split(r" {2,}|\s*\t\s*", line.strip())
    if len(aligned) == width and '"' not in line:
        return aligned
    tokens = SPACED_UNIT.findall(line)
    if all(token[0] in "[(" or token in DIMENSIONLESS_UNITS or is_common_unit(token) for token in tokens):
        # Spaces do not show which columns a shorter row of units skips.
        return tokens if len(tokens) == width else []
    return [match[0].strip('"').strip() for match in SPACED_HEADING.finditer(line)]


def _rejoin_cells(cells: CellRow, width: int) -> CellRow:
    """COMSOL does not quote `T @ t=1, k=20`, and people do not quote `u(x, t)` or `Temperature, °C`."""
    headings: CellRow = []
    for cell in cells:
        is_open = bool(headings) and headings[-1].count("(") > headings[-1].count(")")
        is_parameter = bool(headings) and "@" in headings[-1] and re.match(r"[^\W\d][\w.]* ?=[^@]*$", cell)
        is_unit = bool(headings) and any(cells[width:]) and is_common_unit(cell)
        if is_open or is_parameter or is_unit:
            headings[-1] += f", {cell}"
        else:
            headings.append(cell)
    return headings


def _parse_regular_lines(
    lines: list[str], line_number: int, delimiter: str | None, layout: TableLayout, parser: NumberParser
) -> bool:
    """Parse with NumPy, ten times faster. Return False, with nothing appended, if any line is irregular."""
    text = "\n".join(filter(_is_data_line, lines)).replace("−", "-")
    marks = [mark for mark in ".," if mark != delimiter and mark in text]
    if not text or len(marks) > 1 or layout.clock_parser:
        return False
    rows = (text.replace(",", ".") if marks == [","] else text).split("\n")
    if delimiter and text.count(delimiter) != len(rows) * (layout.width - 1):
        return False
    has_text_columns = len(layout.numeric_indices) < layout.width
    # A date such as 01.02.2027 in a text column does not show the decimal mark.
    if has_text_columns and ((marks and not parser.has_decimal_mark) or SUMMARY_ROW.search(text)):
        return False
    try:
        used_indices = layout.numeric_indices if has_text_columns else None
        values = np.loadtxt(
            rows, delimiter=delimiter, usecols=used_indices, comments=None, quotechar='"', ndmin=2
        )
    except ValueError:
        return False
    if values.shape[1] != len(layout.numeric_indices):
        return False
    if marks and not parser.confirm_decimal_mark(marks[0], text, line_number):
        return False
    parser.append_values(values)
    return True
