"""The start and the M-step of a model with a transfer function.

The M-step is a Wiener deconvolution: for each frequency, the gradient is divided by Σ r τ H² / σ²
plus the prior's precision. The gradient is exact, so that curvature need only be an upper bound. A
filter wraps round an image's edges, where any frequency can pass to any other. So the latent pixels
that lie at some image's edge get the largest curvature as well.
"""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._data import Batch, Samples
from ..linalg import largest, matmul, safe_divide, safe_sqrt, solve_iteratively
from ..transforms import Transforms
from .data import gains_of, weights_of
from .expansion import expanded
from .likelihood import View, over_clusters
from .model import SENSOR_SHARE, Mixture, Standard, restore, stage_of, standardize
from .priors import Settings
from .rings import Rings
from .smoothness import band_sums, by_coefficient, cosines, filtered
from .statistics import Spectral

_EDGE = 2  # times that: opposite edges meet
_LEAKAGE = 1e-3  # of the mean curvature, which a window lets through to any frequency
_ITERATIONS = 30
_SURE = 3  # standard errors
_FIRST_COLOUR = 10  # times the median power
_FIRST_RIDGE = 0.03  # of the filters' mean power, under which a start is not restored


def measured_spectra(samples: Samples) -> Float[Array, "3 r"]:
    """Return the images' mean power in each ring, that of their filters, and the ring's weight."""
    rings = Rings(samples.shape)
    sums, count = samples.sum(_powers, rings)
    return _from_sums(sums, count, rings)


def _powers(batch: Batch, rings: Rings) -> tuple[Array, Array]:
    images, weights = batch.values.entries, weights_of(batch)
    spectra = rings.spectra(images - images.mean(1, keepdims=True))
    powers = spectra.real**2 + spectra.imag**2
    passed = gains_of(batch.extras["transfer"], batch.present, rings) ** 2
    terms = powers, passed, passed**2, powers * passed
    return jnp.stack([matmul(weights, each) for each in terms]), weights.sum()


@compiled
def _from_sums(sums: Float[Array, "4 h"], count: Array, rings: Rings) -> Float[Array, "3 r"]:
    """Weigh each ring by its signal, whose power varies with H² between images, as in Thon rings.

    The noise's does not. Where H² varies too little to tell, the signal's is taken to follow it.
    """
    limits, (powers, passed, squares, both) = jnp.finfo(sums.dtype), safe_divide(sums, count)
    spread, shared = map(rings.means, (squares - passed**2, both - powers * passed))
    powers, passed = (
        x + limits.eps * largest(x) + limits.tiny**0.5 for x in map(rings.means, (powers, passed))
    )
    spread = jnp.maximum(spread, limits.eps * passed**2) / passed**2
    signal = shared / powers / passed / spread  # as a share of the ring's power
    error = jax.lax.rsqrt(spread * count * rings.sizes.clip(2) / 2)
    least = jnp.maximum(signal - _SURE * error, 0)
    best = largest(least) + limits.eps
    weights = jnp.clip(
        passed / largest(passed), least / best, (jnp.maximum(signal, 0) + error) / best
    )
    return jnp.stack([powers, passed, jnp.sqrt(weights)])


def matched(batch: Batch, spectra: Float[Array, "3 r"], rings: Rings) -> Batch:
    """Filter each image by its own H, so that all show about the same scene.

    The start is made from these images, as if they had no transfer function. Without the rings'
    weights, its references would align the noise at frequencies that hold nothing else.
    """
    gains = gains_of(batch.extras["transfer"], batch.present, rings)
    gains *= (spectra[2] * _whitening(spectra, rings) / spectra[1])[None, rings.index]
    images = rings.images(rings.spectra(batch.values.entries) * gains.at[:, 0].set(1))
    return batch.replace(values=batch.values.replace(array=images))


def matched_colour(spectra: Float[Array, "3 r"], transforms: Transforms) -> Float[Array, " m"]:
    """Return the power of `matched` images in each cosine of the latent image, over its mean."""
    colour = Rings(transforms.shape).of_cosines(spectra[2] ** 2, transforms.latent_shape)
    return colour / colour.mean()


def _whitening(spectra: Float[Array, "3 r"], rings: Rings) -> Float[Array, " r"]:
    """Return the filter under which `matched` shows the scene, but for the rings' weights."""
    level, colour = rings.normalized(spectra[0])
    power = matmul(rings.sizes, spectra[0]) / rings.sizes.sum().item()
    return jnp.sqrt(spectra[1] * power / (level * colour))


@compiled
def unmatched(
    mixture: Mixture, spectra: Float[Array, "3 r"], settings: Settings
) -> dict[str, Array]:
    """Return the means and the noise of a start that was made from `matched` images."""
    rings, (powers, passed, weights) = Rings(mixture.transforms.shape), spectra
    inverse = passed / (passed + _FIRST_RIDGE * passed.mean()) / _whitening(spectra, rings)
    inverse *= weights / (weights**2 + _FIRST_RIDGE)
    flat = jax.lax.collapse(mixture.mean - mixture.center, 1)
    flat = rings.filtered(flat, inverse, mixture.transforms.latent_shape)
    floor = settings.floor(jnp.asarray(mixture.scale)) * mixture.scale**2
    level = jnp.maximum(rings.normalized(nearly_white(powers))[0], floor)
    return {
        "mean": mixture.center + flat.reshape(mixture.mean.shape),
        "latent_var": jnp.full_like(mixture.latent_var, (1 - SENSOR_SHARE) * level),
        "noise_var": jnp.full_like(mixture.noise_var, SENSOR_SHARE * level),
    }


def nearly_white(powers: Float[Array, " r"]) -> Float[Array, " r"]:
    """Limit a noise's colour, until the images are registered.

    A ring's power includes what the mean has yet to learn there, which would then have no weight.
    """
    return jnp.minimum(powers, _FIRST_COLOUR * jnp.median(powers))


