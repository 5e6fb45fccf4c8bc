"""The rows of a table, in blocks. pandas parses them; one that it cannot is read cell by cell."""

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import chain, compress, dropwhile, islice, repeat

import numpy as np
import pandas as pd

from .._base.advice import literal
from ._source import FileAdvice, Refusal
from ._table_layout import Layout, is_comment
from ._text import MISSING, NUMBER, Line, Row, floats, is_text, split_rows

Block = tuple[list[str], np.ndarray]  # some rows' names and numbers

_BLOCK_CELLS = 2**20
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_blocks(source: Iterator[Line], layout: Layout, mark: str | None) -> Iterator[Block]:
    """Yield the blocks. The decimal mark is by default the first to appear."""
    delimiter, first_line, columns, labels, _ = layout
    source, doubtful = dropwhile(lambda line: line[0] < first_line, source), None
    size = _BLOCK_CELLS // len(columns)
    for turn in chain([4], repeat(max(size, min(256, 8 * size), 5))):  # a few rows show the mark
        if not (lines := list(islice(source, turn))):
            break
        known = None if doubtful else mark or ("." if delimiter == "," else None)
        if turn > 4 and (block := _with_pandas([line for line in lines if line[1]], layout, known)):
            yield block
            continue
        names, values = [], []
        for row in split_rows(lines, delimiter, source):
            if not is_comment(row, columns.stop):
                for column, cell in enumerate(cells := _within(row, columns)[labels:], labels):
                    found = NUMBER.fullmatch(cell) and next(filter(cell.count, ".,"), None)
                    if found and (doubtful or not mark):
                        unclear = _THOUSANDS.fullmatch(cell) and (found, delimiter) != (".", ",")
                        mark, doubtful = mark or found, unclear and (doubtful or cell)
                    if found != mark if found else is_text(cell):
                        raise _not_a_number(cell, row.line, column, layout)
                names.append(row.cells[columns.start] if labels else "")
                values.append(floats(cells))
        if names:
            yield names, np.array(values)
    if doubtful:
        cause = f"the {mark!r} in {doubtful!r} could mark decimals or thousands"
        decimals = f"set {{decimal}} to {mark!r} for decimals"
        raise Refusal(FileAdvice(cause, decimals, "save the table without thousands separators"))


def _with_pandas(lines: list[Line], layout: Layout, mark: str | None) -> Block | None:
    """Return the block if each line is a row of numbers, with no decimal mark but this one."""
    delimiter, _, columns, labels, _ = layout
    data = "\n".join([text for _, text in lines]).encode()
    exact = bool(mark and mark.encode() in data and _needs_exact_parser(data, mark))
    if b"\0" in data or (exact and mark == "," and b"." in data):  # pandas would let these pass
        return None
    try:
        frame = pd.read_csv(
            BytesIO(data),
            sep=delimiter,
            header=None,
            converters={columns.start: str.strip} if labels else None,
            decimal=mark or "\a",
            na_values=[*MISSING, *map(str.upper, MISSING), "NaN", "None"],
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
            float_precision="round_trip" if exact else None,
        )
    except ValueError:
        return None
    numbers = frame.iloc[:, columns.start + labels : columns.stop]
    margins = frame.iloc[:, [*range(columns.start), *range(columns.stop, frame.shape[1])]]
    fits = numbers.shape == (len(lines), len(columns) - labels) and margins.isna().all(axis=None)
    if not fits or any(dtype.kind not in "if" for dtype in set(numbers.dtypes)):
        return None
    values = numbers.to_numpy(float)
    unsure = list(compress(lines, np.isnan(values[:, -1])))  # pandas pads a short row with NaN
    if sum(len(row.cells) >= columns.stop for row in split_rows(unsure, delimiter)) < len(unsure):
        return None
    return frame[columns.start].tolist() if labels else [""] * len(lines), values


def _needs_exact_parser(data: bytes, mark: str) -> bool:
    """pandas' quick one can be wrong in the last digits of 15 or more, or past an exponent of 9."""
    if b"0" * 16 in data.translate(bytes.maketrans(f"123456789{mark}".encode(), b"0" * 10)):
        return True
    return any(e in data and re.search(e + rb"[-+][1-9]", data) for e in (b"e", b"E"))


def _within(row: Row, columns: range) -> list[str]:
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
    if re.fullmatch(r"[-+]?\d+([\s.,']\d+)+", cell):
        way_out = "set {decimal}, or save the table without thousands separators"
    elif column == 0:
        way_out = "set {names} to true if this column names the rows"
    elif line == layout.first_line:
        way_out = "delete a column of text ({skip_rows} passes over a title)"
    cause = f"line {line}, column {layout.columns[column] + 1}: {cell[:40]!r} is not a number"
    return Refusal(FileAdvice(literal(cause), "correct it", way_out))
