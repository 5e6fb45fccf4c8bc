"""A plane wave whose phase differs between the images, as that of scrolling bands does.

A shift only changes a wave's phase. So bands on the sensor, whether they add to the scene or
multiply it, are two components of the latent image. A fit that lacks those components locks on to
the bands, so one of its starts has them. `register` has none, and divides by the bands' gain.
"""

import math
from functools import reduce
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.control import scan
from .._base.pytree import PyTree
from ..linalg import einsum, matmul, safe_divide, safe_sqrt, solve_spd
from . import fourier

_PADDING = 2  # bins of the periodogram to a cycle, which is also the reach of a wave's main lobe
_LONE = 2  # times the power at any other frequency
_FEWEST_CYCLES = 2  # in a frame. Wider bands hardly pull, and a large cell that blinks is as wide.
_LOCKED = 0.5  # of a scene's variance: more than a random, smooth one has in any wave
_DARKEST = 0.2  # of the usual gain: a darker band is not brightened further, with its noise


class Wave(PyTree):
    """An image less its level is its scene + wave · (1 + slope · scene)."""

    frequency: Float[Array, " d"]  # in radians a pixel
    deviation: Float[Array, ""]  # of the amplitudes of its cosine and its sine; 0 if there is none
    slope: Float[Array, ""]  # 0 for bands that add

    @classmethod
    def of(cls, changes: Float[Array, "n ..."], mean: Float[Array, "..."], count: Any) -> Self:
        """Fit it to so many images' changes from their mean."""
        # A scene that moves a little varies less than its mean has power, and bands average out.
        power = _periodogram(changes) / count - _periodogram(mean[None])
        frequency, lone = _peak(jnp.maximum(power, 0))
        waves, changes = _parted(frequency, changes)
        product = waves * _parted(frequency, mean[None])[1]
        return cls(
            frequency=frequency,
            deviation=lone * safe_sqrt((waves**2).sum() / (count * mean.size)),
            slope=safe_divide((product * changes).sum(), (product**2).sum()),
        )

    def strength(self, scene: Float[Array, "..."], left: Any) -> Float[Array, ""]:
        """Return the variance of bands over a scene's, given what registration `left` of the wave.

        If it has locked on to them, it leaves nothing, but they are most of the scene.
        """
        turns = jnp.arccos(jnp.cos(self.frequency)) / (2 * math.pi)
        narrow = jnp.linalg.norm(turns * np.array(scene.shape, "f4")) > _FEWEST_CYCLES
        own, left = (safe_divide(x, scene.var()) for x in (self.variance_in(scene[None]), left))
        return (narrow & (self.deviation > 0)) * jnp.maximum(left, own * (own > _LOCKED))

    def variance_in(self, images: Float[Array, "n ..."]) -> Float[Array, ""]:
        """Return how much some images vary at its frequency."""
        return (_parted(self.frequency, images)[0] ** 2).mean()

    def loadings(self, scene: Float[Array, "..."]) -> Float[Array, "2 ..."]:
        """Return the two components that it adds to a latent image."""
        envelope = self.deviation * (1 + self.slope * _parted(self.frequency, scene[None])[1])
        return envelope * _quadratures(self.frequency, scene.shape)

    def evened(self, frame: Float[Array, "c ..."]) -> Float[Array, "c ..."]:
        """Divide a frame's scene by the gain that the wave gives it, so that the wave only adds."""
        waves, scenes = _parted(self.frequency, frame)
        gain = jnp.maximum(1 + self.slope * waves.mean(0, keepdims=True), _DARKEST)
        return frame + scenes * (1 / gain - 1)


def _parted(frequency: Float[Array, " d"], images: Float[Array, "n ..."]) -> tuple[Array, Array]:
    """Return each image's wave, and what is left without that and its level. NaN is missing."""
    basis = _quadratures(frequency, images.shape[1:]).reshape(2, -1)
    basis -= basis.mean(1, keepdims=True)
    flat = images.reshape(len(images), -1)
    flat -= jnp.nanmean(flat, 1, keepdims=True)
    gram = einsum(
        "np,jkp->njk", (~jnp.isnan(flat)).astype(flat.dtype), basis[:, None] * basis[None]
    )
    gram += jnp.eye(2, dtype=flat.dtype)[None]
    waves = matmul(solve_spd(gram, matmul(jnp.nan_to_num(flat), basis.T)), basis)
    return waves.reshape(images.shape), (flat - waves).reshape(images.shape)


def _quadratures(frequency: Float[Array, " d"], shape: tuple[int, ...]) -> Float[Array, "2 ..."]:
    phases = einsum("d,d...->...", frequency, jnp.indices(shape, frequency.dtype))
    return jnp.stack([jnp.cos(phases), jnp.sin(phases)])


def _periodogram(images: Float[Array, "n ..."]) -> Float[Array, "..."]:
    shape = tuple(_PADDING * size for size in images.shape[1:])

    def added(total: Array, image: Array) -> tuple[Array, None]:
        return total + fourier.power(jnp.fft.fftn(image, shape)), None

    return scan(added, jnp.zeros(shape, images.dtype), images)[0]


def _peak(power: Float[Array, "..."]) -> tuple[Float[Array, " d"], Bool[Array, ""]]:
    """Return the frequency of a periodogram's peak, and whether it stands out from all the rest."""
    shape, sizes, steps = power.shape, np.array(power.shape), np.eye(power.ndim, dtype=int)

    def lobe(place: Int[Array, " d"]) -> Bool[Array, "..."]:
        away = [(jnp.arange(n) - at + _PADDING) % n for n, at in zip(shape, place, strict=True)]
        return reduce(jnp.maximum, jnp.ix_(*away)) <= 2 * _PADDING

    peak = jnp.stack(jnp.unravel_index(power.argmax(), shape))
    rest = power.max(where=~(lobe(peak) | lobe(-peak)), initial=0)
    around = (peak[:, None, None] + steps[:, None] * [[-1], [0], [1]]) % sizes[:, None, None]
    low, top, high = safe_sqrt(power[*around])
    vertex = peak + safe_divide(high - low, 2 * (2 * top - low - high))  # of a parabola
    return vertex * (2 * math.pi / sizes).astype(top.dtype), power.max() > _LONE * rest
