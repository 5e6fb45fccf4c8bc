"""The evidence by which the starts of a search are compared.

A scene that changes, as when cells blink, can be passed off in part as a pattern and a scene that
moves. Components explain it better, so each start's residuals get a factor analysis. What that
leaves of the advantage would grow with the number of frames, until no prior could match it. So only
a few frames count.
"""

import numpy as np
import scipy
from jaxtyping import Complex, Float, Int

from .fourier import Grid, outer, power
from .reference import Reference
from .shifts import Shifts

_COMPARED = 64  # frames
_TAPERED = 0.3  # of a frame, from each edge
_FACTOR_STEPS = 4


def compared(shifts: Shifts) -> Int[np.ndarray, " n"]:
    """Return the numbers of a few frames that are not junk."""
    rows = np.argsort(shifts.junk >= 0.5, kind="stable")[: max((shifts.junk < 0.5).sum(), 2)]
    return rows[:: -(-len(rows) // _COMPARED)]


def log_evidence(
    shifts: Shifts,
    reference: Reference,
    residuals: Complex[np.ndarray, "n c ..."],
    rows: Int[np.ndarray, " n"],
    rank: int,
    grid: Grid,
) -> float:
    """Return the log evidence of the frames with these numbers and residuals, up to a constant."""
    # What the priors kept out of the scene and the pattern is their cost, and is not noise.
    shrunk = residuals.mean(0)
    occam = reference.occam + len(rows) * grid.total(power(shrunk) / reference.noise) / 2
    residuals = _in_register(residuals - shrunk, shifts.offset[rows], grid)
    each = _factor_analysis(residuals, rank, grid) + shifts.occam.mean()
    return float(-min(len(shifts.gain), _COMPARED) * each - occam)


def _in_register(spectra: np.ndarray, offsets: Float[np.ndarray, "n d"], grid: Grid) -> np.ndarray:
    """Taper the edges, where no start's frames are periodic, and undo the shifts."""
    axes, band = tuple(axis + 1 for axis in grid.axes), grid.band
    taper = outer([_tukey(size) for size in band])
    taper = (taper / np.sqrt((taper**2).mean())).astype("f4")
    spectra = scipy.fft.rfftn(taper * scipy.fft.irfftn(spectra, band, axes), band, axes)
    for offset, waves in zip(offsets.T, np.ix_(*grid.waves), strict=True):
        spectra *= np.exp(1j * np.multiply.outer(offset, waves))[:, None]
    return spectra


def _tukey(size: int) -> Float[np.ndarray, " size"]:
    depth = np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1)) / (_TAPERED * (size + 1))
    return np.sin(np.pi / 2 * depth.clip(max=1)) ** 2


def _factor_analysis(spectra: Complex[np.ndarray, "n c ..."], rank: int, grid: Grid) -> float:
    """Return minus the log evidence of one frame. Each loading's prior has its own spectrum."""
    counts, rings = (np.broadcast_to(x, spectra.shape[1:]) for x in (grid.counts, grid.rings))
    rows, rings = spectra[:, counts > 0].astype(complex, order="C"), rings[counts > 0]
    # Of a dozen frames, three components would explain a steady drift as well as its shifts do.
    n, rank = len(rows), min(rank, max(len(rows) // 3 - 2, 0))
    total = power(rows).sum(0) + 1e-30
    noise = total / n
    for _ in range(_FACTOR_STEPS):
        white = (rows / np.sqrt(noise)).view(float)
        strengths, scores = (x[..., n - rank :] for x in np.linalg.eigh(white @ white.T))
        explained = power(scores.T @ rows)
        noise = np.maximum(total - explained.sum(0), 1e-8 * total) / (n - rank)
        noise += np.quantile(noise, 0.25) / n if len(noise) else 0
    ratios = explained / noise
    sums = np.reshape([np.bincount(rings, each)[rings] for each in ratios], ratios.shape)
    spreads = (sums / np.bincount(rings)[rings]).clip(1)
    of_loadings = (np.log(spreads) + ratios / spreads).sum(0) / n
    of_scores = np.log((strengths - (len(noise) ** 0.5 + n**0.5) ** 2).clip(0) / n * 2 + 1).sum()
    return (counts[counts > 0] @ (np.log(noise) + of_loadings) + of_scores) / 2
