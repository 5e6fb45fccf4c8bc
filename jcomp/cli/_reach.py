"""Signs that the samples have moved farther than `--shifts` allows."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import fft

from ._commands import Tca
from ._messages import warn

_ERROR_RATIO = 0.8  # of a sample's squared error: noise alone gains far less from another shift


def warn_of_reach(command: Tca, columns: dict[str, Any], residuals: dict[int, np.ndarray]) -> None:
    """Warn of samples that fit better beyond the largest shift."""
    if command.shifts in ("all", "auto", 0) or command.rotations > 1 or command.flips:
        return  # after a rotation or a flip, the aligned axes are other ones
    radius = int(command.shifts)
    shifts = np.transpose([v for k, v in columns.items() if k.startswith("shift_")]).round()
    wanted = [
        int(np.abs(shifts[row] + more).max())
        for row, more in residuals.items()
        if np.abs(shifts[row]).max() >= radius and more.any()
    ]
    if beyond := [shift for shift in wanted if shift > radius]:
        warn(
            "shifts_at_edge",
            f"Of {len(residuals)} samples checked, {len(beyond)} would match the others better at "
            f"a shift of up to {max(beyond)}, but the largest allowed is {radius}: raise --shifts, "
            "or leave it out.",
        )


def residual_shift(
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
