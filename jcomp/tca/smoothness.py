"""The prior on the mean and the loadings: Gaussian, with a spectrum that is learned.

Its precision is diagonal in the cosine basis, and the same within a band of frequencies. A band's
variance is the power of the unregularized estimate there, less that of its noise. So the estimate
is Wiener-filtered, and features in no meaningful order, whose spectrum is flat, are not smoothed.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from .._base.control import iterate
from ..linalg import conjugate_gradients, einsum, largest, matmul, safe_divide, safe_sqrt

BANDS = 24
_FEWEST = 12  # cosines in a band. The power of fewer could be near 0 by chance, and pin them.
_ITERATIONS, _ROOT_STEPS = 6, 20
_BY_MATRIX = 256  # pixels along an axis, up to which a product is faster than an FFT
_DAMPING = 1e-6  # of the largest curvature: it keeps a pixel that nothing observes where it is


def smoothed(
    basis: Float[Array, "m k1"],
    gradient: Float[Array, "m k1"],
    hessian: Callable[[Float[Array, "k1 m"]], Float[Array, "k1 m"]],
    diagonal: Float[Array, "m k1"],
    coverage: Float[Array, " m"],
    reliability: Float[Array, " k1"],
    strength: Float[Array, ""],
    shape: tuple[int, ...],
) -> tuple[Float[Array, "m k1"], Float[Array, "2 b"]]:
    """Learn the prior, and take a Newton step under it. Return its Wiener gains too.

    `hessian` multiplies by the likelihood's curvature. `coverage` says how many images show each
    pixel. `reliability` is the share of each factor's second moment that is not posterior variance.
    `strength` multiplies the prior.
    """
    basis, gradient, own = basis.T, gradient.T, diagonal.T
    damping = _DAMPING * largest(own, 1)[:, None] + jnp.finfo(own.dtype).eps
    own += damping
    precision, gains = _learned(
        basis + gradient / own, 1 / own, coverage, reliability, strength, shape
    )
    precision = by_coefficient(precision, len(basis), shape)

    def times(rows: Float[Array, "1 k1 m"]) -> Float[Array, "1 k1 m"]:
        fitted = hessian(rows[0]) + damping * rows[0]
        return (fitted + filtered(rows[0], precision, shape))[None]

    # Exact where the curvature is even, and also where the prior is weak.
    usual, firm = own.mean(1, keepdims=True), precision.mean(1, keepdims=True)
    scaling = jnp.sqrt((usual + firm) / (own + firm))

    def precondition(rows: Float[Array, "1 k1 m"]) -> Float[Array, "1 k1 m"]:
        return (scaling * filtered(scaling * rows[0], 1 / (usual + precision), shape))[None]

    target = gradient - filtered(basis, precision, shape)
    return (basis + conjugate_gradients(times, precondition, target[None], _ITERATIONS)[0]).T, gains


def wiener(
    image: Float[Array, " m"], noise: Float[Array, " #m"], shape: tuple[int, ...]
) -> Float[Array, " m"]:
    """Filter noise out of an image, given its variance in each cosine."""
    white, ones = filtered(image[None], jax.lax.rsqrt(noise)[None], shape), jnp.ones_like(image)
    gains = _learned(white, ones[None], ones, ones[:1], ones[0], shape)[1]
    return image - filtered(image[None], by_coefficient(1 - gains, 1, shape), shape)[0]


def _learned(
    estimate: Float[Array, "k1 m"],
    variance: Float[Array, "k1 m"],
    coverage: Float[Array, " m"],
    reliability: Float[Array, " k1"],
    strength: Float[Array, ""],
    shape: tuple[int, ...],
) -> Float[Array, "2 2 b"]:
    """Measure the spectrum of noisy images, tapered to where they were seen.

    Return the prior's precisions and the Wiener gains, each for the loadings and for the mean.
    """
    taper = safe_divide(coverage, largest(coverage))[None]
    is_mean = np.arange(len(estimate)) == len(estimate) - 1
    level = safe_divide((taper * estimate).sum(1), taper.sum()) * is_mean
    powers = cosines(taper * (estimate - level[:, None]), shape) ** 2
    # Loadings of 0 take no part, and the others share one spectrum, so that it ignores rotations.
    groups = (np.array([~is_mean, is_mean]) & (estimate != 0).any(1)[None]).astype(taper.dtype)
    members, sizes = groups.sum(1, keepdims=True), _bands(shape)[1].astype(taper.dtype)[None]
    sums = band_sums(groups, powers, shape)
    noises = (taper**2 * variance).mean(1, keepdims=True)
    # A faint loading is regressed on shrunken factors, so its estimate holds less of the noise.
    noise, held = (
        safe_divide(matmul(groups, x * noises), members) for x in (1, reliability[:, None])
    )
    chance = noise * jax.lax.rsqrt(jnp.maximum(sizes * members, 1))  # what cannot be told from 0
    signal = jnp.maximum(safe_divide(sums, sizes * members) - held, chance / 2)
    precision = strength * safe_divide((taper**2).mean(), signal)
    return jnp.stack([precision, safe_divide(signal, signal + strength * noise)])


def band_sums(groups: Array, values: Float[Array, "k1 m"], shape: tuple[int, ...]) -> Array:
    """Add up values for the columns of W and the cosines, by group of columns and by band."""
    sums = matmul(groups.astype(values.dtype), values)
    return jnp.zeros((len(groups), BANDS), values.dtype).at[:, _bands(shape)[0]].add(sums)


def band_means(powers: Float[Array, " m"], shape: tuple[int, ...]) -> Float[Array, " m"]:
    """Replace each cosine's power by the mean of its band."""
    bands, sizes, _ = _bands(shape)
    return (jnp.zeros(BANDS, powers.dtype).at[bands].add(powers) / sizes.clip(1).astype("f4"))[
        bands
    ]


