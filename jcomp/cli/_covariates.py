"""`--covariates`: columns of numbers and of labels, as `glm` takes them."""

from typing import Any

import numpy as np

from .. import glm
from ._commands import Apply, Glm
from ._data import Input
from ._known import Known, read_known

Coding = list[tuple[str, list[str] | None]]  # each column's name, and its labels if it has any


def read_covariates(command: Glm | Apply, data: Input) -> list[Known]:
    """Return the columns, which must have a value for every sample."""
    columns = [read_known(text, "--covariates", command, data.about) for text in command.covariates]
    for column in columns:
        if "" in (labels := column.labels):
            row, names = labels.index(""), data.about.sample_names
            raise ValueError(
                f"{column.path.name}: its column {column.name!r} has no value for sample "
                f"{row + 1 if names is None else repr(names[row])}, and a covariate needs one."
            )
    return columns


def as_table(columns: list[Known]) -> dict[str, np.ndarray] | None:
    """Return them as a new fit takes them."""
    names = [column.name for column in columns]
    return {
        f"{column.path.name}:{name}" if names.count(name) > 1 else name: column.values
        for name, column in zip(names, columns, strict=True)
    } or None


def for_model(columns: list[Known], model: glm.Model, coding: Coding | None) -> Any:
    """Return them as a model takes them. If it was fitted on an array, any `coding` says how."""
    numbers: Coding = [(f"covariate {k + 1}", None) for k in range(len(model.groups))]
    names = [name for name, *_ in model.coding or coding or numbers]
    if len(names) != len(columns):
        raise ValueError(
            f"The model needs --covariates, with a column for each of these: {', '.join(names)}."
            if names
            else "The model was fitted without covariates: leave out --covariates."
        )
    if model.coding is None:
        return as_array(columns, coding or numbers)
    return {name: column.values for name, column in zip(names, columns, strict=True)}


def as_array(columns: list[Known], coding: Coding | None = None) -> np.ndarray | None:
    """Return one array, as checkpoints digest it, and as models of format 2 were fitted on it."""
    if coding is None and len(columns) == 1 and not columns[0].numeric:
        return np.array(columns[0].labels)
    coding = coding or [(column.name, None if column.numeric else []) for column in columns]
    parts = []
    for column, (_, levels) in zip(columns, coding, strict=True):
        if levels is not None:
            parts.append(glm.encode_labels(column.labels, tuple(levels) or None)[0])
        elif column.values.dtype.kind == "f":
            parts.append(column.values[:, None])
        else:
            where = f"{column.path.name}: its column {column.name!r}"
            raise ValueError(f"{where} holds text, but the model was fitted with numbers there.")
    return np.hstack(parts, dtype=float) if parts else None


def effect_names(model: glm.Model) -> list[str]:
    """Return a name for each of a model's effects."""
    if model.coding is None:
        return [f"covariate {k + 1}" for k in range(len(model.groups))]
    return [
        each
        for name, levels, slope in model.coding
        for each in [f"{name} = {level}" for level in levels] + [name] * slope
    ]
