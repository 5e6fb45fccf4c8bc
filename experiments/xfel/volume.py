"""Beyond the slides: one 3-D intensity from all the patterns, by expand–maximize–compress (EMC).

The method is from Loh and Elser, "Reconstruction Algorithm for Single-Particle Diffraction Imaging
Experiments". It is `glm` at rank 0, with central sections as its transformations.
"""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jcomp import transforms

from .joint import Split
from .simulator import Population

_SHOWN, _REGISTERED = 6, 4  # patterns
_COARSE, _FINE = 4000, 300  # rotations in the global search, and in each local one
_RADII = 0.15, 0.04  # of the local searches, in radians


def reconstruct(split: Split, truth: Population) -> dict[str, Any]:
    """Return the 3-D fit's denoising error, and its sections beside the true patterns."""
    model, denoised = split.fit(transforms.slices(split.window, split.config.rotations))
    patterns = truth.patterns[: _SHOWN + _REGISTERED]
    learned = sections(np.exp(model.intercept), split.cropped(patterns), truth.rotations)
    shown = patterns[:_SHOWN], split.uncropped(learned)
    return split.scored({"volume": denoised}) | {"sections": [each.tolist() for each in shown]}


def sections(
    intensity: Float[np.ndarray, "g g g"],
    patterns: Float[np.ndarray, "n h h"],
    rotations: Float[np.ndarray, "m 3 3"],
) -> Float[np.ndarray, "shown h h"]:
    """Return the learned intensity's sections at the orientations of the first true patterns.

    The data leave the volume's overall orientation open, so it is first registered to the others.
    """
    shape, rng = patterns.shape[1:], np.random.default_rng(0)
    own = rotations.swapaxes(1, 2)[:, :, ::-1]  # to the axes of `slices`

    def cut(rotations: np.ndarray) -> np.ndarray:
        return np.asarray(transforms.slices(shape, rotations).apply(intensity))

    def best(candidates: np.ndarray) -> np.ndarray:
        misfits = sum(
            ((np.sqrt(cut(candidates @ own[k])) - np.sqrt(patterns[k])) ** 2).sum((1, 2))
            for k in range(_SHOWN, len(patterns))
        )
        return candidates[np.argmin(misfits)]

    whole = best(np.asarray(transforms.slices(shape, _COARSE).rotations))
    for radius in _RADII:
        nearby = Rotation.from_rotvec(rng.normal(0, radius / 2, (_FINE, 3))).as_matrix()
        whole = best(nearby @ whole)
    return cut(whole @ own[:_SHOWN])
