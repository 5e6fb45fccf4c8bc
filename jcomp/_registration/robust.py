"""What keeps rays, hot pixels and bright cells that blink from setting the shifts.

The search knows no scene, so it normalizes each frame's local contrast. The refinement clips only
what is too narrow to be a cell and too rare to be a star, and gives each pixel of the scene the
weight that its variance calls for.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Int

from .._base.control import iterate
from .._base.pytree import PyTree
from ..linalg import safe_divide
from .fourier import Grid

_WINSORIZED, _CLIPPED = 2, 5  # deviations. The first withstands a quarter of the pixels.
_FRAME_STEPS, _VARIANCE_STEPS = 8, 20
_WIDTH = 5  # pixels: more than a ray's, and no more than a cell's
_BRIGHTEST = 10  # limits, or a ray would darken a wide patch
_CONTRAST_WIDTH = 4  # pixels
_LEAST_USUAL = 0.1  # of the mean variance, since cells may be all that there is to go by


class Range(PyTree):
    """Where the bulk of a frame's values lies."""

    center: Any  # of each channel, with an axis of size 1 for each that moves
    limit: Any  # of the deviations from it

    @classmethod
    def of(cls, frame: Float[Array, "c ..."]) -> Self:
        """Winsorize each channel again and again.

        The lowest value does not count in the variance. In sparse counts it would be the bulk.
        """
        flat = frame.reshape(len(frame), -1)
        measured, lit = ~jnp.isnan(flat), flat > jnp.nanmin(flat, 1, keepdims=True)

        def mean(values: Array, where: Array) -> Array:
            count = where.sum(1, dtype=flat.dtype, keepdims=True)
            return safe_divide(values.sum(1, keepdims=True, where=where), count)

        def narrower(last: Self) -> Self:
            values = last.clipped(flat)
            change = mean(values, measured)
            deviation = jnp.sqrt(mean((values - change) ** 2, lit))
            return cls(center=last.center + change, limit=_WINSORIZED * deviation)

        zeros = jnp.zeros_like(flat[:, :1])
        found = iterate(narrower, cls(center=zeros, limit=zeros + jnp.inf), _FRAME_STEPS)
        found = found.replace(limit=found.limit * (_CLIPPED / _WINSORIZED))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *[1] * (frame.ndim - 1)), found)

    def clipped(self, frame: Float[Array, "c ..."]) -> Float[Array, "c ..."]:
        """Return the deviations, within the limit. NaN stays."""
        return jnp.clip(frame - self.center, -self.limit, self.limit)

    def normalized(self, frame: Float[Array, "c ..."]) -> Float[Array, "c ..."]:
        """Return the deviations, with their local contrast lowered to the bulk's. NaN becomes 0.

        A bright cell then counts no more than a faint one. Clipping would give it sharp edges.
        """
        values = jnp.nan_to_num(self.replace(limit=_BRIGHTEST * self.limit).clipped(frame))
        squares = safe_divide(values, self.limit * (_WINSORIZED / _CLIPPED)) ** 2
        grid = Grid(frame.shape[1:], frame.shape[1:])
        return values * jax.lax.rsqrt(grid.smoothed(squares, _CONTRAST_WIDTH).clip(1))


def headroom(
    frames: Float[np.ndarray, "n c ..."], offsets: Int[np.ndarray, "n d"]
) -> Float[np.ndarray, "c ..."]:
    """Return what each channel's limit must gain, given a few frames' deviations and shifts.

    A star stands out in most frames. A cell that blinks does not, but it outlasts an erosion.
    """
    axes = tuple(range(1, frames.ndim - 1))
    rolled = np.stack(
        [np.roll(frame, -by, axes) for frame, by in zip(frames, offsets, strict=True)]
    )
    changes = abs(frames - np.median(frames, 0, keepdims=True))
    cells = scipy.ndimage.minimum_filter(changes, (1, 1, *[_WIDTH] * len(axes))).max(0)
    return np.maximum(2 * abs(np.median(rolled, 0)), 4 * cells).max(axes, keepdims=True)


def whitening(variance: Float[Array, "c ..."], count: Any) -> Float[Array, "c ..."]:
    """Return the factor that brings each pixel's variance over so many frames down to the usual.

    It is 1 within three standard errors of that. The variances are smoothed first, or else a photon
    would lower its own weight.
    """
    axes, box = tuple(range(1, variance.ndim)), (1, *[_WIDTH] * (variance.ndim - 1))
    variance = jax.lax.reduce_window(variance, 0.0, jax.lax.add, box, (1,) * len(box), "SAME")
    chance, mean = 1 + 3 * jnp.sqrt(2 / count) + 6 / count, variance.mean(axes, keepdims=True)

    def winsorized(usual: Array) -> Array:
        return jnp.minimum(variance, chance * usual).mean(axes, keepdims=True)

    usual = jnp.maximum(iterate(winsorized, mean, _VARIANCE_STEPS), _LEAST_USUAL * mean) + 1e-30
    return jnp.sqrt(usual / jnp.maximum(usual, variance / chance))
