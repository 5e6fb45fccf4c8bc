"""Scree, convergence and score plots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from .. import epca, glm, tca
from ._axes import BLUE, GREY, RED, new_axes, shortened

_MARKERS = "os^DvP"  # one for each round of the ten colours


def spectrum(info: epca.Info, *, ax: Axes | None = None) -> Axes:
    """Draw the scree plot: an ePCA's whitened eigenvalues, with the noise edge."""
    ax = new_axes() if ax is None else ax
    values, edge = np.asarray(info.eigenvalues), float(info.edge)
    numbers = np.arange(1, len(values) + 1)
    kept = (numbers <= len(info.explained)) & (values > edge)
    for chosen, color, label in ((kept, BLUE, "kept"), (~kept, GREY, "left out")):
        if chosen.any():
            ax.plot(numbers[chosen], values[chosen], "o", color=color, markersize=4, label=label)
    ax.axhline(edge, color=RED, linestyle="--", linewidth=1, label="noise edge")
    if values.max() > 10 * edge:
        ax.set_yscale("log", nonpositive="mask")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_locator(NullLocator())
        ax.set_ylim(bottom=max(min(values.min(), edge), edge / 10) / 1.3)
    ax.set(xlabel="component", ylabel="eigenvalue, in units of the noise")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(frameon=False)
    return ax


def convergence(info: tca.Info | glm.Info, *, ax: Axes | None = None) -> Axes:
    """Draw a fit's objective after each step; for a classifier, one line per class."""
    ax = new_axes() if ax is None else ax
    for objective, steps in zip(np.atleast_2d(info.objective), np.ravel(info.steps), strict=True):
        ax.plot(np.arange(1, steps + 1), objective[:steps], ".-", markersize=4, linewidth=1)
    ax.set(xlabel="step", ylabel="regularized log-likelihood of a sample")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax


def scores(
    scores: ArrayLike,
    *,
    pair: tuple[int, int] = (0, 1),
    groups: ArrayLike | None = None,
    values: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw two columns of scores against each other, or a single column as a histogram.

    Args:
        scores: `(n, rank)`.
        pair: Which columns, from 0.
        groups: `(n,)`: a label for each sample, which sets its colour.
        values: `(n,)`: in place of `groups`, a number for each sample, shown on a colour scale;
            NaN is grey. A single column of scores is drawn against them.
        ax: Where to draw.
    """
    points = np.asarray(scores)
    if points.ndim != 2 or points.size == 0:
        raise ValueError(f"scores must be a non-empty (n, rank) array, not {points.shape}.")
    n, rank = points.shape
    if rank > 1 and not 0 <= min(pair) <= max(pair) < rank:
        raise ValueError(f"pair is {pair}, but must name columns from 0 to {rank - 1}.")
    labels = np.zeros(n) if groups is None else np.asarray(groups)
    if labels.shape != (n,):
        raise ValueError(f"groups must hold one label for each of {n} samples, not {labels.shape}.")
    if values is not None and (groups is not None or np.shape(values) != (n,)):
        raise ValueError(f"values must hold one number for each of {n} samples, without groups.")

    ax = new_axes(height=4.2) if ax is None else ax
    if values is not None:
        return _on_a_scale(points, pair, np.asarray(values, float), ax)
    names, codes = np.unique(labels, return_inverse=True)
    area, bins = _area(n), np.histogram_bin_edges(points[:, 0], 30).tolist()
    handles: list = []
    for k in range(len(names)):
        chosen, color = points[codes == k], BLUE if groups is None else f"C{k}"
        if rank == 1:
            ax.hist(chosen[:, 0], bins, color=color, alpha=0.7)
            handles.append(ax.patches[-1])
        else:
            x, y = chosen[:, pair].T
            marker = _MARKERS[k // 10 % len(_MARKERS)]
            handles.append(ax.scatter(x, y, area, color, marker=marker, alpha=0.7, linewidths=0))
    if rank == 1:
        ax.set(xlabel="score 1", ylabel="samples")
    else:
        ax.set(xlabel=f"score {pair[0] + 1}", ylabel=f"score {pair[1] + 1}")
    if groups is not None:
        legend = ax.legend(
            handles,
            [shortened(str(name)) for name in names],
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            markerscale=(24 / area) ** 0.5,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def _on_a_scale(points: np.ndarray, pair: tuple[int, int], values: np.ndarray, ax: Axes) -> Axes:
    area, known = _area(len(points)), np.isfinite(values)
    if points.shape[1] == 1:
        ax.scatter(points[:, 0], values, area, BLUE, alpha=0.7, linewidths=0)
        ax.set(xlabel="score 1", ylabel="value")
        return ax
    x, y = points[:, pair].T
    ax.scatter(x[~known], y[~known], area, GREY, alpha=0.7, linewidths=0)
    dots = ax.scatter(x[known], y[known], area, values[known], cmap="viridis", linewidths=0)
    ax.figure.colorbar(dots, ax=ax)
    ax.set(xlabel=f"score {pair[0] + 1}", ylabel=f"score {pair[1] + 1}")
    return ax


def _area(count: int) -> float:
    return float(np.clip(4000 / count, 2, 24))
