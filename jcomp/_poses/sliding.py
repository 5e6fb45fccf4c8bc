"""Whole-pixel shifts up to a radius: frames with a margin, and correlations by FFT."""

import math
from typing import Self

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Complex, Float

from .._base.pytree import static
from ..linalg import matmul
from ..transforms import Transforms
from ..transforms.tables import canvas_of, shift_table
from .operator import Poses


class Sliding(Poses):
    """The back end `"fft"` for `shifts(shape, radius)`, alone or last in a product.

    Few lags are wanted, so along all axes but the last their transform is a small matrix product.
    """

    name, layout = "fft", "sliding"

    shape: tuple[int, ...] = static()
    canvas: tuple[int, ...] = static()

    @classmethod
    def serves(cls, transforms: Transforms) -> bool:
        """Take bounded shifts."""
        return transforms.radius is not None

    @classmethod
    def of(cls, transforms: Transforms, usable: Float[Array, " p"], masked: bool) -> Self:
        """Extend the sensor by the radius on every side."""
        shape = transforms.shape
        canvas, unmoved = canvas_of(shape, transforms.radius), jnp.zeros((1, len(shape)), int)
        frames = transforms.frames or shift_table(
            unmoved, canvas, transforms.latent_shape, transforms.boundary
        )
        return cls(frames=frames, usable=usable, one_window=False, shape=shape, canvas=canvas)

    def correlate(
        self, filters: Float[Array, "f c q"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c n s"]:
        """Multiply spectra, and transform back at the lags alone."""
        spectra = self._spectrum(images, self.shape).conj()
        products = self._spectrum(filters, self.canvas)[:, :, None] * spectra[None, None]
        for axis, size in enumerate(self._sizes[:-1]):
            waves = self._waves(axis).conj() / size
            products = _along(axis - len(self.shape), waves, products)
        lags = jnp.fft.irfft(products, self._sizes[-1])[..., : self._lags[-1]]
        # The largest offset has the least lag.
        return lags.reshape(*filters.shape[:2], len(images), math.prod(self._lags))[..., ::-1]

    def accumulate(
        self, amounts: Float[Array, "f c n s"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c q"]:
        """Multiply spectra, and add them up before transforming back."""
        lags = amounts[..., ::-1].reshape(*amounts.shape[:3], *self._lags)
        spectra = jnp.fft.rfft(lags, self._sizes[-1])
        for axis in range(len(self.shape) - 1):
            spectra = _along(axis - len(self.shape), self._waves(axis).T, spectra)
        total = (spectra * self._spectrum(images, self.shape)[None, None]).sum(2)
        canvas = jnp.fft.irfftn(total, self._sizes, self._axes)[..., *map(slice, self.canvas)]
        return canvas.reshape(*amounts.shape[:2], math.prod(self.canvas))

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(scipy.fft.next_fast_len(size, real=True) for size in self.canvas)

    @property
    def _lags(self) -> tuple[int, ...]:
        return tuple(q - p + 1 for q, p in zip(self.canvas, self.shape, strict=True))

    def _waves(self, axis: int) -> np.ndarray:
        """Return the rows of the Fourier matrix that belong to the lags."""
        size = self._sizes[axis]
        return np.exp(-2j * np.pi * np.outer(np.arange(self._lags[axis]), np.arange(size)) / size)

    def _spectrum(self, flat: Float[Array, "..."], shape: tuple[int, ...]) -> Complex[Array, "..."]:
        return jnp.fft.rfftn(flat.reshape(*flat.shape[:-1], *shape), self._sizes, self._axes)


def _along(axis: int, matrix: np.ndarray, array: Complex[Array, "..."]) -> Complex[Array, "..."]:
    product = matmul(jnp.moveaxis(array, axis, -1), jnp.asarray(matrix.T, array.dtype))
    return jnp.moveaxis(product, -1, axis)
