"""The E-step: the statistics that the M-step needs (paper, §3.1)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base.control import join_and_sum
from .._base.pytree import PyTree
from .._base.types import Data
from .._data import Batch
from .._poses import Poses
from ..linalg import einsum, matmul
from .chunks import chunks
from .data import JUNK_SHARE, for_model, load_for
from .likelihood import IMPOSSIBLE, Filters, infer, over_clusters, prepare, with_mean
from .model import Mixture, Model, as_mixture
from .refine import Refiner

UNTEMPERED = np.float32(np.inf)
_LEAST_REAL = 1e-3  # of an image's weight, so that a start that fits none of them can still learn


class Statistics(PyTree):
    """Sums over samples. Those of two batches add with `jax.tree.map(jnp.add, a, b)`.

    With responsibilities r, standardized images x and ỹ = [factors; 1], for each cluster (one,
    for a `Model`) and each transformation (under the FFT, for all the shifts
    of one view together):

    Attributes:
        counts: Σ r, always for each transformation.
        cross: Σ r x E[ỹ]ᵀ.
        squares: Σ r x².
        moments: Σ r E[ỹ ỹᵀ].
        log_likelihood: Σ log p(image).
        background: Its gradient by the standardized background, if the model has one.

    With continuous poses the images are resampled onto the latent one, and `moments` has a matrix
    for each latent pixel and then their total.
    """

    counts: Float[Array, "*c l"]
    cross: Float[Array, "*c f q k1"]
    squares: Float[Array, "*c f q"]
    moments: Float[Array, "*c windows k1 k1"]
    log_likelihood: Float[Array, ""]
    background: Float[Array, " p"] | None = None


def e_step(model: Model | Mixture, images: Data, *, weights: ArrayLike | None = None) -> Statistics:
    """Gather the expected statistics of images under a model, in batches of bounded memory.

    Args:
        model: The current parameters.
        images: `(n, *shape)`, or a stream.
        weights: How much each image counts; by default 1.
    """
    return load_for(model, images, weights).sum(batch_statistics, model, UNTEMPERED)


def batch_statistics(batch: Batch, model: Model | Mixture, contrast: Any) -> Statistics:
    """Sum a batch's statistics, with responsibilities tempered to `contrast` if it is finite."""
    mixture, background = as_mixture(model), model.background is not None
    if mixture.refine:
        refiner = Refiner.of(mixture)
        refined = partial(_refined_sums, refiner, background=background)
        return _over_chunks(refined, batch, mixture, refiner.poses)
    poses, filters = prepare(mixture)
    on_grid = partial(_chunk_sums, poses, filters, contrast=contrast, background=background)
    sums = _over_chunks(on_grid, batch, mixture, poses)
    cross, moments = over_clusters(
        partial(_unwhiten, poses), filters.whitener, sums.cross, sums.moments
    )
    return sums.replace(cross=cross, moments=moments)


def _over_chunks(
    sums: Callable[..., Statistics], batch: Batch, mixture: Mixture, poses: Poses
) -> Statistics:
    def of_chunk(chunk: tuple[Array, Array]) -> tuple[None, Statistics]:
        images = for_model(chunk[0], mixture)
        return None, sums(images, partial(_weigh, chunk[1], _junk(images, mixture, poses)))

    return join_and_sum(of_chunk, chunks(batch, mixture, poses))[1]


def _junk(images: Float[Array, "n p"], mixture: Mixture, poses: Poses) -> Array | None:
    """Return the log density of a blank cluster, of the data's own mean and variance.

    Without it, images of nothing would take over one of a fitted mixture's clusters.
    """
    if len(mixture) == 1 or mixture.screen is None:
        return None
    spread = poses.usable.sum() * jnp.log(2 * math.pi * mixture.scale**2)
    return math.log(JUNK_SHARE) - ((images**2).sum(1) + spread) / 2


def _weigh(
    weights: Float[Array, " n"], junk: Array | None, log_prob: Float[Array, " n"]
) -> tuple[Float[Array, " n"], Float[Array, ""]]:
    """Return how much each image counts for the model, and their log-likelihood."""
    if junk is None:
        return weights, (weights * log_prob).sum()
    real = jnp.maximum(jax.nn.sigmoid(log_prob - junk), _LEAST_REAL)
    return weights * real, (weights * jnp.logaddexp(log_prob, junk)).sum()


