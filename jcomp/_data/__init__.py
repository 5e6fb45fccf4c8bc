"""Samples in memory, streamed, sharded or on other hosts, behind one way to sum over them."""

from .batches import Batch, as_block
from .loading import is_stream, load, per_sample
from .passes import ByRow
from .placement import for_each_sample, over_samples
from .samples import Samples, first_rows

__all__ = [
    "Batch",
    "ByRow",
    "Samples",
    "as_block",
    "first_rows",
    "for_each_sample",
    "is_stream",
    "load",
    "over_samples",
    "per_sample",
]
