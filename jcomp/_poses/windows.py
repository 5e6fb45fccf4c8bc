"""What an M-step needs to know of the poses: which images showed which pixels.

A *window* is a part of a frame's canvas that some images show. Statistics hold one sum for each.
"""

import abc
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.pytree import PyTree, static
from ..linalg import matmul
from ..transforms.tables import Table


class Windows(PyTree, abc.ABC):
    """The f frames of a latent image, each with w windows on its q pixels."""

    frames: Any  # a `Table` or a `Chain`
    usable: Float[Array, " p"]  # 0 at masked pixels
    one_window: bool = static()

    @abc.abstractmethod
    def spread(self, amounts: Float[Array, "f c w"]) -> Float[Array, "f c q"]:
        """Give each window's amount to all of its pixels."""

    def total(self, matrices: Float[Array, "f w j k"]) -> Float[Array, "j k"]:
        """Return the sum over all images."""
        return matrices.sum((0, 1))

    def weigh(
        self, rows: Float[Array, "f q j"], matrices: Float[Array, "f w j k"]
    ) -> Float[Array, "f q k"]:
        """Multiply each pixel's row by the sum of the matrices of the windows that hold it."""
        if self.one_window:
            return matmul(rows, matrices[:, 0]) * self.usable[None, :, None]
        f, w, j, k = matrices.shape
        summed = self.spread(matrices.reshape(f, w, j * k).swapaxes(1, 2)).reshape(f, j, k, -1)
        return (rows.swapaxes(1, 2)[:, :, None] * summed).sum(1).swapaxes(1, 2)

    def exposure(
        self, factors: Float[Array, "f q"], amounts: Float[Array, "f w c"]
    ) -> Float[Array, "m c"]:
        """Spread amounts over their windows, times a factor a pixel, onto the latent image."""
        frames = self.frames
        if self.one_window and frames.latent_size <= frames.pixels * amounts.shape[2]:
            return matmul(frames.scatter_each(factors * self.usable[None]).T, amounts[:, 0])
        spread = self.spread(amounts.swapaxes(1, 2)).swapaxes(1, 2)
        return frames.scatter(factors[..., None] * spread)


class Resampled(Windows):
    """Images that were resampled onto the latent one.

    Each pixel is a window, and one more at the end holds the sum over all images.
    """

    @classmethod
    def of(cls, size: int) -> Self:
        """Return the windows of a latent image with this many pixels."""
        return cls(frames=Table.identity(size), usable=jnp.ones(size), one_window=False)

    def spread(self, amounts: Float[Array, "f c w"]) -> Float[Array, "f c q"]:
        """Drop the last window."""
        return amounts[..., :-1]

    def total(self, matrices: Float[Array, "f w j k"]) -> Float[Array, "j k"]:
        """Read the last window."""
        return matrices[0, -1]
