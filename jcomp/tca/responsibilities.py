"""From log-likelihoods to responsibilities, and the two ways in which annealing changes them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.control import updated_if
from .._poses import Poses, squared_distances
from ..linalg import safe_divide
from .likelihood import IMPOSSIBLE
from .model import Mixture, cluster_sizes, stage_of
from .smoothness import degrees_of_freedom


def responsibilities(
    log_joint: Float[Array, "c f n s"], poses: Poses, mixture: Mixture, log_prior: Any = 0
) -> tuple[Float[Array, "c f n s"], Float[Array, " n"]]:
    """Return P(cluster, l | x) as the schedule's row has it, and log p(x).

    `log_prior` is what each image adds to the model's. It is never tempered.
    """
    peak = jax.lax.stop_gradient((log_joint + log_prior).max((0, 1, 3), keepdims=True))
    unnormalized = jnp.exp(log_joint + log_prior - peak)
    total = unnormalized.sum((0, 1, 3), keepdims=True)
    shares = unnormalized / total

    def annealed(shares: Array) -> Array:
        behind = left_out(log_joint, poses, mixture, log_prior)
        behind = jnp.where(log_prior > IMPOSSIBLE / 2, behind, IMPOSSIBLE)
        behind = behind.max((1, 3), keepdims=True) - behind
        # Unlike a fixed temperature, a fixed lead cannot wash out a faint reference altogether.
        lead = behind.mean((1, 3), keepdims=True, where=behind < -IMPOSSIBLE / 2)
        temperature = jnp.maximum(lead / stage_of(mixture).lead, 1)
        within = jax.nn.softmax(log_prior - behind / temperature, axis=(1, 3))
        return shares.sum((1, 3), keepdims=True) * within

    if mixture.schedule is not None:
        shares = updated_if(stage_of(mixture).leave_one_out > 0, annealed, shares)
    return shares, (peak + jnp.log(total)).ravel()


def left_out(
    log_joint: Float[Array, "c f n s"], poses: Poses, mixture: Mixture, log_prior: Any = 0
) -> Array:
    """Take away the advantage that an image's own noise gives to the pose in which it was fitted.

    That pose is the best one, since an image matches itself best. The advantage is the image's
    share of the mean's degrees of freedom, and nearby poses keep a part of it.
    """
    if mixture.schedule is None or mixture.smoothness is None:
        return log_joint
    whole, near = leverage(mixture)[..., 1].T[..., None, None]
    own = poses.best(jax.lax.stop_gradient(log_joint + log_prior).swapaxes(1, 2))[1]
    away = near * jax.vmap(jax.vmap(lambda one: squared_distances(mixture.transforms, one)))(own)
    lost = whole * safe_divide(away.astype(whole.dtype), whole - near + away.astype(whole.dtype))
    return log_joint + stage_of(mixture).leave_one_out * poses.by_slot(lost).swapaxes(1, 2)


def leverage(mixture: Mixture) -> Float[Array, "c 2 2"]:
    """Return one fitted image's share of `degrees_of_freedom`."""
    assert mixture.smoothness is not None
    freedom = degrees_of_freedom(mixture.smoothness, mixture.transforms.latent_shape)
    sizes = jnp.maximum(cluster_sizes(mixture), 1)
    return shown_share(mixture) * freedom / sizes[:, None, None]


def shown_share(mixture: Mixture) -> float:
    """Return the share of the latent image that an image shows. The rest is mostly the prior's."""
    return min(math.prod(mixture.transforms.shape) / math.prod(mixture.transforms.latent_shape), 1)


def absorbed(
    mixture: Mixture, cluster: Int[Array, "*b"], factors: Float[Array, "*b j"]
) -> Float[Array, "*b"]:
    """Return how much of a fitted image's squared distance the mean and the loadings have taken up.

    It is what their posterior variance adds to the expected distance. Without it an image that a
    component fits closely would seem to have little noise, and draw the component in further.
    """
    if mixture.smoothness is None or mixture.count is None:
        return jnp.zeros(cluster.shape, factors.dtype)
    in_loadings, in_mean = jnp.moveaxis(leverage(mixture)[cluster, 0], -1, 0)
    return in_mean + in_loadings * (factors[..., : mixture.rank] ** 2).sum(-1)
