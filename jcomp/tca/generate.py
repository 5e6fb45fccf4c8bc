"""Draw images from a model, and rotate its components."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base import checks
from .._base.compiling import compiled
from .._base.control import iterate
from .._base.types import Key
from ..linalg import eigh, einsum, matmul, orthonormalize, positive_peak
from .model import Mixture, Model, as_mixture, check_model, pixel_variances


def sample(
    model: Model | Mixture, n: int, *, key: Key, noise: bool = True, transform: bool = True
) -> Float[Array, "n ..."]:
    """Draw `n` images. With `noise` and `transform` both off, these are the paper's "fantasies".

    Args:
        model: The model to draw from.
        n: How many images.
        key: A JAX random key, or a seed.
        noise: Add each image's gain and level, the latent noise and, in the observed frame, the
            sensor noise. No junk and no outlying pixels are drawn.
        transform: Apply a transformation from the prior. Otherwise the images are latent ones.
    """
    check_model(model)
    return _sample(model, checks.random_key(key), checks.whole("n", n, 1), noise, transform)


@partial(compiled, static=(2, 3, 4))
def _sample(model: Model | Mixture, key: Array, n: int, noise: bool, transform: bool) -> Array:
    mixture = as_mixture(model)

    def one(key: Array) -> Array:
        cluster_key, factor_key, member_key, noise_key, own_key = jax.random.split(key, 5)
        k = jax.random.categorical(cluster_key, mixture.log_weights)
        factors = jax.random.normal(factor_key, (mixture.rank,), mixture.mean.dtype)
        gain, level, spread = _nuisances(mixture, k, own_key) if noise else (1, 0, 1)
        image = gain * mixture.mean[k]
        image += spread * einsum("k,k...->...", factors, mixture.loadings[k])
        variance = mixture.latent_var[k]
        if transform:
            member = jax.random.categorical(member_key, mixture.log_prior[k])
            image = mixture.transforms.apply(image, member)
            averaging = mixture.transforms._select(member[None]).averaging(image.dtype)
            variance = averaging.gather(variance.reshape(-1, 1)).reshape(image.shape)
            variance += mixture.noise_var[k]
            image += 0 if mixture.background is None else mixture.background
        if noise:
            draws = jax.random.normal(noise_key, image.shape, image.dtype)
            image += level + spread * jnp.sqrt(variance) * draws
        return image

    return jax.vmap(one)(jax.random.split(key, n))


def _nuisances(mixture: Mixture, cluster: Array, key: Array) -> tuple[Any, Any, Any]:
    """Draw an image's gain, its level, and the scale of all that is random in it."""
    if mixture.nuisance is None:
        return 1, 0, 1
    first, second = jax.random.split(key)
    root, spread = mixture.nuisance.brightness[cluster], jnp.ones((), mixture.mean.dtype)
    if (dof := mixture.nuisance.dof) is not None:
        spread /= jnp.sqrt(
            jax.random.chisquare(first, dof[cluster], dtype=dof.dtype) / dof[cluster]
        )
    gain, level = spread * matmul(root, jax.random.normal(second, (2,), root.dtype))
    return 1 + gain, level, spread


@compiled
def strongest(mixture: Mixture, rank: Any) -> Mixture:
    """Rotate the components to their principal axes; those after `rank` become noise, and 0."""
    loadings = jax.lax.collapse(mixture.loadings, 2)
    overlaps = matmul(loadings / pixel_variances(mixture)[:, None], loadings.swapaxes(1, 2))
    loadings = matmul(jax.vmap(eigh)(overlaps)[1].swapaxes(1, 2), loadings)
    kept = loadings * (jnp.arange(mixture.rank) < rank)[None, :, None]
    lost = ((loadings - kept) ** 2).sum(1).reshape(mixture.latent_var.shape)
    lost *= mixture.transforms._power(lost.dtype)
    return mixture.replace(
        loadings=kept.reshape(mixture.loadings.shape), latent_var=mixture.latent_var + lost
    )


@partial(jax.jit, static_argnames="steps")
def localize(model: Model, *, steps: int = 200) -> Model:
    """Rotate the components so that each one's energy lies on few pixels (paper, §5).

    The factors are isotropic, so the likelihood does not change. The rotation is Kaiser's varimax:
    it maximizes the variance of each component's squared loadings. Components come out in order
    of energy, each with its largest loading positive.
    """
    if not isinstance(model, Model):
        raise ValueError("localize takes one Model. For a mixture, pass mixture[k].")
    check_model(model)
    if model.rank == 0:
        return model
    columns = model.loadings.reshape(model.rank, -1).T
    unit = columns / jnp.maximum(jnp.abs(columns).max(), jnp.finfo(columns.dtype).tiny)

    def turn(rotation: Float[Array, "k k"]) -> Float[Array, "k k"]:
        rotated = matmul(unit, rotation)
        gradient = matmul(unit.T, rotated * (rotated**2 - (rotated**2).mean(0, keepdims=True)))
        # The nearest rotation to the gradient; a pull to the last one settles flat directions.
        target = gradient / (jnp.abs(gradient).max() + 1e-12) + 0.05 * rotation
        values, vectors = eigh(matmul(target.T, target))
        return matmul(target, matmul(vectors * jax.lax.rsqrt(values)[None], vectors.T))

    rotation = iterate(turn, jnp.eye(model.rank, dtype=columns.dtype), steps)
    rows = matmul(columns, orthonormalize(rotation)).T
    rows = rows[jnp.argsort(-(rows**2).sum(1))]
    return model.replace(loadings=positive_peak(rows).reshape(model.loadings.shape))
