"""The uneven gain of scrolling bands, which would pull on a frame's shift as it scrolls.

Bands that only add to the scene are noise at one frequency, which the noise spectrum takes up.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from ..linalg import safe_divide
from .frames import Layout, bin_width, binned
from .resampling import moved, window
from .robust import Range
from .shifts import Shifts
from .wave import Wave

_ENTRIES = 2**16  # the pixels that are kept of each frame
_LEFT = 0.2  # of a wave's variance. Registration leaves less of a lattice that moves.


def with_flat_field(
    layout: Layout, frames: Float[Array, "n c ..."], shifts: Shifts, ranges: Range
) -> tuple[Layout, float]:
    """Return a layout that divides by that gain if a few frames show bands, and their strength."""
    if len(layout.space) == 1:
        return layout, 0
    wave, strength, stays = _bands(frames, shifts, ranges)
    return layout.replace(wave=wave) if float(strength) and stays else layout, float(strength)


@compiled
@seldom
def _bands(
    frames: Float[Array, "n c ..."], shifts: Shifts, ranges: Range
) -> tuple[Wave, Array, Array]:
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
    left = wave.variance_in(registered - gains * scene[None])
    strength, stays = wave.strength(scene, left), left > _LEFT * wave.deviation**2
    return wave.replace(frequency=wave.frequency / width), strength, stays
