"""What a fit knows of the images before its first step."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._base.pytree import PyTree
from .._data import Batch, Samples
from .._registration.wave import Wave
from ..linalg import matmul, safe_divide, safe_sqrt
from .data import weights_of

_PILOT, _PILOT_ENTRIES = (8, 64), 2**22  # the fewest and the most images, and the most pixels
_WINSORIZED = 0.9, 3  # a quantile of the deviations, and how many times it they are clipped at
_DYNAMIC_RANGE = 1e3  # that float32 can square and subtract
_REFERENCES = 4
_STRONGER = 10  # one image in so many has more power than the strong one
_LEAST_MOTION = 1.8  # pixels: what moves less counts as steady
_KEPT = 0.2  # of the noise's power is left to the scene all the same, so that a still one holds


class Moments(PyTree):
    """The data's size, its typical value and deviation, and its pixels' in those units."""

    count: Float[Array, ""]
    center: Float[Array, ""]
    scale: Float[Array, ""]
    mean: Float[Array, " p"]
    variance: Float[Array, " p"]
    pattern: Float[Array, " p"] | None = None  # what of the mean is too steady to have moved
    spikes: Float[Array, " p"] | None = None  # what was clipped from the mean
    changes: Float[Array, "r p"] | None = None  # of a few central images from the mean, denoised
    strong: Float[Array, " p"] | None = None  # the same for one with more power than most
    wave: Wave | None = None


def exact_moments(samples: Samples, mask: Any) -> Moments:
    """Return the plain moments of all the images, from which the paper starts."""
    about: Any = np.zeros(math.prod(samples.shape), samples.dtype)
    for _ in range(2):  # the second pass squares nothing large
        about, moments = _from_sums(samples.sum(_power_sums, about, mask), about)
    return moments


def _power_sums(batch: Batch, about: Float[Array, " p"], mask: Any) -> tuple[Array, ...]:
    images, weights = _masked(batch.values.entries, mask) - about[None], weights_of(batch)
    terms = ~jnp.isnan(images), jnp.where(jnp.isnan(images), 0, images)
    return weights.sum(), *(matmul(weights, x) for x in (*terms, terms[1] ** 2))


@compiled
def _from_sums(sums: tuple[Array, ...], about: Array) -> tuple[Array, Moments]:
    """Return each pixel's mean, and the moments."""
    seen, first, second = sums[1] > 0, *(safe_divide(x, sums[1]) for x in sums[2:])
    means, variances = about + first, jnp.maximum(second - first**2, 0)
    center = safe_divide(means.sum(where=seen), seen.sum(dtype=means.dtype))
    deviations = jnp.where(seen, means - center, 0)
    scale = _scale(jnp.concatenate([safe_sqrt(variances), deviations]), seen.sum(), center)
    return means, Moments(
        count=sums[0],
        center=center,
        scale=scale,
        mean=deviations / scale,
        variance=variances / scale**2,
    )


