"""The densities that make a fit robust: heavy tails over pixels and over images, and junk.

**Pixels.** A residual of z deviations has a Gaussian's density up to the tail's onset c, and
beyond it falls as |z|^(−c²). For w = min(1, c² / z₀²) and any prediction m₀, with r = x − m₀,

    −ρ(z) ≥ −½ w z² − c² log⁺(|z₀| / c)         w (x − m)² ≤ (m₀ + w r − m)² + w (1 − w) r²

So a Gaussian likelihood of the *pseudo-observation* m₀ + w r, with w (1 − w) r² added to its
square, is a lower bound under every pose at once. A missing pixel has w = 0, and its variance is
added instead. Where no pixel is missing or in the tails, the bound is exact.

**Images.** An image's covariance is divided by a precision τ ~ Gamma(ν / 2, ν / 2). That makes it
Student's t, which depends on the image only through its Mahalanobis distance.

**Junk** has a gain of 0: it is white noise of any level and variance.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base.pytree import PyTree
from ..linalg import safe_divide

TAILS = 2.0, 6.0  # the heaviest are those of Student's t with 3 degrees of freedom
DOFS = 4.0, 200.0
_VAGUE = 0.05, 1e-6, 1e4  # junk's prior: its precision's shape and rate, and its level's variance


class Pixels(PyTree):
    """Standard images as a Gaussian likelihood is to see them. Masked pixels are 0."""

    values: Float[Array, "*b p"]
    squares: Float[Array, "*b p"]
    weights: Float[Array, "*b p"]
    excess: Float[Array, "*b"]  # Σ log⁺(|z₀| / c)
    entropy: Float[Array, "*b"]  # of the missing pixels

    @classmethod
    def exact(cls, values: Float[Array, "n p"]) -> Self:
        """Take every pixel as it is."""
        zeros = jnp.zeros(len(values), values.dtype)
        ones = jnp.ones_like(values)
        return cls(values=values, squares=values**2, weights=ones, excess=zeros, entropy=zeros)

    @classmethod
    def about(cls, images: Array, predicted: Array, variance: Array, tail: Any) -> Self:
        """Return the bound that is tight at a prediction, for images with NaN where missing."""
        missing = jnp.isnan(images)
        residual = jnp.where(missing, 0, images - predicted)
        ratio = outlying(residual, variance, tail)
        weights = jnp.where(missing, 0, 1 / ratio)
        values = jnp.where(weights == 1, images, predicted + weights * residual)
        added = jnp.where(missing, variance, (1 - weights) * (weights * residual) * residual)
        logs = jnp.log(jnp.where(missing, 2 * math.pi * math.e * variance, ratio)) / 2
        return cls(
            values=values,
            squares=values**2 + added,
            weights=weights,
            excess=logs.sum(-1, where=~missing),
            entropy=logs.sum(-1, where=missing),
        )


def outlying(residual: Array, variance: Array, tail: Any) -> Array:
    """Return max(1, z² / c²), the inverse of a pixel's weight. With no tail, it is 1."""
    if tail is None:
        return jnp.ones_like(residual)
    return jnp.clip(residual**2 / (tail**2 * variance), 1, 1 / jnp.finfo(residual.dtype).tiny)


def tail_terms(excess: Any, pixels: Any, tail: Any) -> Any:
    """Return what the tails add to the Gaussian bound of so many pixels."""
    if tail is None:
        return 0
    beyond = _tail_area(tail, jnp) - jax.scipy.special.erfc(tail / math.sqrt(2))
    return -(tail**2) * excess - pixels * jnp.log1p(beyond)


def best_tail(excess: Float[Array, ""], pixels: Float[Array, ""]) -> Float[Array, ""]:
    """Return the onset under which this much excess is expected, as maximum likelihood has it."""
    tails = np.linspace(*TAILS[::-1], 17)
    area = _tail_area(tails, np)
    expected = area / (area + np.vectorize(math.erf)(tails / math.sqrt(2))) / (tails**2 - 1)
    found = jnp.log(jnp.maximum(safe_divide(excess, pixels), expected[0].item()))
    # Piecewise linear, as a sum of ramps.
    knots, gaps = (np.asarray(x, found.dtype) for x in (np.log(expected), np.diff(tails)))
    return TAILS[1] + (gaps * jnp.clip((found - knots[:-1]) / np.diff(knots), 0, 1)).sum()


def _tail_area(tail: Any, xp: Any) -> Any:
    return math.sqrt(2 / math.pi) * xp.exp(-(tail**2) / 2) * tail / (tail**2 - 1)


def student(distance: Array, pixels: Any, dof: Any) -> Array:
    """Return what takes the place of a Gaussian's −distance / 2. With no `dof`, it is that."""
    if dof is None:
        return -distance / 2
    a, h = dof / 2, pixels / 2

    def stirling(x: Array) -> Array:  # log Γ itself would cancel in float32
        return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * x**2)) / x**2) / x**2) / x

    constant = (a + h - 0.5) * jnp.log1p(h / a) - h + stirling(a + h) - stirling(a)
    return constant - (a + h) * jnp.log1p(jnp.maximum(distance, 0) / dof)


def image_precision(distance: Array, pixels: Any, dof: Any) -> Array:
    """Return the posterior mean of τ."""
    if dof is None:
        return jnp.ones_like(distance)
    return (dof + pixels) / (dof + jnp.maximum(distance, 0))


def best_dof(sums: Float[Array, " 4"]) -> Float[Array, ""]:
    """Match the variance of u = log(distance / pixels), which is 2 / dof + 2 / pixels.

    The sums are over images, of 1, u, u² and 2 / pixels. One more image at the fewest degrees of
    freedom keeps a handful from ruling out a noisier one.
    """
    count, first, second, chance = sums
    spread = jnp.maximum(second - safe_divide(first**2, count) - chance, 0)
    return jnp.clip(2 * (count + 1) / (spread + 2 / DOFS[0]), *DOFS)


def junk_density(
    values: Float[Array, "n p"], added: Any, counted: Bool[Array, "n p"], variance: Any, dof: Any
) -> Float[Array, " n"]:
    """Return the log density of the counted pixels as junk. `added` goes with their squares.

    Half of all junk has noise like the other images', of this variance. The rest may have any.
    But with no `dof` the images have no noise scale of their own, so junk has none either: it would
    claim every image that varies more than most.
    """
    pixels = counted.sum(1, dtype=values.dtype)
    level = safe_divide(values.sum(1, where=counted), pixels)
    squares = jnp.maximum(((values - level[:, None]) ** 2 + added).sum(1, where=counted), 0)

    def white(shape: Any, rate: Any, level_var: float) -> Float[Array, " n"]:
        total = squares + pixels * level**2 / (1 + pixels * level_var)
        shape, half = jnp.asarray(shape, values.dtype), shape + pixels / 2
        constant = shape * jnp.log(rate) - jax.lax.lgamma(shape) + jax.lax.lgamma(half)
        return constant - half * jnp.log(rate + total / 2) - jnp.log1p(pixels * level_var) / 2

    shape = (DOFS[1] if dof is None else dof) / 2
    rest = (shape, variance * shape, _VAGUE[2]) if dof is None else _VAGUE
    both = jnp.logaddexp(white(shape, variance * shape, 1.0), white(*rest))
    return both - math.log(2) - pixels / 2 * math.log(2 * math.pi)
