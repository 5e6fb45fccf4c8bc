"""Text files, gzipped or not, as numbered lines and as rows of cells."""

import csv
import gzip
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bs4 import UnicodeDammit

from ._source import Refusal

Line = tuple[int, str]

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"})
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
GROUPED = re.compile(r"[-+]?\d{1,3}([\s.,'’]\d{3})+([.,]\d+)?")  # with thousands separators
_ESCAPED = re.compile(r"'+\s*[-+=@]")
_BLOCK_BYTES = 2**26  # only the first has a byte-order mark, so this is also the most of UTF-16


class Row(NamedTuple):
    """A row's cells, with the number and the text of the line on which it starts."""

    line: int
    text: str
    cells: list[str]


def is_text(cell: str) -> bool:
    """Say whether a cell is neither a number nor a missing one."""
    return cell.lower() not in MISSING and not NUMBER.fullmatch(cell)


def unescaped(name: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return name[1:] if _ESCAPED.match(name) else name


def floats(cells: Iterable[str]) -> np.ndarray:
    """Return the cells' numbers, with NaN for any other cell."""
    return np.array([float(c.replace(",", ".")) if NUMBER.fullmatch(c) else np.nan for c in cells])


def read_lines(path: Path, skip: int = 0) -> Iterator[Line]:
    """Return the lines after the first `skip`, without their ends, and numbered from 1."""
    return islice(enumerate(chain.from_iterable(_blocks(path)), 1), skip, None)


def _blocks(path: Path) -> Iterator[list[str]]:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            text = UnicodeDammit(block, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
            if "\0" in text and text.count("\0") > 0.4 * len(text):
                raise Refusal(f"{path.name} is not text, or too long as UTF-16; save it as UTF-8")
            text = re.sub("\r\n?", "\n", text) if "\r" in text else text
            yield text.removesuffix("\n").split("\n")


def split_rows(lines: Iterable[Line], delimiter: str, below: Iterable[Line] = ()) -> Iterator[Row]:
    """Yield the rows that are not blank. The last can go on `below`, in a quoted cell."""
    lines = iter(lines)
    for line, text in lines:
        more = (f"\n{text}" for _, text in chain(lines, below))
        parts = chain([text.strip() if delimiter == " " else text], more)
        try:
            cells = next(csv.reader(parts, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:  # a cell is too long
            cells = ["\n"] if '"' in text else text.split(delimiter)
        if '"' in text and any("\n" in c and c.count(delimiter) >= len(cells) - 1 for c in cells):
            raise Refusal(f"line {line} opens a quote that swallows rows; delete or close it")
        if any(cells := list(map(str.strip, cells))):
            yield Row(line, text, cells)
