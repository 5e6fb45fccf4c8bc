"""Arguments and counts on their way into a fit or a fitted model."""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from .. import families
from .._base import checks
from .._base.advice import Advice, literal
from .._base.compiling import compiled
from .._base.pytree import is_traced, off_host
from .._counts import (
    Counts,
    load_counts,
    separate,
    sized_by_total,
    sized_relative,
    sizes_as_fitted,
    sizing_of,
)
from .._counts.loading import measure, read
from .._counts.moments import FeatureMoments
from .._data import Batch, Samples
from .._poses import choose, laid_out
from ..families import Binomial
from ..transforms import Transforms, shifts
from ..transforms.sets import check_set
from .covariates import center_and_scale, standardized
from .model import Model, check_model
from .outliers import faulty_features

_FIRST_THETA = 10.0
_FORMS = "covariates must be (n, c) numbers or (n,) labels"
_NAMED = 10  # labels, in a message
_FEW = 10  # whole numbers with more values than this may well be quantities
POSITIONAL = "samples' factors"  # which are kept from pass to pass


def learns_theta(family: Any) -> bool:
    """Tell a negative binomial whose θ was left out."""
    return isinstance(family, families.NegativeBinomial) and family.theta is None


def pose_problem(
    counts: Any,
    family: Any,
    transforms: Transforms | None,
    mixed: bool,
    *,
    size_factors: Any,
    covariates: Any,
    mask: Any,
    **loading: Any,
) -> tuple[Samples, Model, FeatureMoments, Array]:
    """Return the samples, the model of rank 0, ePCA's moments, and the faulty features."""
    _check_family(family, transforms is not None or mixed)
    if transforms is not None:
        check_set(transforms)
    family = families.NegativeBinomial(_FIRST_THETA) if learns_theta(family) else family
    size_factors = checked_sizes(size_factors, family, transforms is not None or mixed)
    numbers, levels = encoded(covariates)
    if levels and (mesh := loading.get("mesh")) is not None and mesh.is_multi_process:
        cause = "Each process would find labels of its own."
        raise ValueError(Advice(cause, "pass {covariates} as the same columns of 0 and 1 in each"))
    loading |= {"shape": transforms and transforms.shape, "positional": POSITIONAL}
    samples, design = read(counts, family, size_factors, mask, covariates=numbers, **loading)
    if mixed and transforms is None:
        transforms = shifts(samples.shape, 0)
    _, moments = measure(samples, design)
    if not is_traced(moments) and not moments.live.any():
        raise ValueError("No feature varies, so there is nothing to fit.")
    if not is_traced(moments) and np.asarray(moments.mean).min() < 0:
        raise ValueError(
            "A feature's mean is negative, and has no logarithm. ePCA takes such data."
        )
    if transforms is not None:
        transforms = laid_out(transforms, choose(transforms, None, None))
        moments = moments.replace(valid=moments.valid & refuse_gaps(samples))
    faulty = faulty_features(samples, moments, transforms is not None and len(transforms) > 1)
    model = _template(moments, faulty, transforms, *center_and_scale(samples, bool(levels)), levels)
    return samples.map(prepared, model), model, moments, faulty.reshape(samples.shape)


def load_for(
    model: Model, counts: Any, size_factors: Any, covariates: Any, weights: Any = None
) -> tuple[Model, Samples]:
    """Return a model without its state, and counts as it is to see them."""
    check_model(model)
    size_factors = sizes_as_fitted(size_factors, model.size_factors)
    size_factors = checked_sizes(size_factors, model.family, model.transforms is not None)
    samples = load_counts(
        counts,
        model.family,
        model.mask,
        size_factors,
        shape=model.used.shape,
        covariates=encoded_for(model, covariates),
        weights=weights,
        dtype=model.average.dtype,
        positional=POSITIONAL,
    )
    model = model.replace(size_factors=sizing_of(size_factors), state=None)
    samples = samples.map(_separated, model)
    if model.transforms is not None:
        refuse_gaps(samples)
    return model, samples


def _separated(batch: Batch, model: Model) -> Counts:
    return prepared(separate(batch, model.mask), model)


def _check_family(family: Any, posed: bool) -> None:
    if isinstance(family, families.Gaussian):
        raise ValueError(
            "glm fits the logarithm of a positive mean, so its family must be one such as "
            f"families.Poisson(), not {family!r}. ePCA takes any."
        )
    if posed and not isinstance(family, families.Poisson):
        cause = "With poses or clusters, the counts must be Poisson."
        raise ValueError(Advice(cause, "{family:use families.Poisson()}"))


@partial(compiled, static=5)
def _template(
    moments: FeatureMoments,
    faulty: Array,
    transforms: Transforms | None,
    center: Array,
    scale: Array,
    levels: tuple[str, ...] | None,
) -> Model:
    design, dtype = moments.design, moments.mean.dtype
    usable = moments.live & (moments.mean > 0) if transforms is None else moments.observed > 0
    blank = dict.fromkeys(["intercept", "effects", "loadings", "components", "variances"])
    model = Model._assemble(
        blank
        | {"log_weights": None, "readout": None, "flux_shape": None, "state": None}
        | {"family": design.family, "transforms": transforms, "mask": design.mask}
        | {"used": (usable & ~faulty).reshape(design.shape), "levels": levels}
        | {"average": moments.mean.reshape(design.shape), "size_factors": design.sizing}
        | {"covariate_center": center, "covariate_scale": scale}
        | {"size_reference": moments.size_reference}
    )
    basis = jnp.zeros((1, math.prod(model._latent_shape), 1 + len(center)), dtype)
    return model._with(basis, jnp.zeros(1, dtype), False)


def checked_sizes(size_factors: Any, family: Any, posed: bool) -> Any:
    """Return the size factors that a model can use. With poses, the flux is automatic anyway."""
    if size_factors is not None and isinstance(family, Binomial):
        cause = "Binomial counts have their trials, and take no {size_factors}."
        raise ValueError(Advice(cause, "{size_factors:leave them out}"))
    automatic = isinstance(size_factors, str) and size_factors == "auto"
    return None if automatic and posed else size_factors


def prepared(counts: Counts, model: Model) -> Counts:
    """Put the sizes and the covariates on the fit's scale."""
    if counts.covariates is not None:
        counts = counts.replace(covariates=standardized(counts.covariates, model))
    if model.size_factors == "auto":
        return sized_by_total(counts, model.average.ravel())
    return sized_relative(counts, model.size_reference)


def refuse_gaps(samples: Samples) -> Any:
    """Refuse frames with missing entries. Return whether they have none, for that may be traced."""
    if not is_traced(gaps := samples.sum(_gaps)) and gaps:
        cause = f"With poses or clusters no entry can be missing, but {int(gaps):,} are NaN."
        raise ValueError(Advice(cause, "leave out those pixels with {mask}", "drop those frames"))
    return gaps == 0


def _gaps(counts: Counts) -> Array:
    return (0 * counts.sizes if counts.missing is None else counts.missing.entries).sum()


def encoded(
    covariates: Any, levels: tuple[str, ...] | None = None
) -> tuple[Any, tuple[str, ...] | None]:
    """Return numbers, which for labels are a column for each level; and the levels."""
    if covariates is None:
        return None, None
    if is_traced(covariates) or (off_host(covariates) and covariates.ndim == 2):
        checks.shaped(covariates, (None, None), "Traced covariates must be (n, c) numbers")
        checks.in_range("covariates", covariates)
        return covariates, None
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
