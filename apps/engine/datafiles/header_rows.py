"""Each column's heading, from the rows above the numbers: names, a row of units, or a matrix's axis."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from apps.engine.datafiles.headings import (
    format_label,
    get_base_dimension,
    is_coordinate_heading,
    parse_heading,
    strip_brackets,
)
from apps.engine.datafiles.number_parser import is_number
from apps.engine.datafiles.table import FileFormatError
from apps.engine.formulas.unit_conversion import DIMENSIONLESS_UNITS, TEMPERATURE, is_common_unit

MAX_HEADER_ROWS = 20
HEADER_AXIS = "header_row"
"""The name of a matrix's second axis where the file gives it none."""
CellRow = list[str]


@dataclass(frozen=True)
class MatrixHeader:
    """A header such as `x\\t, 0, 0.5, 1`, whose numbers are a coordinate."""

    leading_headings: list[str]
    axis_heading: str
    axis_cells: list[str]
    quantity_heading: str = "u"

    def build_headings(self, axis_values: list[float]) -> list[str]:
        axis = parse_heading(self.axis_heading)
        name = re.sub(r"\W+", "_", axis.name)
        return self.leading_headings + [
            f"{self.quantity_heading} @ {name}={value!r} {axis.unit}".strip() for value in axis_values
        ]


def select_cells(row: CellRow, indices: Iterable[int]) -> CellRow:
    """An index past the end of `row` gives an empty cell."""
    return [row[index] if index < len(row) else "" for index in indices]


def has_coordinate(row: CellRow) -> bool:
    return any(cell in ("T", "TIMESTAMP", "Timestamp") or is_coordinate_heading(cell) for cell in row)


def is_unit_row(row: CellRow) -> bool:
    """Whether most of the cells that are not empty are units, as in `,,°C` or `[mm],[s],[-]`."""
    cells = [cell for cell in row if cell and not is_number(cell)]
    unit_count = sum(map(_is_unit, cells))
    return unit_count > 0 and 2 * unit_count >= len(cells) and not has_coordinate(row)


def find_headings(
    rows: list[CellRow], width: int, numeric_indices: list[int], delimiter_hint: str
) -> list[str]:
    """Return `width` headings. Those of a table with no header are `column 1`, `column 2` and so on."""
    padded_rows = [select_cells(row, range(width)) for row in rows if not any(row[width:])]
    candidates = [index for index, row in enumerate(padded_rows) if _is_complete_row(row, numeric_indices)]
    if not candidates:
        if rows and has_coordinate(rows[-1]):
            raise FileFormatError(
                f"The header names {sum(map(bool, rows[-1]))} columns, but the rows have {width} values."
                + delimiter_hint
            )
        return [f"column {index + 1}" for index in range(width)]
    name_indices = [index for index in candidates if not _is_annotation_row(padded_rows[index])]
    coordinate_indices = [index for index in name_indices if has_coordinate(padded_rows[index])]
    header_index = (coordinate_indices or name_indices or candidates[:1])[-1]

    headings = list(padded_rows[header_index])
    if corner := _split_corner_cell(headings[0]):
        headings[0] = corner[0]
    rows_below = padded_rows[header_index + 1 :]
    annotations = list(filter(_is_annotation_row, rows_below))
    if not annotations and header_index and is_unit_row(padded_rows[header_index - 1]):
        annotations = [padded_rows[header_index - 1]]
    if not annotations and header_index + 1 in candidates:
        annotations = rows_below[:1]  # Uncommon units. Conversion rejects any that is invalid.
    for row in annotations:
        headings = [_annotate_heading(heading, cell) for heading, cell in zip(headings, row, strict=True)]
    return headings


