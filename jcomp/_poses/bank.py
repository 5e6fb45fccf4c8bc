"""Many frames of an image under a few shifts, as a bank of filters and one matrix product.

With many frames, products of spectra cost more than they save. Here the filters take the vertical
lags and the images the horizontal ones, so neither is copied for every shift.
"""

import math
from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from .._base.control import transposed
from .._base.pytree import static
from ..linalg import matmul
from ..transforms import Transforms
from .sliding import Sliding

_FEWEST_FRAMES, _MOST_LAGS = 4, 1000  # beyond which the FFT is faster
_FEWEST_COSINES, _THINNING = 25, 3  # along each axis of a coarse search


class Banked(Sliding):
    """The back end `"bank"`, for `product(rotations, shifts)` and its like."""

    name = layout = "bank"

    blurred: bool = static(default=False)

    @classmethod
    def serves(cls, transforms: Transforms) -> bool:
        """Take many frames of a plane, with few lags."""
        count = 0 if transforms.frames is None else transforms.frames.count
        many = count >= _FEWEST_FRAMES and len(transforms) <= _MOST_LAGS * count
        return many and len(transforms.shape) == 2

    @property
    def entries(self) -> int:
        """One for each member."""
        return self.frames.count * math.prod(self._lags)

    def coarse(self) -> Self:
        """Keep the lowest cosines along each axis."""
        return self.replace(blurred=True)

    def correlate(
        self, filters: Float[Array, "f c q"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c n s"]:
        """Multiply strips as high as the sensor and as wide as the canvas."""
        (f, c, _), n, height = filters.shape, len(images), self.shape[0]
        down, across = (range(lags)[::-1] for lags in self._lags)  # the largest offset lags least
        left, right = filters.reshape(f * c, *self.canvas), images.reshape(n, *self.shape)
        strips = np.add.outer(down, np.arange(height))
        if self.blurred:
            rows, columns = map(partial(_cosines, dtype=images.dtype), (height, self.canvas[1]))
            lagged = rows @ np.eye(self.canvas[0], dtype=rows.dtype)[strips]
            left = matmul(matmul(left, columns.T).swapaxes(1, 2), np.concatenate(lagged).T)
            left = left.reshape(f * c, len(columns), len(down), -1).transpose(0, 2, 3, 1)
            right = matmul(right.swapaxes(1, 2), rows.T).swapaxes(1, 2)
        else:
            left = left[:, strips]
        right = jnp.stack([jnp.pad(right, [(0, 0), (0, 0), (k, across[0] - k)]) for k in across], 1)
        right = matmul(right, columns.T) if self.blurred else right
        left, right = (each.reshape(-1, math.prod(each.shape[2:])) for each in (left, right))
        products = matmul(left, right.T).reshape(f, c, len(down), n, len(across))
        return products.swapaxes(2, 3).reshape(f, c, n, -1)

    def accumulate(
        self, amounts: Float[Array, "f c n s"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c q"]:
        """Transpose that product."""
        shape = *amounts.shape[:2], self.frames.pixels
        return transposed(lambda each: self.correlate(each, images), shape, amounts)

    def seen(self, maps: Float[Array, "f c q"]) -> Float[Array, "f c w"]:
        """Multiply the maps by the windows, which spares copying them for each row."""
        return matmul(maps, self._windows().T)

    def spread(self, amounts: Float[Array, "f c w"]) -> Float[Array, "f c q"]:
        """Multiply the amounts by the windows."""
        return matmul(amounts, self._windows())

    def _windows(self) -> Float[Array, "w q"]:
        down, across = (
            np.add.outer(np.arange(lags), np.arange(size))
            for lags, size in zip(self._lags, self.canvas, strict=True)
        )
        padded = jnp.pad(self.usable.reshape(self.shape), [(n - 1, n - 1) for n in self._lags])
        return padded[down][:, :, across].swapaxes(1, 2).reshape(math.prod(self._lags), -1)


def _cosines(size: int, dtype: np.dtype) -> np.ndarray:
    every = scipy.fft.dct(np.eye(size), axis=0, norm="ortho")
    return every[: max(_FEWEST_COSINES, size // _THINNING)].astype(dtype)
