"""The sections that the reports on counts share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from .. import plot
from ._data import Input
from ._result import Section, blanked, examples, plural
from ._spectra import OVERLAYS, axis_of, is_spectrum, overlays

_TOP_NAMED = 6  # features at each end of a component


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
