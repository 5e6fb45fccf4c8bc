"""Covariates, as numbers or as labels, on their way into the design."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base import checks
from .._base.advice import Advice, literal
from .._base.compiling import compiled
from .._base.pytree import is_traced, replicated
from .._counts import Counts
from .._data import Samples
from ..linalg import matmul
from .model import Model

_FORMS = "covariates must be (n, c) numbers or (n,) labels"
_NAMED = 10  # labels, in a message
_FEW = 10  # whole numbers with more values than this may well be quantities


def encoded(
    covariates: Any, levels: tuple[str, ...] | None = None
) -> tuple[Any, tuple[str, ...] | None]:
    """Return numbers, which for labels are a column for each level; and the levels."""
    if covariates is None:
        return None, None
    if is_traced(covariates):
        checks.shaped(covariates, (None, None), "Traced covariates must be (n, c) numbers")
        return replicated(covariates), None
    if (values := np.asarray(covariates)).ndim == 1:
        return encode_labels(values, levels)
    checks.shaped(values, (None, None), _FORMS)
    try:
        numbers = values.astype(float)
    except (TypeError, ValueError):
        raise ValueError(
            f"{_FORMS}, but these columns hold text. pandas.get_dummies turns labels into numbers."
        ) from None
    checks.in_range("covariates", numbers)
    return numbers, None


def encoded_for(model: Model, covariates: Any) -> Any:
    """Return the covariates of new samples, if they are of the kind that the model was given."""
    count = len(model.covariate_center)
    numbers, levels = encoded(covariates, model.levels)
    if (0 if numbers is None else numbers.shape[1], levels) != (count, model.levels):
        had = "a label for each sample" if model.levels else f"{count} numbers for each sample"
        remedy = "pass {covariates} of that kind" if count else "leave out {covariates}"
        raise ValueError(
            Advice(f"This model was fitted with {had if count else 'no covariates'}.", remedy)
        )
    return numbers


def many_numbers(covariates: Any, levels: tuple[str, ...] | None) -> bool:
    """Tell labels that may have been meant as quantities, such as ages."""
    return levels is not None and len(levels) > _FEW and np.asarray(covariates).dtype.kind in "iuf"


def encode_labels(
    values: Any, levels: tuple[str, ...] | None = None
) -> tuple[Bool[np.ndarray, "n levels"], tuple[str, ...]]:
    """Return `(n,)` labels as the indicator columns that `fit` makes of them, and their levels.

    Stack the columns with others to pass several covariates. For new samples, give the `levels`
    that the fitted ones had.
    """
    labels = [_text(value, row) for row, value in enumerate(np.asarray(values).tolist())]
    found, codes = np.unique(labels, return_inverse=True)
    if levels is None and len(found) > max(2, len(labels) / 2):
        cause = (
            f"These {len(labels)} samples have {len(found)} different labels as {{covariates}}, "
            "which would leave nothing to fit."
        )
        raise ValueError(Advice(cause, "if they are numbers, pass {column:a column, [:, None]}"))
    levels = levels or tuple(found.tolist())
    if unseen := sorted(set(found.tolist()) - set(levels)):
        known = ", ".join(map(repr, levels[:_NAMED])) + ", …" * (len(levels) > _NAMED)
        cause = (
            f"The fit never saw the label {unseen[0]!r}, so it has no effect for it: only {known}."
        )
        raise ValueError(Advice(literal(cause), "fit these samples together with the others"))
    return (found[:, None] == np.array(levels)[None])[codes], levels


def _text(label: Any, row: int) -> str:
    """Spell 1, 1.0 and "1" alike."""
    if label is None or str(label) in ("nan", "<NA>", "NaT") and not isinstance(label, str):
        raise ValueError(f"Sample {row} has no label in covariates. Give it one, or leave it out.")
    if isinstance(label, float) and not label.is_integer():
        raise ValueError(
            f"{_FORMS}, and {label:g} is no label. Pass one number a sample as a column, [:, None]."
        )
    return str(int(label) if isinstance(label, float) else label)


def center_and_scale(samples: Samples, labelled: bool) -> tuple[Array, Array]:
    """Return each covariate's mean and deviation; for labels, 1."""
    center, _ = _moments(samples.sum(_sums, 0.0), 0.0, labelled)
    return _moments(samples.sum(_sums, center), center, labelled)


def _sums(counts: Counts, center: Any) -> tuple[Array, Array, Array]:
    counted = counts.counted
    values = counted[:, None][:, :0] if counts.covariates is None else counts.covariates
    values -= jnp.reshape(center, (1, -1))
    return counted.sum(), matmul(counted, values), matmul(counted, values**2)


@compiled
def _moments(totals: tuple[Array, ...], center: Any, labelled: Any) -> tuple[Array, Array]:
    count, sums, squares = totals
    mean = sums / count
    variance = squares / count - mean**2
    varies = (variance > 1e-3 * squares / count) & jnp.logical_not(labelled)
    return center + mean, jnp.sqrt(jnp.where(varies, variance, 1))


def standardized(covariates: Float[Array, "n c"], model: Model) -> Float[Array, "n c"]:
    """Return covariates as the design holds them."""
    return (covariates - model.covariate_center[None]) / model.covariate_scale[None]
