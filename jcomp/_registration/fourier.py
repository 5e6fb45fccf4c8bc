"""The frequencies of frames that have their channels first, and the spectra of such frames."""

import math
from functools import cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Complex, Float

from ..linalg import matmul

_RINGS = 32
_FEWEST = 16  # frequencies in a ring, since the power of fewer could be near 0 by chance


class Grid(NamedTuple):
    """The lowest frequencies of frames of some shape: those of a frame of the shape `band`."""

    shape: tuple[int, ...]
    band: tuple[int, ...]

    @classmethod
    def within(cls, shape: tuple[int, ...], entries: int) -> "Grid":
        """Keep about so many real numbers of a spectrum, by lowering the longest axes' limits."""
        side = max(shape)
        while math.prod(min(size, side) for size in shape) > entries:
            side = scipy.fft.prev_fast_len(side - 1, real=True)
        return cls(shape, tuple(min(size, side) for size in shape))

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes of a frame or a spectrum that follow its channels."""
        return tuple(range(1, len(self.shape) + 1))

    @property
    def cell(self) -> np.ndarray:
        """The spacing of the lags, in pixels."""
        return np.divide(self.shape, self.band, dtype=np.float32)

    @property
    def lags(self) -> list[np.ndarray]:
        """Each axis' shifts at which `correlation` is taken."""
        pairs = zip(self.band, self.shape, strict=True)
        return [(np.fft.fftfreq(kept) * size).astype(np.float32) for kept, size in pairs]

    @property
    def cycles(self) -> list[np.ndarray]:
        """Each axis' frequencies, in cycles a frame."""
        signed = [(np.arange(size) + size // 2) % size - size // 2 for size in self.band[:-1]]
        return [*signed, np.arange(self.band[-1] // 2 + 1)]

    @property
    def waves(self) -> list[np.ndarray]:
        """The same in radians a pixel."""
        pairs = zip(self.cycles, self.shape, strict=True)
        return [(2 * np.pi * cycles / size).astype(np.float32) for cycles, size in pairs]

    @property
    def counts(self) -> np.ndarray:
        """How many real numbers each frequency stands for: none where a shift is undefined."""
        pairs = zip(self.cycles, self.band, strict=True)
        counts = outer([2 * abs(cycles) < size for cycles, size in pairs]) * self._doubled
        counts.flat[0] = 0
        return counts

    @property
    def _doubled(self) -> np.ndarray:
        return np.where(self.cycles[-1] > 0, 2, 1).astype(np.float32)

    def spectrum(self, frame: Float[Array, "c ..."]) -> Complex[Array, "c ..."]:
        """Transform a frame's periodic component, whose opposite edges meet without a jump.

        A jump would not move with the scene, and so would hold the shifts at 0. Unlike a taper,
        this costs no pixels (Moisan, "Periodic Plus Smooth Image Decomposition").
        """
        jumps = jnp.zeros_like(frame)
        for axis, size in zip(self.axes, self.shape, strict=True):
            ends = np.expand_dims(
                np.eye(1, size)[0] - np.eye(1, size, size - 1)[0], self._but(axis)
            )
            first, last = (frame.take(np.array([place]), axis) for place in (0, size - 1))
            jumps += ends.astype(np.float32) * (last - first)
        laplacian = reduce(np.add, np.ix_(*(2 * np.cos(wave) - 2 for wave in self.waves)))[None]
        laplacian.flat[0] = np.inf
        return self.transform(frame) - scaled(1 / laplacian, self.transform(jumps))

    def transform(self, frame: Float[Array, "c ..."]) -> Complex[Array, "c ..."]:
        """Return the band of a frame's orthonormal Fourier transform."""
        spectrum = jnp.fft.rfftn(frame * math.prod(self.shape) ** -0.5, axes=self.axes)
        return spectrum if self.band == self.shape else spectrum[:, *np.ix_(*self.cycles)]

    def frame(self, spectrum: Complex[Array, "c ..."]) -> Float[Array, "c ..."]:
        """Undo `transform`, for a band that holds all the frequencies."""
        return jnp.fft.irfftn(spectrum, self.shape, self.axes, norm="ortho")

    def smoothed(self, frame: Float[Array, "c ..."], width: Any) -> Float[Array, "c ..."]:
        """Blur a frame by a Gaussian of this deviation, in a band that holds all frequencies."""
        variance = jnp.full(len(self.shape), width**2, frame.dtype)
        return self.frame(
            scaled(jnp.exp(-self.phase_variance(variance) / 2), self.transform(frame))
        )

    def ramp(self, offset: Float[Array, " d"]) -> Complex[Array, "1 ..."]:
        """Return the factor by which a shift multiplies a spectrum."""
        phases = [jnp.exp(-1j * wave * offset[k]) for k, wave in enumerate(self.waves)]
        return outer(once(phases))

    def phase_variance(self, variance: Float[Array, " d"]) -> Float[Array, "1 ..."]:
        """Return the variance of that factor's phase, given each axis' variance of the shift."""
        squares = np.ix_(*(wave**2 for wave in self.waves))
        return reduce(jnp.add, (square * variance[k] for k, square in enumerate(squares)))[None]

    def correlation(self, cross: Complex[Array, "..."]) -> Float[Array, "..."]:
        """Return Σ cross · exp(i k δ) over all the frequencies, at each lag δ."""
        return jnp.fft.irfftn(cross, self.band) * math.prod(self.band)

    def correlation_at(
        self, cross: Complex[Array, "..."], offset: Float[Array, " d"]
    ) -> tuple[Float[Array, ""], Float[Array, " d"]]:
        """Return the same at any shift, and its gradient."""
        for axis, wave in reversed(list(enumerate(self.waves))):
            phases = jnp.exp(1j * wave * offset[axis])
            phases *= self._doubled if axis == len(self.shape) - 1 else 1
            both = jnp.stack([phases, 1j * wave * phases], 1)
            cross = jnp.moveaxis(matmul(cross.reshape(-1, len(wave)), both), 1, 0)
        # The index has one bit for each axis, which says whether it is differentiated.
        sums = cross.real.ravel()
        return sums[0], sums[2 ** np.arange(len(self.shape))[::-1]]

    def total(self, values: Float[Array, "c ..."]) -> Float[Array, ""]:
        """Add up values over all the frequencies."""
        return (self.counts * values).sum()

    def ring_means(self, values: Float[Array, "c ..."]) -> Float[Array, "c ..."]:
        """Replace each value by the mean of its ring, in its channel."""
        rings, sizes = _rings(self)
        sums = jnp.zeros((len(values), len(sizes)), values.dtype)
        return (sums.at[:, rings].add(self.counts * values) / sizes.clip(1)[None])[:, rings]

    @property
    def rings(self) -> np.ndarray:
        """Each frequency's ring."""
        return _rings(self)[0]

    @property
    def ring_sizes(self) -> np.ndarray:
        """How many real numbers each frequency's ring holds."""
        rings, sizes = _rings(self)
        return np.maximum(sizes[rings][None], 1)

    def _but(self, axis: int) -> tuple[int, ...]:
        return tuple(other for other in (0, *self.axes) if other != axis)


def once(vectors: Any) -> Any:
    """Keep XLA from working these out anew for each pixel that they are spread over."""
    return jax.lax.optimization_barrier(vectors)


def outer(vectors: list) -> Any:
    """Return the outer product of one vector for each axis, after an axis for the channels."""
    return reduce(lambda a, b: a[..., None] * b[(None,) * a.ndim], vectors[1:], vectors[0][None])


def scaled(factor: Any, spectrum: Complex[Array, "..."]) -> Complex[Array, "..."]:
    """Multiply by real numbers, which JAX would first make complex."""
    return jax.lax.complex(factor * spectrum.real, factor * spectrum.imag)


def power(spectrum: Any) -> Any:
    """Return the squared magnitude."""
    return spectrum.real**2 + spectrum.imag**2


@cache
def _rings(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return each frequency's ring, and the rings' sizes. The low ones are narrow."""
    radius = np.sqrt(sum(wave**2 for wave in np.ix_(*grid.waves)))
    ordered = np.sort(radius.ravel())
    places = np.searchsorted(ordered, ordered[-1] * np.linspace(0, 1, _RINGS + 1)[1:-1] ** 2)
    kept = [0]
    for place in places:
        kept += [place] * bool(min(place - kept[-1], len(ordered) - place) >= _FEWEST)
    rings = np.searchsorted(ordered[kept[1:]], radius, "right").astype(np.int32)
    return rings, np.bincount(rings.ravel(), grid.counts.ravel()).astype(np.float32)
