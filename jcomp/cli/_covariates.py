"""`--covariates`: columns of numbers and of labels, as `glm` takes them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Shaped

from .. import glm
from ._commands import Apply, Glm
from ._data import Input
from ._known import Known, read_known
from ._messages import worded

Coding = list[tuple[str, list[str] | None]]  # each column's name, and its labels if it has any


@dataclass(frozen=True)
class Covariates:
    """The columns, and how each is turned into numbers."""

    columns: list[Known]
    coding: Coding
    values: Any  # None, one column's labels, or numbers

    @classmethod
    def read(cls, command: Glm | Apply, data: Input, coding: Coding | None = None) -> Self:
        """Read the columns for a fit or, given its coding, for new samples."""
        columns = [read_known(text, "--covariates", command, data) for text in command.covariates]
        if coding is None:
            coding = [(column.name, None if column.numeric else []) for column in columns]
        if len(coding) != len(columns):
            names = ", ".join(name for name, _ in coding)
            raise ValueError(
                f"The model needs --covariates, with a column for each of these: {names}."
                if coding
                else "The model was fitted without covariates: leave out --covariates."
            )
        parts, found = [], Coding()
        for column, (name, levels) in zip(columns, coding, strict=True):
            numbers, levels = _encoded(column, levels, command, data)
            parts.append(numbers)
            found.append((name, levels))
        if len(columns) == 1 and found[0][1]:  # the fit makes more of labels than of their numbers
            return cls(columns, found, np.array(columns[0].labels))
        return cls(columns, found, np.hstack(parts, dtype=float) if parts else None)

    @property
    def names(self) -> list[str]:
        """Those of the model's effects."""
        return [
            name if level is None else f"{name} = {level}"
            for name, levels in self.coding
            for level in levels or [None]  # type: ignore[list-item]
        ]


def _encoded(
    column: Known, levels: list[str] | None, command: Glm | Apply, data: Input
) -> tuple[Shaped[np.ndarray, "n c"], list[str] | None]:
    """Return a column as numbers, and its levels. An empty list of levels is yet to be found."""
    where, labels = f"{column.path.name}: its column {column.name!r}", column.labels
    if "" in labels:
        row, names = labels.index(""), data.about.sample_names
        sample = row + 1 if names is None else repr(names[row])
        raise ValueError(f"{where} has no value for sample {sample}, and a covariate needs one.")
    if levels is None and column.values.dtype.kind != "f":
        raise ValueError(f"{where} holds text, but the model was fitted with numbers there.")
    if levels is None:
        return column.values[:, None], None
    try:
        indicators, found = glm.encode_labels(labels, tuple(levels) or None)
    except ValueError as error:
        raise ValueError(f"{where} cannot be used. {worded(error.args[0], command)}") from error
    return indicators, list(found)
