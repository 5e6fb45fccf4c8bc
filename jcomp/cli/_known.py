"""`[TABLE:]COLUMN`: a column of a sample sheet, put in the order of the samples."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import Advice, io
from ._commands import Command
from ._messages import warn

_MOST_LABELS = 10  # whole numbers with no more values than this are shown as labels
_LEGEND = 20  # groups in a legend


class Known(NamedTuple):
    """A column."""

    path: Path
    name: str
    values: np.ndarray  # numbers, with NaN where missing; or text, with ""
    absent: int  # samples that the table does not list

    @property
    def numeric(self) -> bool:
        """Whether it holds quantities, and not labels."""
        if self.values.dtype.kind != "f":
            return False
        found = np.unique(self.values[np.isfinite(self.values)])
        return len(found) > _MOST_LABELS or bool((found % 1).any())

    @property
    def labels(self) -> list[str]:
        """The values as text."""
        if self.values.dtype.kind != "f":
            return self.values.tolist()
        return [f"{value:.15g}" if np.isfinite(value) else "" for value in self.values]

    @property
    def colors(self) -> dict[str, Any]:
        """The options of `plot.scores`. Of too many labels, the rarest share one colour."""
        if self.numeric:
            return {"values": self.values}
        counts = Counter(labels := [label or "(missing)" for label in self.labels])
        kept = dict(counts.most_common(_LEGEND if len(counts) <= _LEGEND else _LEGEND - 1))
        return {"groups": np.array([label if label in kept else "(others)" for label in labels])}


def source_of(text: str, command: Command) -> tuple[Path, str]:
    """Split `[TABLE:]COLUMN`, either part of which can hold a colon of its own."""
    for at in (k for k, mark in enumerate(text) if mark == ":" and k > 0):
        if Path(text[:at]).exists():
            return Path(text[:at]), text[at + 1 :]
    return command.file, text


def read_known(
    text: str, flag: str, command: Command, about: io.Dataset | io.Stream, labels: bool = False
) -> Known:
    """Return the column that a flag names. As `labels`, a table's numbers stay as written."""
    path, name = source_of(text, command)
    samples, decimal = [each.strip() for each in about.sample_names or ()], command.reading.decimal
    try:
        column = io.read_column(path, name, samples=samples, decimal=decimal, text=labels)
    except ValueError as error:
        if name != text or isinstance(error.args[0], Advice) and error.args[0].remedies:
            raise
        raise ValueError(
            f"{error}. For a column of another file, give {flag} TABLE:COLUMN, with a TABLE that "
            "exists."
        ) from error
    rows = rows_of(path, column.sample_names, column.shape[0], about)
    blank = np.nan if column.values.dtype.kind == "f" else ""
    values = np.where(rows < 0, blank, np.asarray(column.values)[rows])
    return Known(path, name, values, int(np.sum(rows < 0)))


def read_colors(command: Command, about: io.Dataset | io.Stream) -> Known | None:
    """Return the column of `--color`."""
    if command.color is None:
        return None
    known = read_known(command.color, "--color", command, about)
    if known.absent:
        lack = f"{known.path.name} lacks {known.absent:,} of the samples"
        warn("missing_colors", f"{lack}, so they have no {known.name}.")
    return known


def rows_of(
    path: Path, names: tuple[str, ...] | None, length: int, about: io.Dataset | io.Stream
) -> np.ndarray:
    """Return each sample's row in a table of this length, or -1: by name if both have names."""
    wanted, n = about.sample_names, about.shape[0]
    if names is None or wanted is None or names == wanted:
        if length != n:
            raise ValueError(
                f"{path}: it has {length:,} rows for {n:,} samples. If the data's samples are "
                "columns, add --transpose."
            )
        return np.arange(n)
    names, wanted = (tuple(map(str.strip, each)) for each in (names, wanted))
    counts, by_name = Counter(names), {name: row for row, name in enumerate(names)}
    if by_name.keys().isdisjoint(wanted):
        raise ValueError(
            f"{path}: its rows are named like {names[0]!r}, but the samples like {wanted[0]!r}. "
            "Use the same names, or if the data's samples are columns, add --transpose."
        )
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise ValueError(
            f"{path}: more than one row is named {repeated[0]!r}. Make the names distinct, or list "
            "the samples in the data's order."
        )
    return np.array([by_name.get(name, -1) for name in wanted])
