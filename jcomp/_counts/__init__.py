"""Loading and checking counts, their missing entries and size factors, and their moments."""

from .batch import Counts, dominant, in_totals, separate, sized_by_total, sized_relative
from .loading import load_counts, sizes_as_fitted, sizing_of

__all__ = [
    "Counts",
    "dominant",
    "in_totals",
    "load_counts",
    "separate",
    "sized_by_total",
    "sized_relative",
    "sizes_as_fitted",
    "sizing_of",
]