def degrees_of_freedom(
    gains: Float[Array, "c 2 b"], shape: tuple[int, ...]
) -> Float[Array, "*c 2 2"]:
    """Return how many values of a loading and of the mean the data determines, and how many of
    those a shift by one pixel would change."""
    _, sizes, frequencies = _bands(shape)
    changed = -np.expm1(-(frequencies**2) / (2 * len(shape)))
    both = np.array([sizes, sizes * changed], gains.dtype)
    return einsum("...b,kb->k...", gains, both).swapaxes(0, -2)


def _divergence(gains: Array) -> Array:
    """Return what a coefficient with this Wiener gain takes from the ELBO.

    That is the variance of its posterior in the likelihood, and its divergence from the prior.
    """
    kept = jnp.minimum(gains, 1 - jnp.finfo(gains.dtype).eps)
    return (kept - jnp.log1p(-kept)) / 2


def complexity(
    gains: Float[Array, "c 2 b"], basis: Float[Array, "c m k1"], shape: tuple[int, ...]
) -> Float[Array, "c k1"]:
    """Return what each loading, and the mean, take from the ELBO.

    The loadings' spectrum is scaled to each one's power. Or else a spare component would cost as
    much as a strong one, and a fit that spreads the signal over all of them would seem better.
    """
    powers = (basis[..., :-1] ** 2).sum(1)
    usual = safe_divide(powers.sum(1), (powers > 0).sum(1, dtype=powers.dtype))
    signal = safe_divide(powers, usual[:, None])[..., None] * gains[:, :1]
    gains = jnp.concatenate([safe_divide(signal, signal + 1 - gains[:, :1]), gains[:, 1:]], 1)
    return einsum("ckb,b->ck", _divergence(gains), _bands(shape)[1].astype(gains.dtype))


def by_pixel(images: Float[Array, "*c m"], noise: Array) -> Float[Array, "*c"]:
    """Return what images would take from it if each pixel had a prior variance of its own."""
    return _divergence(1 - noise / jnp.maximum(images**2, noise)).sum(-1)


