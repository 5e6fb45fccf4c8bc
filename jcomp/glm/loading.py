"""Load and check the counts and the arguments, for a fit or for inference."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import families
from .._base.advice import Advice, literal
from .._base.compiling import compiled, seldom
from .._base.pytree import is_traced
from .._counts import Counts, load_counts, separate, sized_relative, sizes_as_fitted, sizing_of
from .._counts.loading import check_family, measure_means, read
from .._counts.moments import FeatureMoments
from .._data import Batch, Samples
from .._poses import choose, laid_out
from ..linalg import matmul, safe_divide
from ..transforms import Transforms, shifts
from ..transforms.sets import check_set
from .covariates import Coding, coding_of, encoded, groups_of
from .logarithms import LogMoments, log_sums
from .model import Model, check_model
from .outliers import faulty_features
from .sizes import with_initial_sizes

_FIRST_THETA = 10.0
POSITIONAL = "samples' factors"  # which are kept from pass to pass


def learns_theta(family: Any) -> bool:
    """Tell whether this is a negative binomial whose θ was left out."""
    return isinstance(family, families.NegativeBinomial) and family.theta is None


def pose_problem(
    counts: Any,
    family: Any,
    transforms: Transforms | None,
    mixed: bool,
    like: Model | None,
    *,
    size_factors: Any,
    covariates: Any,
    mask: Any,
    **loading: Any,
) -> tuple[Samples, Model, FeatureMoments, LogMoments, Array]:
    """Return the samples, the model of rank 0, two kinds of moments, and the faulty features."""
    _check_family(family, transforms is not None or mixed)
    if transforms is not None:
        check_set(transforms)
        _check_sign(transforms.table)
    family = families.NegativeBinomial(_FIRST_THETA) if learns_theta(family) else family
    size_factors = checked_sizes(size_factors, family, transforms is not None or mixed)
    coding = like.coding if isinstance(like, Model) else coding_of(covariates)
    numbers = (
        encoded_for(like, covariates) if isinstance(like, Model) else encoded(covariates, coding)
    )
    groups = groups_of(coding, numbers)
    if (
        coding
        and any(groups)
        and (mesh := loading.get("mesh")) is not None
        and mesh.is_multi_process
    ):
        cause = "Each process would encode its labels differently."
        raise ValueError(Advice(cause, "pass {covariates} as the same columns of booleans in each"))
    loading |= {"shape": transforms and transforms.shape, "positional": POSITIONAL}
    samples, design = read(counts, family, size_factors, mask, covariates=numbers, **loading)
    if mixed and transforms is None:
        transforms = shifts(samples.shape, 0)
    moments = measure_means(samples, design)
    if not is_traced(moments) and not np.asarray(moments.noise_var).any():
        raise ValueError(
            "No feature varies, so there is nothing to fit. Check the counts and mask."
        )
    if not is_traced(moments) and np.asarray(moments.mean).min() < 0:
        raise ValueError(
            "A feature's mean is negative, so it has no logarithm. Use ePCA for such data."
        )
    if transforms is not None:
        transforms = laid_out(transforms, choose(transforms, None, None))
    sums = np.zeros((3, len(groups)), samples.dtype)
    for _ in range(2 * bool(groups)):  # the second pass is about the mean that the first has found
        sums = samples.sum(_covariate_sums, before := sums)
    model = _template(moments, transforms, before if groups else sums, sums, coding, groups)
    samples = samples.map(prepared, model)
    model, logs, faulty = _screened(model, moments, samples.sum(_log_sums, model))
    return samples, model, moments if is_traced(moments) else jax.device_get(moments), logs, faulty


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
    return model, samples.map(_separated, model)


def _separated(batch: Batch, model: Model) -> Counts:
    return prepared(separate(batch, model.mask), model)


def _check_family(family: Any, posed: bool) -> None:
    check_family(family)
    if isinstance(family, families.Gaussian):
        raise ValueError(
            "glm fits the logarithm of a positive mean, so its family must be one such as "
            f"families.Poisson(), not {family!r}. Use ePCA for Gaussian noise."
        )
    if posed and not isinstance(family, families.Poisson):
        cause = "With poses or clusters, the counts must be Poisson."
        raise ValueError(Advice(cause, "{family:use families.Poisson()}"))


def _check_sign(table: Any) -> None:
    if table is not None and not is_traced(table.signed) and table.signed:
        raise ValueError(
            "These transformations can turn a positive image into one with negative pixels, and a "
            "Poisson rate cannot be negative. Use non-negative ones, or fit with tca.fit."
        )


def _covariate_sums(counts: Counts, before: Any) -> Float[Array, "3 c"]:
    """Add up the covariates' powers 0, 1 and 2, about the mean that some sums `before` give."""
    assert counts.covariates is not None
    values = counts.covariates - safe_divide(before[1], before[0])[None]
    return jnp.stack(
        [matmul(counts.weights, x) for x in (jnp.ones_like(values), values, values**2)]
    )


