"""Whether entries are missing independently, as the estimator assumes.

Dividing each feature by its observed fraction δ leaves a covariance of two features unbiased only
if they go missing independently. Otherwise a sample sees a component v as v · observed / δ, which
points elsewhere, and samples that lack the same features make a false component together.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._counts import Counts
from .._counts.moments import FeatureMoments
from ..linalg import safe_divide


def displaced(
    counts: Counts, moments: FeatureMoments, vectors: Float[Array, "p k"]
) -> Float[Array, " n"]:
    """Return the share of the first component's variance that each sample's gaps move elsewhere.

    Twice what independent gaps would move is subtracted, so that they give a negative average.
    """
    if counts.missing is None:
        return jnp.zeros_like(counts.sizes)
    vectors, fractions = jax.lax.stop_gradient((vectors, moments.observed))
    inverse = safe_divide(moments.live, fractions)[:, None]
    products = vectors[:, :1] * vectors
    seen = counts.observed_dot(inverse * products)
    evenly = counts.observed_dot(inverse) / moments.live.sum().clip(1) * products.sum(0)[None]
    return ((seen - evenly) ** 2).sum(1) - 2 * ((inverse - 1) * products**2).sum()
