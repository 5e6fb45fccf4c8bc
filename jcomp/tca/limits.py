"""How large a fit may be."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .._base.advice import Advice
from .._poses.choice import MAX_TABLED_SHIFTS
from ..transforms import Transforms
from ..transforms.tables import MAX_TABLE_BYTES, canvas_of

# Components or clusters. Outside jit, the size doubles while all count.
FIRST_TRY, LAST_TRY = 8, 32
_MAX_WORKING_BYTES = 2**31  # of one array of transformations × pixels × (rank + 2) × clusters
# A fit's peak memory on a CPU, in working arrays. Each is a little under what was measured.
_COPIED, _INTERPOLATED, _BY_FFT, _BY_BANK = 8, 16, 22, 1


def memory_needed(
    shape: Sequence[int],
    radius: int | Sequence[int] | None,
    rank: int | None = None,
    *,
    angles: ArrayLike = 0,
    flips: bool = False,
    clusters: int | Literal["auto"] | None = None,
    max_bytes: float = math.inf,
) -> int:
    """Estimate the bytes that a float32 fit takes on a CPU beside its images, erring low.

    It needs neither the images nor the transformations, so it can come before both.

    Args:
        shape: The shape of an image.
        radius: The largest whole-pixel shift, for all axes or for each. None is every cyclic shift.
        rank: As in `fit`. None counts the first rank that `fit` tries.
        angles: The rotations that come before the shifts, in degrees.
        flips: Whether each image is also tried reversed.
        clusters: As in `fit`.
        max_bytes: The limit on the (rank + 2)² images of each cluster that shifts by FFT need.

    Raises:
        ValueError: An array would be over its limit.

    Examples:
        >>> from jcomp import tca
        >>> tca.memory_needed((300, 300), None, rank=50) // 2**20
        1321
    """
    rank = FIRST_TRY if rank is None else rank
    pixels, views = math.prod(shape), np.size(angles) * (1 + flips)
    basis = 4 * pixels * (rank + 2) * (FIRST_TRY if clusters == "auto" else clusters or 1)
    radii = () if radius is None else tuple(np.broadcast_to(radius, len(shape)).tolist())
    count = views * math.prod(2 * r + 1 for r in radii)
    tabled = count * pixels <= MAX_TABLED_SHIFTS
    if radius is None or (views == 1 and not tabled):
        if (size := basis * (rank + 2)) > max_bytes:
            cause = f"Every shift at rank {rank} would take {size:,} bytes, over the limit of"
            ways = "lower {rank}, or raise {max_bytes}"
            raise ValueError(Advice(f"{cause} {max_bytes:,.0f}; {ways}."))
        return basis * (rank + 2 + _BY_FFT)
    interpolated = (np.asarray(angles) % 90).any()
    if tabled:
        return count * basis * (_INTERPOLATED if interpolated else _COPIED)
    canvas = math.prod(canvas_of(tuple(shape), radii))
    table = 8 * views * canvas * (4 if interpolated else 1)
    working = views * basis * canvas // pixels * _copies(radii, rank)
    sizes = ("table", table, MAX_TABLE_BYTES), ("array", working, _MAX_WORKING_BYTES)
    for what, size, limit in sizes:
        if size > limit:
            raise ValueError(
                Advice(
                    f"{count:,} poses of {pixels:,} pixels at rank {rank} need a working {what} of "
                    f"{size / 2**30:,.1f} GiB; the limit is {limit / 2**30:.0f} GiB. Lower "
                    "{shifts:the radius}, {rotations:the number of angles} or {rank}. Shifts alone "
                    "run by FFT, and need far less."
                )
            )
    return working * _BY_BANK


def _copies(radius: tuple[int, ...], rank: int) -> int:
    """Count a bank's copies of the canvas: one for each vertical shift, or each column of W."""
    return max(2 * radius[0] + 1, rank + 2)


def check_working_size(
    transforms: Transforms, tabled: bool, rank: int, clusters: int, dtype: np.dtype
) -> None:
    """Refuse a fit whose working tables would be too large."""
    pixels = math.prod(transforms.shape)
    entries = len(transforms) * pixels if tabled else 0
    if not tabled and transforms.frames is not None and transforms.radius is not None:
        entries = transforms.frames.count * transforms.frames.pixels
        entries *= _copies(transforms.radius, rank)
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
