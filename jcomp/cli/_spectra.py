"""Samples with one axis: the file's own scale for it, and overlays that zoom in on peaks."""

import matplotlib
import numpy as np
import scipy
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ._data import Input
from ._report import axes

OVERLAYS = "They run from purple to green, and any grey stretch is enlarged below."
_PEAKS = 4
_AXIS_JUMP = 20  # a step this many times the usual one marks numeric identifiers, such as gene IDs


class Place(str):
    """A heading that is a number on the file's axis, and so no formula even if it is negative."""


def axis_of(data: Input, length: int) -> Float[np.ndarray, " length"] | None:
    """Return the file's axis, carried on at both ends to the length of an aligned sample."""
    axis = data.about.coordinates
    if axis is None or len(axis) < 2 or length < len(axis):
        return None
    low = (length - len(axis)) // 2
    before, after = np.arange(-low, 0), np.arange(1, length - len(axis) - low + 1)
    return np.concatenate(
        [axis[0] + before * (axis[1] - axis[0]), axis, axis[-1] + after * (axis[-1] - axis[-2])]
    )


def headings(data: Input, shape: tuple[int, ...]) -> tuple[str, ...] | None:
    """Return the names of the features of results, whose samples have this shape."""
    names = data.about.feature_names
    if len(shape) > 1 or (axis := axis_of(data, shape[0])) is None:
        return names if shape == data.shape[1:] else None
    places = [f"{place:.12g}" for place in axis]
    if names is not None:  # as the file spells them
        low = (len(places) - len(names)) // 2
        places[low : low + len(names)] = names
    return tuple(map(Place, places))


def is_spectrum(data: Input) -> bool:
    """Tell features that lie along an axis from those that only have names."""
    if len(data.shape) > 2 or data.about.feature_labels is None:
        return len(data.shape) == 2
    if (axis := axis_of(data, data.shape[1])) is None:
        return False
    steps = np.abs(np.diff(axis))
    return bool(np.percentile(steps, 95) < _AXIS_JUMP * np.percentile(steps, 25))


def overlays(
    before: Float[np.ndarray, "n p"], after: Float[np.ndarray, "n p"], data: Input, reach: int = 0
) -> list[Axes]:
    """Draw samples over each other: whole, and about their peaks, which move by up to `reach`."""
    axis = axis_of(data, data.shape[1])
    label = "feature, from 0" if axis is None else "the file's axis"
    axis = np.arange(data.shape[1]) if axis is None else axis
    windows = peak_windows(after, reach)
    whole, *zoomed = (
        _panels(before, after, axis, label, each) for each in ([slice(None)], windows) if each
    )
    for window in windows:
        for ax in whole.figure.axes:
            ax.axvspan(*axis[window][[0, -1]], color="0.92", zorder=0)
    return [whole, *zoomed]


def warps(displacements: Float[np.ndarray, "n nodes"], data: Input) -> Axes:
    """Draw each sample's displacement along the axis."""
    size = max(data.shape[1:])
    axis = axis_of(data, size)
    label = "feature, from 0" if axis is None else "the file's axis"
    ax = axes(label, "displacement, in points", 10, counts=False)
    axis = np.arange(size) if axis is None else axis
    ax.set_prop_cycle(color=_colors(len(displacements)))
    places = np.interp(np.linspace(0, size - 1, displacements.shape[1]), np.arange(size), axis)
    ax.plot(places, displacements.T, linewidth=0.8)
    ax.set(xlim=axis[[0, -1]])
    return ax


def peak_windows(curves: Float[np.ndarray, "n p"], reach: int) -> list[slice]:
    """Return a stretch about each of the most prominent peaks, or dips, that lie well apart."""
    mean = np.nan_to_num(curves - np.nanmedian(curves)).mean(0)
    mean *= 1 if mean.max() >= -mean.min() else -1
    peaks, found = scipy.signal.find_peaks(
        mean, distance=max(1, len(mean) // 20), prominence=0, width=0
    )
    heights = found["prominences"]
    chosen = [k for k in np.argsort(-heights)[:_PEAKS] if heights[k] > 0.02 * heights.max()]
    halves = np.ceil(np.maximum(3 * found["widths"], 4) + reach).astype(int)
    return [slice(max(0, peaks[k] - halves[k]), peaks[k] + halves[k] + 1) for k in sorted(chosen)]


def _colors(count: int) -> np.ndarray:
    return matplotlib.colormaps["viridis"](np.linspace(0, 0.9, count))


def _panels(
    before: np.ndarray, after: np.ndarray, axis: np.ndarray, label: str, windows: list[slice]
) -> Axes:
    figure = Figure(figsize=(10, 4), layout="constrained")
    grid = figure.subplots(2, len(windows), sharex="col", sharey="col", squeeze=False)
    for row, curves, name in zip(grid, (before, after), ("before", "after"), strict=True):
        row[0].set_ylabel(name)
        for ax, window in zip(row, windows, strict=True):
            ax.set_prop_cycle(color=_colors(len(curves)))
            ax.plot(axis[window], curves[:, window].T, linewidth=0.7)
            ax.margins(x=0)
            ax.xaxis.set_inverted(axis[0] > axis[-1])
            ax.locator_params(axis="x", nbins=12 // len(windows) + 1)
            ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(label, size="medium")
    return grid[0, 0]
