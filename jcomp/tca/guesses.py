"""Models made from the pixels' means and variances, a few images and chance, with no EM."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from ..transforms.maps import Affine
from .data import standard_images
from .model import Mixture
from .priors import Settings
from .problem import Problem

# The reach of the random mean and loadings, in pixel deviations. The paper's EM forgets its start
# slowly, while tempering needs a bold one to break the symmetry.
_RANDOM_SCALES = {"paper": (0.15, 0.15), "fast": (0.9, 0.5)}
_SENSOR_SHARE = 0.1  # of each pixel's variance; with more, the sensor keeps what should move


@compiled
@seldom
def at_random(
    problem: Problem, settings: Settings, key: Array | None, restart: Any
) -> tuple[Mixture, Float[Array, "c k ..."], Float[Array, " 1"], Array]:
    """Return a random model of rank 0, loadings for it, a place in the data, and a key."""
    key = jax.random.fold_in(jax.random.key(0) if key is None else key, restart)
    mixture = _from_means(problem, settings, jnp.stack([problem.moments.mean] * problem.clusters))
    # One flat draw in float32 compiles quickest, and starts both precisions alike.
    shape = (problem.clusters, problem.rank + 1, *problem.transforms.latent_shape)
    draws = jax.random.uniform(key, (math.prod(shape) + 1,), jnp.float32)
    noise = (2 * draws[: math.prod(shape)] - 1).reshape(shape)
    noise *= jnp.sqrt(mixture.latent_var)[:, None]
    jitter, size = _RANDOM_SCALES[settings.method]
    mixture = mixture.replace(mean=mixture.mean + jitter * noise[:, -1])
    return mixture, size * noise[:, :-1], draws[-1:], key


@compiled
def from_images(problem: Problem, settings: Settings, drawn: Float[Array, "j p"]) -> Mixture:
    """Return a cluster for each image.

    With a background, the mean image is that, and each cluster is what its image adds to it.
    """
    moments = problem.moments
    images = standard_images(drawn, moments.center, moments.scale, problem.mask)
    return _from_means(problem, settings, images - moments.mean[None] * problem.background)


def _from_means(problem: Problem, settings: Settings, means: Float[Array, "c p"]) -> Mixture:
    """Return a mixture of rank 0, with the set's own poses, from standard images."""
    moments, transforms, clusters = problem.moments, problem.transforms, len(means)
    floor = settings.floor(moments.scale)
    moving = jnp.maximum((1 - _SENSOR_SHARE) * moments.variance, floor)
    sensor = jnp.maximum(_SENSOR_SHARE * moments.variance, floor)
    latent = jax.vmap(lambda image: _to_latent(problem, image, 0.0))(means)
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
    if problem.background:
        params["background"] = moments.scale * moments.mean.reshape(transforms.shape)
    return problem.mixture(params).replace(refine=False, knots=None)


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