def find_matrix_header(rows: list[CellRow], width: int, numeric_indices: list[int]) -> MatrixHeader | None:
    """Return None unless the last row is text or blanks, then numbers, and no other row names the columns."""
    if not rows or not numeric_indices:
        return None
    if len(rows) > 1 and is_unit_row(rows[-1]):
        header = find_matrix_header(rows[:-1], width, numeric_indices)
        return _apply_unit_row(header, select_cells(rows[-1], numeric_indices)) if header else None
    cells = select_cells(rows[-1], numeric_indices)
    leading_count = next((index for index, cell in enumerate(cells) if is_number(cell)), 0)
    leading, axis_cells = cells[:leading_count], cells[leading_count:]
    if not 1 <= leading_count <= 3 or len(axis_cells) < 2 or not all(map(is_number, axis_cells)):
        return None
    if len(set(axis_cells)) < len(axis_cells) or is_unit_row(leading):
        return None

    row_above = select_cells(rows[-2] if len(rows) > 1 else [], range(width))
    first_above = row_above[numeric_indices[0]]
    if corner := _split_corner_cell(leading[-1]):
        return MatrixHeader([*leading[:-1], corner[0]], corner[1], axis_cells)
    if any(len(other) <= width and _is_complete_row(other, numeric_indices) for other in rows[:-1]):
        # Sensors' names above their positions: `Time, TC1, TC2` and then `x (mm), 0, 5`.
        if leading_count == 1 and has_coordinate(leading) and has_coordinate([first_above]):
            units = {parse_heading(row_above[index]).unit for index in numeric_indices[1:]}
            if len(units) == 1 and first_above != leading[0]:
                quantity_heading = _annotate_heading("u", units.pop())
                return MatrixHeader([first_above], leading[0], axis_cells, quantity_heading)
        return None
    axis_labels = [cell for cell in row_above[numeric_indices[leading_count] :] if cell]
    axis_heading, quantity_heading = HEADER_AXIS, "u"
    if len(axis_labels) == 1 and _is_temperature(axis_labels[0]):
        quantity_heading = axis_labels[0]
    elif len(axis_labels) == 1 and has_coordinate(axis_labels):
        axis_heading = axis_labels[0]
    if _is_temperature(leading[0]):
        quantity_heading, leading[0] = leading[0], ""
    leading = [heading or f"column {index + 1}" for index, heading in enumerate(leading)]
    return MatrixHeader(leading, axis_heading, axis_cells, quantity_heading)


def _apply_unit_row(header: MatrixHeader, units: CellRow) -> MatrixHeader | None:
    quantity_units = set(units[len(header.leading_headings) :])
    if len(quantity_units) > 1:
        return None
    return replace(
        header,
        leading_headings=list(map(_annotate_heading, header.leading_headings, units)),
        quantity_heading=_annotate_heading(header.quantity_heading, quantity_units.pop()),
    )


def _is_complete_row(row: CellRow, numeric_indices: list[int]) -> bool:
    """An index column, which comes first, may have no heading."""
    required_indices = numeric_indices[1:] or numeric_indices
    return bool(required_indices) and all(select_cells(row, required_indices))


def _is_unit(cell: str) -> bool:
    unit = parse_heading(f"u ({strip_brackets(cell)})").unit
    is_bracketed = strip_brackets(cell) != cell
    return is_common_unit(unit) or unit in DIMENSIONLESS_UNITS or (is_bracketed and bool(unit))


def _is_temperature(cell: str) -> bool:
    return get_base_dimension(parse_heading(cell).unit) == TEMPERATURE


def _is_annotation_row(row: CellRow) -> bool:
    """Whether `row` holds units, or sensor positions as in `, 0 mm, 5 mm` below `Time, TC1, TC2`."""
    if is_unit_row(row):
        return True
    headings = [parse_heading(cell) for cell in row[1:] if cell]
    is_positions = bool(headings) and all(heading.parameters and not heading.name for heading in headings)
    return is_positions and (not row[0] or _is_unit(row[0]))


def _annotate_heading(heading: str, cell: str) -> str:
    annotation = strip_brackets(cell)
    if not annotation.strip("-") or re.fullmatch(r"units?:?", annotation, re.IGNORECASE):
        return heading
    parsed = parse_heading(heading)
    is_unit_or_position = _is_unit(cell) or parse_heading(annotation).parameters
    if parsed.unit == annotation or (parsed.unit and not is_unit_or_position):
        return heading
    if parsed.parameters:
        parameters = ", ".join(f"{item.name}={item.value} {item.unit}".strip() for item in parsed.parameters)
        return f"{format_label(parsed.name or 'u', parsed.unit)} ({annotation}) @ {parameters}"
    return f"{heading} ({annotation})"


def _split_corner_cell(cell: str) -> tuple[str, str] | None:
    """Return the row and column headings in a matrix's corner `cell`, such as `x (mm) \\ t (s)`."""
    if cell.count("\\") == 1:
        row_heading, column_heading = map(str.strip, cell.split("\\"))
        return (row_heading, column_heading) if row_heading and column_heading else None
    for slash in re.finditer("/", cell[:100]):
        parts = cell[: slash.start()].strip(), cell[slash.end() :].strip()
        if all(map(is_coordinate_heading, parts)):
            return parts
    return None
