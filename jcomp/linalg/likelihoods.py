"""What one count says about its log rate η, when η is normal with some mean and variance.

Log-likelihoods are measured from their largest possible value, as in Loader, "Fast and Accurate
Computation of Binomial Probabilities". So huge counts cancel no digits, and a zero has no constant.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

_STEEPEST = 42  # the largest exponent: float32 can still square the result
_NEAR = 0.125  # a rate that is within this share of its count takes a series
_STIRLING = 8  # from which the series has twelve digits


class Terms(NamedTuple):
    """A bound on each entry's expected log-likelihood, and what Newton's method needs of it."""

    value: Array
    slope: Array  # along the mean
    weight: Array  # −2 times the slope along the variance, which serves as the curvature
    score: Any = 0.0  # the slope along log θ
    information: Any = 0.0  # Fisher's, about log θ


def lognormal_mean(mean: Array, variance: Any) -> Array:
    """Return E exp(η)."""
    return jnp.exp(jnp.minimum(mean + variance / 2, _STEEPEST))


def poisson_terms(counts: Array, mean: Array, variance: Any) -> Terms:
    """Return the expected log-likelihood of Poisson counts, which is exact."""
    logs = jnp.minimum(mean + variance / 2, _STEEPEST)
    rate = jnp.exp(logs)
    return Terms(_shortfall(counts, rate, logs) - counts * variance / 2, counts - rate, rate)


def stirling(z: Array) -> Array:
    """Return log z! − (z log z − z), many times faster than `lgamma` and its derivative run."""
    small = jnp.where((z > 0) & (z < _STIRLING), z, 1)
    raised = jnp.where(z < _STIRLING, small + _STIRLING, z)
    series = _polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188], 1 / raised**2) / raised
    far = jnp.log(2 * math.pi * raised) / 2 + series
    steps = math.prod(small + k for k in range(1, _STIRLING + 1)) / (small + _STIRLING) ** _STIRLING
    near = far + small * jnp.log(raised / small) - jnp.log(steps) - _STIRLING
    return jnp.where(z < _STIRLING, jnp.where(z > 0, near, 0), far)


def _shortfall(counts: Array, rate: Array, logs: Any = None) -> Array:
    """Return the Poisson log-likelihood less its peak, given the rate and perhaps its logarithm.

    What is costly depends on the counts alone, so several rates can share it.
    """
    reference = jnp.where(counts > 0, counts, 1)
    logs = jnp.log(rate + 1e-36) if logs is None else logs
    gap = jnp.clip((rate - counts) * (1 / reference), -_NEAR, _NEAR)
    terms = range(2, 9 if gap.dtype.itemsize < 8 else 17)
    near = -counts * gap**2 * _polynomial([(-1) ** k / k for k in terms], gap)
    far = counts * (logs - jnp.log(reference)) - (rate - counts)
    return jnp.where((abs(gap) < _NEAR) & (counts > 0), near, far)


def _polynomial(coefficients: list[float], x: Array) -> Array:
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1], 0 * x)


def _sigmoids(x: Array) -> tuple[Array, Array]:
    """Return σ(x) and σ(−x)."""
    odds = jnp.exp(jnp.clip(x, -_STEEPEST, _STEEPEST))
    return odds / (1 + odds), 1 / (1 + odds)


def logistic_terms(successes: Array, failures: Array, mean: Array, variance: Any) -> Terms:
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
