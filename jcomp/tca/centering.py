"""Move each cluster's latent image to the middle of its frame."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._poses import centering_move, moved
from ..linalg import safe_divide
from ..transforms.maps import Affine
from .likelihood import over_clusters
from .model import Mixture, Standard, restore, standardize
from .schedule import Stage

_FITTING = 0.6  # of the mean τ: a pose whose images have less is not counted as used


def recenter(
    mixture: Mixture, stage: Stage, counts: Float[Array, "c l"], precisions: Float[Array, "c l"]
) -> Mixture:
    """Shift each latent image as the stage says, given Σ r and Σ r τ for each pose."""
    transforms, maps = mixture.transforms, mixture.transforms.maps
    if not isinstance(maps, Affine):
        return mixture

    def one(
        model: Standard, counts: Float[Array, " l"], precisions: Float[Array, " l"]
    ) -> Standard:
        counts *= precisions > _FITTING * safe_divide(precisions.sum(), counts.sum()) * counts
        mean, loadings = model.basis[:, -1], model.basis[:, :-1]
        energy = (mean - jnp.median(mean)) ** 2 + (loadings**2).sum(1)
        move = centering_move(transforms, counts, energy, stage.recenter > 1) * (stage.recenter > 0)
        if transforms.every_shift:
            model = model.replace(log_prior=moved(model.log_prior, -move, transforms))
        return model.replace(
            basis=moved(model.basis, move, transforms),
            latent_var=moved(model.latent_var, move, transforms),
        )

    return restore(mixture, over_clusters(one, standardize(mixture), counts, precisions))
