"""What the pattern of missing entries does to the spectrum.

Dividing each feature by its observed fraction δ leaves a covariance unbiased only if features go
missing independently. Otherwise a sample sees a component v as v · observed / δ, which points
elsewhere, and samples that lack the same features make a false component together. Such a block
also concentrates a feature's noise in the few samples that have it, which raises the noise's edge.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._base.control import repeat
from .._counts import Counts
from .._counts.moments import FeatureMoments
from .._counts.residuals import Residuals
from .._data import ByRow, Samples
from ..linalg import Matrix, matmul, safe_divide, safe_sqrt
from .shrinkage import edge

_EDGE_STEPS = 12


def gram_in_gaps(missing: Matrix, left: Array, right: Array) -> Float[Array, "n k k"]:
    """Return leftᵀ right over each sample's missing features, a column at a time."""
    return jax.lax.map(lambda column: missing.dot(column[:, None] * right), left.T).swapaxes(0, 1)


def displaced(
    counts: Counts, moments: FeatureMoments, values: Float[Array, " k"], vectors: Array
) -> Float[Array, " n"]:
    """Return the whitened variance that each sample's gaps move out of the components.

    Twice what independent gaps would move is subtracted, so that they give a negative average.
    """
    if counts.missing is None:
        return jnp.zeros_like(counts.sizes)
    values, vectors, fractions = jax.lax.stop_gradient((values, vectors, moments.observed))
    inverse = safe_divide(moments.live, fractions)[:, None]
    products = matmul(vectors, safe_sqrt(values))[:, None] * vectors
    seen = counts.observed_dot(inverse * products)
    evenly = counts.observed_dot(inverse) / moments.live.sum().clip(1) * products.sum(0)[None]
    return ((seen - evenly) ** 2).sum(1) - 2 * ((inverse - 1) * products**2).sum()


def edge_factor(residuals: Samples, moments: FeatureMoments) -> Float[Array, ""]:
    """Return the largest eigenvalue of noise with these gaps, over the Marchenko–Pastur edge.

    The entries have the variances S = observed / (n δ). By Lehner's formula, the largest singular
    value is the maximum of 2 Σ √(a · Sᵀb) + 2 Σ √(b · S a), over weights a of the features and b of
    the samples that add up to 1. That is concave, and multiplicative updates climb it.
    """
    moments = jax.lax.stop_gradient(moments)
    live = moments.live.astype(moments.mean.dtype)

    def step(state: tuple, _: Any) -> tuple:
        features, samples, column_sums, _ = state
        given = ByRow(rows=samples), features, column_sums, moments
        samples, sums = residuals.collect_and_sum(_reweighted, *given, padded=True)
        return _normalized(features, samples, column_sums, *jax.lax.stop_gradient(sums))

    share = 0.5 / moments.count
    start = live / (2 * live.sum()), share + jnp.zeros(residuals.padded_count(), live.dtype)
    value = repeat(step, (*start, share * live, share), np.arange(_EDGE_STEPS))[-1]
    return jax.lax.stop_gradient(jnp.maximum(value**2 / edge(moments.gamma), 1))


@seldom
def _reweighted(
    residuals: Residuals, weights: Array, features: Array, column_sums: Array, moments: Any
) -> tuple[Array, tuple[Array, Array]]:
    """Return the samples' next weights, and what the features' need of them."""
    counts = jax.lax.stop_gradient(residuals.counts)
    variances = safe_divide(moments.live, moments.observed * moments.count)[:, None]
    slopes = safe_sqrt(safe_divide(features, column_sums))
    row_sums, pull = counts.observed_dot(variances * jnp.stack([features, slopes], 1)).T
    weights, slopes = safe_sqrt(weights * row_sums) + weights * pull, safe_divide(weights, row_sums)
    block = counts.weights[:, None] * jnp.stack([weights, safe_sqrt(slopes)], 1)
    return weights, (variances * counts.observed_transpose_dot(block), block[:, 0].sum())


@compiled
def _normalized(
    features: Array, samples: Array, column_sums: Array, sums: Array, of_samples: Array
) -> tuple:
    """Finish the update. The weights then add up to the value that was reached before it."""
    features = safe_sqrt(features * column_sums) + features * sums[:, 1]
    value = features.sum() + of_samples
    return features / value, samples / value, sums[:, 0] / value, value
