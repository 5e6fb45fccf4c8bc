"""What one count says about its log rate η, when η is normal with some mean and variance.

Log-likelihoods are measured from their largest possible value, as in Loader, "Fast and Accurate
Computation of Binomial Probabilities". So huge counts cancel no digits, and a zero has no constant.
"""

import abc
import math
from functools import reduce
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .. import families
from .._base.pytree import PyTree

_STEEPEST = 42  # the largest exponent: float32 can still square the result
_STIRLING = 8  # from which the series has twelve digits


class Terms(NamedTuple):
    """A bound on each entry's expected log-likelihood, and what Newton's method needs of it."""

    value: Array
    slope: Array  # along the mean
    weight: Array  # −2 times the slope along the variance, which serves as the curvature
    score: Any = 0.0  # the slope along log θ
    information: Any = 0.0  # Fisher's, about log θ


class Noise(PyTree, abc.ABC):
    """A family with its link. Any parameter has an entry for each feature."""

    @abc.abstractmethod
    def terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        """Weigh counts against η."""

    @abc.abstractmethod
    def peak(self, counts: Array, features: Array) -> Array:
        """Return the largest log-likelihood of counts of these features: what `terms` omits."""

    def link(self, expected: Float[Array, " p"]) -> Float[Array, " p"]:
        """Return the η at which so many counts are expected."""
        return jnp.log(expected)

    def expected(self, mean: Array, variance: Any) -> Array:
        """Return the expected counts."""
        return jnp.exp(jnp.minimum(mean + variance / 2, _STEEPEST))

    def tilt(self, mean: Float[Array, " p"]) -> Float[Array, " p"]:
        """Return how much half a variance acts like a rise of the mean."""
        return jnp.ones_like(mean)


class Poisson(Noise):
    """For which the expectation is exact."""

    @classmethod
    def of(cls, family: Any, per_feature: Any) -> Self:
        """Take nothing from the family."""
        return cls()

    def terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        """Use the lognormal's mean."""
        rate = self.expected(mean, variance)
        return Terms(_shortfall(counts, rate) - counts * variance / 2, counts - rate, rate)

    def peak(self, counts: Array, features: Array) -> Array:
        """Set the rate to the count."""
        return -stirling(counts)


class Binomial(Noise):
    """With the logit link."""

    trials: Float[Array, " p"]

    @classmethod
    def of(cls, family: Any, per_feature: Any) -> Self:
        """Take the trials."""
        return cls(trials=per_feature(family.trials))

    def terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        """Use the logistic bound."""
        return _logistic(counts, self.trials[None] - counts, mean, variance)

    def peak(self, counts: Array, features: Array) -> Array:
        """Set the probability to the share of successes."""
        trials = self.trials[features]
        rest = stirling(self.trials)[features] - stirling(trials - counts)
        return (rest - stirling(counts)) * jnp.sign(counts)

    def link(self, expected: Float[Array, " p"]) -> Float[Array, " p"]:
        """Return the logit."""
        return jnp.log(expected) - jnp.log(self.trials - expected)

    def expected(self, mean: Array, variance: Any) -> Array:
        """Use the probit approximation."""
        return self.trials[None] * jax.nn.sigmoid(mean / jnp.sqrt(1 + math.pi * variance / 8))

    def tilt(self, mean: Float[Array, " p"]) -> Float[Array, " p"]:
        """Go from 1 for rare successes to −1 for rare failures."""
        return -jnp.tanh(mean / 2)


class NegativeBinomial(Noise):
    """Successes before θ failures, at odds of exp(η) / θ."""

    theta: Float[Array, " p"]

    @classmethod
    def of(cls, family: Any, per_feature: Any) -> Self:
        """Take θ."""
        return cls(theta=per_feature(family.theta))

    def terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        """Use the logistic bound."""
        return _logistic(counts, self.theta[None], mean - jnp.log(self.theta)[None], variance)

    def peak(self, counts: Array, features: Array) -> Array:
        """Set the mean to the count."""
        theta = self.theta[features]
        binomial = stirling(counts + theta) - stirling(self.theta)[features] - stirling(counts)
        return (binomial - jnp.log(1 + counts / theta)) * jnp.sign(counts)

    def tilt(self, mean: Float[Array, " p"]) -> Float[Array, " p"]:
        """Go from 1 for counts far under θ to −1 for those far over it."""
        return -jnp.tanh((mean - jnp.log(self.theta)) / 2)


NOISES: dict[type, Any] = {
    families.Poisson: Poisson,
    families.Binomial: Binomial,
    families.NegativeBinomial: NegativeBinomial,
}


def noise_of(family: Any, shape: tuple[int, ...], dtype: Any) -> Noise:
    """Return the likelihood of one of the three families."""
    return NOISES[type(family)].of(
        family, lambda parameter: jnp.broadcast_to(jnp.asarray(parameter, dtype), shape).ravel()
    )


def stirling(z: Array) -> Array:
    """Return log z! − (z log z − z), many times faster than `lgamma` and its derivative run."""
    small = jnp.where((z > 0) & (z < _STIRLING), z, 1)
    raised = jnp.where(z < _STIRLING, small + _STIRLING, z)
    series = _polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188], 1 / raised**2) / raised
    far = jnp.log(2 * math.pi * raised) / 2 + series
    steps = math.prod(small + k for k in range(1, _STIRLING + 1)) / (small + _STIRLING) ** _STIRLING
    near = far + small * jnp.log(raised / small) - jnp.log(steps) - _STIRLING
    return jnp.where(z < _STIRLING, jnp.where(z > 0, near, 0), far)


def _shortfall(counts: Array, rate: Array) -> Array:
    """Return the Poisson log-likelihood less its peak."""
    reference = jnp.where(counts > 0, counts, 1)
    gap = (rate - reference) / (rate + reference)
    series = 2 * gap**3 * _polynomial([1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 11], gap**2)
    near = counts * series - (rate - counts) * gap
    far = counts * jnp.log(rate / reference + 1e-36) - (rate - counts)
    return jnp.where((abs(gap) < 0.1) & (counts > 0), near, far)


def _polynomial(coefficients: list[float], x: Array) -> Array:
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1], 0 * x)


def _sigmoids(x: Array) -> tuple[Array, Array]:
    """Return σ(x) and σ(−x)."""
    odds = jnp.exp(jnp.clip(x, -_STEEPEST, _STEEPEST))
    return odds / (1 + odds), 1 / (1 + odds)


def _logistic(successes: Array, failures: Array, mean: Array, variance: Any) -> Terms:
    """Bound E softplus(η) by t² variance / 2 + softplus(mean + (1 − 2t) variance / 2), t = σ(mean).

    That is from Saul and Jordan, "A Mean Field Learning Algorithm for Unsupervised Neural
    Networks". For rare successes it becomes the Poisson's exact expectation.
    """
    up, down = _sigmoids(mean)
    success, failure = _sigmoids(mean + (down - up) * variance / 2)
    trials = successes + failures
    of_successes = _shortfall(successes, trials * success) - successes * down**2 * variance / 2
    of_failures = _shortfall(failures, trials * failure) - failures * up**2 * variance / 2
    through_t = trials * up * down * variance * (up * failure - down * success)
    return Terms(
        value=of_successes + of_failures,
        slope=successes * failure - failures * success - through_t,
        weight=trials * (up**2 * failure + down**2 * success),
        score=of_failures + through_t,
        information=up**2 * (failures + 2 * up) / (failures + 1) / 2,  # right at each extreme
    )
