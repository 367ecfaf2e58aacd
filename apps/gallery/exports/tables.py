"""Tables as CSV, with text escaped against formula injection."""

import csv
import io
import re

from apps.gallery.contents.artifacts import ExportTable, TableCellValue

CSV_ENCODING = "utf-8-sig"
"""Without the byte order mark, Excel misreads every character outside ASCII."""
FORMULA_START_PATTERN = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def _escape_spreadsheet_formula(cell: TableCellValue) -> TableCellValue:
    return f"'{cell}" if isinstance(cell, str) and FORMULA_START_PATTERN.match(cell) else cell


def export_csv(table: ExportTable) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_spreadsheet_formula, row) for row in (table.columns, *table.rows))
    return text.getvalue().encode(CSV_ENCODING)
