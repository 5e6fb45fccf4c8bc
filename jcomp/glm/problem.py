"""From a fit's arguments to its samples, and to a model that lacks only what is to be learned."""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from .. import families
from .._base.advice import Advice
from .._base.compiling import compiled
from .._base.pytree import is_traced
from .._counts.moments import Moments, measure, read
from .._data import Samples
from .._poses import choose, laid_out
from ..transforms import Transforms, shifts
from ..transforms.sets import check_set
from .covariates import center_and_scale, encoded
from .loading import POSITIONAL, checked_sizes, prepared, refuse_gaps
from .model import Model
from .noise import NOISES
from .outliers import faulty_features

_FIRST_THETA = 10.0


def learns_theta(family: Any) -> bool:
    """Tell a negative binomial whose θ was left out."""
    return isinstance(family, families.NegativeBinomial) and family.theta is None


def pose_problem(
    counts: Any,
    family: Any,
    transforms: Transforms | None,
    mixed: bool,
    size_factors: Any,
    covariates: Any,
    mask: Any,
    **loading: Any,
) -> tuple[Samples, Model, Moments, Array]:
    """Return the samples, the model of rank 0, ePCA's moments, and the faulty features."""
    _check_family(family, transforms is not None or mixed)
    if transforms is not None:
        check_set(transforms)
    family = families.NegativeBinomial(_FIRST_THETA) if learns_theta(family) else family
    size_factors = checked_sizes(size_factors, family, transforms is not None or mixed)
    numbers, levels = encoded(covariates)
    if levels and (mesh := loading["mesh"]) is not None and mesh.is_multi_process:
        cause = "Each process would find labels of its own."
        raise ValueError(Advice(cause, "pass {covariates} as the same columns of 0 and 1 in each"))
    loading |= {"shape": transforms and transforms.shape, "positional": POSITIONAL}
    samples, design = read(counts, family, size_factors, mask, covariates=numbers, **loading)
    if mixed and transforms is None:
        transforms = shifts(samples.shape, 0)
    _, moments = measure(samples, design)
    if not is_traced(moments) and not moments.live.any():
        raise ValueError("No feature varies, so there is nothing to fit.")
    if transforms is not None:
        transforms = laid_out(transforms, choose(transforms, None, None))
        moments = moments.replace(valid=moments.valid & refuse_gaps(samples))
    faulty = faulty_features(samples, moments, transforms is not None and len(transforms) > 1)
    model = _template(moments, faulty, transforms, *center_and_scale(samples, bool(levels)), levels)
    return samples.map(prepared, model), model, moments, faulty.reshape(samples.shape)


def _check_family(family: Any, posed: bool) -> None:
    if type(family) not in NOISES:
        raise ValueError(
            "family must be families.Poisson(), NegativeBinomial() or Binomial(trials), not "
            f"{family!r}. ePCA takes any other."
        )
    if posed and not isinstance(family, families.Poisson):
        cause = "With poses or clusters, the counts must be Poisson."
        raise ValueError(Advice(cause, "{family:use families.Poisson()}"))


@partial(compiled, static=5)
def _template(
    moments: Moments,
    faulty: Array,
    transforms: Transforms | None,
    center: Array,
    scale: Array,
    levels: tuple[str, ...] | None,
) -> Model:
    design, dtype = moments.design, moments.mean.dtype
    usable = moments.live if transforms is None else moments.observed > 0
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
