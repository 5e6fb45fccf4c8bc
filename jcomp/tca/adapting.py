"""A given model as the start of a fit with other poses, noise, rank or data."""

import math

import jax.numpy as jnp
from jaxtyping import Array

from .._base.compiling import compiled
from .._data import Samples
from .components import strongest, with_components
from .model import Mixture, with_rank
from .priors import Settings
from .problem import Problem


def adapted(samples: Samples, start: Mixture, problem: Problem, settings: Settings) -> Mixture:
    """Return the model in the problem's form."""
    mixture = _carried_over(start, problem, settings)
    if mixture.rank < problem.rank:
        return floored(with_components(samples, mixture, problem.rank), settings)
    return mixture


@compiled
def floored(mixture: Mixture, settings: Settings) -> Mixture:
    """Raise both variances to their floor."""
    floor = settings.floor(jnp.asarray(mixture.scale)) * mixture.scale**2
    return mixture.replace(
        latent_var=jnp.maximum(mixture.latent_var, floor),
        noise_var=jnp.maximum(mixture.noise_var, floor),
    )


@compiled
def _carried_over(start: Mixture, problem: Problem, settings: Settings) -> Mixture:
    dtype, transforms, clusters = problem.moments.mean.dtype, problem.transforms, len(start)
    if start.rank > problem.rank:
        start = with_rank(strongest(start, problem.rank), problem.rank)
    params = {name: value.astype(dtype) for name, value in start.params.items()}
    for name in "mean", "loadings", "latent_var":
        params[name] = _reframed(params[name], transforms.latent_shape)
    noise = params["noise_var"].reshape(clusters, -1)
    if problem.sensor_noise == "scalar":
        params["noise_var"] = noise.mean(1)
    else:
        noise = jnp.broadcast_to(noise, (clusters, math.prod(transforms.shape)))
        params["noise_var"] = noise.reshape(clusters, *transforms.shape)
    if (members := len(transforms)) != len(start.transforms):
        params["log_prior"] = jnp.full((clusters, members), -math.log(members), dtype)
    background = params.pop("background", jnp.zeros(transforms.shape, dtype))
    if problem.background:
        params["background"] = background
    return floored(problem.mixture(params), settings)


def _reframed(images: Array, shape: tuple[int, ...]) -> Array:
    """Crop the last axes about their middle, or repeat their edges."""
    for axis, size in enumerate(shape, -len(shape)):
        if (had := images.shape[axis]) != size:
            images = jnp.take(images, jnp.arange(size) + (had - size) // 2, axis, mode="clip")
    return images
