"""Layouts that the experiments' figures share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jcomp import plot, tca

from .results import Spread

WIDTH = 9.0  # inches
_GAP = 0.05  # between the images of a mosaic, as a fraction of their longer side
_TITLE = 0.3  # the height of a mosaic's title


@dataclass(frozen=True)
class Mosaic:
    """A titled stack of images, in one row unless `columns` is given.

    Unsigned images run from black to white over `limits`; signed ones over their own range.
    """

    title: str
    images: Any
    columns: int | None = None
    signed: bool = False
    limits: tuple[float, float] = (0.0, 1.0)

    @property
    def aspect(self) -> float:
        """Its width over its height."""
        n, height, width = np.shape(self.images)
        columns = self.columns or n
        gap = _GAP * max(height, width)
        return (columns * (width + gap) - gap) / (math.ceil(n / columns) * (height + gap) - gap)

    def draw(self, ax: Axes) -> None:
        """Draw it on these axes."""
        columns, limits = self.columns or len(self.images), None if self.signed else self.limits
        plot.images(self.images, columns=columns, signed=self.signed, limits=limits, ax=ax)
        ax.set_title(self.title, size=9)


def mosaics(*rows: Sequence[Mosaic], width: float = WIDTH) -> Figure:
    """Lay out rows of mosaics, those in a row at one height."""
    heights = [width / sum(mosaic.aspect for mosaic in row) + _TITLE for row in rows]
    figure = Figure(figsize=(width, sum(heights) + 0.2), layout="constrained")
    bands = figure.subfigures(len(rows), squeeze=False, height_ratios=heights)[:, 0]
    for band, row in zip(bands, rows, strict=True):
        axes = band.subplots(1, len(row), squeeze=False, width_ratios=[m.aspect for m in row])[0]
        for ax, mosaic in zip(axes, row, strict=True):
            mosaic.draw(ax)
    return figure


def parameters(model: tca.Model, label: str) -> list[Mosaic]:
    """Return a row that shows a model as the paper does: mean, components and both noise maps."""
    return [
        Mosaic(f"{label}mean", model.mean[None]),
        Mosaic("components", model.loadings, signed=True),
        Mosaic("latent\nnoise", deviation_map(model.latent_var)),
        Mosaic("sensor\nnoise", deviation_map(model.noise_var)),
    ]


def deviation_map(variances: Any) -> Float[np.ndarray, "1 h w"]:
    """Return four standard deviations, which is how the paper shows noise."""
    return 4 * np.sqrt(np.asarray(variances))[None]


def charts(rows: int, columns: int, height: float = 3.2, **options: Any) -> tuple[Figure, Any]:
    """Return a figure of the common width, with a grid of lightly framed axes."""
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(which="both", labelsize=8)
    return figure, axes


def curve(ax: Axes, x: Any, y: Spread, label: str, marker: str = "o", **style: Any) -> None:
    """Plot a mean over trials, with bars of one standard deviation."""
    ax.errorbar(x, y.mean, y.std, marker=marker, ms=3, capsize=2, label=label, **style)
