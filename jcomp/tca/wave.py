"""A plane wave whose phase differs between the images, as that of scrolling bands does.

A shift only changes a wave's phase. So bands on the sensor, whether they add to the scene or
multiply it, are two components of the latent image, and the model needs no term for them. But a
registration that lacks those components locks on to the bands, so a start has to have them.
"""

import math
from functools import reduce
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.control import scan
from .._base.pytree import PyTree
from ..linalg import einsum, matmul, safe_divide, safe_sqrt, solve_spd

_PADDING = 2  # bins of the periodogram to a cycle, which is also the reach of a wave's main lobe
_LONE = 2  # times the power at any other frequency


class Wave(PyTree):
    """A standard image is its scene + wave · (1 + slope · scene)."""

    frequency: Float[Array, " d"]  # in radians a pixel
    deviation: Float[Array, ""]  # of the amplitudes of its cosine and its sine; 0 if there is none
    slope: Float[Array, ""]  # 0 for bands that add

    @classmethod
    def of(cls, changes: Float[Array, "n p"], mean: Float[Array, "..."], count: Array) -> Self:
        """Fit it to so many images' changes from their mean."""
        # A scene that moves a little varies less than its mean has power, and bands average out.
        power = _periodogram(changes.reshape(-1, *mean.shape)) / count - _periodogram(mean[None])
        frequency, lone = _peak(jnp.maximum(power, 0))
        basis = _quadratures(frequency, mean.shape).reshape(2, -1)
        gram = matmul(basis, basis.T) + jnp.eye(2, dtype=basis.dtype)
        waves = matmul(solve_spd(gram[None], matmul(changes, basis.T)), basis)
        product = waves * (mean - mean.mean()).reshape(1, -1)
        return cls(
            frequency=frequency,
            deviation=lone * safe_sqrt((waves**2).mean(1).sum() / count),
            slope=safe_divide((product * (changes - waves)).sum(), (product**2).sum()),
        )

    def loadings(self, scene: Float[Array, "..."]) -> Float[Array, "2 ..."]:
        """Return the two components that it adds to a latent image."""
        envelope = self.deviation * (1 + self.slope * (scene - scene.mean()))
        return envelope[None] * _quadratures(self.frequency, scene.shape)


def _quadratures(frequency: Float[Array, " d"], shape: tuple[int, ...]) -> Float[Array, "2 ..."]:
    phases = einsum("d,d...->...", frequency, jnp.indices(shape, frequency.dtype))
    return jnp.stack([jnp.cos(phases), jnp.sin(phases)])


def _periodogram(images: Float[Array, "n ..."]) -> Float[Array, "..."]:
    shape = tuple(_PADDING * size for size in images.shape[1:])

    def added(total: Array, image: Array) -> tuple[Array, None]:
        spectrum = jnp.fft.fftn(image, shape)
        return total + spectrum.real**2 + spectrum.imag**2, None

    return scan(added, jnp.zeros(shape, images.dtype), images)[0]


def _peak(power: Float[Array, "..."]) -> tuple[Float[Array, " d"], Bool[Array, ""]]:
    """Return the frequency of a periodogram's peak, and whether it stands out from all the rest."""
    shape, sizes, steps = power.shape, np.array(power.shape), np.eye(power.ndim, dtype=int)

    def lobe(place: Int[Array, " d"]) -> Bool[Array, "..."]:
        away = [(jnp.arange(n) - at + _PADDING) % n for n, at in zip(shape, place, strict=True)]
        return reduce(jnp.maximum, jnp.ix_(*away)) <= 2 * _PADDING

    peak = jnp.stack(jnp.unravel_index(power.argmax(), shape))
    rest = power.max(where=~(lobe(peak) | lobe(-peak)), initial=0)
    low, top, high = (safe_sqrt(power[*((peak + k * steps) % sizes).T]) for k in (-1, 0, 1))
    vertex = peak + safe_divide(high - low, 2 * (2 * top - low - high))  # of a parabola
    return vertex * (2 * math.pi / sizes).astype(top.dtype), power.max() > _LONE * rest
