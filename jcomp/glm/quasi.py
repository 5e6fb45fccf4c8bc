"""A likelihood for any family, from its variance V alone.

It is the quasi-likelihood of Wedderburn, "Quasi-Likelihood Functions, Generalized Linear Models,
and the Gauss–Newton Method": Q(y, μ) = ∫ (y − t) / V(t) dt from y to μ. That is the log-likelihood
less its peak wherever an exponential family has this variance. The link is the logarithm, or the
logit if the family has an upper bound.
"""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.pytree import static
from ..families import Counting, Declared, declared
from ..linalg import matmul, safe_divide, safe_sqrt
from ..linalg.likelihoods import Terms, lognormal_mean
from .model import Model

_HERMITE = np.polynomial.hermite_e.hermegauss(5)
_LEGENDRE = np.polynomial.legendre.leggauss(8)


def likelihood_of(family: Any, shape: tuple[int, ...], dtype: Any) -> Counting:
    """Return a family as the ELBO takes it, for flat samples."""
    counting = (
        family if isinstance(family, Counting) else Quasi._assemble({"own": declared(family)})
    )
    return counting._per_feature(shape, dtype)


def information_of(model: Model) -> Float[Array, " m"]:
    """Return Fisher's information about each η in an average sample of a model without poses."""
    used, dtype = model.used.ravel(), model.average.dtype
    family = likelihood_of(model.family, model.used.shape, dtype)
    average = jnp.where(used, model.average.ravel(), 0.5)
    return family._elbo_terms(average[None], family._link(average)[None], 0).weight[0] * used


def levels_of(model: Model, basis: Float[Array, "m j"]) -> Float[Array, " j"]:
    """Return the part of each column that raises all the log rates alike, and so counts as size."""
    weights = (information := information_of(model)) / (1 + information)
    return safe_divide(matmul(weights, basis), weights.sum()).at[0].set(0)


class Quasi(Counting):
    """A family that has no likelihood of its own."""

    own: Declared
    shape: tuple[int, ...] = static()
    inverse_bound: Float[Array, " p"]  # 0 without one

    def variance(self, mean: Any) -> Float[Array, "..."]:
        """Return the variance of flat samples."""
        shaped = mean.reshape(*mean.shape[:-1], *self.shape)
        return jnp.broadcast_to(self.own.variance(shaped), shaped.shape).reshape(mean.shape)

    def _per_feature(self, shape: tuple[int, ...], dtype: Any) -> Self:
        bound = jnp.broadcast_to(jnp.asarray(self.own.bounds[1], dtype), shape).ravel()
        return self._assemble({"own": self.own, "shape": shape, "inverse_bound": 1 / bound})

    def _elbo_terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        """Take the expectation by Gauss–Hermite quadrature."""
        counts, mean = jnp.broadcast_arrays(counts, mean)
        deviation = safe_sqrt(jnp.asarray(variance, mean.dtype))

        def at(node: Array) -> Array:
            logs = mean + node * deviation
            slope, curve = jax.jvp(partial(self._slope, counts), (logs,), (jnp.ones_like(logs),))
            return jnp.stack([self._value(counts, logs), slope, -curve])

        value, slope, weight = _average(at, *_HERMITE, mean.dtype)
        return Terms(value, slope, jnp.maximum(weight, 0))

    def _peak(self, counts: Array, features: Array) -> Array:
        """Leave it out: a quasi-likelihood has none."""
        return jnp.zeros_like(counts)

    def _link(self, expected: Array) -> Array:
        return jnp.log(expected) - jnp.log1p(-self._share(expected))

    def _expected(self, mean: Array, variance: Any) -> Array:
        deviation = safe_sqrt(jnp.asarray(variance, mean.dtype))
        return _average(lambda node: self._rate(mean + node * deviation), *_HERMITE, mean.dtype)

    def _tilt(self, mean: Float[Array, " p"]) -> Float[Array, " p"]:
        """Return the slope of the logarithm of Fisher's information."""

        def log_information(logs: Array) -> Array:
            rate = self._rate(logs)
            return jnp.log((rate * (1 - self._share(rate))) ** 2 / self.variance(rate))

        return jnp.nan_to_num(jax.jvp(log_information, (mean,), (jnp.ones_like(mean),))[1])

    def _share(self, rate: Array) -> Array:
        return rate * jnp.broadcast_to(self.inverse_bound, rate.shape)

    def _rate(self, logs: Array) -> Array:
        odds = lognormal_mean(logs, 0)
        return odds / (1 + self._share(odds))

    def _slope(self, counts: Array, logs: Array) -> Array:
        rate = self._rate(logs)
        return safe_divide((counts - rate) * rate * (1 - self._share(rate)), self.variance(rate))

    def _value(self, counts: Array, logs: Array) -> Array:
        """Integrate along the link; or from a count at a bound, where it has no end, the mean."""
        inside = (counts > 0) & (self._share(counts) < 1)
        rate = self._rate(logs)
        peak = self._link(jnp.where(inside, counts, self._rate(0 * logs)))

        def at(node: Array) -> Array:
            along = (1 + node) / 2
            between = counts + along * (rate - counts)
            by_mean = safe_divide(-along * (rate - counts) ** 2, self.variance(between))
            by_link = (logs - peak) * self._slope(counts, peak + along * (logs - peak))
            return jnp.where(inside, by_link, by_mean)

        return _average(at, *_LEGENDRE, logs.dtype)


def _average(function: Any, nodes: np.ndarray, weights: np.ndarray, dtype: Any) -> Array:
    values = jax.vmap(function, out_axes=-1)(nodes.astype(dtype))
    shares = (weights / weights.sum()).astype(dtype)
    return (values * jnp.broadcast_to(shares, values.shape)).sum(-1)