def _chunk_sums(
    poses: Poses,
    filters: Filters,
    images: Float[Array, "n p"],
    weigh: Callable,
    contrast: Any,
    background: bool,
) -> Statistics:
    """Sum the statistics with the whitened factors v in the place of E[factors]."""
    if background:
        (log_joint, whitened), pull_back = jax.vjp(partial(infer, poses, filters), images)
    else:
        log_joint, whitened = infer(poses, filters, images)
    peak = jax.lax.stop_gradient(log_joint.max((0, 1, 3), keepdims=True))
    unnormalized = jnp.exp(log_joint - peak)
    total = unnormalized.sum((0, 1, 3), keepdims=True)
    weights, log_likelihood = weigh((peak + jnp.log(total)).ravel())
    responsibilities = unnormalized * (weights[None, None, :, None] / total)
    responsibilities = jax.lax.cond(
        jnp.isfinite(contrast),
        lambda: responsibilities.sum((1, 3), keepdims=True) * _tempered(log_joint, contrast),
        lambda: responsibilities,
    )

    def one(responsibilities: Array, whitened: Array, whitener: Array) -> tuple:
        responsibilities = responsibilities[:, None]
        extended = jnp.concatenate([whitened, jnp.ones_like(responsibilities)], axis=1)
        amounts = responsibilities * extended
        own = amounts  # one window's whitener can wait for the sum, but those of several cannot
        if not poses.one_window:
            change = jnp.moveaxis(with_mean(whitener), 1, -1)[:, :, :, None]
            own = (change * amounts[:, :, None]).sum(1)
        return (
            poses.accumulate(own, images).swapaxes(1, 2),
            poses.accumulate(responsibilities, images**2)[:, 0],
            einsum("fjns,fkns->fjk", amounts, extended)[:, None]
            if poses.one_window
            else jnp.moveaxis((amounts[:, :, None] * extended[:, None]).sum(3), -1, 1),
        )

    cross, squares, moments = over_clusters(one, responsibilities, whitened, filters.whitener)
    return Statistics(
        counts=poses.by_member(responsibilities.sum(2)),
        cross=cross,
        squares=squares,
        moments=jax.lax.collapse(moments, 1, 3),
        log_likelihood=log_likelihood,
        background=-pull_back((responsibilities, jnp.zeros_like(whitened)))[0].sum(0)
        if background
        else None,
    )


def _refined_sums(
    refiner: Refiner, images: Float[Array, "n p"], weigh: Callable, background: bool
) -> Statistics:
    """Sum the statistics of the images as their likeliest clusters have aligned them."""
    fits = refiner.fit(images)
    weights, log_likelihood = weigh(jax.nn.logsumexp(fits.log_joint, 0))
    shares = (jax.nn.softmax(fits.log_joint, axis=0) * weights[None]).ravel()
    fits = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), fits)
    clusters, members = refiner.templates.log_prior.shape
    owned = jax.nn.one_hot(fits.cluster, clusters, dtype=shares.dtype) * shares[:, None]
    factors = jnp.concatenate([fits.factors, jnp.ones_like(shares)[:, None]], 1)
    second = factors[:, :, None] * factors[:, None] + with_mean(fits.covariance[None])[0]
    second = owned[:, :, None, None] * second.at[:, -1, -1].set(1)[:, None]
    aligned = fits.seen * fits.predicted + fits.residual
    squares = (aligned + fits.residual) * fits.predicted + fits.squares
    moments = einsum("nm,ncjk->cmjk", fits.seen, second)
    return Statistics(
        counts=jnp.zeros((clusters, members), shares.dtype)
        .at[fits.cluster, fits.member]
        .add(shares),
        cross=einsum("nm,nck->cmk", aligned, owned[:, :, None] * factors[:, None])[:, None],
        squares=matmul(owned.T, squares)[:, None],
        moments=jnp.concatenate([moments, second.sum(0)[:, None]], 1),
        log_likelihood=log_likelihood,
        background=matmul(shares, fits.pull) if background else None,
    )


def _tempered(log_joint: Float[Array, "c f n s"], contrast: Any) -> Float[Array, "c f n s"]:
    """Return P(l | x, cluster), flattened so that the best l leads the average by `contrast` nats.

    Unlike a fixed temperature, this cannot wash a faint template out altogether.
    """
    behind = log_joint.max((1, 3), keepdims=True) - log_joint
    lead = behind.mean((1, 3), keepdims=True, where=behind < -IMPOSSIBLE / 2)
    return jax.nn.softmax(-behind * (1 / jnp.maximum(lead / contrast, 1)), axis=(1, 3))


def _unwhiten(
    poses: Poses, whitener: Float[Array, "f w k k"], cross: Array, moments: Array
) -> tuple[Float[Array, "f q k1"], Float[Array, "windows k1 k1"]]:
    """Return to the factors' own coordinates. Their posterior covariance is I in whitened ones."""
    change = jax.lax.collapse(with_mean(whitener), 0, 2)
    size = moments.shape[-1]
    covariance = jnp.diag(jnp.arange(size) < size - 1)[None] * moments[:, -1:, -1:]
    moments = matmul(change.swapaxes(1, 2), matmul(moments + covariance, change))
    return matmul(cross, change) if poses.one_window else cross, moments