@partial(compiled, static=(4, 5))
def _template(
    moments: FeatureMoments,
    transforms: Transforms | None,
    first: Any,
    second: Any,
    coding: Coding | None,
    groups: tuple[int, ...],
) -> Model:
    design, dtype = moments.design, moments.mean.dtype
    mean, squares = safe_divide(second[1:], second[:1])
    varies = (squares - mean**2 > 1e-3 * squares) & (np.array(groups, int) == 0)
    usable = moments.live & (moments.mean > 0) if transforms is None else moments.observed > 0
    model = Model._assemble(
        dict.fromkeys(Model.__annotations__)
        | {"family": design.family, "transforms": transforms, "mask": design.mask}
        | {"used": usable.reshape(design.shape), "coding": coding, "groups": groups}
        | {"average": moments.mean.reshape(design.shape), "size_factors": design.sizing}
        | {"covariate_center": safe_divide(first[1], first[0]) + mean, "count": moments.count}
        | {"covariate_scale": jnp.sqrt(jnp.where(varies, squares - mean**2, 1))}
        | {"size_reference": moments.size_reference}
    )
    basis = jnp.zeros((1, math.prod(model._latent_shape), 1 + len(groups)), dtype)
    return model._with(basis, jnp.zeros(1, dtype), False)


@seldom
def _log_sums(counts: Counts, model: Model) -> tuple[Array, Array]:
    return log_sums(counts, model, sized=False), log_sums(counts, model)


@compiled
def _screened(
    model: Model, moments: FeatureMoments, sums: tuple
) -> tuple[Model, LogMoments, Array]:
    raw, sized = (LogMoments.of(each, model) for each in sums)
    faulty = faulty_features(model, moments, raw, sized).reshape(model.used.shape)
    return model.replace(used=model.used & ~faulty), sized, faulty


def checked_sizes(size_factors: Any, family: Any, posed: bool) -> Any:
    """Return the size factors that a model can use. With poses, the flux is automatic anyway."""
    highest = families.declared(family).bounds[1]
    bounded = is_traced(highest) or np.isfinite(np.asarray(highest)).any()
    if isinstance(size_factors, str) and size_factors == "auto":
        return None if posed or bounded else size_factors
    if size_factors is not None and isinstance(family, families.Binomial):
        cause = "Binomial counts have their trials, and take no {size_factors}."
        raise ValueError(Advice(cause, "{size_factors:leave them out}"))
    return size_factors


def prepared(counts: Counts, model: Model) -> Counts:
    """Put the sizes and the covariates on the fit's scale."""
    if counts.covariates is not None:
        counts = counts.replace(covariates=standardized(counts.covariates, model))
    if model.size_factors == "auto":
        return with_initial_sizes(counts, model.average.ravel())
    return sized_relative(counts, model.size_reference)


def standardized(covariates: Float[Array, "n c"], model: Model) -> Float[Array, "n c"]:
    """Return covariates as the design holds them."""
    return (covariates - model.covariate_center[None]) / model.covariate_scale[None]


def encoded_for(model: Model, covariates: Any) -> Any:
    """Return the covariates of new samples, if they are of the kind that the model was given."""
    count = len(model.groups)
    if covariates is None and not count:
        return None
    suits = model.coding is not None or np.ndim(covariates) == 2
    numbers = encoded(covariates, model.coding) if suits else None
    if numbers is None or numbers.shape[1] != count:
        had = f"{count} numbers for each sample" if count else "no covariates"
        if model.coding:
            names = [name for name, *_ in model.coding]
            had = "a label for each sample" if model.levels else f"the covariates {names}"
        remedy = "pass {covariates} of that kind" if count else "leave out {covariates}"
        raise ValueError(Advice(literal(f"This model was fitted with {had}."), remedy))
    return numbers
