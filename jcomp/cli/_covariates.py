"""`--covariates`: columns of numbers and of labels, as `glm` takes them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import glm
from ._commands import Apply, Glm
from ._data import Input
from ._known import Known, read_known
from ._result import plural

_INTEGER = re.compile(r"0|-?[1-9]\d*")


def read_covariates(command: Glm | Apply, data: Input, coding: Any = None) -> list[Known]:
    """Return the columns, which must have a value for every sample.

    Where a model's `coding` has labels such as `1.10` or `01`, the cells are taken as written.
    """
    written = [not all(map(_INTEGER.fullmatch, levels)) for _, levels, _ in coding or ()]
    columns = [
        read_known(text, "--covariates", command, data.about, labels=any(written[k : k + 1]))
        for k, text in enumerate(command.covariates)
    ]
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


def with_coding(model: glm.Model, saved: list | None = None) -> glm.Model:
    """Name the covariates of a model that was fitted on an array, by any `saved` with its file."""
    columns = saved or [(f"covariate {k + 1}", None) for k in range(len(model.groups))]
    coding = tuple((name, tuple(levels or ()), not levels) for name, levels in columns)
    return model.replace(coding=model.coding or coding or None)


def for_model(columns: list[Known], model: glm.Model) -> dict[str, np.ndarray] | None:
    """Return them as a model takes them."""
    names = [name for name, *_ in model.coding or ()]
    if len(names) != len(columns):
        raise ValueError(
            f"The model needs --covariates, with a column for each of these: {', '.join(names)}."
            if names
            else "The model was fitted without covariates: leave out --covariates."
        )
    return {name: column.values for name, column in zip(names, columns, strict=True)} or None


def as_array(columns: list[Known]) -> np.ndarray | None:
    """Return one array, for a checkpoint's checksum. Those of format 2 were fitted on it."""
    if len(columns) == 1 and not columns[0].numeric:
        return np.array(columns[0].labels)
    parts = [k.values[:, None] if k.numeric else glm.encode_labels(k.labels)[0] for k in columns]
    return np.hstack(parts, dtype=float) if parts else None


def effect_names(model: glm.Model) -> list[str]:
    """Return a name for each of a model's effects."""
    return [
        each
        for name, levels, slope in with_coding(model).coding or ()
        for each in [f"{name} = {level}" for level in levels] + [name] * slope
    ]


def findings_on(model: glm.Model) -> Iterator[str]:
    """Say how each covariate was taken."""
    for name, levels, slope in model.coding or ():
        kind = "a number" if slope else plural(len(levels), "label")
        each = f", with an effect for each of its {len(levels)} values" if slope and levels else ""
        yield f"Covariate: {name}, as {kind}{each}."
