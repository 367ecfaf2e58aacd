"""Tables as LaTeX that fits the text width of the `article` class, with no package but booktabs.

Text wraps in parboxes. A table that is still too wide is split by columns, and each part repeats the
columns that identify a row. Widths are upper estimates for Computer Modern, in em.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from apps.gallery.contents.artifacts import ExportTable, TableCellValue

PAGE_WIDTH_EM = 38.5
"""`article` sets 38.9 em of footnote-sized text per line at 11 pt, and more at 10 and 12 pt."""
COLUMN_PADDING_EM = 0.4
MAX_TEXT_WIDTHS_EM = (28.0, 20.0, 16.0, 13.0, 10.0)
"""Maximum widths of a text column. The first at which the whole table fits is used."""
SPLIT_TEXT_WIDTH_EM = 13.0
MAX_KEY_WIDTH_EM = PAGE_WIDTH_EM - SPLIT_TEXT_WIDTH_EM - 2 * COLUMN_PADDING_EM
PART_START_HEADING = "verdict"
"""In a split table this column starts a part, so that the figures that decide it stay beside it."""
MAX_TABULAR_LINES = 40
MAX_CELL_CHARACTERS = 500
"""A row cannot break across pages, so a longer cell is truncated with a notice."""
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f]")
PLAIN_TEXT_PATTERN = re.compile(r"[A-Za-z0-9 .,:;()+=/-]*")
CHARACTER_WIDTHS_EM = {
    **dict.fromkeys("bdhknpquvxy", 0.56),
    **dict.fromkeys("ago0123456789/*", 0.51),
    **dict.fromkeys("cez", 0.45),
    **dict.fromkeys("ABCDEFGHIJKLNOPQRSTUVXYZ+=w", 0.8),
    **dict.fromkeys(" fijl.,:;!'[]-", 0.35),
    **dict.fromkeys("rst()", 0.41),
}
DEFAULT_CHARACTER_WIDTH_EM = 1.05


@dataclass(frozen=True)
class LatexMathCell:
    latex: str
    width: float


@dataclass(frozen=True)
class LatexColumn:
    heading: str
    cells: list[str | LatexMathCell]
    max_text_width: float = MAX_TEXT_WIDTHS_EM[0]

    @property
    def is_text(self) -> bool:
        return any(isinstance(cell, str) for cell in self.cells)

    @cached_property
    def width(self) -> float:
        """The maximum over the cells, the heading's words and half of the whole heading."""
        texts = [*self.heading.split(), *(cell for cell in self.cells if isinstance(cell, str))]
        text_width = max([_estimate_width(self.heading) / 2, *map(_estimate_width, texts)])
        formula_widths = (cell.width for cell in self.cells if isinstance(cell, LatexMathCell))
        return max([min(text_width, self.max_text_width), *formula_widths, 1.0])

    def count_lines(self, cell: str | LatexMathCell) -> int:
        if isinstance(cell, LatexMathCell) or _estimate_width(cell) <= self.width:
            return 1
        return math.ceil(1.3 * _estimate_width(cell) / self.width)  # Ragged lines are not full.

    def format_cell(self, cell: str | LatexMathCell, baseline: str = "t") -> str:
        if isinstance(cell, LatexMathCell):
            return cell.latex
        if self.count_lines(cell) == 1:
            return _escape_text(cell)
        # TeX hyphenates neither a paragraph's first word nor an identifier, so allow a break anywhere.
        words = (
            r"\allowbreak{}".join(map(_escape_text, word))
            if _estimate_width(word) > self.width
            else _escape_text(word)
            for word in cell.split()
        )
        alignment = r"\raggedright" if self.is_text else r"\raggedleft"
        return rf"\parbox[{baseline}]{{{self.width:.2f}em}}{{{alignment}\strut {' '.join(words)}\strut}}"


