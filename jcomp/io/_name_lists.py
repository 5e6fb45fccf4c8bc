"""The lists of cells and of features that go with a Matrix Market file."""

import re
from pathlib import Path
from typing import NamedTuple

from ._datasets import Names
from ._formats import files_in
from ._source import Refusal
from ._text import read_lines, split_rows

CELLS = ("barcodes", "cell_metadata", "cells")
FEATURES = ("features", "genes", "all_genes", "peaks")
_ENDINGS = tuple(f".{kind}{end}" for kind in ("tsv", "txt", "csv", "bed") for end in ("", ".gz"))


class NameList(NamedTuple):
    """Identifiers, names for people, and types where the list has them."""

    names: Names
    labels: Names
    types: Names | None = None


def find_list(matrix: Path, keywords: tuple[str, ...]) -> Path | None:
    """Return the list whose name is a keyword, and otherwise only words of the matrix's name.

    The one that shares most words wins: `GSM1_genes.tsv` before `genes.tsv`, for `GSM1.mtx`.
    """
    own, found = set(_words(matrix)), []
    for file in files_in(matrix.parent, _ENDINGS):
        kind = next(i for i, end in enumerate(_ENDINGS) if file.name.lower().endswith(end))
        for rank, keyword in enumerate(keywords):
            before, present, after = f"_{'_'.join(_words(file))}_".rpartition(f"_{keyword}_")
            if present and (others := set(f"{before}_{after}".split("_")) - {""}) <= own:
                found.append((-len(others), rank, kind, file))
    return min(found)[-1] if found else None


def _words(file: Path) -> list[str]:
    return re.split(r"[\W_]+", file.name.lower().removesuffix(".gz"))[:-1]


def read_list(path: Path, sizes: tuple[int, int]) -> NameList:
    """Read a list for a matrix of this shape. Only one with commas may have a header."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    found = split_rows(read_lines(path), "," if kind == ".csv" else "\t")
    rows = [row.cells for row in found if kind != ".bed" or not row.text.startswith("#")]
    if len({len(row) for row in rows}) != 1:
        raise Refusal(f"{path.name} is empty or has rows of unequal length; copy it again")
    if kind == ".csv" and len(rows) - 1 in sizes and not re.search(r"\d|^[ACGT]+$", rows[0][0]):
        del rows[0]
    if kind == ".bed":
        rows = [["{}:{}-{}".format(*row)] for row in rows]
    names, *rest = (column for column in zip(*rows, strict=True) if any(column))
    if any("," in name or ";" in name for name in names):
        raise Refusal(f"{path.name} is not separated by tabs; save it with tabs")
    return NameList(
        names, rest[0] if rest else names, rest[1] if rest[1:] and kind != ".csv" else None
    )
