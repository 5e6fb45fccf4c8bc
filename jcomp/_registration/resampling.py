"""Moving a frame back by its displacements, by Lagrange's polynomial through eight pixels.

Displacements are `(axes, nodes)`. With one node they are a shift. With more they are a warp along
each axis, which is linear between nodes that run evenly from the first pixel to the last.
"""

import math
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from ..linalg import safe_divide
from .fourier import Grid, once, outer

_TAPS = np.arange(-3, 5)
_FEATHER = 6  # pixels


def moved(
    frame: Float[Array, "c ..."],
    displacements: Float[Array, "d j"],
    margins: tuple[int, ...] | None = None,
    complete: bool = True,
    conserve: bool = False,
) -> tuple[Float[Array, "c ..."], list[Array], Any]:
    """Return the registered frame; its places on the sensor; and where it was measured.

    Beyond the sensor its edge repeats. If it is not `complete`, NaN is a gap, which is filled from
    its neighbours. With `conserve`, a frame that is nowhere negative stays so.
    """
    measured: Any = 1
    if not complete:
        measured = (~jnp.isnan(frame)).astype(frame.dtype)
        frame = jnp.where(measured > 0, frame, _neighbours(jnp.nan_to_num(frame), measured))
    floor = jnp.where(frame.min() >= 0, 0, -jnp.inf) if conserve else None
    found = []
    for axis, nodes in enumerate(displacements, 1):
        size, margin = frame.shape[axis], margins[axis - 1] if margins else 0
        pixels = jnp.arange(-margin, size + margin, dtype=frame.dtype)
        if len(nodes) == 1:
            frame = _shifted(frame, axis, nodes[0], margin, floor)
        else:
            nodes = jnp.interp(
                pixels, jnp.linspace(0, size - 1, len(nodes), dtype=frame.dtype), nodes
            )
            frame = _warped(frame, axis, pixels + nodes, floor)
        places = pixels + nodes
        found.append(places)
        if not complete:
            below = jnp.floor(places)
            low, high = (
                measured.take(below.astype(int).clip(-k) + k, axis, mode="clip") for k in (0, 1)
            )
            measured = low + _along(places - below, axis, frame) * (high - low)
    return frame, found, measured


def window(places: list, shape: tuple[int, ...], feathered: bool = True) -> Float[Array, "1 ..."]:
    """Return 1 at places on the sensor and 0 beyond, with a soft edge that leaks no frequencies."""
    shares = []
    for place, size in zip(places, shape, strict=True):
        width = np.clip(size / 8, 1, _FEATHER) if feathered else 1
        depth = jnp.clip((jnp.minimum(place, size - 1 - place) + 1) / float(width), 0, 1)
        shares.append(depth**2 * (3 - 2 * depth))
    return outer(once(shares))


def phase_correction(offset: Float[Array, " d"], grid: Grid) -> Complex[Array, "1 ..."]:
    """Return what undoes the interpolation's error of phase, which grows toward Nyquist's limit."""
    phases = []
    for wave, fraction in zip(grid.waves, offset - jnp.floor(offset), strict=True):
        taps = np.exp(1j * np.outer(wave, _TAPS)).astype(np.complex64)
        response = (taps * jnp.stack(_weights(fraction))[None]).sum(1)
        phases.append(jnp.exp(1j * (wave * fraction - jnp.angle(response))))
    return outer(once(phases))


def _shifted(frame: Array, axis: int, shift: Array, margin: int, floor: Any) -> Array:
    """Shift by whole pixels, and then let each pixel pass a part of itself to its neighbour.

    That keeps the sum. Where a pixel passes on no more than it has, none turns negative.
    """
    size, whole = frame.shape[axis] + 2 * margin, jnp.floor(shift)
    index = np.arange(size + len(_TAPS) - 1) + _TAPS[0] - margin + whole.astype(int)
    wide = once(frame.take(index.clip(0), axis, mode="clip"))
    weights = once(_weights(shift - whole))

    def part(array: Array, first: int, length: int = size) -> Array:
        return jax.lax.slice_in_dim(array, first, first + length, axis=axis)

    if floor is None:
        return _total(w * part(wide, k) for k, w in enumerate(weights))
    shares = [_total(weights[k:]) - int(_TAPS[k] <= 0) for k in range(1, len(_TAPS))]
    flux = _total(share * part(wide, k, size + 1) for k, share in enumerate(shares))
    own = part(wide, -_TAPS[0], size + 1)
    flux = once(jnp.clip(flux, floor, own - floor))
    return part(own - flux, 0) + part(flux, 1)


def _warped(frame: Array, axis: int, places: Array, floor: Any) -> Array:
    whole = jnp.floor(places)
    values = _total(
        _along(w, axis, frame) * frame.take((whole.astype(int) + tap).clip(0), axis, mode="clip")
        for tap, w in zip(_TAPS.tolist(), _weights(places - whole), strict=True)
    )
    return values if floor is None else jnp.maximum(values, floor)


def _weights(fraction: Array) -> list[Any]:
    taps = _TAPS.tolist()
    return [
        math.prod(fraction - other for other in taps if other != tap)
        / math.prod(tap - other for other in taps if other != tap)
        for tap in taps
    ]


def _neighbours(values: Array, measured: Array) -> Array:
    """Return the mean of the measured pixels around each one, or else of its channel."""
    axes, window = tuple(range(1, values.ndim)), (1, *[3] * (values.ndim - 1))
    near, count = (
        jax.lax.reduce_window(each, 0.0, jax.lax.add, window, (1,) * values.ndim, "SAME")
        for each in (values, measured)
    )
    mean = safe_divide(values.sum(axes, keepdims=True), measured.sum(axes, keepdims=True))
    return jnp.where(count > 0, safe_divide(near, count), mean)


def _along(vector: Array, axis: int, like: Array) -> Array:
    return vector.reshape([-1 if k == axis else 1 for k in range(like.ndim)])


def _total(terms: Any) -> Array:
    return reduce(jnp.add, terms)
