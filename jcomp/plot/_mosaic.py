"""A stack of images as one picture."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

_TILE_INCHES = 1.5
_MOST_INCHES = 10.0


def images(
    images: ArrayLike,
    *,
    columns: int | None = None,
    signed: bool = False,
    limits: tuple[float, float] | None = None,
    titles: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a stack of images as a mosaic, row by row, on one shared scale.

    Args:
        images: ``(n, height, width)``. NaN pixels are left blank. Volumes show their middle
            section, and colour images the mean of their channels.
        columns: Images in a row. By default up to 10, and more for over 100 images.
        signed: Use a diverging scale about 0 (blue below, red above) in place of grey.
        limits: The values at the two ends of the scale. By default the stack's range.
        titles: One line of plain text above each image.
        ax: Where to draw. By default a new figure that pyplot does not manage.

    Returns:
        The axes; ``.figure.savefig(path)`` writes the picture.

    Examples:
        >>> ax = images(np.ones((6, 4, 4)), columns=3, titles=list("abcdef"))
        >>> len(ax.images)
        6
    """
    stack = as_planes(np.asarray(images, dtype=float))
    if stack.ndim != 3 or stack.size == 0:
        raise ValueError(f"images must be a non-empty (n, height, width) stack, not {stack.shape}.")
    n, height, width = stack.shape
    if titles is not None and len(titles) != n:
        raise ValueError(f"There are {len(titles)} titles for {n} images: give one for each.")
    if columns is None:
        columns = min(n, max(10, math.isqrt(n)))
    if columns < 1:
        raise ValueError(f"columns must be at least 1, not {columns}.")

    side = max(height, width)
    gap = 0.05 * side
    lines = 0 if titles is None else max(len(str(title).splitlines()) for title in titles)
    headroom = 0.2 * side * lines
    across, down = width + gap, height + gap + headroom
    full_width, full_height = columns * across - gap, math.ceil(n / columns) * down - gap
    if ax is None:
        inches = min(_TILE_INCHES / side, _MOST_INCHES / max(full_width, full_height))
        size = (inches * full_width + 0.2, inches * full_height + 0.2)
        ax = Figure(figsize=size, layout="constrained").add_subplot()

    low, high = _range(stack, signed) if limits is None else limits
    for index, image in enumerate(stack):
        row, column = divmod(index, columns)
        left, top = column * across, row * down + headroom
        ax.imshow(
            image,
            cmap="RdBu_r" if signed else "gray",
            vmin=low,
            vmax=high,
            extent=(left, left + width, top + height, top),
        )
        if titles is not None:
            place = (left + width / 2, top - gap / 2)
            ax.text(*place, titles[index], ha="center", va="bottom", size=8, parse_math=False)
    ax.set(xlim=(0, full_width), ylim=(full_height, 0), aspect="equal")
    ax.set_axis_off()
    return ax


def as_planes(stack: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """Reduce samples of three axes to grey images, and leave others as they are."""
    if stack.ndim != 4:
        return stack
    return stack.mean(axis=3) if stack.shape[3] <= 4 else stack[:, stack.shape[1] // 2]


def _range(stack: Float[np.ndarray, "n height width"], signed: bool) -> tuple[float, float]:
    finite = stack[np.isfinite(stack)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if signed:
        reach = max(-low, high) or 1.0
        return -reach, reach
    return (low, high) if low < high else (low - 1, high + 1)
