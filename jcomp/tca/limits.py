"""How large a fit may be."""

import math

import numpy as np

from .._base.advice import Advice
from ..transforms import Transforms

# Components or clusters. Outside jit, the size doubles while all count.
FIRST_TRY, LAST_TRY = 8, 32
_MAX_WORKING_BYTES = 2**31  # of one array of transformations × pixels × (rank + 2) × clusters


def check_working_size(
    transforms: Transforms, tabled: bool, rank: int, clusters: int, dtype: np.dtype
) -> None:
    """Refuse a fit whose working tables would be too large."""
    pixels = math.prod(transforms.shape)
    entries = len(transforms) * pixels if tabled else 0
    if not tabled and transforms.frames is not None and transforms.radius is not None:
        copies = max(2 * transforms.radius[0] + 1, rank + 2)  # for each row, or each column of W
        entries = math.prod(transforms.frames.indices.shape[:2]) * copies
    size = entries * (rank + 2) * clusters * dtype.itemsize
    if size > _MAX_WORKING_BYTES:
        raise ValueError(
            Advice(
                f"{len(transforms):,} transformations of {pixels:,} pixels at rank {rank} need "
                f"working tables of {size / 2**30:.1f} GiB each; the limit is "
                f"{_MAX_WORKING_BYTES / 2**30:.0f} GiB. Whole-pixel shifts need far less: alone "
                "(by FFT), or up to a radius as the last set of a product.",
                "use fewer transformations, smaller images or a lower rank",
            )
        )
