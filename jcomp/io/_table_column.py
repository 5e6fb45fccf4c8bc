"""One column of a sample sheet, whose cells are often text."""

import re
import unicodedata
from collections.abc import Collection
from itertools import compress, islice
from pathlib import Path
from statistics import mode

import numpy as np

from ._datasets import Dataset, Names
from ._source import Refusal, listed
from ._table_layout import NAMES_HEADING, as_headings, find_delimiter, lacks_corner
from ._table_numbers import BETWEEN, ambiguity, decimal_mark, within
from ._text import GROUPED, NUMBER, Row, floats, is_text, read_lines, split_rows, unescaped

_TOP = 100  # lines among which the header is sought
_SPOILED = re.compile(rf"{GROUPED.pattern}|#(DIV/0|VALUE|REF|NUM)!")  # numbers, and not labels
_NO_LABEL = {"NA", "#N/A", "<NA>", "NaN"}  # but "None" may be a treatment, and "nan" is a gene


def read_column(
    path: Path, column: str, samples: Collection[str], decimal: str | None, text: bool
) -> Dataset:
    """Return the cells below a heading, and the names of their rows."""
    delimiter, top = _find_header(path, column)
    least = sum(map(bool, top.cells))  # a comment is shorter, even where a spreadsheet padded it
    rows = [
        row
        for row in split_rows(read_lines(path, top.line), delimiter)
        if row.cells != top.cells and (row.text[:1] != "#" or sum(map(bool, row.cells)) >= least)
    ]
    if not rows:
        raise Refusal("it has a header and no rows below it; export it again")
    header = [""] * lacks_corner(top, *rows) + as_headings(top.cells)
    if header.count(column) > 1:
        raise Refusal(f"it has more than one column named {column!r}; rename the others")
    span = range(min(len(header), max(len(row.cells) for row in rows)))
    table = list(zip(header, *(within(row, span) for row in rows), strict=False))
    if header.index(column) not in span:
        raise Refusal(f"its rows end before the column {column!r}; complete them")
    names = _names([each for each in table if any(each[1:])], column, set(samples))
    if names and any(kept := list(map(set(samples).__contains__, names))):  # not units or totals
        names, rows = tuple(compress(names, kept)), list(compress(rows, kept))
    cells = [row.cells[header.index(column)] for row in rows]
    if text or _clash(cells) or any(is_text(c) and not _SPOILED.fullmatch(c) for c in cells):
        labels = ["" if cell in _NO_LABEL else _normalized(unescaped(cell)) for cell in cells]
        return Dataset(values=np.array(labels), sample_names=names)

    mark, ambiguous = decimal_mark(BETWEEN.join(cells), delimiter)
    for row, cell in zip(rows, cells, strict=True):
        if is_text(cell) or ("." if mark == "," else ",") in cell:
            raise Refusal(
                f"line {row.line}: {cell!r} is not a number; correct it, or save the table with "
                "one decimal mark and no thousands separators"
            )
    if ambiguous and decimal != mark:
        others = (c for each in table for c in each[1:] if str(mark) in c and NUMBER.fullmatch(c))
        if decimal_mark(BETWEEN.join(others), delimiter)[1]:
            raise ambiguity(ambiguous, mark)
    return Dataset(values=floats(cells), sample_names=names)


def _find_header(path: Path, column: str) -> tuple[str, Row]:
    """Return the delimiter, and the first row with this heading that is no title or comment."""
    lines = list(islice(read_lines(path), _TOP))
    delimiter = find_delimiter(lines, column)
    rows = [row for row in split_rows(lines, delimiter) if row.text[:4] != "sep="]
    width = mode(sum(map(bool, row.cells)) for row in reversed(rows)) if rows else 0
    rows.sort(key=lambda row: (sum(map(bool, row.cells)) < width - 1, row.text[:2] == "# "))
    for row in rows:
        if column in as_headings(row.cells):
            return delimiter, row
    headings = listed(rows[0].cells if rows else [], 20)
    raise Refusal(f"it has no column named {column!r}; its first row is {headings}")


def _clash(cells: list[str]) -> bool:
    """Tell whether labels such as `1.1` and `1.10` would be one number. `2` and `2.0` are one."""
    spellings = {re.sub(r"[.,]0+$", "", cell) for cell in cells if NUMBER.fullmatch(cell)}
    return len(np.unique(floats(spellings))) < len(spellings)


def _normalized(name: str) -> str:
    """Spell accents and spaces in one way."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip()


def _names(table: list[Names], column: str, samples: set[str]) -> Names | None:
    """Return the column that holds most of the samples' names, or else the first of names."""
    found, spelled = [], {_normalized(name): name for name in samples}
    for heading, *cells in table:
        own, text = map(unescaped, cells), any(map(is_text, cells))
        names = tuple(n if n in samples else spelled.get(_normalized(n), n) for n in own)
        marked = not heading or bool(NAMES_HEADING.fullmatch(heading))
        distinct = (marked or text) and 2 * len(set(names)) > len(names) and heading != column
        shared = len(samples.intersection(names)) if marked or text or heading != column else 0
        if distinct or 2 * shared > len(samples):
            found.append(((shared, distinct), names))
    return max(found, key=lambda each: each[0])[1] if found else None
