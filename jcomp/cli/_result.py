"""What a command found, before any of it is written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from .. import plot
from ._checkpoints import Checkpoints
from ._data import Input, dense
from ._report import Section
from ._spectra import headings
from ._writers import Stack

SHOWN = 12  # components in a figure


@dataclass(kw_only=True)
class Result:
    """The contents of the output folder.

    Attributes:
        mask: The model's.
        columns: Those of `scores.csv`, by name.
        findings: A few sentences, for the terminal and the top of the report.
        summary: The method's own part of `summary.json`.
        sections: The report.
        stacks: The denoised and the aligned data, by name.
        model: The model to save, if it is new.
        components: Arrays in the shape of a sample, by name, to be written with it.
        star: The tables of `particles.star`, if the samples are particles.
        checkpoints: The fit's, which matter until the results are written.
    """

    method: str
    data: Input
    mask: Any
    columns: dict[str, Any]
    findings: list[str] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    stacks: dict[str, Stack] = field(default_factory=dict)
    model: Any = None
    components: dict[str, np.ndarray] = field(default_factory=dict)
    star: dict[str, Any] = field(default_factory=dict)
    checkpoints: Checkpoints | None = None


def derived(
    data: Input, shape: tuple[int, ...], function: Callable[[np.ndarray, np.ndarray], Any]
) -> Stack:
    """Return the stack of `function(samples, their indices)`, whose samples have this shape."""

    def batches() -> Iterator[np.ndarray]:
        size = 0
        for start, batch in data.batches():
            count = batch.shape[0]
            size = max(size, count)
            rows = np.arange(size) % count  # a short batch is filled up, and not compiled anew
            yield np.asarray(function(dense(batch)[rows], start + rows), np.float32)[:count]

    return Stack(
        shape=(data.shape[0], *shape),
        batches=batches,
        sample_names=data.about.sample_names,
        feature_names=headings(data, shape),
        grid=data.about.grid,
        pixel_size=data.about.pixel_size,
    )


def examples(data: Input, most: int = 6) -> np.ndarray:
    """Return the indices of the samples that the report shows, spread over the file."""
    return np.linspace(0, data.shape[0] - 1, min(most, data.shape[0])).round().astype(int)


def blanked(stack: Any, mask: Any) -> np.ndarray:
    """Return samples with NaN, which figures leave blank, at the masked features."""
    return np.asarray(stack) if mask is None else np.where(np.asarray(mask)[None], stack, np.nan)


def score_columns(scores: Float[np.ndarray, "n rank"]) -> dict[str, Any]:
    """Name the scores for `scores.csv`."""
    return {f"score_{k}": column for k, column in enumerate(scores.T, 1)}


def score_sections(
    scores: Float[np.ndarray, "n rank"], data: Input, text: str, groups: Any = None
) -> list[Section]:
    """Show the leading scores: against each other and, for a spectrum image, as maps.

    Without `--color`, they are coloured by any `groups`, which are clusters or classes.
    """
    rank = scores.shape[1]
    if rank == 0:
        return []
    pairs = [(0, 1), (2, 3)] if rank > 3 else [(0, 1), (0, 2)] if rank == 3 else [(0, 1)]
    options = {"groups": groups} if data.colors is None else data.colors.colors
    text += "" if data.colors is None else f" The colour is its {data.colors.name}."
    figures = [plot.scores(scores, pair=pair, **options) for pair in pairs]
    if data.about.grid is not None:
        figures.insert(0, plot.components(scores.T[:SHOWN].reshape(-1, *data.about.grid)))
    return [Section("Scores", text, figures)]


def convergence(info: Any, steps: str = "") -> str:
    """Say how an iterative fit ended."""
    steps = plural(int(info.steps), "step") + steps
    return f"converged in {steps}" if info.converged else f"had not converged after {steps}"


def plural(count: int, noun: str) -> str:
    """Return a number with its noun."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
