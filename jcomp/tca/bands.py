"""The diagnosis of interference bands: a plane wave that dominates the mean or the components."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from .._base.advice import Advice
from ..transforms.sets import middle_of
from .model import Model

_STRONG = 0.05  # of the mean's power
_OF_COMPONENTS, _OF_MEAN = 0.5, 0.85  # a wave's share. A small, smooth scene can reach the first.
_LIKELY = 0.1  # a wave's share of a flat spectrum, from which chance would pass for one


def band_power(model: Model, xp: Any) -> Any:
    """Return the wave's power over the mean's, or 0, by NumPy or by its JAX counterpart."""
    shape, middle = model.transforms.shape, middle_of(model.transforms)
    if 2 * 3 ** len(shape) / math.prod(shape) > _LIKELY or not middle:
        return xp.zeros((), model.mean.dtype)
    axes = tuple(range(1, len(shape) + 1))
    images = (xp.concatenate([model.mean[None], model.loadings]) / model.scale)[:, *middle]
    taper = reduce(np.multiply, np.ix_(*(np.hanning(n + 2)[1:-1] for n in shape)))
    tapered = taper.astype(images.dtype)[None] * (images - images.mean(axes, keepdims=True))
    powers = abs(xp.fft.fftn(tapered, axes=axes)) ** 2
    cycles = sum(k**2 for k in np.ix_(*(np.fft.fftfreq(n, 1 / n) for n in shape))) ** 0.5

    def of_wave(powers: Any, share: float) -> Any:
        near = powers
        for axis in range(len(shape)):  # the taper spreads a wave over its neighbours
            near = near + xp.roll(near, 1, axis) + xp.roll(near, -1, axis)
        wave = 2 * near.max() * (near.max(where=cycles > 2, initial=0) == near.max())
        return wave * (wave > share * powers.sum())

    # Images that were registered on the bands have them in their mean.
    wave = xp.maximum(of_wave(powers[0], _OF_MEAN), of_wave(powers[1:].sum(0), _OF_COMPONENTS))
    total = powers[0].sum()
    return wave / xp.where(total > 0, total, np.inf)


def advice_on_bands(power: Any) -> Iterator[Advice]:
    """Name bands that are strong enough to bias the shifts."""
    if power > _STRONG:
        yield Advice(
            f"The mean or the components are mostly one wave, with {power:.0%} of the mean's "
            "power. If it is not part of the scene, but interference bands that scroll over the "
            "movie, it can bias the shifts.",
            "remove the wave with a notch filter, and compare the shifts",
            code="scrolling_bands",
        )
