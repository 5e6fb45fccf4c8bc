"""Frames as registration sees them: with their channels first, in units of the data's range."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base.control import join_and_sum
from .._base.pytree import PyTree, static
from .._base.sizes import chunk_entries, in_chunks
from .._data import Batch, ByRow, Samples
from .._data.batches import padded_rows
from .wave import Wave

_CHUNK_ENTRIES = 2**15  # so that a chunk's arrays stay in a CPU's cache
_KEPT_ENTRIES, _FEWEST_KEPT = 2**22, 2**13  # numbers that are kept of all the frames, and of one


class Layout(PyTree):
    """Which axes of a sample move. The others are channels."""

    shape: tuple[int, ...] = static()
    moving: tuple[int, ...] = static()
    mask: Bool[Array, "..."] | None = None
    unit: Any = np.float32(1)
    wave: Wave | None = None  # of bands, whose uneven gain is taken out of the frames

    @property
    def space(self) -> tuple[int, ...]:
        """The sizes of the axes that move."""
        return tuple(self.shape[axis] for axis in self.moving)

    @property
    def channels(self) -> int:
        """The size of the others together."""
        return math.prod(self.shape) // math.prod(self.space)

    def kept(self, count: int) -> int:
        """Return how many numbers may be kept of each channel of so many frames."""
        return max(2 ** (_KEPT_ENTRIES // count).bit_length() // 2, _FEWEST_KEPT) // self.channels

    def frames(self, samples: Any) -> Any:
        """Put the channels of some samples first."""
        samples = samples.reshape(-1, *self.shape).transpose(0, *(k + 1 for k in self._order))
        return samples.reshape(-1, self.channels, *self.space)

    def samples(self, frames: Any) -> Any:
        """Undo that, for frames of any size."""
        fixed = [self.shape[axis] for axis in self._order[: -len(self.moving)]]
        frames = frames.reshape(len(frames), *fixed, *frames.shape[2:])
        return frames.transpose(0, *(np.argsort(self._order) + 1))

    def by_axis(self, values: np.ndarray) -> np.ndarray:
        """Spread each frame's values for the axes that move over all the axes, with 0 between."""
        spread = np.zeros((len(values), len(self.shape), *values.shape[2:]), values.dtype)
        spread[:, self.moving] = values
        return spread

    def of(self, batch: Batch) -> Float[Array, "n c ..."]:
        """Return a batch's frames, with NaN where they are masked."""
        frames = self.frames(batch.values.entries) / self.unit
        if self.mask is not None:
            frames = jnp.where(self.frames(self.mask), frames, jnp.nan)
        return frames if self.wave is None else jax.vmap(self.wave.evened)(frames)

    def complete(self, batch: Batch) -> bool:
        """Tell whether they hold no NaN."""
        return self.mask is None and batch.values.complete

    @property
    def _order(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.moving] + [*self.moving]


def frames_of(batch: Batch, layout: Layout) -> Float[Array, "n c ..."]:
    """Return a batch's frames, for `Samples.take`."""
    return layout.of(batch)


def over_frames(
    function: Callable[..., tuple[Any, Any]], present: Bool[Array, " n"], *rows: Any
) -> tuple[Any, Any]:
    """Join a function's first results on each frame, and add up its second, a few at a time."""
    most = chunk_entries(_CHUNK_ENTRIES) // max(leaf[0].size for leaf in jax.tree.leaves(rows))

    def of_chunk(chunk: tuple) -> tuple[Any, Any]:
        joined, terms = jax.vmap(function)(*chunk[1:])

        def total(leaf: Array) -> Array:
            return jnp.where(chunk[0].reshape(-1, *[1] * (leaf.ndim - 1)), leaf, 0).sum(0)

        return joined, jax.tree.map(total, terms)

    chunks = jax.tree.map(lambda leaf: in_chunks(leaf, most), (present, *rows))
    joined, sums = join_and_sum(of_chunk, chunks)
    return jax.tree.map(lambda leaf: leaf[: len(present)], joined), sums


def one_pass(samples: Samples, function: Callable, rows: Any, *shared: Any) -> tuple[Any, Any]:
    """Return `function(batch, its rows, *shared)` joined and added up, on the host."""
    rows = ByRow(rows=jax.device_put(padded_rows(rows)))
    return jax.device_get(samples.collect_and_sum(function, rows, *shared))


def bin_width(shape: tuple[int, ...], entries: int) -> int:
    """Return the width of the smallest blocks of which a frame has at most so many."""
    width = 1
    while math.prod(math.ceil(size / width) for size in shape) > entries:
        width += 1
    return width


def binned(frame: Float[Array, "c ..."], entries: int) -> Float[Array, "c ..."]:
    """Add up blocks of pixels, so that each channel has at most so many."""
    width = bin_width(frame.shape[1:], entries)
    for axis in range(1, frame.ndim):
        spare = [(0, -size % width * (k == axis)) for k, size in enumerate(frame.shape)]
        padded = jnp.pad(frame, spare)
        parts = (jax.lax.slice_in_dim(padded, k, None, width, axis) for k in range(width))
        frame = sum(parts, jnp.zeros((), frame.dtype))
    return frame
