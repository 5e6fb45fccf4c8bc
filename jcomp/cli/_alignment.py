"""The parts of a report by which to judge the alignment."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .. import plot, tca
from ._data import Input
from ._reach import residual_shift
from ._result import Section, blanked, derived, examples, plural
from ._spectra import OVERLAYS, axis_of, overlays

_WORST_SHOWN = 6
_OVERLAID = 30
_CLUSTERS = 6  # whose means are shown
_JOINED = 300  # the most samples whose points are joined by lines


def drift(columns: dict[str, Any], data: Input) -> list[Section]:
    """Show each sample's shifts and angle against its number."""
    shifts = {name: values for name, values in columns.items() if name.startswith("shift_")}
    if len(shifts) == 2:
        shifts = {"shift_1, down": shifts["shift_1"], "shift_2, right": shifts["shift_2"]}
    figures = []
    if shifts:
        unit = "pixels" if len(data.shape) > 2 else "features"
        figures.append(_against_number(shifts, f"shift, in {unit}", data))
        figures[0].yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if "angle" in columns:
        figures.append(_against_number({"angle": columns["angle"]}, "angle, in degrees", data))
    text = (
        f"How far each {_noun(data)} lies from the mean, in the file's order. Drift is a smooth "
        "curve; a lone jump, or a run along the largest shift allowed, deserves a look."
    )
    return [Section("Drift", text, figures)] if figures else []


@dataclass
class Comparison:
    """The samples before and after."""

    sections: list[Section] = field(default_factory=list)
    spread: dict[str, float] = field(default_factory=dict)  # about the mean, before and after
    residuals: dict[int, np.ndarray] = field(default_factory=dict)  # shifts of a few, by row


def compare(
    model: tca.Model | tca.Mixture, data: Input, columns: dict[str, Any], clusters: np.ndarray
) -> Comparison:
    """Show the samples as measured, aligned and denoised, and measure what aligning has done."""
    flat, noun, found = len(data.shape) == 2, _noun(data), Comparison()
    rows = examples(data, _OVERLAID) if flat else examples(data)
    images = data.take(rows)
    before = blanked(images, model.mask)
    shape, latent = model.transforms.shape, model.transforms.latent_shape
    if len(latent) == len(shape) and (spare := np.subtract(latent, shape)).min() >= 0:
        names, members, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
        means, found.spread = _means(model, data, members)
        after = np.asarray(tca.align(model, images, crop=True))
        moving = np.flatnonzero(spare > 1).tolist()
        for row, k, sample in zip(rows, members[rows], after, strict=True):
            if moving and sizes[k] > 1:
                others = (sizes[k] * means[k, 1] - sample) / (sizes[k] - 1)
                found.residuals[row] = residual_shift(sample, others, moving)
        text = f"{plural(len(rows), noun)} from across the file, measured and then aligned."
        if flat:
            figures = overlays(before, after, data, int(np.abs(columns.get("shift_1", 0)).max()))
            text += f" {OVERLAYS}"
        else:
            figures = [plot.before_after(before, after)]
        shown = np.sort(np.argsort(-sizes, kind="stable")[:_CLUSTERS])
        found.sections += [
            _mean_section(means[shown, 0], means[shown, 1], names[shown], data),
            Section("Before and after aligning", text, figures),
        ]

    few = slice(None, None, math.ceil(len(rows) / 4) if flat else 1)
    denoised = np.asarray(tca.denoise(model, images))
    figure = plot.before_after(before[few], denoised[few], coordinates=_axis(data))
    text = f"{plural(len(rows[few]), noun)} from across the file, measured and then denoised."
    found.sections += [
        _worst(model, data, columns["log_likelihood"], len(rows)),
        Section("Before and after denoising", text, [figure]),
    ]
    return found


def _means(
    model: tca.Model | tca.Mixture, data: Input, members: Int[np.ndarray, " n"]
) -> tuple[Float[np.ndarray, "groups 2 ..."], dict[str, float]]:
    """Average each group's samples, as measured and as aligned, and measure their spread."""

    def both(images: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.stack([images, np.asarray(tca.align(model, images, crop=True))], 1)

    sizes = np.bincount(members)
    sums, squares, start = np.zeros((len(sizes), 2, *data.shape[1:])), 0.0, 0
    for batch in derived(data, sums.shape[1:], both).batches():
        own, start = members[start : start + len(batch)], start + len(batch)
        batch = blanked(batch, model.mask)
        squares += np.square(batch, dtype=float).sum(0)
        for k in np.unique(own):
            sums[k] += batch[own == k].sum(0, dtype=float)
    means = sums / sizes.reshape(-1, *[1] * (sums.ndim - 1))
    variances = ((squares - (sums * means).sum(0)) / len(members)).clip(0)
    before, after = (float(np.nanmean(each) ** 0.5) for each in variances)
    return means, {"before": before, "after": after}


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
    model: tca.Model | tca.Mixture, data: Input, likelihoods: Float[np.ndarray, " n"], compiled: int
) -> Section:
    """Show the least likely samples. `compiled` is a number of samples that has been denoised."""
    noun, names = _noun(data), data.about.sample_names
    count = min(_WORST_SHOWN, max(1, len(likelihoods) // 2))
    worst = np.argsort(likelihoods, kind="stable")[:count]
    images = data.take(np.sort(worst))[np.argsort(np.argsort(worst))]
    fitted = np.asarray(tca.denoise(model, images[np.arange(compiled) % count]))[:count]
    images, titles = blanked(images, model.mask), [f"{noun} {row + 1}" for row in worst]

    gaps = likelihoods - np.median(likelihoods)
    ax = _against_number({"": gaps}, "log-likelihood, less the median", data)
    ax.plot(worst + 1, gaps[worst], "o", color="C3", fillstyle="none", markersize=9)
    if len(data.shape) == 2:
        figures = [ax, plot.components(images - fitted, titles=titles, coordinates=_axis(data))]
        shown = "The curves are what the model leaves of each, on its own scale."
    else:
        pairs, both = np.concatenate([images, fitted]), titles + ["model"] * count
        figures = [
            ax,
            plot.images(pairs, columns=count, limits=_limits(fitted), titles=both),
            plot.images(images - fitted, signed=True, titles=["difference"] * count),
        ]
        shown = "Each comes with what the model expects, and the difference."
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
    ax = Figure(figsize=(10, 2.8), layout="constrained").add_subplot()
    for name, values in series.items():
        style, size = ".-" if n <= _JOINED else ".", np.clip(2000 / n, 2, 8)
        ax.plot(np.arange(1, n + 1), values, style, markersize=size, linewidth=0.8, label=name)
    ax.set(xlabel=f"{_noun(data)} number", ylabel=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    if len(series) > 1:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _limits(images: np.ndarray) -> tuple[float, float] | None:
    """Return a scale that a few hot pixels do not set."""
    low, high = np.nanpercentile(images, [0.2, 99.8])
    return (low, high) if low < high else None


def _axis(data: Input) -> np.ndarray | None:
    return axis_of(data, data.shape[1]) if len(data.shape) == 2 else None


def _noun(data: Input) -> str:
    return "frame" if len(data.shape) > 2 else "sample"
