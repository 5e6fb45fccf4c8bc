"""The Fourier ring correlation (FRC) between the means of two halves of the frames."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import scipy
from jaxtyping import Float

_THRESHOLD = 1 / 7  # of Nieuwenhuizen et al., "Measuring image resolution in optical nanoscopy"
_RINGS, _FEWEST = 64, 24  # the most rings, and the fewest frequencies in one
_LEAKED = 1e-2  # of the mean noise: what edges and interpolation can put into any ring
_MARGIN = 2  # over the energy that noise is expected to reach


@dataclass(frozen=True)
class RingCorrelation:
    """The Fourier ring correlation (FRC) between the first and second half of the frames.

    Attributes:
        frequencies: The rings' spatial frequencies, in cycles per pixel.
        correlations: The FRC, minus the correlation that registering pure noise would create.
        signal: The energy that the frames share, in units of one frame's noise.
        chance: The `signal` that registering pure noise would give.
    """

    frequencies: Float[np.ndarray, " rings"]
    correlations: Float[np.ndarray, " rings"]
    signal: float
    chance: float

    @classmethod
    def of(
        cls,
        halves: Float[np.ndarray, "2 ..."],
        count: float,
        log_poses: float = 0,
        axes: tuple[int, ...] | None = None,
        shuffled: Float[np.ndarray, "2 ..."] | None = None,
    ) -> Self:
        """Compare two means of `count` frames in all, each registered among e^log_poses poses.

        `axes` are those of a frame that are not channels; by default all. `shuffled` holds the
        means of two random halves, which then give one frame's noise. Early and late frames
        overstate it if the scene changes slowly, as active cells do.
        """
        axes = tuple(axis + 1 for axis in axes or range(halves.ndim - 1))
        means = halves if shuffled is None else np.concatenate([halves, shuffled])
        centered = np.nan_to_num(means - np.nanmean(means, axes, float, keepdims=True))
        centered /= max(abs(centered).max(), np.finfo(float).tiny)
        spectra = scipy.fft.dctn(centered, axes=axes, norm="ortho")
        sizes = [size if axis in axes else 1 for axis, size in enumerate(halves.shape)][1:]
        waves = np.ix_(*(np.arange(size) / (2 * size) for size in sizes))
        squares = reduce(np.add, (wave**2 for wave in waves))
        radius = np.broadcast_to(np.sqrt(squares), halves.shape[1:])
        inside = (radius > 0) & (radius < 0.5)
        radius, spectra = radius[inside], spectra[:, inside]
        ordered = np.sort(radius)
        edges = [0]
        for place in np.searchsorted(ordered, np.arange(1, _RINGS) / (2 * _RINGS)):
            edges += [place] * bool(min(place - edges[-1], len(ordered) - place) >= _FEWEST)
        rings = np.searchsorted(ordered[edges[1:]], radius, "right")
        members = np.bincount(rings, minlength=1).clip(1)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(rings, values, 1) / members

        def noise_of(pair: np.ndarray) -> np.ndarray:
            powers = mean((pair[0] - pair[1]) ** 2) / 4
            return powers + _LEAKED * powers.mean() + 1e-20

        shared, noise = mean(spectra[0] * spectra[1]), noise_of(spectra[:2])
        gains = (shared / (shared.clip(0) + noise)).clip(0)  # of the whole mean's Wiener filter
        signal = float((members * gains * shared / noise_of(spectra[-2:])).sum() / count)
        luck = math.sqrt(2 * log_poses)
        chance = _MARGIN * (luck + math.sqrt((members * gains**2).sum() / count)) ** 2 * (luck > 0)
        shared = np.minimum(shared, shared * max(1 - chance / max(signal, 1e-30), 0))
        return cls(
            mean(radius), shared / (shared.clip(0) + 2 * noise).clip(abs(shared)), signal, chance
        )

    @property
    def faint(self) -> bool:
        """Whether the frames share no more than registered noise would."""
        return self.signal <= self.chance

    def mean(self, period: float = 2) -> float:
        """Return the mean FRC of the rings of at least this period in pixels, or else of all."""
        kept = self.frequencies * period <= 1 + 1e-6
        return float(self.correlations.mean(where=kept | ~kept.any()))

    @property
    def resolution(self) -> float:
        """The period in pixels down to which the FRC stays above 1/7; infinity if it never is."""
        smooth = scipy.ndimage.median_filter(self.correlations, 3, mode="nearest")
        if not (above := smooth > _THRESHOLD).any():
            return math.inf
        last = above.argmax() + np.append(above[above.argmax() :], False).argmin() - 1
        return 2.0 if last == len(above) - 1 else float(1 / self.frequencies[last])
