"""The start and the M-step of a model with a transfer function.

The M-step is a Wiener deconvolution: for each frequency, the gradient is divided by Σ r τ H² / σ²
plus the prior's precision. The gradient is exact, so that curvature need only be an upper bound.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._base.control import scan
from .._data import Batch, Samples
from ..linalg import largest, matmul, safe_divide, solve_spd
from .data import gains_of, weights_of
from .expansion import expanded
from .likelihood import over_clusters
from .model import SENSOR_SHARE, Mixture, Standard, restore, standardize
from .priors import Settings
from .responsibilities import shown_share
from .rings import Rings
from .smoothness import band_sums, by_coefficient, cosines
from .statistics import Spectral

_LEAKAGE = 0.01  # of the largest curvature, which an image's edges can pass to any frequency
_FIRST_RIDGE = 0.1  # of the mean power of a start's filter


def measured_spectra(samples: Samples) -> Float[Array, "2 r"]:
    """Return the images' mean power in each ring, and that of their filters."""
    return _means(*samples.sum(_powers, Rings(samples.shape)))


def _powers(batch: Batch, rings: Rings) -> tuple[Array, Array]:
    images, weights = batch.values.entries, weights_of(batch)
    spectra = rings.spectra(images - images.mean(1, keepdims=True))
    gains = gains_of(batch.extras["transfer"], batch.present, rings)
    both = spectra.real**2 + spectra.imag**2, gains**2
    return jnp.stack([rings.means(matmul(weights, each)) for each in both]), weights.sum()


@compiled
def _means(sums: Float[Array, "2 r"], count: Array) -> Float[Array, "2 r"]:
    means = safe_divide(sums, count)
    limits = jnp.finfo(means.dtype)
    return means + limits.eps * means.max(1, keepdims=True) + limits.tiny**0.5


def matched(batch: Batch, spectra: Float[Array, "2 r"], rings: Rings) -> Batch:
    """Filter each image by its own H, so that all show about the same scene in white noise.

    The start is made from these images, as if they had no transfer function.
    """
    gains = gains_of(batch.extras["transfer"], batch.present, rings)
    gains *= (_first_gains(spectra, rings) / spectra[1])[None, rings.index]
    images = rings.images(rings.spectra(batch.values.entries) * gains.at[:, 0].set(1))
    return batch.replace(values=batch.values.replace(array=images))


def _first_gains(spectra: Float[Array, "2 r"], rings: Rings) -> Float[Array, " r"]:
    """Return the filter under which `matched` shows the scene."""
    level, colour = rings.normalized(spectra[0])
    power = matmul(rings.sizes, spectra[0]) / rings.sizes.sum().item()
    return jnp.sqrt(spectra[1] * power / (level * colour))


@compiled
def unmatched(mixture: Mixture, spectra: Float[Array, "2 r"]) -> Float[Array, "..."]:
    """Return the means of a start that was made from `matched` images, without that filter."""
    rings = Rings(mixture.transforms.shape)
    gains = _first_gains(spectra, rings)
    inverse = gains / (gains**2 + _FIRST_RIDGE * (gains**2).mean())
    flat = jax.lax.collapse(mixture.mean - mixture.center, 1)
    flat = rings.filtered(flat, inverse, mixture.transforms.latent_shape)
    return mixture.center + flat.reshape(mixture.mean.shape)


def deconvolved(mixture: Mixture, stats: Spectral, settings: Settings) -> Mixture:
    """Improve W and its prior in each cluster, and the noise's spectrum, which they share."""
    transforms, dtype = mixture.transforms, mixture.mean.dtype
    rings, shape = Rings(transforms.shape), transforms.latent_shape
    floor = settings.floor(jnp.asarray(mixture.scale, dtype))
    powers = safe_divide(rings.means(stats.powers), stats.precisions.sum())
    level, colour = rings.normalized(jnp.maximum(powers, floor))
    strength = jnp.asarray(settings.regularization, dtype)

    def one(
        model: Standard,
        gradient: Array,
        exposure: Array,
        moments: Array,
        unsure: Array,
        counts: Array,
    ) -> tuple[Standard, Float[Array, "2 b"]]:
        columns = model.basis.shape[1]
        to_u, tiny = model.extend(jnp.eye(columns, dtype=dtype)), jnp.finfo(dtype).eps
        second = safe_divide(matmul(to_u, matmul(moments[0], to_u.T)), moments[0, -1, -1])
        exposure = exposure * transforms._power(dtype) + tiny
        usual = rings.of_cosines(rings.means(exposure), shape)
        highest = jnp.zeros(len(colour), dtype).at[rings.index].max(exposure)
        bound = jnp.maximum(rings.of_cosines(highest, shape), _LEAKAGE * largest(exposure))

        basis, slopes = cosines(model.basis.T, shape), cosines(gradient.T, shape)
        own = jnp.diagonal(second)[:, None] + tiny
        groups = jnp.stack([jnp.append(model.active, False), jnp.arange(columns) == columns - 1])
        estimate, curvature = basis + slopes / (own * bound[None]), own * usual[None]
        variances = _spectrum(estimate / math.sqrt(shown_share(mixture)), curvature, groups, shape)
        precision = by_coefficient(strength / variances, columns, shape)
        gains = band_sums(groups, curvature / (curvature + precision), shape)
        gains = safe_divide(gains, band_sums(groups, jnp.ones_like(curvature), shape))
        hessian = bound[:, None, None] * second[None] + jax.vmap(jnp.diag)(precision.T + tiny)
        basis += solve_spd(hessian, (slopes - precision * basis).T).T
        model = model.replace(
            basis=cosines(basis, shape, inverse=True).T,
            latent_var=jnp.full_like(model.latent_var, (1 - SENSOR_SHARE) * level),
            noise_var=jnp.full_like(model.noise_var, SENSOR_SHARE * level),
        )
        return expanded(model, moments[0], unsure, counts.sum(), 0, 0), gains

    each = stats.gradient, stats.exposure, stats.moments, stats.uncertainty, stats.counts
    standard, gains = over_clusters(one, standardize(mixture), *each)
    return restore(mixture, standard).replace(smoothness=gains, noise_spectrum=colour)


def _spectrum(
    estimate: Float[Array, "k1 m"], curvature: Float[Array, "k1 m"], groups: Any, shape: tuple
) -> Float[Array, "2 b"]:
    """Return the prior variance in each band, for the loadings and for the mean.

    Where the filters let next to nothing through, a band's power is lost in its error. It is then
    taken to be no more than that of the band below.
    """
    weights = (curvature / largest(curvature)) ** 2
    weights = weights.at[-1, 0].set(0)  # the mean's level is free
    total = band_sums(groups, weights, shape)
    found = safe_divide(band_sums(groups, weights * (estimate**2 - 1 / curvature), shape), total)
    error = jax.lax.rsqrt(total + jnp.finfo(total.dtype).tiny ** 0.5) / largest(curvature)

    def band(below: Array, row: tuple) -> tuple[Array, Array]:
        found, error = row
        variance = jnp.maximum(found - 2 * error, jnp.minimum(jnp.maximum(found, error / 2), below))
        return variance, variance

    return scan(band, jnp.full(2, jnp.inf, found.dtype), (found.T, error.T))[1].T
