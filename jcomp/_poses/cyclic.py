"""Every cyclic shift: one frame, and correlations by FFT."""

import math
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from .._base.pytree import static
from ..transforms import Transforms
from ..transforms.tables import Table
from .operator import Poses


class Cyclic(Poses):
    """The back end `"fft"` for `shifts(shape, None, "wrap")`, whose order is the FFT's."""

    name, layout = "fft", "cyclic"

    shape: tuple[int, ...] = static()

    @classmethod
    def serves(cls, transforms: Transforms) -> bool:
        """Take every cyclic shift."""
        return transforms.every_shift

    @classmethod
    def of(cls, transforms: Transforms, usable: Float[Array, " p"], masked: bool) -> Self:
        """Make the latent image the canvas."""
        frames = Table.identity(len(usable))
        return cls(frames=frames, usable=usable, one_window=not masked, shape=transforms.shape)

    def correlate(
        self, filters: Float[Array, "f c q"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c n s"]:
        """Multiply spectra."""
        return self._image(
            self._spectrum(filters).conj()[:, :, None] * self._spectrum(images)[None, None]
        )

    def accumulate(
        self, amounts: Float[Array, "f c n s"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c q"]:
        """Multiply spectra, and add them up before transforming back."""
        products = self._spectrum(amounts).conj() * self._spectrum(images)[None, None]
        return self._image(products.sum(2))

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))

    def _spectrum(self, flat: Float[Array, "..."]) -> Complex[Array, "..."]:
        return jnp.fft.rfftn(flat.reshape(*flat.shape[:-1], *self.shape), axes=self._axes)

    def _image(self, spectrum: Complex[Array, "..."]) -> Float[Array, "..."]:
        image = jnp.fft.irfftn(spectrum, self.shape, axes=self._axes)
        return image.reshape(*image.shape[: self._axes[0]], math.prod(self.shape))
