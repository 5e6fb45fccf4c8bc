"""Noise that differs between features, or between samples: measuring it, and what it does.

Everything here treats the *lines* of the whitened data, which are its columns or else its rows.
Their noise is in units where the family's is 1.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base.pytree import PyTree
from ..linalg import matmul, safe_divide

_LONE = 0.4  # of a component's eigenvalue: a line that could make this much has made it
_ALONE = 0.7  # of a line within the components; each of two like lines would have half
_RESOLVED = 1e-4  # the least share of a line that is known to lie outside the components
_FARTHEST = 5.0  # standard errors by which pooling may lower a line's noise
_GRID = np.r_[np.linspace(0.02, 0.9, 24), 1 - np.geomspace(0.08, 1e-3, 8)].astype(np.float32)


class Lines(PyTree):
    """The columns or the rows, and their parts in the top components."""

    live: Bool[Array, " m"]
    length: Float[Array, ""]  # of a line
    shares: Float[Array, "m k"]  # the squares of the components' unit vectors
    values: Float[Array, " k"]  # their eigenvalues
    fitted: Float[Array, " m"]  # the share of a line that the mean or the sizes have taken up
    errors: Float[Array, " m"]  # the variance of a line's measured noise, where that is 1
    rounding: Float[Array, " m"]  # the most that rounding may have done to it

    @property
    def ratio(self) -> Float[Array, ""]:
        """The number of lines over their length."""
        return self.live.sum() / self.length

    def mean(self, values: Float[Array, " m"]) -> Float[Array, ""]:
        """Average over the lines that count."""
        return jnp.where(self.live, values, 0).sum() / jnp.maximum(self.live.sum(), 1)

    def relative(self, values: Float[Array, " m"]) -> Float[Array, " m"]:
        """Divide by the average, in which a few wild lines count for little."""
        typical = jnp.exp(self.mean(jnp.log(jnp.maximum(values, 0.1))))
        return safe_divide(values, self.mean(jnp.minimum(values, 10 * typical)))

    @property
    def shared(self) -> Bool[Array, " k"]:
        """Which components are more than the work of single lines."""
        alone = self.shares.sum(1) > _ALONE
        return matmul(alone.astype(self.shares.dtype), self.shares) < 0.5

    def noise(
        self, left: Float[Array, " m"], used: Bool[Array, " k"], wary: Any
    ) -> tuple[Float[Array, " m"], Bool[Array, " m"]]:
        """Return lines' noise, given what the `used` components have `left`; and the lone.

        The noise is what is left, over the share of the dimensions that it lies in. But a *lone*
        line makes a component of its own, and then has nothing left. Its noise is the variance that
        the other lines cannot predict: the inverse of its entry in the precision matrix.

        The second is a little too high for a line with much signal, but does not depend on how the
        line was weighted. If `wary`, it is taken for all, so that weights made from it settle.
        """
        inverses = safe_divide(used, self.values)
        leverage, inverse = matmul(self.shares, jnp.stack([used, inverses], 1)).T
        outside = jnp.maximum(1 - self.fitted - leverage, _RESOLVED)
        plain = outside * (1 + self.ratio * leverage)  # what unit noise would leave
        left = jnp.maximum(jnp.clip(plain, left - self.rounding, left + self.rounding), 0)
        usual = 1 - (used - inverses).sum() / jnp.maximum(self.live.sum(), 1)
        rest = (outside - _RESOLVED) ** 2 / jnp.maximum(left, 1e-3 * outside)
        unpredicted = usual / jnp.maximum(inverse + rest, 1e-30)
        lone = (unpredicted + self.ratio) * inverse > _LONE * leverage
        noise = jnp.where(lone | wary, unpredicted, left / outside)
        return noise / (1 - used.sum() / self.length), lone

    def edge_factor(self, noise: Float[Array, " m"]) -> Float[Array, ""]:
        """Return the largest eigenvalue of noise with these variances, over that for unit ones.

        By Silverstein's equation it is the least value of 1/x + ratio · mean(t / (1 − t x)).
        """
        noise = jnp.where(self.live, noise, 0)
        x = _GRID / jnp.maximum(noise.max(), 1e-6)
        terms = (noise[None] / (1 - noise[None] * x[:, None])).sum(1) / self.length
        return (1 / x + terms).min() / (1 + jnp.sqrt(self.ratio)) ** 2

    def trend(self, noise: Float[Array, " m"], along: Float[Array, " m"]) -> Float[Array, " m"]:
        """Fit noise = a + b · along, unmoved by a few wild lines."""
        along = safe_divide(along, self.mean(along))

        def improve(_: int, fitted: Float[Array, " m"]) -> Float[Array, " m"]:
            precision = self.live / (fitted**2 * (self.errors + 0.01))
            capped = jnp.minimum(noise, fitted * (2 + 4 * jnp.sqrt(self.errors)))
            shares = safe_divide(precision, precision.sum())
            centered = along - (shares * along).sum()
            slope = (shares * centered * capped).sum() / ((shares * centered**2).sum() + 1e-3)
            return jnp.maximum((shares * capped).sum() + slope * centered, 0.25)

        return jax.lax.fori_loop(0, 8, improve, jnp.ones_like(noise))

    def pooled(self, noise: Float[Array, " m"], expected: Array) -> Float[Array, " m"]:
        """Draw estimates toward what is expected, by as much as chance explains their spread."""
        errors, excess = self.errors, safe_divide(noise, expected) - 1
        precision = self.live / (errors + 0.01) ** 2
        spread = safe_divide((precision * (excess**2 - errors)).sum(), precision.sum())
        drawn = excess * jnp.maximum(spread, 0) / (jnp.maximum(spread, 0) + errors)
        drawn = jnp.maximum(drawn, excess - _FARTHEST * jnp.sqrt(errors))
        return expected * jnp.where(self.live, jnp.maximum(1 + drawn, 0.1), 1)
