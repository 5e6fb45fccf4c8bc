"""Signs that the samples have moved farther than `--shifts` allows."""

import numpy as np
from jaxtyping import Float, Int
from scipy import fft

from ._messages import warn
from ._posed import Posed

_ERROR_RATIO = 0.8  # of a sample's squared error: noise alone gains far less from another shift


def warn_of_reach(
    posed: Posed,
    radius: int,
    rows: np.ndarray,
    aligned: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Compare some aligned rows with their clusters, which have these means and sizes."""
    moving, wanted = np.flatnonzero(posed.margins or ()).tolist(), []
    shifts = np.round(posed.match.offsets[rows])
    for shift, sample, mean, size in zip(shifts, aligned, means, sizes, strict=True):
        if size > 1 and np.abs(shift).max() >= radius:
            more = _residual_shift(sample, (size * mean - sample) / (size - 1), moving)
            wanted += [int(np.abs(shift + more).max())] * bool(more.any())
    if beyond := [shift for shift in wanted if shift > radius]:
        warn(
            "shifts_at_edge",
            f"Of {len(rows)} samples checked, {len(beyond)} would match the others better at "
            f"a shift of up to {max(beyond)}, but the largest allowed is {radius}: raise --shifts, "
            "or leave it out.",
        )


def _residual_shift(
    sample: Float[np.ndarray, "..."], others: Float[np.ndarray, "..."], axes: list[int]
) -> Int[np.ndarray, " axes"]:
    """Return how far along `axes` a sample still lies from the others' mean, if that is clear."""
    one, other = (np.nan_to_num(x - np.nanmean(x)).astype(float) for x in (sample, others))
    spectrum = fft.fftn(one, axes=axes) * fft.fftn(other, axes=axes).conj()
    rest = tuple(k for k in range(one.ndim) if k not in axes)
    products = fft.ifftn(spectrum, axes=axes).real.sum(rest, keepdims=True)
    errors = np.sum(one**2) + np.sum(other**2) - 2 * products
    best = errors.argmin() if errors.min() < _ERROR_RATIO * errors.flat[0] else 0
    lengths = np.array(errors.shape)
    return (np.unravel_index(best, errors.shape) + lengths // 2) % lengths - lengths // 2