def deconvolved(mixture: Mixture, stats: Spectral, settings: Settings) -> Mixture:
    """Improve W and its prior in each cluster, and the noise's spectrum, which they share."""
    view, rings = View.of(mixture), Rings(mixture.transforms.shape)
    powers = safe_divide(rings.means(stats.powers), stats.precisions.sum())
    floor = settings.floor(jnp.asarray(mixture.scale, powers.dtype))
    powers = jnp.maximum(powers, floor)
    level, colour = rings.normalized(
        jnp.where(stage_of(mixture).even, nearly_white(powers), powers)
    )

    def one(model: Standard, stats: Spectral) -> tuple[Standard, Float[Array, "2 b"]]:
        basis, gains = _newton_step(view, mixture, model, stats, settings.regularization)
        model = model.replace(
            basis=basis,
            latent_var=jnp.full_like(model.latent_var, (1 - SENSOR_SHARE) * level),
            noise_var=jnp.full_like(model.noise_var, SENSOR_SHARE * level),
        )
        return expanded(model, stats.moments[0], stats.uncertainty, stats.counts.sum(), 0, 0), gains

    each = stats.replace(totals=None, log_likelihood=None, expected=None, powers=None)
    standard, gains = over_clusters(one, standardize(mixture), each)
    return restore(mixture, standard).replace(smoothness=gains, noise_spectrum=colour)


def _newton_step(
    view: View, mixture: Mixture, model: Standard, stats: Spectral, strength: Any
) -> tuple[Float[Array, "m k1"], Float[Array, "2 b"]]:
    """Learn one cluster's prior, and take a step under it. Return its Wiener gains too."""
    transforms, basis, gradient = mixture.transforms, model.basis.T, stats.gradient
    assert gradient is not None
    rings, shape, tiny = (
        Rings(transforms.shape),
        transforms.latent_shape,
        jnp.finfo(basis.dtype).eps,
    )
    to_u = model.extend(jnp.eye(len(basis), dtype=basis.dtype))
    second = safe_divide(matmul(to_u, matmul(stats.moments[0], to_u.T)), stats.moments[0, -1, -1])
    own = jnp.diagonal(second)[:, None] + tiny
    exposure = stats.exposure * transforms._power(basis.dtype) + tiny
    seen, at_edge = _shares(view, stats.precisions, transforms.shape)
    usual = rings.of_cosines(rings.means(exposure), shape) + _LEAKAGE * exposure.mean()
    bound = rings.of_cosines(
        jnp.zeros_like(rings.means(exposure)).at[rings.index].max(exposure), shape
    )
    edge, taper = _EDGE * largest(exposure) * at_edge[None], safe_sqrt(seen)[None]

    curvature, is_mean = own * usual[None], jnp.arange(len(basis)) == len(basis) - 1
    groups = jnp.stack([jnp.append(model.active, False), is_mean])
    # A window keeps the edges out of the spectrum.
    window = reduce(np.multiply, np.ix_(*(np.hanning(n + 2)[1:-1] for n in shape))).reshape(1, -1)
    window = (window / np.sqrt(np.mean(window**2))).astype(basis.dtype)
    estimate = cosines(window * basis, shape) + cosines(window * gradient.T, shape) / curvature
    variances = _spectrum(estimate, curvature, groups, shape)
    precision = by_coefficient(strength / variances, len(basis), shape)
    gains = band_sums(groups, curvature / (curvature + precision), shape)
    gains = safe_divide(gains, band_sums(groups, jnp.ones_like(curvature), shape))

    def times(rows: Float[Array, "1 k1 m"]) -> Float[Array, "1 k1 m"]:
        fitted = taper * filtered(taper * rows[0], bound[None], shape) + edge * rows[0]
        return (matmul(second, fitted) + filtered(rows[0], precision + tiny, shape))[None]

    def precondition(rows: Float[Array, "1 k1 m"]) -> Float[Array, "1 k1 m"]:
        return filtered(rows[0], 1 / (own * (bound[None] + edge.mean()) + precision), shape)[None]

    target = gradient.T - filtered(basis, precision, shape)
    return (basis + solve_iteratively(times, precondition, target[None], _ITERATIONS)[0]).T, gains


def _shares(view: View, precisions: Float[Array, " l"], shape: tuple[int, ...]) -> Array:
    """Return the share of the images that show each latent pixel, and that have it at an edge."""
    inner = np.pad(
        np.ones([n - 2 if n > 2 else n for n in shape]), [(int(n > 2),) * 2 for n in shape]
    )
    images = jnp.asarray([np.ones(inner.size), 1 - inner.ravel()], precisions.dtype)
    amounts = view.poses.by_slot(safe_divide(precisions, precisions.sum()))[:, None, None]
    canvases = [view.poses.accumulate(amounts, image[None])[:, 0] for image in images]
    return jnp.maximum(view.averaging.scatter(jnp.stack(canvases, -1)).T, 0)


def _spectrum(
    estimate: Float[Array, "k1 m"], curvature: Float[Array, "k1 m"], groups: Any, shape: tuple
) -> Float[Array, "2 b"]:
    """Return each band's power less its noise, for the loadings and for the mean."""
    unit = jax.lax.stop_gradient(curvature.max())
    weights = ((curvature / unit) ** 2).at[-1, 0].set(0)  # the mean's level is free
    total = band_sums(groups, weights, shape)
    found = safe_divide(band_sums(groups, weights * (estimate**2 - 1 / curvature), shape), total)
    chance = jax.lax.rsqrt(jnp.where(total > 0, total, 1)) / unit  # what cannot be told from 0
    return jnp.maximum(found, chance / 2)
