"""Move each cluster's latent image to the middle of its frame."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._poses import centering_move, moved
from ..transforms.maps import Affine
from .model import Mixture, Standard, restore, standardize


@compiled
def recenter(mixture: Mixture, counts: Float[Array, "c l"], sure: Any) -> Mixture:
    """Shift each latent image as `centering_move` says, given how many images each pose has."""
    transforms = mixture.transforms
    if not isinstance(transforms.maps, Affine):
        return mixture

    def one(model: Standard, counts: Float[Array, " l"]) -> Standard:
        mean, loadings = model.basis[:, -1], model.basis[:, :-1]
        energy = (mean - jnp.median(mean)) ** 2 + (loadings**2).sum(1)
        move = centering_move(transforms, counts, energy, sure)
        if transforms.every_shift:
            model = model.replace(log_prior=moved(model.log_prior, -move, transforms))
        return model.replace(
            basis=moved(model.basis, move, transforms),
            latent_var=moved(model.latent_var, move, transforms),
        )

    return restore(mixture, jax.vmap(one)(standardize(mixture), counts))
