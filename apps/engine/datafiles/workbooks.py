"""Workbooks of Excel and LibreOffice: a table for each sheet that holds numbers."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from python_calamine import CalamineSheet, CellError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from apps.engine.datafiles import table
from apps.engine.datafiles.header_rows import MAX_HEADER_ROWS, CellRow
from apps.engine.datafiles.number_parser import NumberParser
from apps.engine.datafiles.table import AmbiguousDecimalError, FileFormatError, RawTable
from apps.engine.datafiles.table_layout import SAMPLE_ROW_COUNT, NoNumbersError, detect_layout

MAX_SHEETS = 200
CELL_ADDRESS = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')
ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?![\w-])([^<>]*)>")
ODS_REPEATS = re.compile(rb'number-(?:rows|columns)-repeated="(\d{1,18})"')
SheetCells = list[str | float]


def read_workbook(data: bytes, decimal_mark: str | None) -> list[RawTable]:
    tables, errors = [], []
    with table.convert_parser_errors("a workbook"):
        _check_archive(data)
        workbook = load_workbook(io.BytesIO(data))
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        table.check_count(len(sheets), MAX_SHEETS, "sheets")
        cell_count = 0
        for metadata in sheets:
            if metadata.visible != SheetVisibleEnum.Visible:
                continue
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            cell_count += sheet.height * sheet.width
            table.check_table_size(sheet.height, cell_count)
            try:
                tables.append(_read_sheet(sheet, decimal_mark))
            except NoNumbersError:
                continue
            except AmbiguousDecimalError as error:
                raise AmbiguousDecimalError(f'Sheet "{sheet.name}": {error}') from None
            except FileFormatError as error:
                errors.append(f'Sheet "{sheet.name}": {error}')
                tables.append(RawTable([], sheet.name, error_message=errors[-1]))
    if errors and len(errors) == len(tables):
        raise FileFormatError(errors[0])
    return tables


def _check_archive(data: bytes) -> None:
    """Check sheet sizes before Calamine allocates the bounding rectangle of each sheet's cells."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        table.check_unpacked_size(sum(member.file_size for member in archive.infolist()))
        cell_count = 0
        for member in archive.infolist():
            if member.filename == "content.xml":
                sheet_sizes = _read_ods_sheet_sizes(archive.read(member))
            elif re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
                sheet_sizes = [_read_xlsx_sheet_size(archive.read(member))]
            else:
                continue
            for row_count, column_count in sheet_sizes:
                cell_count += row_count * column_count
                table.check_table_size(row_count, cell_count)


def _read_xlsx_sheet_size(xml: bytes) -> tuple[int, int]:
    """Return the numbers of the last row and column that hold a value."""
    row_count, column_names = 0, {b"A"}
    for match in CELL_ADDRESS.finditer(xml):
        column_names.add(match[1])
        row_count = max(row_count, int(match[2]))
    return row_count, max(map(_get_column_number, column_names))


def _read_ods_sheet_sizes(xml: bytes) -> list[tuple[int, int]]:
    """As `_read_xlsx_sheet_size`, for each sheet. One tag may repeat a row or a cell."""
    sheet_sizes = [(0, 0)]
    row_number = column_number = 0
    for tag in ODS_TAG.finditer(xml):
        repeats = ODS_REPEATS.search(tag[2])
        repeat_count = int(repeats[1]) if repeats else 1
        if tag[1] == b"table":
            sheet_sizes.append((0, 0))
            row_number = 0
        elif tag[1] == b"table-row":
            row_number, column_number = row_number + repeat_count, 0
        else:
            column_number += repeat_count
            if b"office:value-type" in tag[2]:
                sheet_sizes[-1] = row_number, max(column_number, sheet_sizes[-1][1])
    return sheet_sizes


def _get_column_number(name: bytes) -> int:
    """Return 1 for the `name` A, and 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(name)))


def _read_sheet(sheet: CalamineSheet, decimal_mark: str | None) -> RawTable:
    sample = {
        row_number: list(map(_format_cell, cells))
        for row_number, cells in islice(_iterate_rows(sheet), SAMPLE_ROW_COUNT)
    }

    def get_rows_above(end_row_number: int, width: int) -> list[CellRow]:
        rows = [row for row_number, row in sample.items() if row_number < end_row_number]
        return [[row[0].lstrip("%# "), *row[1:]] for row in rows[-MAX_HEADER_ROWS:]]

    layout = detect_layout(sample, get_rows_above)
    parser = NumberParser(decimal_mark)
    for row_number, cells in _iterate_rows(sheet):
        if row_number >= layout.first_line_number:
            layout.parse_row(cells, row_number, parser)
    return layout.build_table(parser, sheet.name)


def _iterate_rows(sheet: CalamineSheet) -> Iterator[tuple[int, SheetCells]]:
    """Yield the one-based number and the cells of each row that is not empty."""
    if sheet.start is None:
        return
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for row_number, row in enumerate(rows, 1):
        cells = [cell if type(cell) is float else _convert_cell(cell) for cell in row]
        if any(cell != "" for cell in cells):
            yield row_number, cells


def _convert_cell(cell: Any) -> str | float:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, datetime.timedelta) and cell.days >= 0:
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return float(cell) if type(cell) is int else str(cell).strip()


def _format_cell(cell: str | float) -> str:
    """Format a numeric `cell` without a decimal mark, so that it parses equally under both marks."""
    if isinstance(cell, str):
        return cell
    if cell.is_integer():
        return str(int(cell))
    mantissa, exponent = f"{cell:.16e}".split("e")
    return f"{mantissa.replace('.', '')}e{int(exponent) - 16}"