def held_out_scale(
    loadings: Float[Array, "k m"],
    variances: Float[Array, " k"],
    gains: Float[Array, " b"],
    count: Float[Array, ""],
    shown: float,
    shape: tuple[int, ...],
) -> Float[Array, " k"]:
    """Return what would be left of a fitted image's scores, had it been left out of the fit.

    A principal axis solves G C λ = μ λ, for the covariance C of n images and the Wiener gains G.
    Random matrix theory gives the factor as the largest root of κ = 1 − Σ g / (μ − g / κ) / n, over
    the cosines that an image shows. With all gains 1, that is ePCA's ℓ / (ℓ + γ). An axis of pure
    noise has no such root, and its held-out scores have the noise's variance.

    μ follows from the axis' posterior variance v, since the M-step makes the fitted scores' second
    moment (μ v)². It is lowered by n^(−2/3), the scale on which noise moves the top eigenvalue.
    """
    (bands, sizes, _), v = _bands(shape), variances
    powers = cosines(loadings, shape) ** 2
    half = (1 - v) * safe_divide(safe_divide(powers, gains[bands][None]).sum(1), powers.sum(1)) / 2
    root = half + jnp.sqrt(half**2 + v)  # μ v
    least = safe_sqrt(safe_divide(v * (1 - v), root**2 - v))
    eigenvalues = root / v / (1 + count ** (-2 / 3))

    def closer(kept: Float[Array, " k"]) -> Float[Array, " k"]:
        gaps = eigenvalues[:, None] - safe_divide(gains[None], kept[:, None])
        each = safe_divide(gains[None], gaps) * (shown * sizes).astype(v.dtype)[None]
        return jnp.clip(1 - each.sum(1) / count, least, kept)

    return iterate(closer, jnp.ones_like(v), _ROOT_STEPS)


def cosines(flat: Float[Array, "j m"], shape: tuple[int, ...], inverse: bool = False) -> Array:
    """Return the orthonormal cosine transform of flat images, or its inverse."""
    for axis, size in enumerate(shape):
        # No axis is moved: XLA's GPU compiler fails on a chain of such transposed products.
        lines = flat.reshape(-1, size, math.prod(shape[axis + 1 :]))
        if size > _BY_MATRIX:
            transform = jax.scipy.fft.idct if inverse else jax.scipy.fft.dct
            lines = transform(lines, axis=1, norm="ortho")
        else:
            matrix = scipy.fft.dct(np.eye(size, dtype=flat.dtype), norm="ortho")
            matrix = matrix if inverse else matrix.T
            if lines.shape[2] == 1:
                lines = matmul(lines[..., 0], matrix.T)
            else:
                lines = matmul(jnp.broadcast_to(matrix, (len(lines), size, size)), lines)
        flat = lines.reshape(flat.shape)
    return flat


@jax.jit(static_argnums=2)
def filtered(flat: Float[Array, "j m"], gains: Float[Array, "#j #m"], shape: tuple) -> Array:
    """Multiply each cosine by its gain."""
    return cosines(gains * cosines(flat, shape), shape, inverse=True)


def by_coefficient(bands: Float[Array, "2 b"], columns: int, shape: tuple[int, ...]) -> Array:
    """Spread values over the columns of W and the cosines. The mean's level is free."""
    rows = bands[(np.arange(columns) == columns - 1).astype(int)][:, _bands(shape)[0]]
    return rows.at[-1, 0].set(0)


@cache
def _bands(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cosine's band, and each band's size and frequency. The low ones are narrow."""
    axes: Any = np.ix_(*(np.arange(size) / size for size in shape))
    radius = np.sqrt(sum(axis**2 for axis in axes)).ravel()
    edges: list[float] = []
    ordered, below = np.sort(radius), 0
    for edge in (np.arange(1, BANDS) / BANDS) ** 2:
        if np.searchsorted(ordered, edge) - below >= _FEWEST <= (radius >= edge).sum():
            edges, below = [*edges, edge], int(np.searchsorted(ordered, edge))
    bands = np.searchsorted(edges, radius, "right").astype(np.int32)
    sizes = np.bincount(bands, minlength=BANDS)
    return bands, sizes, math.pi * np.bincount(bands, radius, BANDS) / np.maximum(sizes, 1)
