"""Where each cluster's latent image lies in its frame, which the likelihood leaves open."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._poses import Motion, centering_move, moved
from ..linalg import safe_divide, solve_spd
from ..transforms import splines
from .likelihood import over_clusters
from .model import Mixture, Standard, restore, standardize
from .schedule import Stage
from .statistics import Statistics

_FITTING = 0.6  # of the mean τ: a pose whose images have less is not counted as used


def recenter(
    mixture: Mixture,
    stage: Stage,
    counts: Float[Array, "c l"],
    precisions: Float[Array, "c l"],
    expected: Float[Array, " l"] | None,
) -> Mixture:
    """Shift each latent image as the stage says, given those three of the `Statistics`."""
    if (transforms := mixture.transforms)._translations is None:
        return mixture

    def one(
        model: Standard, counts: Float[Array, " l"], precisions: Float[Array, " l"]
    ) -> Standard:
        counts *= precisions > _FITTING * safe_divide(precisions.sum(), counts.sum()) * counts
        mean, loadings = model.basis[:, -1], model.basis[:, :-1]
        energy = (mean - jnp.median(mean)) ** 2 + (loadings**2).sum(1)
        move = centering_move(transforms, counts, energy, stage.recenter > 1, expected)
        move *= stage.recenter > 0
        if transforms.every_shift:
            model = model.replace(log_prior=moved(model.log_prior, -move, transforms))
        return model.replace(
            basis=moved(model.basis, move, transforms),
            latent_var=moved(model.latent_var, move, transforms),
        )

    return restore(mixture, over_clusters(one, standardize(mixture), counts, precisions))


def held_in_place(old: Mixture, new: Mixture, stats: Statistics) -> Mixture:
    """Take out of a step what only moves the latent images, which continuous poses would follow.

    That leaves a line of fixed points. The derivative picks the one at which the images keep their
    mean motion. A fit's own steps let it drift.
    """
    motion = Motion(transforms=old.transforms, knots=old.knots)
    shape, limits = old.transforms.latent_shape, jnp.finfo(old.mean.dtype)

    def one(old: Standard, new: Standard, counts: Array, seen: Array, total: Array) -> Standard:
        images, steps = (each.T.reshape(-1, *shape) for each in (old.basis, new.basis - old.basis))
        slopes = jax.vmap(lambda image: splines.slopes(image, motion.wraps))(images)
        shares, mean = (safe_divide(each, counts.sum()) for each in (seen.reshape(shape), total))
        each = jax.vmap(motion.normal_equations, (0, 0, None))
        sums = each(slopes, steps[:, None], shares).sum(0)
        ridge = limits.eps**0.5 * jnp.diagonal(sums)[:-1] + limits.eps  # knots can shift, too
        drift = solve_spd(sums[:-1, :-1] + jnp.diag(ridge), sums[:-1, -1])
        theta = mean - jax.lax.stop_gradient(mean) - drift
        changes = jax.vmap(motion.change, (0, None))(slopes, theta)
        return new.replace(basis=new.basis + jax.lax.collapse(changes, 1).T)

    given = standardize(old), standardize(new), stats.counts, stats.seen, stats.motion
    return restore(new, over_clusters(one, *given))
