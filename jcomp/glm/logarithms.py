"""Each feature's moments on a logarithmic scale, where a cosmic ray hardly moves them."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .._counts import Counts
from ..families import declared
from ..linalg import Matrix, safe_divide
from .model import Model


def logarithms(counts: Counts, sized: bool = True) -> Matrix:
    """Return log(1 + counts / size), which is as sparse as the counts."""
    scales = safe_divide(1, counts.sizes) if sized else counts.counted
    return counts.values.map_at(lambda x, rows, _: jnp.log1p(jnp.maximum(x, 0) * scales[rows]))


def log_sums(counts: Counts, model: Model, sized: bool = True) -> Float[Array, "3 p"]:
    """Add up the powers 0, 1 and 2 of the logarithms, less that of the feature's mean."""
    values, weights = logarithms(counts, sized), counts.weights[:, None]
    center = jnp.log1p(model.average.ravel())
    seen = counts.observed_transpose_dot(weights)[:, 0]
    zeros = seen - values.map(jnp.sign).transpose_dot(weights)[:, 0]

    def summed(power: int) -> Array:
        stored = values.map_at(lambda t, _, columns: (t != 0) * (t - center[columns]) ** power)
        return stored.transpose_dot(weights)[:, 0] + zeros * (-center) ** power

    return jnp.stack([seen, summed(1), summed(2)])


class LogMoments(PyTree):
    """The mean and the variance of each feature's logarithms."""

    mean: Float[Array, " p"]
    variance: Float[Array, " p"]

    @classmethod
    def of(cls, sums: Float[Array, "3 p"], model: Model) -> Self:
        """Finish `log_sums`."""
        first, second = safe_divide(sums[1:], sums[:1])
        mean = jnp.log1p(model.average.ravel()) + first
        return cls(mean=mean, variance=jnp.maximum(second - first**2, 0))

    def typical(self, average: Float[Array, "..."]) -> Float[Array, " p"]:
        """Return the mean counts, as if they were log-normal, and never above their `average`."""
        return jnp.clip(
            jnp.expm1(self.mean + self.variance / 2), 1e-3 * average.ravel(), average.ravel()
        )

    def dispersion(self, model: Model, variance: Array | None = None) -> Float[Array, " p"]:
        """Return the variance, or a part of it, over the family's: by the delta method."""
        typical = self.typical(model.average)
        noise = declared(model.family).variance(typical.reshape(model.used.shape))
        noise = jnp.broadcast_to(noise, model.used.shape).ravel().astype(typical.dtype)
        return safe_divide(
            (1 + typical) ** 2 * (self.variance if variance is None else variance), noise
        )
