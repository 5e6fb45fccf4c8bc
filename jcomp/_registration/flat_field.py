"""The uneven gain of scrolling bands, which would pull on a frame's shift as it scrolls.

Bands that only add to the scene are noise at one frequency, which the noise spectrum takes up.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._data import Samples
from .frames import Layout, bin_width, binned, frames_of
from .robust import Range
from .wave import Wave

_PILOT, _ENTRIES = 16, 2**16  # frames, and the pixels that are kept of each


def with_flat_field(samples: Samples, layout: Layout) -> Layout:
    """Return a layout whose frames are divided by that gain, if a few of them show bands."""
    if len(layout.space) == 1:
        return layout
    numbers = np.linspace(0, samples.counted() - 1, _PILOT).astype(int)
    wave = _wave(samples.take(numbers, frames_of, layout))
    return layout.replace(wave=wave) if wave.deviation > 0 else layout


@compiled
@seldom
def _wave(frames: Float[Array, "n c ..."]) -> Wave:
    def clipped(frame: Array) -> Array:
        return binned(jnp.nan_to_num(Range.of(frame).clipped(frame)), _ENTRIES).mean(0)

    width = bin_width(frames.shape[2:], _ENTRIES)
    pilot = jax.lax.map(clipped, frames) / width ** (frames.ndim - 2)
    wave = Wave.of(pilot - pilot.mean(0, keepdims=True), pilot.mean(0), len(pilot))
    return wave.replace(frequency=wave.frequency / width)
