"""The sections of a report that show the model itself."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from .. import plot, tca
from ._data import Input
from ._report import Section, axes
from ._result import SHOWN, blanked, examples, plural
from ._spectra import OVERLAYS, axis_of, is_spectrum, overlays

_TOP_NAMED = 6  # features at each end of a component


def by_cluster(arrays: dict[str, Any], mixed: bool) -> dict[str, np.ndarray]:
    """Name a model's arrays for each cluster. Those under "component" are numbered."""
    found: dict[str, np.ndarray] = {}
    for cluster in range(len(arrays["component"]) if mixed else 1):
        prefix = f"cluster_{cluster + 1}_" * mixed
        for name, array in arrays.items():
            own = np.asarray(array)[cluster if mixed else ...]
            found |= numbered(prefix + name, own) if name == "component" else {prefix + name: own}
    return found


def before_and_after(
    data: Input, denoise: Callable, mask: Any, scores: Float[np.ndarray, "n rank"]
) -> Section:
    """Show a few samples, and what `denoise(samples, their indices)` makes of them."""
    labels = None if is_spectrum(data) else _labels(data)
    rows = examples(data) if labels is None else examples(data, 60)
    before = data.take(rows)
    before, after = (blanked(x, mask) for x in (before, denoise(before, rows)))
    text = f"{plural(len(rows), 'sample')} from across the file, measured and then denoised."
    if is_spectrum(data):
        figures, text = overlays(before, after, data), f"{text} {OVERLAYS}"
    else:
        order = np.argsort(scores[rows, 0]) if labels and scores.size else slice(None)
        figures = [plot.before_after(before[order], after[order], labels=labels)]
    return Section("Before and after", text, figures)


def numbered(noun: str, stack: Any) -> dict[str, np.ndarray]:
    """Name each of a stack."""
    return {f"{noun}_{k}": vector for k, vector in enumerate(np.asarray(stack), 1)}


def patterns(title: str, text: str, vectors: Float[np.ndarray, "k ..."], data: Input) -> Section:
    """Draw vectors as pictures or as curves, or name their top features."""
    if is_spectrum(data):
        axis = axis_of(data, vectors.shape[1])
        return Section(title, text, [plot.components(vectors, coordinates=axis)])
    if (labels := _labels(data)) is None or len(labels) != vectors.shape[1]:
        text += " Red is positive and blue negative."
        return Section(title, text, [plot.components(vectors)])

    def top(weights: Float[np.ndarray, " p"]) -> str:
        chosen = [j for j in np.argsort(-weights, kind="stable")[:_TOP_NAMED] if weights[j] > 0]
        return ", ".join(f"{labels[j]}\N{NO-BREAK SPACE}({weights[j]:.2f})" for j in chosen)

    table = [[str(k), top(vector), top(-vector)] for k, vector in enumerate(vectors, 1)]
    text += " These are the features of largest weight."
    return Section(title, text, table=[["", "positive", "negative"], *table])


def _labels(data: Input) -> tuple[str, ...] | None:
    return data.about.feature_labels if len(data.shape) == 2 else None


def component_section(
    components: dict[str, np.ndarray], data: Input, sizes: dict[int, int] | None, rotated: bool
) -> Section:
    """Show each cluster's mean with its size, and its first components."""
    if rotated:  # the margin is then wide, and few samples reach its noisy rim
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
            ax = axes(label, "log-likelihood, less the best")
            ax.plot(sizes, scores - scores.max(), "o-")
            ax.axvline(np.asarray(chosen).item(), color="gray", linestyle=":")
            figures.append(ax)
    text = (
        "How well each size explains samples that it was not fitted to. The "
        "smallest that is within a standard error of the best is chosen."
    )
    return Section("The choice of size", text, figures)
