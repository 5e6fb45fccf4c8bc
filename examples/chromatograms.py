"""Retention time alignment of gas chromatograms: a shift against a smooth warp."""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from scipy.signal import find_peaks

from jcomp import tca, transforms

_PEAKS = 5  # how many of the tallest are measured


def main(file: Path, knots: int = 8, picture: Path | None = None) -> pd.DataFrame:
    """Report how alike the traces become, and how well their peaks keep their heights.

    Args:
        file: `(n, points)` in a `.npy`, such as `gaschrom.npy`.
        knots: Of the warp.
        picture: Where to save the overlays.
    """
    traces = np.load(file).astype(np.float32)
    shifts = transforms.shifts(traces.shape[1:], 60)
    stacks = {"as measured": traces}
    for name, options in {"shifted": {"refine": True}, "warped": {"knots": knots}}.items():
        model, _ = tca.fit(traces, shifts, 0, **options)
        stacks[name] = np.asarray(tca.align(model, traces, crop=True))

    pairs, heights = np.triu_indices(len(traces), 1), _heights(traces)
    rows = {
        name: {
            "mean pairwise correlation": np.corrcoef(stack)[pairs].mean(),
            "largest change of a peak's height": abs(_heights(stack) / heights - 1).max(),
        }
        for name, stack in stacks.items()
    }
    if picture:
        _draw(stacks).savefig(picture, dpi=90)
    return pd.DataFrame(rows).T


def _heights(traces: np.ndarray) -> np.ndarray:
    return np.array([np.sort(x[find_peaks(x, distance=30)[0]])[-_PEAKS:] for x in traces])


def _draw(stacks: dict[str, np.ndarray]) -> Figure:
    mean = stacks["warped"].mean(0)
    peaks = find_peaks(mean, height=mean.max() / 10, distance=100)[0]
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    axes = figure.subplots(len(stacks), 3, sharex="col", sharey="col")
    for row, (name, stack) in zip(axes, stacks.items(), strict=True):
        for ax, peak in zip(row, peaks[[0, len(peaks) // 2, -1]], strict=True):
            near = np.arange(max(peak - 70, 0), min(peak + 70, len(mean)))
            ax.plot(near, stack[:, near].T, linewidth=0.7)
        row[0].set(ylabel=name)
    axes[-1, 1].set(xlabel="retention time, in points")
    return figure


if __name__ == "__main__":
    print(tyro.cli(main).round(3))
