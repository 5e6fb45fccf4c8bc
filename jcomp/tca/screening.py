"""Stuck pixels, cosmic rays and spoiled frames, found before any model is, and from no model.

A pixel's *spike* is how far it lies from the median of its neighbours. It is *isolated* if those
neighbours agree far better among themselves, as those of a real peak do not. What is usual is
learned from a few images, since a scene of points has an isolated spike in each of them.
"""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._base.compiling import compiled, seldom
from .._base.pytree import PyTree
from .._base.sizes import chunk_entries

PILOT = 32  # how many images tell what is usual
_ISOLATED = 3  # times the range of the neighbours
_MOSTLY = 0.75  # of the images must show a stuck pixel
_STUCK, _RAY, _BLINDING = 2, 4, 50  # times an image's usual largest spike
_LOUD, _FLAT = 10, 0.02  # times a frame's usual distance from the usual level, and its contrast
_SMOOTH = 0.5  # of a scene's variance is in its medians; noise has under a third there
_FEWEST = 8  # images that must agree before a constant pixel is taken for stuck
_CHUNK_ENTRIES = 2**20


class Screen(PyTree):
    """The limits of what is taken for real, in the data's units.

    Attributes:
        stuck: Of the images' shape: True where the median of the neighbours is used instead.
        spike: The largest isolated spike that is kept.
        level: The usual mean of a frame.
        loud: The largest root-mean-square distance from it of a frame that is fitted.
        flat: The least deviation within one.
    """

    stuck: Bool[Array, "..."]
    spike: Float[Array, "..."]
    level: Float[Array, "..."]
    loud: Float[Array, "..."]
    flat: Float[Array, "..."]

    def apply(
        self, images: Float[Array, "n p"], mask: Any
    ) -> tuple[Float[Array, "n p"], Int[Array, " n"], Bool[Array, " n"]]:
        """Return the repaired images, how many rays each had, and which are spoiled."""
        usable = jnp.ones_like(self.stuck) if mask is None else mask

        def one(flat: Float[Array, " p"]) -> tuple[Array, Array, Array]:
            image = jnp.where(usable, flat.reshape(usable.shape), self.level.astype(flat.dtype))
            medians, spikes, isolated = _spikes(image)
            rays = isolated & (spikes > self.spike) & usable & ~self.stuck
            image = jnp.where(rays | self.stuck, medians, image)
            mean, contrast = _moments(image, usable)
            spoiled = (jnp.hypot(mean - self.level, contrast) > self.loud) | (contrast < self.flat)
            return image.ravel(), rays.sum(), spoiled

        rows = max(1, chunk_entries(_CHUNK_ENTRIES) // images.shape[1])
        if len(images) <= rows:
            return jax.vmap(one)(images)
        return jax.lax.map(one, images, batch_size=math.gcd(len(images), 2 ** rows.bit_length()))


@partial(compiled, static=2)
@seldom
def screen_for(pilot: Float[Array, "j p"], mask: Any, shape: tuple[int, ...]) -> Screen:
    """Learn the limits from a few images, in their order. One may come several times."""
    usable = jnp.ones(shape, bool) if mask is None else mask
    images = jnp.where(usable[None], jax.lax.stop_gradient(pilot).reshape(-1, *shape), 0)
    pixels = tuple(range(1, images.ndim))
    level = jnp.median(images.sum(pixels) / usable.sum()).astype(images.dtype)
    images = jnp.where(usable[None], images, level)
    medians, spikes, isolated = jax.vmap(_spikes)(images)
    spikes *= usable[None]

    def mostly(flags: Array) -> Array:
        return flags.mean(0) >= _MOSTLY

    measure = jax.vmap(_moments, (0, None))
    scene = measure(medians, usable)[1]
    rest = measure(jnp.where(isolated, medians, images), usable)[1]
    smooth = (jnp.median(scene**2 - _SMOOTH * rest**2) > 0) & (len(shape) > 1)
    span = jnp.median(jnp.ptp(medians, pixels))

    def usual_without(ignored: Array) -> Array:
        usual = jnp.quantile(jnp.where(ignored[None], 0, spikes).max(pixels), 0.25)
        # If rays strike every frame they are usual, but a smooth scene shows that they are foreign.
        usual = jnp.where(smooth, jnp.minimum(usual, span), usual)
        return jnp.where(
            usual > 0, usual, jnp.where(span > 0, span, jnp.finfo(span.dtype).max / 99)
        )

    usual = usual_without(mostly(isolated))
    hot, blinding = (mostly(isolated & (spikes > times * usual)) for times in (_STUCK, _BLINDING))
    near = [_neighbors(hot, axis)[k] for axis, n in enumerate(shape) if n >= 5 for k in (1, 3)]
    hot &= ~reduce(jnp.logical_or, near, jnp.zeros_like(hot))  # a line may be a still scene's own
    distinct = 1 + (images[1:] != images[:-1]).any(pixels).sum()
    constant = mostly(images == images[len(images) // 2][None]) & (distinct >= _FEWEST)
    constant &= mostly(spikes > 0) & mostly(medians != medians[len(images) // 2][None])
    usual = usual_without(stuck := constant | hot | blinding)
    repaired = stuck[None] | isolated & (spikes > _RAY * usual)
    means, contrasts = measure(jnp.where(repaired, medians, images), usable)
    distance = jnp.quantile(jnp.hypot(means - jnp.median(means), contrasts), 0.75, method="lower")
    return Screen(
        stuck=stuck,
        spike=_RAY * usual,
        level=jnp.median(means),
        loud=jnp.where(distance > 0, _LOUD * distance, jnp.finfo(distance.dtype).max),
        flat=_FLAT * jnp.quantile(contrasts, 0.5, method="lower"),
    )


def _moments(image: Array, usable: Array) -> tuple[Array, Array]:
    image, count = jax.lax.stop_gradient(image), usable.sum(dtype=image.dtype)
    mean = (image * usable).sum() / count
    return mean, jnp.sqrt(((image - mean) ** 2 * usable).sum() / count)


def _spikes(image: Array) -> tuple[Array, Array, Array]:
    """Return the medians of five along each axis in turn, the spikes, and which are isolated."""
    axes = [axis for axis, size in enumerate(image.shape) if size >= 5]
    medians = image
    for axis in axes:
        a, b, c, d, e = _neighbors(medians, axis)
        low = jnp.maximum(jnp.minimum(a, b), jnp.minimum(d, e))
        high = jnp.minimum(jnp.maximum(a, b), jnp.maximum(d, e))
        medians = jnp.clip(c, jnp.minimum(low, high), jnp.maximum(low, high))
    low = high = medians
    for axis in axes:
        before, *_, after = _neighbors(medians, axis)
        low = jnp.minimum(low, jnp.minimum(before, after))
        high = jnp.maximum(high, jnp.maximum(before, after))
    spikes = abs(image - medians)
    return medians, spikes, spikes > _ISOLATED * (high - low)


def _neighbors(image: Array, axis: int) -> list[Array]:
    widths = [(2 * (other == axis),) * 2 for other in range(image.ndim)]
    padded = jnp.pad(image, widths, "reflect")
    return [jax.lax.slice_in_dim(padded, k, k + image.shape[axis], axis=axis) for k in range(5)]
