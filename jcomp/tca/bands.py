"""The diagnosis of interference bands: a plane wave that makes up most of the components."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from .._base.advice import Advice
from ..transforms.sets import middle_of
from .model import Model

_STRONG = 0.05  # of the mean's power
_LIKELY = 0.1  # a wave's share of a flat spectrum, from which chance would pass for one


def band_power(model: Model, xp: Any) -> Any:
    """Return the wave's power over the mean's, or 0, by NumPy or by its JAX counterpart."""
    shape, middle = model.transforms.shape, middle_of(model.transforms)
    if model.rank == 0 or 2 * 3 ** len(shape) / math.prod(shape) > _LIKELY or not middle:
        return xp.zeros((), model.mean.dtype)
    axes = tuple(range(1, len(shape) + 1))
    images = (xp.concatenate([model.mean[None], model.loadings]) / model.scale)[:, *middle]
    taper = reduce(np.multiply, np.ix_(*(np.hanning(n + 2)[1:-1] for n in shape)))
    tapered = taper.astype(images.dtype)[None] * (images - images.mean(axes, keepdims=True))
    powers = abs(xp.fft.fftn(tapered, axes=axes)) ** 2
    in_mean, in_loadings, near = powers[0].sum(), powers[1:].sum(), powers[1:].sum(0)
    for axis in range(len(shape)):  # the taper spreads a wave over its neighbours
        near += xp.roll(near, 1, axis) + xp.roll(near, -1, axis)
    cycles = sum(k**2 for k in np.ix_(*(np.fft.fftfreq(n, 1 / n) for n in shape))) ** 0.5
    wave = 2 * near.max() * (near.max(where=cycles > 2, initial=0) == near.max())
    return wave * (wave > in_loadings / 2) / xp.where(in_mean > 0, in_mean, np.inf)


def advice_on_bands(power: Any) -> Iterator[Advice]:
    """Name bands that are strong enough to bias the shifts."""
    if power > _STRONG:
        yield Advice(
            f"The images differ mostly by a wave that has {power:.0%} of the scene's power, "
            "as when interference bands scroll over a movie. Such bands can bias the shifts.",
            "remove the wave with a notch filter, and compare the shifts",
            code="scrolling_bands",
        )
