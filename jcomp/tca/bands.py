"""The diagnosis of interference bands: a plane wave that dominates a part of the fit."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from .._base.advice import Advice
from ..transforms.sets import middle_of
from .model import Model

_STRONG = 0.05  # of the mean's power
# A wave's share. A small, smooth scene can reach the second.
_OF_RESIDUAL, _OF_COMPONENTS, _OF_MEAN = 0.25, 0.5, 0.85
_LIKELY = 0.1  # a wave's share of a flat spectrum, from which chance would pass for one


def periodograms(images: Any, xp: Any) -> Any:
    """Return the tapered power spectrum of each image, by NumPy or by its JAX counterpart."""
    shape, axes = images.shape[1:], tuple(range(1, images.ndim))
    taper = reduce(np.multiply, np.ix_(*(np.hanning(n + 2)[1:-1] for n in shape)))
    tapered = taper.astype(images.dtype)[None] * (images - images.mean(axes, keepdims=True))
    return abs(xp.fft.fftn(tapered, axes=axes)) ** 2


def band_power(model: Model, xp: Any, residual: Any = None) -> Any:
    """Return the wave's power over the mean's, or 0. `residual` is the residuals' periodogram."""
    shape, middle = model.transforms.shape, middle_of(model.transforms)
    if 2 * 3 ** len(shape) / math.prod(shape) > _LIKELY or not middle:
        return xp.zeros((), model.mean.dtype)
    images = (xp.concatenate([model.mean[None], model.loadings]) / model.scale)[:, *middle]
    powers = periodograms(images, xp)
    cycles = sum(k**2 for k in np.ix_(*(np.fft.fftfreq(n, 1 / n) for n in shape))) ** 0.5

    def of_wave(powers: Any, share: float) -> Any:
        near = powers
        for axis in range(len(shape)):  # the taper spreads a wave over its neighbours
            near = near + xp.roll(near, 1, axis) + xp.roll(near, -1, axis)
        wave = 2 * near.max() * (near.max(where=cycles > 2, initial=0) == near.max())
        return wave * (wave > share * powers.sum())

    # Images that were registered on the bands have them in their mean.
    wave = xp.maximum(of_wave(powers[0], _OF_MEAN), of_wave(powers[1:].sum(0), _OF_COMPONENTS))
    if residual is not None:
        wave = xp.maximum(wave, of_wave(residual - xp.median(residual), _OF_RESIDUAL))
    total = powers[0].sum()
    return wave / xp.where(total > 0, total, np.inf)


def advice_on_bands(power: Any) -> Iterator[Advice]:
    """Name a wave that may be bands."""
    if power > _STRONG:
        yield Advice(
            f"One wave, with {power:.0%} of the mean's power, stands out in the mean, the "
            "components or the residuals. The data cannot tell whether it is part of the scene, or "
            "interference bands that scroll over the movie. Bands take up two components, and can "
            "bias the shifts of a fit that lacks them.",
            "if it is bands, add 2 to the rank that the scene needs",
            code="scrolling_bands",
        )
