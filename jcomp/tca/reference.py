"""Models of rank 0 that are made straight from images, with no EM."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._poses import middle_member
from ..linalg import safe_divide
from ..transforms.chains import FAINT
from ..transforms.maps import Affine
from .model import SENSOR_SHARE, Mixture
from .priors import Settings
from .problem import Problem

_UNEVEN = 1.5  # a ratio of powers, more than interpolation or an edge would cause


def from_images(
    problem: Problem,
    settings: Settings,
    means: Float[Array, "c p"],
    pattern: Float[Array, " p"] | None = None,
    member: Any = None,
) -> Mixture:
    """Return a mixture whose means are these standard images, with the data's own variances.

    Any `pattern` is taken out of them, and becomes the background. A chain's images are taken to be
    in the pose `member`, by default the middle one.
    """
    means -= 0 if pattern is None else pattern[None]
    moments, transforms, clusters = problem.moments, problem.transforms, len(means)
    floor = settings.floor(moments.scale)
    moving = jnp.maximum((1 - SENSOR_SHARE) * moments.variance, floor)
    sensor = jnp.maximum(SENSOR_SHARE * moments.variance, floor)
    if transforms._chained:
        member = middle_member(transforms) if member is None else member
        latent = jax.vmap(partial(_undone, problem, member))(means)
        latent_var = jnp.full(transforms.latent_shape, moving.mean())
    else:
        # A pattern's median is in the center, so taking it out leaves the scene at another level.
        levels = jnp.zeros_like(means[:, 0]) if pattern is None else jnp.median(means, 1)
        latent = jax.vmap(partial(_to_latent, problem))(means, levels)
        latent_var = jnp.maximum(_to_latent(problem, moving, moving.mean()), floor)
    noise_var = (
        sensor.reshape(transforms.shape) if problem.sensor_noise == "pixel" else sensor.mean()
    )
    params = {
        "mean": moments.center + moments.scale * latent,
        "loadings": jnp.zeros((clusters, 0, *transforms.latent_shape), means.dtype),
        "latent_var": jnp.stack([moments.scale**2 * latent_var] * clusters),
        "noise_var": jnp.stack([moments.scale**2 * noise_var] * clusters),
        "log_prior": jnp.full((clusters, len(transforms)), -math.log(len(transforms)), means.dtype),
        "log_weights": jnp.full(clusters, -math.log(clusters), means.dtype),
    }
    if pattern is not None:
        params["background"] = moments.scale * pattern.reshape(transforms.shape)
    return problem.mixture(params)


def strongest_member(problem: Problem) -> tuple[Int[Array, ""], Bool[Array, ""]]:
    """Return the member of a chain that passes the most of the images' power, and if it matters.

    Members that blur or dim an image cannot make up for one another as shifts do. So a reference
    must be undone by its own member, and that of a strong image is the one that can be told.
    """
    transforms, moments = problem.transforms, problem.moments
    assert moments.strong is not None
    middle, lags = middle_member(transforms), math.prod(2 * r + 1 for r in transforms.radius or ())
    members = jnp.append(jnp.arange(lags // 2, len(transforms), lags), middle)
    latent = _undone(problem, middle, moments.mean + moments.strong)
    powers = transforms._select(members).gather((latent - latent.mean()).reshape(-1, 1)).var((1, 2))
    uneven = powers.max() > _UNEVEN * powers.min()
    return jnp.where(uneven, members[powers.argmax()], middle), uneven


def _undone(problem: Problem, member: Any, image: Float[Array, " p"]) -> Float[Array, "..."]:
    """Undo a chain's member by least squares. It may change an image's level."""
    transforms, moments = problem.transforms, problem.moments
    chain = transforms._select(member[None]).replace(signed=jnp.array(True))
    usable = jnp.ones_like(image) * (1 if problem.mask is None else problem.mask.ravel())
    center, totals = moments.center / moments.scale, chain.totals(image.dtype)
    # The latent level that explains the images' own, which stays where the member shows nothing.
    level = safe_divide(
        (usable * (image + center) * totals[0]).sum(), (usable * totals[0] ** 2).sum()
    )
    level *= abs(totals).max() > FAINT
    latent = chain.undone(image[None] + center - level * totals, usable[None])[0]
    return (latent + level - center).reshape(transforms.latent_shape)


def _to_latent(problem: Problem, image: Float[Array, " p"], fill: Any) -> Float[Array, "..."]:
    """Carry an image back through the member nearest to the identity; `fill` covers the rest."""
    transforms = problem.transforms
    index: Any = 0
    if isinstance(maps := transforms.maps, Affine):
        distortion = (maps.matrices - jnp.eye(len(transforms.shape))[None]) ** 2
        reach = max(transforms.shape) ** 2 / 4
        index = jnp.argmin(reach * distortion.sum((1, 2)) + (maps.translations**2).sum(1))
    usable = jnp.ones(transforms.shape, image.dtype) * (1 if problem.mask is None else problem.mask)
    coverage = transforms.adjoint(usable, index)
    total = transforms.adjoint(usable * (image.reshape(transforms.shape) - fill), index)
    return fill + total / jnp.maximum(coverage, 0.1)
