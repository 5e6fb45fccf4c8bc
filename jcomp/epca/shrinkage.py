"""The spiked covariance model: from a sample eigenvalue to the spike that caused it.

The shrinkers are those of Donoho, Gavish and Johnstone, "Optimal Shrinkage of Eigenvalues in the
Spiked Covariance Model", minus the unit noise.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.types import Scalar
from ..linalg import safe_divide, safe_sqrt

Shrinker = str | Callable[[Array, Any], Array]
LOSSES = ("operator", "frobenius", "stein")


def edge(gamma: Any) -> Float[Array, "..."]:
    """Return the Marchenko–Pastur edge (1 + √γ)²: the largest eigenvalue of unit noise."""
    return (1 + jnp.sqrt(gamma)) ** 2


def finite_edge(features: Any, samples: Any) -> Any:
    """Return the eigenvalue that Gaussian noise passes once in about 500 fits (Tracy–Widom)."""
    root_n, root_p = samples**0.5, features**0.5
    width = (root_n + root_p) * (1 / root_n + 1 / root_p) ** (1 / 3)
    return ((root_n + root_p) ** 2 + 3 * width) / samples


def spike(eigenvalues: Float[Array, "..."], gamma: Any) -> Float[Array, "..."]:
    """Invert λ = (1 + ℓ)(1 + γ/ℓ) above the edge; under it, ℓ is 0."""
    above = eigenvalues > edge(gamma)
    excess = jnp.where(above, eigenvalues - 1 - gamma, 1)
    return jnp.where(above, excess * (1 + safe_sqrt(1 - 4 * gamma / excess**2)) / 2, 0)


def squared_cosine(spikes: Float[Array, "..."], gamma: Any) -> Float[Array, "..."]:
    """Return c² = (1 − γ/ℓ²) / (1 + γ/ℓ): how well a sample eigenvector matches the true one."""
    ratio = safe_divide(gamma, spikes)
    return jnp.where(spikes > 0, jnp.maximum(1 - safe_divide(ratio, spikes), 0) / (1 + ratio), 0)


def shrink_eigenvalues(
    eigenvalues: ArrayLike, gamma: Scalar, shrinker: Shrinker = "operator"
) -> Float[Array, "..."]:
    """Return the signal variance to give each eigenvalue of a covariance with unit noise.

    Args:
        eigenvalues: Of the whitened sample covariance, noise included.
        gamma: The aspect ratio p / n.
        shrinker: The loss to minimize: `"operator"` gives the spike ℓ, `"frobenius"` ℓc², and
            `"stein"` ℓc² / (1 + ℓ(1 − c²)). Or your own `function(eigenvalues, gamma)`, which is
            used above the edge. Under the edge the result is always 0.

    Examples:
        >>> from jcomp import epca
        >>> epca.shrink_eigenvalues([4.5, 3.0], gamma=1.0).round(3).tolist()
        [2.0, 0.0]
    """
    eigenvalues = jnp.asarray(eigenvalues) * 1.0
    spikes = spike(eigenvalues, gamma)
    if callable(shrinker):
        shrunk = shrinker(jnp.where(spikes > 0, eigenvalues, 2 * edge(gamma)), gamma)
        return jnp.where(spikes > 0, jnp.maximum(shrunk, 0), 0).astype(spikes.dtype)
    checks.one_of("shrinker", shrinker, LOSSES)
    if shrinker == "operator":
        return spikes
    cosines = squared_cosine(spikes, gamma)
    return spikes * cosines / (1 if shrinker == "frobenius" else 1 + spikes * (1 - cosines))
