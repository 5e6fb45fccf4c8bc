"""The rows of a table, in blocks. NumPy parses their numbers, and rounds them as Python does."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice

import numpy as np
from jaxtyping import Float

from .._base.advice import literal
from ._source import FileAdvice, Refusal
from ._table_layout import Layout, is_comment
from ._text import GROUPED, MISSING, NUMBER, Line, Row, split_rows, unescaped

_BLOCK_CELLS = 2**18
BETWEEN = "\r"  # goes between cells, since `read_lines` leaves none in them
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MARKED = re.compile(r"(?<![^\r])[^\r.,]*+([.,])[^\r]*")  # a cell with a decimal mark
_MISSING_CELL = re.compile(rf";(?!\d)\s*(?:{'|'.join(MISSING)})\s*(?=;|$)", re.IGNORECASE)
_PLAIN_NAME = re.compile(r'[^"]*|"[^"]*"')
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def read_blocks(
    source: Iterator[Line], layout: Layout, mark: str | None
) -> Iterator[tuple[list[str], Float[np.ndarray, "rows p"]]]:
    """Yield some rows' names and numbers. The decimal mark is by default the first to appear."""
    rows, ambiguous = _rows(dropwhile(lambda line: line[0] < layout.first_line, source), layout), ""
    while block := list(islice(rows, max(1, _BLOCK_CELLS // len(layout.columns)))):
        text = BETWEEN.join([cells for _, _, cells in block])
        if ambiguous or not mark:
            mark, ambiguous = decimal_mark(text, layout.delimiter, mark, ambiguous)
        if (values := _parse(text, mark)) is None:
            line, _, cells = next(row for row in block if _parse(row[2], mark) is None)
            numbered = enumerate(cells.split(BETWEEN), layout.labels - layout.names_last)
            column, cell = next(each for each in numbered if _parse(each[1], mark) is None)
            raise _not_a_number(cell.strip(), line, column, layout)
        yield [unescaped(name) for _, name, _ in block], values.reshape(len(block), -1)
    if ambiguous:
        raise ambiguity(ambiguous, mark)


def decimal_mark(
    cells: str, delimiter: str, mark: str | None = None, ambiguous: str = ""
) -> tuple[str | None, str]:
    """Return the first decimal mark, and a cell like `1,250` unless some other cell settles it."""
    for found in _MARKED.finditer(cells) if "." in cells or "," in cells else ():
        mark, cell = mark or found[1], found[0].strip()
        if not _THOUSANDS.fullmatch(cell) or (mark, delimiter) == (".", ","):
            return mark, ""
        ambiguous = ambiguous or cell
    return mark, ambiguous


def ambiguity(cell: str, mark: str | None) -> Refusal:
    """Return the error for a cell like `1,250`."""
    cause = f"the {mark!r} in {cell!r} could mark decimals or thousands"
    decimals = f"set {{decimal}} to {mark!r} for decimals"
    return Refusal(FileAdvice(cause, decimals, "save the table without thousands separators"))


def _rows(source: Iterator[Line], layout: Layout) -> Iterator[tuple[int, str, str]]:
    """Yield each row's line, name and other cells. A plain row is not taken apart, for speed."""
    delimiter, columns, labels = layout.delimiter, layout.columns, layout.labels
    for line, text in source:
        name, _, cells = text.partition(delimiter) if labels else ("", "", text)
        if layout.names_last:
            cells, _, name = text.rpartition(delimiter)
        plain = labels <= 1 and text.count(delimiter) + 1 == columns.stop == len(columns)
        plain = plain and "#" not in text and '"' not in cells and bool(_PLAIN_NAME.fullmatch(name))
        padded = delimiter == " " and "  " in f" {text} "
        if plain and not padded and text.replace(delimiter, " ").strip('" \t\xa0'):
            yield line, name.strip('"').strip(), cells.replace(delimiter, BETWEEN)
            continue
        for row in split_rows([(line, text)], delimiter, source):
            if not is_comment(row, columns.stop):
                own = within(row, columns)
                own = [own[-1], *own[:-1]] if layout.names_last else own
                yield line, own[0] if labels else "", BETWEEN.join(own[labels:])


def _parse(cells: str, mark: str | None) -> Float[np.ndarray, " cells"] | None:
    """Return the numbers, or None if a cell is neither missing nor a number with this mark."""
    if ";" in cells or ("." if mark == "," else ",") in cells:
        return None
    text = cells.replace(",", ".").replace(BETWEEN, ";") or "nan"
    digits = text.encode().translate(_ZEROS)
    whole = not digits.translate(None, b"0;") and b"0" * 16 not in digits  # twice as fast
    with suppress(ValueError):
        return _split(text, np.int64 if whole else np.float64)
    with suppress(ValueError):
        return _split(_MISSING_CELL.sub(";nan", f";{text}")[1:], np.float64)
    return None


def _split(text: str, dtype: type) -> Float[np.ndarray, " cells"]:
    return np.loadtxt([text], dtype, None, ";", ndmin=1).astype(float, copy=False)


def within(row: Row, columns: range) -> list[str]:
    """Return the cells between the table's margins."""
    if len(row.cells) < columns.stop:
        cause = f"line {row.line} has {len(row.cells)} cells where the table has {columns.stop}"
        mend = "if the file is not truncated, complete or delete that line"
        raise Refusal(FileAdvice(cause, mend, "set {skip_rows} to pass a title"))
    if any(row.cells[: columns.start]) or any(row.cells[columns.stop :]):
        cause = f"line {row.line} has a value in a column that is empty above"
        raise Refusal(f"{cause}; delete the extra cells, or give the column a heading")
    return row.cells[columns.start : columns.stop]


def _not_a_number(cell: str, line: int, column: int, layout: Layout) -> Refusal:
    way_out = "write NA for a missing value"
    if GROUPED.fullmatch(cell) or NUMBER.fullmatch(cell):
        way_out = "set {decimal}, or save the table without thousands separators"
    elif column == 0:
        way_out = "set {names} to true if this column names the rows"
    elif line == layout.first_line:
        way_out = "delete a column of text ({skip_rows} passes over a title)"
    cause = f"line {line}, column {layout.columns[column] + 1}: {cell[:40]!r} is not a number"
    return Refusal(FileAdvice(literal(cause), "correct it", way_out))
