"""Adding components to a model, taking them away, and measuring their strength."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._data import Batch, Samples
from ..linalg import eigh, einsum, matmul, positive_peak, right_singular, safe_divide, safe_sqrt
from ..transforms.sets import middle_of
from .data import weights_of
from .evidence import Evidence, summarize
from .model import Mixture

_SPARE, _ITERATIONS = 4, 3  # of the subspace iteration
_SPECK = 1e-3  # of the data's scale: a loading of exactly 0 could never grow
_MARGIN = 1.3**2  # over the energy of noise
_LEAST_LEFT = 0.05  # of a pixel's variance


def with_components(samples: Samples, mixture: Mixture, rank: int) -> Mixture:
    """Raise the rank, by the principal components of what the model leaves of aligned images."""
    size, new = math.prod(mixture.transforms.latent_shape), rank - mixture.rank
    residuals = samples.map(_residuals, mixture)
    shape = len(mixture), min(new + _SPARE, size), size
    random: Any = np.random.default_rng(0).standard_normal(shape, np.float32)
    rows = random.astype(samples.dtype)
    for _ in range(_ITERATIONS):
        rows, variances = _principal(*residuals.sum(_times_covariance, rows))
    return _extended(mixture, rows, variances, random[:, :new])


@seldom
def _residuals(batch: Batch, mixture: Mixture) -> tuple[Float[Array, "n m"], Float[Array, "n c"]]:
    residuals, shares = summarize(batch, mixture, _residual)
    return residuals, shares * weights_of(batch)[:, None]


def _residual(evidence: Evidence) -> tuple[Array, Array]:
    mixture, flat = evidence.mixture, jax.lax.collapse(evidence.residual(), 1)
    return flat / mixture.scale, jax.nn.one_hot(evidence.cluster, len(mixture), dtype=flat.dtype)


def _times_covariance(batch: tuple, rows: Float[Array, "c j m"]) -> tuple[Array, Array]:
    residuals, shares = batch
    scores = einsum("cjm,nm->cjn", rows, residuals) * shares.T[:, None]
    return matmul(scores, residuals), shares.sum(0)


@compiled
def _principal(products: Float[Array, "c j m"], counts: Float[Array, " c"]) -> tuple[Array, Array]:
    def one(rows: Float[Array, "j m"]) -> tuple[Array, Array]:
        squares, turn = right_singular(rows.T)
        real = squares > (100 * jnp.finfo(rows.dtype).eps) ** 2 * squares[0]
        lengths = safe_sqrt(squares * real)
        return positive_peak(safe_divide(matmul(turn.T, rows), lengths[:, None])), lengths

    return jax.vmap(one)(safe_divide(products, counts[:, None, None]))


@compiled
def _extended(mixture: Mixture, rows: Array, variances: Array, random: Array) -> Mixture:
    """Add loadings, and take from the variances what they explain."""
    clusters, new, _ = random.shape
    added = mixture.scale * ((rows * safe_sqrt(variances)[..., None])[:, :new] + _SPECK * random)
    left = jnp.maximum(1 - (added**2).sum(1) / _noise(mixture), _LEAST_LEFT)
    shape = mixture.transforms.latent_shape
    return mixture.replace(
        loadings=jnp.concatenate([mixture.loadings, added.reshape(clusters, new, *shape)], 1),
        latent_var=mixture.latent_var * left.reshape(clusters, *shape),
        noise_var=(mixture.noise_var.reshape(clusters, -1) * left.mean(1, keepdims=True)).reshape(
            mixture.noise_var.shape
        ),
    )


@compiled
def strongest(mixture: Mixture, rank: Any) -> Mixture:
    """Turn the components to their principal axes; those after `rank` become noise, and 0."""
    loadings = _flat(mixture)
    overlaps = matmul(loadings / _noise(mixture)[:, None], loadings.swapaxes(1, 2))
    loadings = matmul(jax.vmap(eigh)(overlaps)[1].swapaxes(1, 2), loadings)
    kept = loadings * (jnp.arange(mixture.rank) < rank)[None, :, None]
    lost = ((loadings - kept) ** 2).sum(1).reshape(mixture.latent_var.shape)
    return mixture.replace(
        loadings=kept.reshape(mixture.loadings.shape), latent_var=mixture.latent_var + lost
    )


def energies(mixture: Mixture) -> tuple[Float[Array, " c"], Float[Array, "c k"], Array]:
    """Return the squared length over the noise of each mean and component, in one image.

    The third result is the length that the fitted images' own noise leaves in a mean.
    """
    transforms, pixels = mixture.transforms, math.prod(mixture.transforms.shape)
    middle = np.zeros(transforms.latent_shape, np.float32)  # few images reach the margin
    middle[middle_of(transforms) or ...] = 1
    precision = (middle.reshape(1, -1) * pixels / middle.sum()) / _noise(mixture)
    mean = mixture.mean.reshape(precision.shape)
    mean -= (mean * precision).sum(1, keepdims=True) / precision.sum(1, keepdims=True)
    assert mixture.count is not None
    counts = jnp.maximum(mixture.count * jax.nn.softmax(mixture.log_weights), 1)
    return (
        (mean**2 * precision).sum(1),
        (_flat(mixture) ** 2 * precision[:, None]).sum(2),
        jnp.sqrt(pixels / counts),
    )


@compiled
def is_faint(mixture: Mixture) -> Array:
    """Tell whether pure noise, aligned to itself, would give nearly as strong a model."""
    means, components, noise = energies(mixture)
    luck = math.sqrt(2 * math.log(len(mixture.transforms)))
    expected = (luck + noise) ** 2 + (components > 0).sum(1) * (1 + noise) ** 2
    shares = jax.nn.softmax(mixture.log_weights)
    return (shares * (means + components.sum(1) - _MARGIN * expected)).sum() < 0


def _flat(mixture: Mixture) -> Float[Array, "c k m"]:
    return jax.lax.collapse(mixture.loadings, 2)


def _noise(mixture: Mixture) -> Float[Array, "c m"]:
    sensor = mixture.noise_var.reshape(len(mixture), -1).mean(1, keepdims=True)
    return mixture.latent_var.reshape(len(mixture), -1) + sensor