def export_latex(table: ExportTable) -> bytes:
    """One `tabular` per part; a `longtable` for a part that is taller than a page."""
    parts = _split_columns(_build_columns(table))
    packages = "booktabs,longtable" if any(map(_exceeds_page_height, parts)) else "booktabs"
    tabulars = ("\n".join(_format_tabular(columns)) for columns in parts)
    lines = [
        rf"% \usepackage{{{packages}}}",
        rf"\begingroup\footnotesize\setlength{{\tabcolsep}}{{{COLUMN_PADDING_EM}em}}%",
        "\n\\par\\vspace{\\bigskipamount}\n".join(tabulars) + "%",
        r"\endgroup",
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def _build_columns(table: ExportTable) -> list[LatexColumn]:
    """A column of standard deviations is merged into that of its means."""
    deviation_indices = table.find_deviation_indices()
    columns = []
    for index, heading in enumerate(table.columns):
        if index in deviation_indices.values():
            continue
        deviation_index = deviation_indices.get(index)
        cells = [
            _convert_cell(row[index], None if deviation_index is None else row[deviation_index])
            for row in table.rows
        ]
        columns.append(LatexColumn(_normalize_text(heading), cells))
    return columns


def _split_columns(columns: list[LatexColumn]) -> list[list[LatexColumn]]:
    for text_width in MAX_TEXT_WIDTHS_EM:
        narrowed = [replace(column, max_text_width=text_width) for column in columns]
        if _sum_widths(narrowed) <= PAGE_WIDTH_EM:
            return [narrowed]
    columns = [replace(column, max_text_width=SPLIT_TEXT_WIDTH_EM) for column in columns]
    key_columns = _find_key_columns(columns)
    value_columns = columns[len(key_columns) :]
    if not key_columns:
        key_columns = [
            LatexColumn("row", [_format_number(index + 1) for index in range(len(columns[0].cells))])
        ]
    parts = [key_columns.copy()]
    for column in value_columns:
        starts_part = column.heading == PART_START_HEADING and parts[-1] != key_columns
        if starts_part or _sum_widths([*parts[-1], column]) > PAGE_WIDTH_EM:
            parts.append(key_columns.copy())
        parts[-1].append(column)
    return parts


def _find_key_columns(columns: list[LatexColumn]) -> list[LatexColumn]:
    """Return the shortest prefix of `columns` that is a unique key and fits in `MAX_KEY_WIDTH_EM`."""
    for count in range(1, len(columns)):
        key_columns = columns[:count]
        if _sum_widths(key_columns) > MAX_KEY_WIDTH_EM:
            break
        if len(set(zip(*(column.cells for column in key_columns), strict=True))) == len(columns[0].cells):
            return key_columns
    return []


def _sum_widths(columns: Sequence[LatexColumn]) -> float:
    return sum(column.width + 2 * COLUMN_PADDING_EM for column in columns)


def _exceeds_page_height(columns: list[LatexColumn]) -> bool:
    line_counts = ([column.count_lines(cell) for cell in column.cells] for column in columns)
    return sum(map(max, zip(*line_counts, strict=True))) > MAX_TABULAR_LINES


def _format_tabular(columns: list[LatexColumn]) -> Iterator[str]:
    is_long = _exceeds_page_height(columns)
    alignments = "".join("l" if column.is_text else "r" for column in columns)
    opening = r"\begin{longtable}" if is_long else r"\noindent\begin{tabular}"
    yield f"{opening}{{{alignments}}}"
    yield r"\toprule"
    yield " & ".join(column.format_cell(column.heading, baseline="b") for column in columns) + r" \\"
    yield r"\midrule\endhead" if is_long else r"\midrule"
    for row in zip(*(map(column.format_cell, column.cells) for column in columns), strict=True):
        yield " & ".join(row) + r" \\"
    yield r"\bottomrule"
    yield r"\end{longtable}" if is_long else r"\end{tabular}"


def _convert_cell(cell: TableCellValue, deviation: TableCellValue) -> str | LatexMathCell:
    if isinstance(cell, str):
        return _normalize_text(cell)
    if cell is None or not math.isfinite(cell):
        return LatexMathCell("--", 0.6)
    mean = _format_number(cell)
    if not isinstance(deviation, int | float) or not math.isfinite(deviation):
        return mean
    deviation_cell = _format_number(deviation, digits=2)
    return LatexMathCell(
        rf"{mean.latex[:-1]}\pm{deviation_cell.latex[1:]}", mean.width + 1.3 + deviation_cell.width
    )


def _format_number(value: float, digits: int = 4) -> LatexMathCell:
    text = str(value) if isinstance(value, int) else f"{value:.{digits}g}"
    mantissa, _, exponent = text.partition("e")
    width = sum({"-": 0.8, ".": 0.3}.get(character, 0.52) for character in mantissa)
    if not exponent:
        return LatexMathCell(f"${mantissa}$", width)
    exponent = str(int(exponent))
    return LatexMathCell(rf"${mantissa}\times10^{{{exponent}}}$", width + 2.4 + 0.55 * len(exponent))


def _normalize_text(text: str) -> str:
    text = " ".join(CONTROL_CHARACTER_PATTERN.sub(" ", text).split())
    if len(text) > MAX_CELL_CHARACTERS:
        return f"{text[:MAX_CELL_CHARACTERS]}... (truncated; see the CSV)"
    return text


@lru_cache(maxsize=256)
def _estimate_width(text: str) -> float:
    return sum(CHARACTER_WIDTHS_EM.get(character, DEFAULT_CHARACTER_WIDTH_EM) for character in text)


@lru_cache(maxsize=256)
def _escape_text(text: str) -> str:
    text = text.replace("|", "∣")
    if not PLAIN_TEXT_PATTERN.fullmatch(text):
        from pylatexenc.latexencode import unicode_to_latex

        text = unicode_to_latex(text, replacement_latex_protection="braces-all", unknown_char_warning=False)
    # A row that began with [ or * would be read as an argument of the line break before it.
    return re.sub(r"^(?=[\[*])|(?<=-)(?=-)|(?<=[!?])(?=`)", "{}", text)
