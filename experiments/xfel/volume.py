"""Beyond the slides: one 3-D intensity from all the patterns, by expand–maximize–compress.

The method is from Loh and Elser, "Reconstruction Algorithm for Single-Particle Diffraction Imaging
Experiments". It is `glm` at rank 0, with central sections for poses.
"""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jcomp import glm, transforms

from .simulator import Population

_CANDIDATES, _REACHES = 4000, (0.15, 0.04)  # rotations over the sphere; then radians about the best
_REGISTERED = 4  # patterns


def sections(model: glm.Model, truth: Population, count: int) -> Float[np.ndarray, "n p"]:
    """Return the learned intensity at the rotations of the first `count` true patterns.

    No pattern shows how the whole volume is oriented, so that is found first, from other patterns.
    """
    intensity, rng = np.exp(model.intercept), np.random.default_rng(0)
    own = truth.rotations.swapaxes(1, 2)[:, :, ::-1]  # to the axes of `slices`

    def cut(rotations: np.ndarray) -> np.ndarray:
        planes = transforms.slices(truth.shape, rotations).apply(intensity)
        return np.reshape(planes, (len(rotations), -1))

    def best(candidates: np.ndarray) -> np.ndarray:
        misfits = sum(
            ((np.sqrt(cut(candidates @ own[k])) - np.sqrt(truth.patterns[k])) ** 2).sum(1)
            for k in range(count, count + _REGISTERED)
        )
        return candidates[np.argmin(misfits)]

    whole = best(np.asarray(transforms.slices(truth.shape, _CANDIDATES).rotations))
    for reach in _REACHES:
        whole = best(Rotation.from_rotvec(rng.normal(0, reach / 2, (300, 3))).as_matrix() @ whole)
    return cut(whole @ own[:count])
