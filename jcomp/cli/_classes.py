"""The resolution of classes of particles, and their part of the report."""

import math
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from scipy import ndimage

from .. import plot, tca
from ._data import Input, dense
from ._progress import announce
from ._report import Section, axes


def half_sets(
    model: tca.Mixture, match: Any, flips: np.ndarray, data: Input, transfer: tca.CTF, sizes: Any
) -> list[tca.RingCorrelation]:
    """Compare each class's even particles with its odd ones, each weighed by its CTF."""
    announce("Comparing half sets")
    sums, taken = np.zeros((len(model), 2, *data.shape[1:])), np.zeros(len(model), int)
    middle = (data.shape[1] - 1) / 2
    for start, batch in data.batches():
        own = jax.tree.map(itemgetter(slice(start, start + len(batch))), transfer)
        images = np.fft.ifft2(np.fft.fft2(dense(batch)) * np.asarray(own(data.shape[1:]))).real
        for row in start + np.flatnonzero(match.outlier[start : start + len(batch)] < 0.5):
            k, turn = match.cluster[row], np.exp(1j * np.radians(match.angles[row]))
            matrix = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
            matrix[:, 1] *= 1 - 2 * flips[row]
            offset = middle + match.offsets[row] - matrix.sum(1) * middle
            sums[k, taken[k] % 2] += ndimage.affine_transform(
                images[row - start], matrix, offset, order=1
            )
            taken[k] += 1
    log_poses = math.log(len(model.transforms))
    return [
        tca.RingCorrelation.of(x, max(n, 1), log_poses) for x, n in zip(sums, sizes, strict=True)
    ]


def class_sections(
    averages: np.ndarray,
    sizes: np.ndarray,
    curves: list,
    resolutions: list,
    pixel: float,
    unit: str,
) -> list[Section]:
    """Show the averages, and their curves."""
    order = np.argsort(-sizes, kind="stable")
    reached = [f"{each:.1f} {unit}" if each < math.inf else "unresolved" for each in resolutions]
    titles = [f"{k + 1}: {sizes[k]:,}\n{reached[k]}" for k in order]
    ax = axes(f"frequency, in 1/{unit.removesuffix('s')}", "FRC", 7, counts=False)
    for k in order[sizes[order] > 1]:
        ax.plot(curves[k].frequencies / pixel, curves[k].correlations, linewidth=1)
    ax.axhline(1 / 7, color="gray", linestyle=":")
    return [
        Section(
            "Class averages",
            "Each class's CTF-corrected average, with its number, its count of particles and its "
            "resolution. The largest comes first. A class is unresolved if aligning pure noise "
            "could have made its half sets agree as well.",
            [plot.images(averages[order], titles=titles)],
        ),
        Section(
            "Fourier ring correlation",
            "The correlation (FRC) between two half sets of each class, less what aligning pure "
            "noise would create. The resolution is where it falls to 0.143. The halves were "
            "aligned to one average, so it is not a gold-standard FRC.",
            [ax],
        ),
    ]
