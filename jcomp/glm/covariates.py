"""Covariates, from labels, numbers or a table of both, to the columns of the design."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from .._base import checks
from .._base.advice import Advice, literal
from .._base.pytree import is_traced, off_host

# For each covariate its name, the labels that have a column each, and whether a slope follows them.
Coding: TypeAlias = tuple[tuple[str, tuple[str, ...], bool], ...]

MOST_VALUES = 128  # of whole numbers that get an effect each: a step costs the square of this
_FORMS = "covariates must be (n,) labels, (n, c) numbers, or a table"
_NAMED = 10  # labels, in a message


def coding_of(covariates: Any) -> Coding | None:
    """Return how a fit turns these into columns; None if they are an array of columns already."""
    if covariates is None or _is_array(covariates):
        return None
    return tuple((name, *_coded(name, values)) for name, values in _table(covariates).items())


def groups_of(coding: Coding | None, columns: Any) -> tuple[int, ...]:
    """Number each column by the covariate whose label it indicates, from 1; a number by 0."""
    if coding is None:
        return () if columns is None else (int(columns.dtype == bool),) * columns.shape[1]
    each = ([k] * len(levels) + [0] * slope for k, (_, levels, slope) in enumerate(coding, 1))
    return tuple(group for groups in each for group in groups)


def encoded(covariates: Any, coding: Coding | None) -> Any:
    """Return the design's columns, or None if there are no covariates."""
    if covariates is None:
        return None
    if coding is None:
        return _numbers(covariates)
    table, names = _table(covariates), [name for name, *_ in coding]
    if len(names) == len(table) == 1:
        table = dict(zip(names, table.values(), strict=True))
    if absent := [name for name in names if name not in table]:
        raise ValueError(
            f"The model needs the covariates {names}, but {absent[0]!r} is not among "
            f"{list(table)}. Add it."
        )
    parts = [_columns(name, table[name], levels, slope) for name, levels, slope in coding]
    if len({len(part) for part in parts}) > 1:
        raise ValueError(
            f"The covariates {names} differ in length: {list(map(len, parts))}. Give one value of "
            "each for every sample."
        )
    return np.hstack(parts, dtype=float)


def too_many_values(covariates: Any, coding: Coding | None) -> bool:
    """Tell whether integers repeat as labels do, but have too many values for an effect each."""
    table = _table(covariates) if coding else {}
    return any(_whole(x) and MOST_VALUES < len(np.unique(x)) <= len(x) / 2 for x in table.values())


def encode_labels(
    values: Any, levels: tuple[str, ...] | None = None
) -> tuple[Bool[np.ndarray, "n levels"], tuple[str, ...]]:
    """Return `(n,)` labels as the indicator columns that `fit` makes of them, and their levels.

    `fit` treats an array of booleans as labels, also under `jit` and across processes. For new
    samples, give the `levels` that the fitted ones had.
    """
    values = np.asarray(values)
    levels = levels or _levels("covariates", values)
    return _indicators("covariates", values, levels, False), levels


def _is_array(covariates: Any) -> bool:
    if isinstance(covariates, Mapping) or hasattr(covariates, "columns"):
        return False
    if is_traced(covariates) or off_host(covariates):
        return is_traced(covariates) or covariates.ndim == 2
    values = np.asarray(covariates)
    return values.ndim != 1 and values.dtype.kind in "biuf"


def _table(covariates: Any) -> dict[str, np.ndarray]:
    """Return each covariate by name. An array's are named by their places."""
    if is_traced(covariates):
        raise ValueError("Traced covariates must be (n, c) numbers, or glm.encode_labels' columns.")
    if isinstance(covariates, Mapping) or hasattr(covariates, "columns"):
        table = {str(name): _values(column) for name, column in covariates.items()}
    elif (values := _values(covariates)).ndim == 2:
        table = {str(place): column for place, column in enumerate(values.T)}
    else:
        table = {"covariates": values}
    if not table:
        raise ValueError("The table of covariates has no column. Pass None for no covariates.")
    for values in table.values():
        checks.shaped(values, (None,), _FORMS)
    # Numbers that shared an array with text are objects.
    return {k: _unboxed(x) if x.dtype == object else x for k, x in table.items()}


def _values(column: Any) -> np.ndarray:
    """Return an array. The values of a categorical column of pandas are labels, even as numbers."""
    values = np.asarray(column)
    categorical = str(getattr(column, "dtype", "")) == "category"
    return np.array(_texts("covariates", values)) if categorical else values


def _unboxed(values: np.ndarray) -> np.ndarray:
    return numbers if (numbers := np.array(values.tolist())).dtype.kind in "biuf" else values


def _whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "iuf" and bool((values == np.round(values)).all())


def _coded(name: str, values: np.ndarray) -> tuple[tuple[str, ...], bool]:
    """Whole numbers may be donors or ages, so they get both kinds of column."""
    if values.dtype.kind not in "iuf":
        return _levels(name, values), False
    count = len(np.unique(values))
    if not _whole(values) or count > min(max(2, len(values) / 2), MOST_VALUES):
        return (), True
    return _levels(name, values), count > 2


def _levels(name: str, values: np.ndarray) -> tuple[str, ...]:
    found = np.unique(_texts(name, values))
    if len(found) > max(2, len(values) / 2):
        cause = (
            f"These {len(values)} samples have {len(found)} different labels in {name}, which "
            "would leave nothing to fit."
        )
        raise ValueError(Advice(literal(cause), "if they are quantities, give them as numbers"))
    return tuple(found.tolist())


def _columns(
    name: str, values: np.ndarray, levels: tuple[str, ...], slope: bool
) -> Float[np.ndarray, "n c"]:
    parts = [_indicators(name, values, levels, slope)] if levels else []
    if slope:
        parts.append(_numbers(values[:, None], name))
    return np.hstack(parts, dtype=float)


def _indicators(
    name: str, values: np.ndarray, levels: tuple[str, ...], slope: bool
) -> Bool[np.ndarray, "n levels"]:
    """A value that the fit never saw has the slope alone."""
    found, codes = np.unique(_texts(name, values), return_inverse=True)
    if not slope and (unseen := sorted(set(found.tolist()) - set(levels))):
        known = ", ".join(map(repr, levels[:_NAMED])) + ", …" * (len(levels) > _NAMED)
        cause = (
            f"The fit never saw the label {unseen[0]!r} in {name}, so it has no effect for it: "
            f"only {known}."
        )
        raise ValueError(Advice(literal(cause), "fit these samples together with the others"))
    return (found[:, None] == np.array(levels)[None])[codes]


def _texts(name: str, values: np.ndarray) -> list[str]:
    """Spell 1, 1.0 and "1" alike."""
    labels = values.tolist()
    for row, label in enumerate(labels):
        if label is None or str(label) in ("nan", "<NA>", "NaT") and not isinstance(label, str):
            raise ValueError(f"Sample {row} has no label in {name}. Give it one, or leave it out.")
    return [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in labels]


def _numbers(values: Any, name: str = "covariates") -> Any:
    if not (is_traced(values) or off_host(values)):
        try:
            values = np.asarray(values)
            values = values if values.dtype == bool else values.astype(float)
        except (TypeError, ValueError):
            raise ValueError(f"There is text in {name}. Pass numbers, as in the fit.") from None
    checks.shaped(values, (None, None), "An array of covariates must be (n, c) numbers")
    checks.in_range(name, values)
    return values
