"""Covariates are centered and scaled for the design."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._counts import Counts
from .._data import Samples
from ..linalg import matmul
from .model import Model


def center_and_scale(samples: Samples, labelled: bool) -> tuple[Array, Array]:
    """Return each covariate's mean and deviation; for labels, 1."""
    center, _ = _moments(samples.sum(_sums, 0.0), 0.0, labelled)
    return _moments(samples.sum(_sums, center), center, labelled)


def _sums(counts: Counts, center: Any) -> tuple[Array, Array, Array]:
    counted = counts.weights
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
