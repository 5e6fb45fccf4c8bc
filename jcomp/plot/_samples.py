"""Samples and components, drawn to suit their shape: as pictures, curves or named features."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ._axes import BLUE, GREY, new_axes, shortened
from ._mosaic import as_planes, images

_TOP_FEATURES = 8
_COMPARED_FEATURES = 20
_LABEL_LENGTH = 14


def components(
    vectors: ArrayLike,
    *,
    labels: Sequence[str] | None = None,
    titles: Sequence[str] | None = None,
    coordinates: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw components, each on its own scale: red is positive and blue negative.

    Images make a mosaic. Volumes show their middle section, and colour images the mean of their
    channels. Vectors make curves or, with `labels`, rows of their largest features.

    Args:
        vectors: `(rank, *shape)`, such as `model.components` or `model.loadings`.
        labels: One name for each feature of a vector.
        titles: One name for each component. By default 1, 2, and so on.
        coordinates: Each feature's place along a curve, such as its wavelength.
        ax: Where to draw.
    """
    stack = _flattened(vectors, labels)
    peaks = np.nanmax(np.abs(stack), axis=tuple(range(1, stack.ndim)), keepdims=True)
    stack = stack / np.where(peaks > 0, peaks, 1)
    titles = [str(k + 1) for k in range(len(stack))] if titles is None else titles
    if stack.ndim == 3:
        return images(stack, columns=min(len(stack), 6), signed=True, titles=titles, ax=ax)

    ax = new_axes(9, 0.7 + (0.6 if labels is None else 0.32) * len(stack)) if ax is None else ax
    if labels is None:
        places = _along(ax, coordinates, stack.shape[1])
        for row, curve in enumerate(stack):
            ax.plot(places, row - 0.48 * curve, color=BLUE, linewidth=0.8)
    else:
        top = np.argsort(-np.abs(stack), axis=1, kind="stable")[:, :_TOP_FEATURES]
        weights = np.take_along_axis(stack, top, axis=1)
        ax.imshow(weights, cmap="RdBu_r", vmin=-2, vmax=2, aspect="auto")  # pale enough for text
        for row, column in np.argwhere(weights):
            name = shortened(labels[top[row, column]], _LABEL_LENGTH)
            ax.text(column, row, name, ha="center", va="center", size=8, parse_math=False)
        ax.set(xticks=[], xlabel="features, from the largest weight down")
    ax.set_yticks(range(len(stack)), titles, parse_math=False)
    ax.set(ylim=(len(stack) - 0.5, -0.5))
    return ax


def before_after(
    before: ArrayLike,
    after: ArrayLike,
    *,
    labels: Sequence[str] | None = None,
    coordinates: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a few samples as they were measured, and as they are once denoised or aligned.

    Images make two rows of a mosaic, on the scale of `after`. Vectors make dots under curves or,
    with `labels`, two heat maps of the features that vary most.

    Args:
        before: `(n, *shape)`, dense.
        after: Of the same shape.
        labels: One name for each feature of a vector.
        coordinates: Each feature's place along a curve, such as its wavelength.
        ax: Where to draw.
    """
    old, new = _flattened(before, labels), _flattened(after, labels)
    if old.shape != new.shape:
        raise ValueError(
            f"before has shape {old.shape}, but after has {new.shape}: they must match."
        )
    if old.ndim == 3:
        low, high = np.nanpercentile(new, [0.2, 99.8])
        limits = (low, high) if low < high else None
        return images(np.concatenate([old, new]), columns=len(old), limits=limits, ax=ax)
    if labels is not None:
        return _heat_maps(old, new, labels, new_axes(9, 4.5) if ax is None else ax)

    ax = new_axes(9, 0.9 + len(old)) if ax is None else ax
    both = np.stack([old, new])
    spacing = 1.05 * (np.nanmax(both) - np.nanmin(both)) or 1.0
    offsets = -spacing * np.arange(len(old))
    places, size = _along(ax, coordinates, old.shape[1]), np.clip(300 / old.shape[1], 2, 6)
    dots = ax.plot(places, old.T + offsets, ".", color=GREY, markersize=size)
    curves = ax.plot(places, new.T + offsets, color=BLUE, linewidth=1)
    ax.set(ylabel="samples, one above another", yticks=[])
    names = ["before", "after"]
    ax.legend([dots[0], curves[0]], names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _along(ax: Axes, coordinates: ArrayLike | None, count: int) -> Float[np.ndarray, " p"]:
    """Return where the features of a curve lie, and make the axis run as they do."""
    places = np.arange(count, dtype=float) if coordinates is None else np.array(coordinates, float)
    if places.shape != (count,):
        raise ValueError(f"coordinates must have shape ({count},), not {places.shape}.")
    ax.set(xlabel="feature" if coordinates is None else "coordinate")
    ax.xaxis.set_inverted(places[0] > places[-1])
    return places


def _flattened(samples: ArrayLike, labels: Sequence[str] | None = None) -> Float[np.ndarray, "..."]:
    """Return vectors or grey images, which can be drawn."""
    stack = np.asarray(samples, dtype=float)
    if not 2 <= stack.ndim <= 4 or stack.size == 0:
        raise ValueError(f"Expected a non-empty (n, *shape) stack, not shape {stack.shape}.")
    if labels is not None and (len(labels),) != stack.shape[1:]:
        raise ValueError(f"There are {len(labels)} labels for features of shape {stack.shape[1:]}.")
    return as_planes(stack)


def _heat_maps(
    old: Float[np.ndarray, "n p"], new: Float[np.ndarray, "n p"], labels: Sequence[str], ax: Axes
) -> Axes:
    top = np.argsort(-new.std(axis=0), kind="stable")[:_COMPARED_FEATURES]
    old, new, n = old[:, top].T, new[:, top].T, len(old)
    both = np.hstack([old, np.full((len(top), max(1, n // 20)), np.nan), new])
    low, high = np.nanmin(both, axis=1, keepdims=True), np.nanmax(both, axis=1, keepdims=True)
    ax.imshow((both - low) / np.where(high > low, high - low, 1), aspect="auto", cmap="viridis")
    ax.set_xticks([(n - 1) / 2, both.shape[1] - (n + 1) / 2], ["before", "after"])
    names = [shortened(labels[k]) for k in top]
    ax.set_yticks(range(len(top)), names, size=8, parse_math=False)
    ax.set(xlabel="samples; each feature is on its own scale")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax
