"""One column of what is known about the samples: labels, or numbers."""

import importlib
import os
from collections.abc import Collection
from pathlib import Path

from . import _table_column
from ._datasets import Dataset
from ._formats import format_of
from ._reading import explained
from ._source import Refusal


def read_column(
    path: str | os.PathLike[str],
    column: str,
    *,
    samples: Collection[str] = (),
    decimal: str | None = None,
    text: bool = False,
) -> Dataset:
    """Read one column of a table with a header, or of an AnnData file's `obs`.

    Args:
        path: a table with one sample a row, whose other columns can hold anything; or a `.h5ad`
            file or a Zarr folder.
        column: its heading.
        samples: the data's names. A table's rows are named by the column that holds most of them.
        decimal: a table's decimal mark, if its numbers are all like `1,250`.
        text: keep a table's cells as text, even if they are numbers.

    Returns:
        `values` of shape `(n,)`, and `sample_names` where the file has any. The values are
        float64 if all are numbers, with NaN for a missing one. Otherwise they are text, with `""`
        for an empty cell or `NA`. So are AnnData's categories, and labels like `1.1` and `1.10`.

    Raises:
        ValueError: there is no such column, or the file is damaged or of another format.
        FileNotFoundError: the file is missing.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = Path(folder, "cells.csv")
        ...     _ = path.write_text("cell,type,age\\na,T,31\\nb,NK,NA\\n")
        ...     types, ages = read_column(path, "type"), read_column(path, "age")
        >>> types.sample_names, types.values.tolist(), ages.values.tolist()
        (('a', 'b'), ['T', 'NK'], [31.0, nan])
    """
    with explained(Path(path)):
        if (kind := format_of(Path(path))) == "_table":
            return _table_column.read_column(Path(path), column, samples, decimal, text)
        if kind != "_anndata":
            raise Refusal("it has no named columns; give a table, a .h5ad file or AnnData's Zarr")
        return importlib.import_module("jcomp.io._anndata").read_column(Path(path), column)
