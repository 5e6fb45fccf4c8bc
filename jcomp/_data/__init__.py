"""Samples in memory, streamed, sharded or on other hosts, behind one way to sum over them."""

from .batches import Batch, as_block, padded_rows
from .devices import on_own_mesh
from .loading import is_stream, load, per_sample
from .samples import Samples, first_rows

__all__ = [
    "Batch",
    "Samples",
    "as_block",
    "first_rows",
    "is_stream",
    "load",
    "on_own_mesh",
    "padded_rows",
    "per_sample",
]
