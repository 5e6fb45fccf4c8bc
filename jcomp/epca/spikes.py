"""The components of the whitened data, as the spiked covariance model sees them."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from ..linalg import positive_peak
from .shrinkage import Shrinker, shrink_eigenvalues, spike, squared_cosine


class Spikes(PyTree):
    """The leading eigenpairs after whitening, with what the spiked model says of each."""

    vectors: Float[Array, "p k"]
    sizes: Float[Array, " k"]  # ℓ
    shrunk: Float[Array, " k"]  # η, which is ℓ under operator loss
    gamma: Float[Array, " k"]
    noise: Float[Array, " k"]  # the mean of D where the vector's error lies
    least: Float[Array, " k"]  # the variance in the data's units, should scaling leave none

    @classmethod
    def of(
        cls,
        values: Array,
        vectors: Array,
        gamma: Any,
        noise: Any,
        shrinker: Shrinker,
        gain: Any = 1,
    ) -> "Spikes":
        """Shrink eigenvalues, and apply the `gain`. Each vector's largest entry is positive."""
        gamma, noise = (jnp.broadcast_to(x, values.shape) for x in (gamma, noise))
        shrunk = shrink_eigenvalues(values, gamma, shrinker)
        order = jnp.argsort(-shrunk, stable=True)
        return cls(
            vectors=positive_peak(vectors.T)[order].T,
            sizes=jnp.where(shrunk > 0, spike(values, gamma), 0)[order],
            shrunk=(gain * shrunk)[order],
            gamma=gamma[order],
            noise=noise[order],
            least=jnp.zeros_like(shrunk),
        )

    @property
    def cosines(self) -> Float[Array, " k"]:
        """c², each vector's expected squared cosine with the truth."""
        return squared_cosine(self.sizes, self.gamma)
