"""One column of a sample sheet, whose cells are often text."""

import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np

from ._datasets import Dataset, Names
from ._source import Refusal, listed
from ._table_layout import NAMES_HEADING, as_headings, find_delimiter, lacks_corner
from ._table_numbers import BETWEEN, ambiguity, decimal_mark, within
from ._text import GROUPED, NUMBER, Row, floats, is_text, read_lines, split_rows, unescaped

_TOP = 100  # lines among which the header is sought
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
    _, *cells = table[header.index(column)]
    names = _names([each for each in table if any(each[1:])], column, set(samples))
    if (
        text
        or any(is_text(cell) and not GROUPED.fullmatch(cell) for cell in cells)
        or _clash(cells)
    ):
        labels = ["" if cell in _NO_LABEL else unescaped(cell) for cell in cells]
        return Dataset(values=np.array(labels), sample_names=names)

    mark, ambiguous = decimal_mark(BETWEEN.join(cells), delimiter)
    for row, cell in zip(rows, cells, strict=True):
        if is_text(cell) or ("." if mark == "," else ",") in cell:
            raise Refusal(
                f"line {row.line}: {cell!r} is not a number; save the table with one decimal mark, "
                "and without thousands separators"
            )
    if ambiguous and decimal != mark:
        others = (c for row in rows for c in row.cells if str(mark) in c and NUMBER.fullmatch(c))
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


def _names(table: list[Names], column: str, samples: set[str]) -> Names | None:
    """Return the column that holds most of the samples' names, or else the first of names."""
    found = []
    for heading, *cells in table:
        names, text = tuple(map(unescaped, cells)), any(map(is_text, cells))
        marked = not heading or bool(NAMES_HEADING.fullmatch(heading))
        distinct = (marked or text) and 2 * len(set(names)) > len(names) and heading != column
        shared = len(samples.intersection(names)) if marked or text or heading != column else 0
        if distinct or 2 * shared > len(samples):
            found.append(((shared, distinct), names))
    return max(found, key=lambda each: each[0])[1] if found else None
