"""Heavy tails: beyond a limit, a cost in nats grows as its logarithm.

For a count the cost is half its deviance. The function is concave, so applied to an expected cost
it still bounds the likelihood from below. What it adds to the total probability is about e^−16.
"""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..linalg import safe_divide

LIMIT = 16.0  # nats, or 5.7 standard deviations
_HEAVINESS = 8  # with less, a spare component would learn to fit a cosmic ray


def softened(cost: Float[Array, "*shape"], limit: Any) -> tuple[Array, Array, Array]:
    """Return the cost with heavy tails, its derivative, and the cost's root up to the limit."""
    # All goes through the root, since XLA stores that, and would work the cost out for each use.
    root, most = jnp.sqrt(jnp.maximum(cost, 0) + 1e-12), jnp.sqrt(limit)
    clipped = jnp.minimum(root, most)
    excess = 1 + _HEAVINESS * (jnp.maximum(root * (1 / most), 1) ** 2 - 1)
    return clipped**2 + limit / _HEAVINESS * jnp.log(excess), 1 / excess, clipped


def lowered(
    log_limit: Float[Array, " m"], roots: Float[Array, " m"], seen: Float[Array, " m"]
) -> Float[Array, " m"]:
    """Scale each feature's limit by its dispersion, from the sum of the roots of its costs.

    A lower limit can only raise the ELBO, so it never rises.
    """
    dispersion = math.pi * safe_divide(roots, seen) ** 2  # as the mean of √(χ² / 2) is 1 / √π
    return jnp.minimum(log_limit, jnp.log(LIMIT * jnp.maximum(dispersion, 1)))
