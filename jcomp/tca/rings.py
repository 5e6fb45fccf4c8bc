"""The spectra of flat images, and values that depend on a frequency's magnitude alone."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from .smoothness import filtered


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rings:
    """The h frequencies of a real image's half spectrum, in r rings one frequency wide."""

    shape: tuple[int, ...]

    @cached_property
    def index(self) -> np.ndarray:
        """Each frequency's ring."""
        return self._ring([*map(np.fft.fftfreq, self.shape[:-1]), np.fft.rfftfreq(self.shape[-1])])

    @cached_property
    def copies(self) -> np.ndarray:
        """For how many of the whole spectrum's frequencies each one stands."""
        last = np.where(2 * np.arange(self._half[-1]) % self.shape[-1], 2, 1)
        return np.broadcast_to(last, self._half).ravel().astype("f4")

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many of those each ring has."""
        return np.bincount(self.index, self.copies).astype("f4")

    def spectra(self, flat: Float[Array, "n p"]) -> Complex[Array, "n h"]:
        """Return the unitary Fourier transforms."""
        spectra = jnp.fft.rfftn(flat.reshape(-1, *self.shape), axes=self._axes)
        return spectra.reshape(len(flat), -1) / math.sqrt(flat.shape[1])

    def images(self, spectra: Complex[Array, "n h"]) -> Float[Array, "n p"]:
        """Undo `spectra`."""
        images = jnp.fft.irfftn(spectra.reshape(-1, *self._half), self.shape, self._axes)
        return images.reshape(len(spectra), -1) * math.sqrt(math.prod(self.shape))

    def halved(self, gains: Float[Array, "n ..."]) -> Float[Array, "n h"]:
        """Keep the half of whole spectra that `spectra` has."""
        return gains[..., : self._half[-1]].reshape(len(gains), -1)

    def means(self, values: Float[Array, " h"]) -> Float[Array, " r"]:
        """Average over each ring."""
        sums = jnp.zeros(len(self.sizes), values.dtype).at[self.index].add(self.copies * values)
        return sums / self.sizes.clip(1)

    def normalized(self, powers: Float[Array, " r"]) -> tuple[Array, Array]:
        """Split a noise's power into its geometric mean and the rest.

        The power at frequency 0 is that of the images' levels. It is taken to be no lower than
        the next ring's, or images whose mean has been subtracted would pin the model's.
        """
        powers = powers.at[0].max(powers[:2].max())
        level = jnp.exp((jnp.log(powers) * self.sizes).sum() / self.sizes.sum().item())
        return level, powers / level

    def of_cosines(self, values: Float[Array, " r"], shape: tuple[int, ...]) -> Float[Array, " m"]:
        """Return the rings' values at the cosines of an image of any shape."""
        return values[self._ring([np.arange(n) / (2 * n) for n in shape]).clip(0, len(values) - 1)]

    def filtered(self, flat: Float[Array, "n m"], gains: Array, shape: tuple[int, ...]) -> Array:
        """Multiply each ring by its gain, in images of any shape, which need not be periodic."""
        return filtered(flat, self.of_cosines(gains, shape)[None], shape)

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(1, len(self.shape) + 1))

    @property
    def _half(self) -> tuple[int, ...]:
        return *self.shape[:-1], self.shape[-1] // 2 + 1

    def _ring(self, waves: Any) -> np.ndarray:
        side = min((size for size in self.shape if size > 1), default=1)
        return np.rint(side * np.sqrt(sum(each**2 for each in np.ix_(*waves)))).astype(int).ravel()
