"""The sections of a TCA's report that show the model itself."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .. import plot, tca
from ._data import Input
from ._result import SHOWN, Section
from ._spectra import axis_of


def components_of(model: tca.Model | tca.Mixture) -> dict[str, np.ndarray]:
    """Return the means and the loadings, by name."""
    mixed, found = isinstance(model, tca.Mixture), {}
    means, loadings = (np.asarray(x if mixed else x[None]) for x in (model.mean, model.loadings))
    for cluster, (mean, vectors) in enumerate(zip(means, loadings, strict=True), 1):
        prefix = f"cluster_{cluster}_" if mixed else ""
        found[f"{prefix}mean"] = mean
        found |= {f"{prefix}component_{k}": vector for k, vector in enumerate(vectors, 1)}
    return found


def component_section(
    components: dict[str, np.ndarray], data: Input, sizes: dict[int, int] | None, turned: bool
) -> Section:
    """Show each cluster's mean with its size, and its first components."""
    if turned:  # the margin is then wide, and few samples reach its noisy rim
        spare = np.subtract(next(iter(components.values())).shape, data.shape[1:]) // 2
        middle = tuple(map(slice, spare, spare + data.shape[1:]))
        components = {name: image[middle] for name, image in components.items()}
    means = [name for name in components if name.endswith("mean")]
    each = max(2, min(SHOWN, 3 * SHOWN // len(means)))
    others = [n for n in components if n not in means and int(n.rpartition("_")[2]) <= each]
    shape = components[means[0]].shape
    options: dict = {"coordinates": axis_of(data, shape[0])} if len(shape) == 1 else {}
    draw: Any = plot.components if len(shape) == 1 else plot.images
    titles = [f"cluster {k} ({size:,})" for k, size in sizes.items()] if sizes else means
    figures = [draw([components[name] for name in means], titles=titles, **options)]
    if others:
        titles = [n.replace("_component_", ": ").removeprefix("component_") for n in others]
        titles = [title.replace("_", " ") for title in titles]
        figures.append(plot.components([components[n] for n in others], titles=titles, **options))
    text = "Each cluster's mean, with its size," if sizes else "The model's mean,"
    text += " and the patterns in which the aligned samples vary about it."
    return Section("Components", text, figures)


def background_section(background: np.ndarray, data: Input, removed: bool) -> Section:
    """Show the pattern that stays with the sensor."""
    if background.ndim == 1:
        figure = plot.components([background], coordinates=axis_of(data, len(background)))
    else:
        figure = plot.images([background])
    fate = "are without it" if removed else "keep it, unless --background is given"
    text = f"The pattern that stays with the sensor. The aligned samples {fate}."
    return Section("Background", text, [figure])


def choice_section(tried: tca.Candidates) -> Section:
    """Show the held-out likelihood of each size that was tried."""
    figures = []
    for label, sizes, scores, chosen in (
        ("clusters", tried.clusters, tried.by_clusters, tried.chosen_clusters),
        ("rank", tried.ranks, tried.by_rank, tried.chosen_rank),
    ):
        if sizes is not None and scores is not None:
            ax = Figure(figsize=(6, 2.8), layout="constrained").add_subplot()
            ax.plot(sizes, scores - scores.max(), "o-")
            ax.axvline(np.asarray(chosen).item(), color="gray", linestyle=":")
            ax.set(xlabel=label, ylabel="log-likelihood, less the best")
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
            figures.append(ax)
    text = (
        "How well each size explains samples that it was not fitted to. The "
        "smallest that is within a standard error of the best is chosen."
    )
    return Section("The choice of size", text, figures)
