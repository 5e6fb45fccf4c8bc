"""The uneven gain of scrolling bands, which would pull on a frame's shift as it scrolls.

Bands that only add to the scene are noise at one frequency, which the noise spectrum takes up.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._data import Samples
from ..linalg import safe_divide
from .frames import Layout, bin_width, binned, frames_of
from .resampling import moved, window
from .robust import Range
from .shifts import Shifts
from .wave import Wave

_PILOT, _ENTRIES = 16, 2**16  # frames, and the pixels that are kept of each
_LEFT = 0.2  # of a wave's variance. Registration leaves less of a lattice that moves.
_FEWEST_CYCLES = 2  # in a frame. Wider bands hardly pull, and a large cell that blinks is as wide.


def with_flat_field(samples: Samples, layout: Layout, shifts: Shifts, ranges: Range) -> Layout:
    """Return a layout whose frames are divided by that gain, if a few of them show bands."""
    if len(layout.space) == 1:
        return layout
    chosen = shifts.some(_PILOT)
    rows = jax.tree.map(lambda leaf: leaf[chosen], (shifts, ranges))
    wave, found = _bands(samples.take(chosen, frames_of, layout), *rows)
    return layout.replace(wave=wave) if found else layout


@compiled
@seldom
def _bands(frames: Float[Array, "n c ..."], shifts: Shifts, ranges: Range) -> tuple[Wave, Array]:
    """Fit the wave to the frames as they came, since the search's errors take up a part of it."""
    width = bin_width(frames.shape[2:], _ENTRIES)

    def small(frame: Array) -> Array:
        return binned(frame, _ENTRIES).mean(0) / width ** (frame.ndim - 1)

    def one(each: tuple) -> tuple[Array, Array, Array]:
        frame, shift, within = each
        frame = jnp.nan_to_num(within.clipped(frame))
        back, places, _ = moved(frame, shift.offset[:, None])
        seen = window(places, frame.shape[1:], feathered=False)
        return small(frame), small(seen * back), small(seen * shift.gain)

    frames, registered, gains = jax.lax.map(one, (frames, shifts, ranges))
    mean, scene = frames.mean(0), safe_divide(registered.sum(0), gains.sum(0))
    wave = Wave.of(frames - mean[None], mean, len(frames))
    stays = wave.variance_in(registered - gains * scene[None]) > _LEFT * wave.deviation**2
    cycles = jnp.arccos(jnp.cos(wave.frequency)) * np.array(mean.shape, "f4") / (2 * np.pi)
    found = (wave.deviation > 0) & stays & (jnp.linalg.norm(cycles) > _FEWEST_CYCLES)
    return wave.replace(frequency=wave.frequency / width), found
