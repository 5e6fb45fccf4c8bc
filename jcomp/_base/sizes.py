"""The sizes that arrays are padded and cut to, so that they share programs and fit in memory."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

_BYTES_AN_ENTRY = 2**10  # of a device's memory, for each entry of a chunk's largest array


def rounded_up(count: int) -> int:
    """Return the next of eight sizes to a doubling."""
    grain = 2 ** max(count.bit_length() - 4, 0)
    return -(-count // grain) * grain


def chunk_entries(on_cpu: int) -> int:
    """Return the size of a chunk's largest array: on an accelerator, a share of its memory."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return max(on_cpu, 2 ** (memory // _BYTES_AN_ENTRY).bit_length() // 2)


def in_chunks(rows: Array, most: int) -> Array:
    """Fold rows into equal chunks of at most this many, but at least one; zeros fill the last."""
    fewest = math.ceil(len(rows) / max(most, 1))
    count = min(range(fewest, 2 * fewest), key=lambda n: -len(rows) % n)  # padding is a copy
    padded = jnp.pad(rows, [(0, -len(rows) % count)] + [(0, 0)] * (rows.ndim - 1))
    return padded.reshape(count, len(padded) // count, *rows.shape[1:])
