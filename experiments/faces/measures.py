"""Numbers for what the paper judges by eye."""

import numpy as np
from jaxtyping import Float, Int


def sharpness(images: Float[np.ndarray, "n h w"]) -> float:
    """Return the mean squared difference between neighbouring pixels."""
    return float(np.mean([np.mean(np.diff(images, axis=axis) ** 2) for axis in (1, 2)]))


def shift_share(values: Float[np.ndarray, "n *s"], offsets: Int[np.ndarray, "n 2"]) -> float:
    """Return the fraction of the values' variance that the offsets explain.

    This is the adjusted R² of an analysis of variance, so it is 0 on average if they are unrelated.
    """
    flat = values.reshape(len(values), -1)
    groups = np.unique(offsets, axis=0, return_inverse=True)[1].ravel()
    means = np.stack([flat[groups == group].mean(0) for group in range(groups.max() + 1)])
    within = ((flat - means[groups]) ** 2).sum() / (len(flat) - len(means))
    return float(1 - within / flat.var(0, ddof=1).sum())


def footprint(loadings: Float[np.ndarray, "k h w"]) -> float:
    """Return the fraction of pixels that a typical component covers: its participation ratio."""
    energy = loadings.reshape(len(loadings), -1) ** 2
    return float(np.mean(energy.mean(1) ** 2 / (energy**2).mean(1)))
