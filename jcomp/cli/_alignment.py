"""The parts of a report by which to judge the alignment."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .. import plot
from ._agreement import Agreement, means_and_agreement
from ._data import Input
from ._posed import Posed
from ._poses import moving_axes
from ._reach import warn_of_reach
from ._report import Section, axes
from ._result import blanked, examples, plural
from ._spectra import OVERLAYS, axis_of, overlays, warps

_WORST_SHOWN = 6
_OVERLAID = 30
_CLUSTERS = 6  # whose means are shown
_JOINED = 300  # the most samples whose points are joined by lines


def drift(
    columns: dict[str, Any], data: Input, displacements: np.ndarray | None = None
) -> list[Section]:
    """Show each sample's shifts and angle against its number, and a movie's path or the warps."""
    names = [f"shift_{axis + 1}" for axis in moving_axes(data)]
    real = np.where(np.less(columns.get("outlier", 0), 0.5), 1, np.nan)
    shifts = {name: real * columns[name] for name in names if name in columns}
    figures = []
    text = (
        f"How far each {_noun(data)} lies from the mean, in the file's order. Drift is a smooth "
        "curve, and a lone jump deserves a look."
    )
    if len(shifts) == 2:
        shifts = dict(
            zip((f"{names[0]}, down", f"{names[1]}, right"), shifts.values(), strict=True)
        )
    if shifts:
        unit = "pixels" if len(data.shape) > 2 else "points"
        figures.append(_against_number(shifts, f"shift, in {unit}", data))
        if columns[names[0]].dtype.kind == "i":
            figures[0].yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if "angle" in columns:
        figures.append(_against_number({"angle": columns["angle"]}, "angle, in degrees", data))
    elif len(shifts) == 2 and not columns.keys() & {"cluster", "class"}:
        figures.append(_path(*shifts.values()))
    if displacements is not None and displacements.ndim == 3:
        figures.append(warps(displacements[examples(data, _OVERLAID)].sum(1), data))
        text += " The curves are the warps along the axis, and a shift is the mean of one."
    return [Section("Drift", text, figures)] if figures else []


def _path(down: np.ndarray, right: np.ndarray) -> Axes:
    figure = Figure(figsize=(5.5, 4.2), layout="constrained")
    ax = figure.add_subplot(xlabel="shift to the right, in pixels", ylabel="shift down, in pixels")
    ax.plot(right, down, color="0.75", linewidth=0.6, zorder=0)
    points = ax.scatter(right, down, np.clip(3000 / len(down), 4, 30), np.arange(1, len(down) + 1))
    figure.colorbar(points, label="frame number", ticks=MaxNLocator(integer=True))
    ax.set_aspect("equal", "datalim")
    ax.invert_yaxis()
    return ax


def compare(
    posed: Posed, data: Input, radius: int | None
) -> tuple[list[Section], Agreement | None]:
    """Show the samples as measured, aligned and denoised, and measure what aligning has done.

    Warn of those among them that would fit better beyond any `radius` of the shifts.
    """
    flat, noun, model = len(data.shape) == 2, _noun(data), posed.model
    sections, agreement = [], None
    rows = examples(data, _OVERLAID) if flat else examples(data)
    order = np.lexsort([posed.log_likelihood, posed.match.outlier < 0.5])
    worst = order[: min(_WORST_SHOWN, max(1, len(order) // 2))]
    taken, places = np.unique(np.r_[rows, worst], return_inverse=True)
    images, shown = data.take(taken), slice(len(rows))
    aligned, expected = posed.aligned(images, taken)[places], posed.expected(taken)[places]
    before, after = blanked(images[places[shown]], model.mask), aligned[shown]
    if after.shape == before.shape:
        names, members, sizes = np.unique(
            posed.match.cluster + 1, return_inverse=True, return_counts=True
        )
        if posed.registration is None:
            means, agreement = means_and_agreement(posed, data, members)
            if radius:
                own = members[rows]
                warn_of_reach(posed, radius, rows, after, means[own, 1], sizes[own])
        else:
            means = posed.registration.means[None]
            agreement = Agreement(posed.registration.before, posed.registration.after, data)
        text = f"{plural(len(rows), noun)} from across the file, measured and then aligned."
        if flat:
            figures = overlays(before, after, data, int(np.abs(posed.match.offsets).max()))
            text += f" {OVERLAYS}"
        else:
            figures = [plot.before_after(before, after)]
        largest = np.sort(np.argsort(-sizes, kind="stable")[:_CLUSTERS])
        sections += [
            _mean_section(means[largest, 0], means[largest, 1], names[largest], data),
            agreement.section,
            Section("Before and after aligning", text, figures),
        ]

    few = slice(0, len(rows), math.ceil(len(rows) / 4) if flat else 1)
    axis = axis_of(data, aligned.shape[1]) if flat else None
    figure = plot.before_after(aligned[few], expected[few], coordinates=axis)
    text = f"{plural(len(rows[few]), noun)} from across the file, aligned and then denoised."
    pair = aligned[len(rows) :], expected[len(rows) :]
    sections += [
        _worst(worst, *pair, posed.log_likelihood, data),
        Section("Before and after denoising", text, [figure]),
    ]
    return sections, agreement


def _mean_section(
    before: np.ndarray, after: np.ndarray, groups: np.ndarray, data: Input
) -> Section:
    if len(data.shape) == 2:
        figure = overlays(before, after, data)[-1]
    else:
        pairs, times = np.concatenate([before, after]), ["before", "after"]
        if len(groups) == 1:
            ax = Figure(figsize=(9, 4.8), layout="constrained").add_subplot()
            figure = plot.images(pairs, limits=_limits(after), titles=times, ax=ax)
        else:
            titles = [f"{group}: {time}" for time in times for group in groups]
            figure = plot.images(pairs, columns=len(groups), limits=_limits(after), titles=titles)
    text = (
        f"The plain average of all the {_noun(data)}s{' of each group' * (len(groups) > 1)}, as "
        "measured and as aligned, on one scale. A good alignment makes it sharper."
    )
    return Section("The mean before and after", text, [figure])


def _worst(
    worst: Int[np.ndarray, " k"],
    images: np.ndarray,
    fitted: np.ndarray,
    likelihoods: Float[np.ndarray, " n"],
    data: Input,
) -> Section:
    """Show junk and the least likely samples, aligned, beside what the model expects."""
    noun, names, count = _noun(data), data.about.sample_names, len(worst)
    titles = [f"{noun} {row + 1}" for row in worst]
    gaps = likelihoods - np.median(likelihoods)
    ax = _against_number({"": gaps}, "log-likelihood, less the median", data)
    ax.plot(worst + 1, gaps[worst], "o", color="C3", fillstyle="none", markersize=9)
    if len(data.shape) == 2:
        axis = axis_of(data, images.shape[1])
        figures = [ax, plot.components(images - fitted, titles=titles, coordinates=axis)]
        shown = "The curves are what the model leaves of each, on its own scale."
    else:
        pairs, both = np.concatenate([images, fitted]), titles + ["model"] * count
        figures = [
            ax,
            plot.images(pairs, columns=count, limits=_limits(fitted), titles=both),
            plot.images(images - fitted, signed=True, titles=["difference"] * count),
        ]
        shown = "Each is aligned, and comes with what the model expects, and the difference."
    table = [
        [noun, *["name"] * bool(names), "log-likelihood, less the median"],
        *([str(k + 1), *([names[k]] if names else []), f"{gaps[k]:,.1f}"] for k in worst),
    ]
    text = (
        f"The {noun}s that the model explains least, the worst first. One far below the rest may "
        f"be misaligned, damaged or of something else. {shown}"
    )
    return Section(f"The worst {noun}s", text, figures, table)


def _against_number(series: dict[str, Any], label: str, data: Input) -> Axes:
    n = data.shape[0]
    ax = axes(f"{_noun(data)} number", label, 10)
    for name, values in series.items():
        style, size = ".-" if n <= _JOINED else ".", np.clip(2000 / n, 2, 8)
        ax.plot(np.arange(1, n + 1), values, style, markersize=size, linewidth=0.8, label=name)
    if len(series) > 1:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _limits(images: np.ndarray) -> tuple[float, float] | None:
    """Return a scale that a few hot pixels do not set."""
    low, high = np.nanpercentile(images, [0.2, 99.8])
    return (low, high) if low < high else None


def _noun(data: Input) -> str:
    return "frame" if len(data.shape) > 2 else "sample"