def robust_moments(
    samples: Samples, mask: Any, background: bool | None, with_wave: bool = False
) -> Moments:
    """Return moments that no ray, hot pixel or spoiled frame sets, from a few of the images."""
    size = int(np.clip(_PILOT_ENTRIES // math.prod(samples.shape), *_PILOT))
    count, numbers = _spread(samples.collect(weights_of, padded=True), size)
    pilot = samples.take(numbers, _pixels)
    return _from_pilot(pilot, numbers, count, mask, samples.shape, background, with_wave)


@partial(compiled, static=1)
def _spread(weights: Float[Array, " n"], size: int) -> tuple[Array, Array]:
    """Return the total weight, and the numbers of images from across the data, or -1."""
    counted = jnp.cumsum(weights > 0)
    places = (jnp.arange(size) * (jnp.maximum(counted[-1], size) / size)).astype(int)
    numbers = (counted[None] <= places[:, None]).sum(1)
    return weights.sum(), jnp.where(places < counted[-1], numbers, -1)


def _pixels(batch: Batch) -> Float[Array, "n p"]:
    return batch.values.entries


@partial(compiled, static=(4, 5, 6))
@seldom
def _from_pilot(
    pilot: Float[Array, "j p"],
    numbers: Array,
    count: Array,
    mask: Any,
    shape: tuple[int, ...],
    background: bool | None,
    with_wave: bool,
) -> Moments:
    drawn = numbers >= 0
    images = jnp.where(drawn[:, None], _masked(pilot, mask), jnp.nan)
    levels = _quantiles(images, 0.5)[0]
    center, images = _quantiles(levels, 0.5)[0], images - levels[:, None]
    still = _quantiles(images.T, 0.5)[0]
    changes = images - still[None]
    usual, largest = _quantiles(_quantiles(abs(changes), _WINSORIZED[0], 1), 0.5)[0]
    limit = jnp.maximum(_WINSORIZED[1] * usual, largest / _DYNAMIC_RANGE)
    measured, seen = ~jnp.isnan(changes), ~jnp.isnan(still)
    changes = jnp.clip(jnp.where(measured, changes, 0), -limit, limit)
    average = safe_divide(changes.sum(0), measured.sum(0, dtype=changes.dtype))
    changes = measured * (changes - average[None])
    limit += _WINSORIZED[1] * _quantiles(abs(still), _WINSORIZED[0])[0]
    still = jnp.where(seen, still, 0)
    mean = jnp.clip(still, -limit, limit) + average

    moving = _scale(changes, measured.sum(), center)
    parts = jnp.append(mean, moving * jnp.sqrt(seen.sum(dtype=mean.dtype)) * (changes != 0).any())
    scale = moving if background else _scale(parts, seen.sum(), center)
    changes, mean = changes / scale, mean / scale
    drawn = drawn & measured.any(1)
    # Those nearest to the mean lie near the middle of the poses.
    distances = safe_divide((changes**2).sum(1), measured.mean(1) ** 2)
    central = jnp.argsort(jnp.where(drawn, distances, jnp.inf))
    central = central[jnp.arange(_REFERENCES) % drawn.sum()]
    powers = jnp.where(drawn, ((changes + mean[None]) ** 2).sum(1), -1)
    strong = jnp.argsort(-powers)[drawn.sum() // _STRONGER]
    chosen, number = jnp.append(central, strong), drawn.sum(dtype=mean.dtype)
    steady, denoised, trust = _split(mean, changes, number, chosen, shape)
    variance = safe_divide((changes**2).sum(), measured.sum(dtype=mean.dtype))
    shaped = changes.reshape(-1, *shape), mean.reshape(shape)
    return Moments(
        count=count,
        center=center,
        scale=scale,
        mean=mean,
        variance=jnp.full_like(mean, variance),
        pattern=None if background is False else steady * seen,
        spikes=trust * ((still + average) / scale - mean),
        changes=denoised[:-1],
        strong=denoised[-1],
        wave=Wave.of(*shaped, number) if with_wave else None,
    )


def _split(
    mean: Array, changes: Array, count: Array, chosen: Array, shape: tuple[int, ...]
) -> tuple[Float[Array, " p"], Float[Array, "r p"], Float[Array, ""]]:
    """Return what of the mean is too steady to be a moving scene, some changes without noise, and
    how far the images can tell what is steady.

    A wave of frequency k that moves by s varies by about (k s)² times its power. Noise varies
    alike at all frequencies, and so sets the harmonic mean of the variances. If the images vary at
    the edges of the mean, or of its Wiener share, it is a scene that moves less than s, and keeps
    its share of the amplitude. If not, it is a pattern, and the scene gets only that of the power.
    """
    axes = tuple(range(1, len(shape) + 1))
    spectra = jnp.fft.rfftn(jnp.concatenate([changes, mean[None]]).reshape(-1, *shape), axes=axes)
    powers = spectra.real**2 + spectra.imag**2
    waves = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    varied = _LEAST_MOTION**2 * np.minimum(sum((2 * np.pi * wave) ** 2 for wave in waves), 1.4)
    variance = powers[:-1].sum(0) / count + powers[-1] / _DYNAMIC_RANGE**2
    variance += jnp.finfo(mean.dtype).eps
    noise = safe_divide(int((varied > 0).sum()), (1 / variance).sum(where=varied > 0))
    signal = jnp.maximum(variance - noise, 0)
    allowed, needed = signal + _KEPT * noise, varied.astype(mean.dtype) * powers[-1]
    share = allowed / jnp.maximum(allowed, needed)
    scene = jnp.fft.irfftn(share * spectra[-1], shape, range(len(shape))).ravel()
    follows = jnp.maximum(*(_follows_edges(each, changes, shape) for each in (mean, scene)))
    steady = 1 - share ** (1 - jnp.clip(follows, 0, 0.5))
    # Where the images differ by no more than noise, nothing says that any of it has not moved.
    beyond = variance.mean() / noise * (1 - 1 / jnp.maximum(count - 1, 2)) - 1
    trust = jnp.clip(beyond / _KEPT, 0, 1)
    parts = [(trust * steady * spectra[-1])[None], (signal / variance)[None] * spectra[chosen]]
    images = jnp.fft.irfftn(jnp.concatenate(parts), shape, axes).reshape(1 + len(chosen), -1)
    return images[0], images[1:], trust


def _follows_edges(scene: Array, changes: Array, shape: tuple[int, ...]) -> Float[Array, ""]:
    """Return the correlation over the pixels of their variance with a scene's squared slope."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    slopes: Any = (jnp.gradient(scene.reshape(shape), axis=axis) for axis in axes)
    edges = sum((jnp.ravel(slope) ** 2 for slope in slopes), jnp.zeros_like(scene))
    first, second = (x - x.mean() for x in (edges, (changes**2).mean(0)))
    return safe_divide((first * second).sum(), safe_sqrt((first**2).sum() * (second**2).sum()))


def _scale(deviations: Array, count: Array, center: Array) -> Float[Array, ""]:
    """Return a root mean square, without squaring anything large or small."""
    largest = jax.lax.stop_gradient(abs(deviations).max())
    squares = (safe_divide(deviations, largest) ** 2).sum()
    scale = largest * safe_sqrt(safe_divide(squares, count.astype(squares.dtype)))
    # Constant data has no scale of its own, beyond the rounding of its mean.
    flat = scale <= 4 * jnp.finfo(scale.dtype).eps * abs(center)
    return jnp.where(flat, jnp.hypot(1, center), scale)


def _quantiles(values: Array, *fractions: float) -> Array:
    """Return order statistics along the last axis, ignoring NaN, along a new first axis."""
    last = (~jnp.isnan(values)).sum(-1, keepdims=True) - 1
    places = jnp.concatenate([(fraction * last).astype(int) for fraction in fractions], -1)
    return jnp.moveaxis(jnp.take_along_axis(jnp.sort(values), places, -1), -1, 0)


def _masked(images: Float[Array, "n p"], mask: Any) -> Float[Array, "n p"]:
    return images if mask is None else jnp.where(mask.reshape(1, -1), images, jnp.nan)
