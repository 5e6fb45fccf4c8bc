"""Where a latent image belongs in its frame. EM itself leaves it wherever it formed."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Complex, Float, Int

from ..transforms import Transforms
from ..transforms.maps import center

_CONCENTRATED = 0.5  # offsets whose mean phasor is shorter than this have no clear middle
_EVEN = 1e-3  # allows for the rounding of a uniform prior's sums


def centering_move(
    transforms: Transforms,
    counts: Float[Array, " l"],
    energy: Float[Array, " m"],
    sure: Any,
    expected: Float[Array, " l"] | None = None,
) -> Int[Array, " d"]:
    """Return the whole-pixel shift of a latent image that makes the offsets average to zero.

    Under every cyclic shift this leaves the likelihood unchanged; and if the offsets are spread
    all round the circle, it is the object, where the `energy` is, that is put in the middle. In a
    bounded set, poses that are `sure` matter more than their average: none is pushed out, and
    those at one edge are given room if the other has some.

    A prior on each image's pose, which `expected` sums, puts the offsets' average at its own.
    """
    if (translations := transforms._translations) is None:
        return jnp.zeros(len(transforms.latent_shape), jnp.int32)
    shares = counts / jnp.maximum(counts.sum(), 1e-12)
    if transforms.every_shift:
        move = _cyclic_move(energy, shares, transforms.shape)
    else:
        move = jnp.round(translations.mean(0) - (shares[:, None] * translations).sum(0))
        move = jnp.where(sure, _within(move, translations, counts > 0.5), move)
    if expected is not None:
        prior = expected / expected.sum()
        toward = ((prior - shares)[:, None] * translations).sum(0)
        if transforms.every_shift:
            toward = _cyclic_gap(shares, prior, transforms.shape)
        move = jnp.where(jnp.ptp(prior) > _EVEN * prior.max(), jnp.round(toward), move)
    return jax.lax.stop_gradient(move).astype(jnp.int32)


def moved(flat: Array, move: Int[Array, " d"], transforms: Transforms) -> Array:
    """Shift an array that has a row for each latent pixel."""
    shape, mode = transforms.latent_shape, "wrap" if transforms.boundary == "wrap" else "clip"
    sources = jnp.indices(shape).reshape(len(shape), -1) - move[:, None]
    return flat[jnp.ravel_multi_index(tuple(sources), shape, mode=mode)]


def _within(
    move: Float[Array, " d"], translations: Float[Array, "l d"], used: Bool[Array, " l"]
) -> Float[Array, " d"]:
    """Return a move that leaves room on both sides of the used members, or else shares it out."""
    low, high = translations.min(0), translations.max(0)
    below = jnp.where(used[:, None], translations, high[None]).min(0) - low
    above = high - jnp.where(used[:, None], translations, low[None]).max(0)
    roomy = (below + move >= 1) & (above - move >= 1)
    even = (above - below) / 2
    return jnp.where(roomy, move, jnp.sign(even) * jnp.floor(abs(even) + 0.5))


def _phasor(weights: Array, shape: tuple[int, ...]) -> Complex[Array, " d"]:
    """Add up a phasor for each pixel and axis. Pixel i is also the shift by i."""
    turns = jnp.indices(shape).reshape(len(shape), -1).T / jnp.array(shape)[None]
    return (weights[:, None] * jnp.exp(2j * math.pi * turns)).sum(0)


def _cyclic_gap(shares: Array, prior: Array, shape: tuple[int, ...]) -> Float[Array, " d"]:
    found, expected = _phasor(shares, shape), _phasor(prior, shape)
    gap = jnp.angle(found * expected.conj()) * jnp.array(shape) / (2 * math.pi)
    return gap * (abs(expected) > _CONCENTRATED)


def _cyclic_move(energy: Array, shares: Array, shape: tuple[int, ...]) -> Float[Array, " d"]:
    per_radian = jnp.array(shape) / (2 * math.pi)
    offsets, position = _phasor(shares, shape), _phasor(energy, shape)
    move = jnp.where(
        jnp.abs(offsets) > _CONCENTRATED,
        jnp.angle(offsets) * per_radian,
        center(shape) - jnp.angle(position) * per_radian,
    )
    return jnp.round(move)
