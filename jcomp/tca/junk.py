"""The density of an image: the model's bound, or that of junk."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .model import Mixture, pixel_variances
from .robust import Pixels, junk_density, tail_terms


class Density(PyTree):
    """What an image's likelihood comes to."""

    log_prob: Float[Array, " n"]  # in the data's units
    real: Float[Array, " n"]  # its part in which the image is not junk
    junk: Float[Array, " n"]  # the posterior probability
    pixels: Float[Array, " n"]  # how many were measured


def density(
    log_prob: Float[Array, " n"],
    images: Float[Array, "n p"],
    pixels: Pixels,
    usable: Float[Array, " p"],
    mixture: Mixture,
) -> Density:
    """Complete the Gaussian bound `log_prob` of `pixels`, which stand for standard images."""
    measured = (usable[None] > 0) & ~jnp.isnan(images)
    count = measured.sum(1, dtype=images.dtype)
    log_prob += pixels.entropy
    junk, real = jnp.zeros_like(log_prob), log_prob
    if (nuisance := mixture.nuisance) is not None:
        tail, share = nuisance.tail.mean(), nuisance.junk.mean()
        outside, normalizer = tail_terms(pixels.excess, 0, tail), tail_terms(0, count, tail)
        # Junk has the same tails, so its density has two bounds: with the weights, and without.
        dof = None if nuisance.dof is None else nuisance.dof.max()
        noise = pixel_variances(mixture).mean() / mixture.scale**2, dof
        weighed = junk_density(pixels.values, pixels.squares - pixels.values**2, measured, *noise)
        plain = junk_density(jnp.where(measured, images, 0), 0, measured, *noise)
        other = jnp.log(share) + jnp.maximum(weighed + outside, plain)
        log_prob += jnp.log1p(-share) + outside
        junk = jax.nn.sigmoid(other - log_prob)
        real, log_prob = log_prob + normalizer, jnp.logaddexp(log_prob, other) + normalizer
    units = count * jnp.log(mixture.scale)
    return Density(log_prob=log_prob - units, real=real - units, junk=junk, pixels=count)
