"""The E-step: log-likelihoods, then the posterior, then the sums for an M-step (paper, §3.1)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base.control import join_and_sum, unless_idle
from .._base.types import Data
from .._data import Batch, over_samples
from .._poses import Poses
from ..linalg import einsum, matmul
from .chunks import Chunk, chunks, for_batch
from .compensation import Compensation
from .data import for_model, load_for, log_pose_prior, weights_of
from .junk import Density, density
from .likelihood import Filters, over_clusters, with_mean
from .model import Mixture, Model, resamples
from .refine import Refiner
from .responsibilities import absorbed, responsibilities
from .robust import Pixels, image_precision
from .search import Searcher
from .statistics import Spectral, Statistics
from .transfer import Filterer

_LEAST_REAL = 1e-3  # of an image's weight, so that a start that fits none of them can still learn


@over_samples
def e_step(
    model: Model | Mixture,
    images: Data,
    *,
    weights: ArrayLike | None = None,
    pose_prior: ArrayLike | None = None,
    transfer: Any = None,
) -> Statistics:
    """Gather the expected statistics of images under a model, in batches of bounded memory.

    Args:
        model: The current parameters. One from `init` anneals as its `schedule` says.
        images: `(n, *shape)`, or a stream. NaN is a missing pixel.
        weights: How much each image counts; by default 1.
        pose_prior: As in `fit`.
        transfer: As in `fit`. The statistics are then by frequency, and add in the same way.
    """
    samples = load_for(model, images, weights=weights, pose_prior=pose_prior, transfer=transfer)
    return samples.sum(batch_statistics, model)


def batch_statistics(batch: Batch, model: Model | Mixture) -> Statistics:
    """Sum a batch's statistics, a chunk at a time."""
    mixture = for_batch(model, batch)
    searcher = Searcher.of(mixture, batch.values.complete)
    sums: Any = partial(_grid_sums, searcher)
    if resamples(mixture):
        sums = partial(_refined_sums, Refiner.of(searcher))
    elif filtered := mixture.noise_spectrum is not None:
        sums = partial(_spectral_sums, Filterer.of(searcher))

    def of_chunk(chunk: Chunk) -> tuple[None, Statistics]:
        images = jnp.where(chunk.weights[:, None] > 0, for_model(chunk.images, mixture), 0)
        return None, sums(images, chunk)

    total = join_and_sum(of_chunk, chunks(batch, mixture, searcher.poses))[1]
    if (own := log_pose_prior(batch)) is not None:
        total = total.replace(expected=matmul(weights_of(batch), jax.nn.softmax(own)))
    return total if resamples(mixture) or filtered else _finished(searcher, total)


def _image_sums(
    found: Density, excess: Array, distance: Array, owner: Float[Array, "n c"], weights: Array
) -> tuple[Float[Array, " n"], dict[str, Array]]:
    """Return how much each image counts for the model, and the sums that have no pixels."""
    real = weights * jnp.maximum(1 - found.junk, _LEAST_REAL)
    pixels = jnp.maximum(found.pixels, 1)
    scale = jnp.log((1 + jnp.maximum(distance, 0)) / (1 + pixels))
    terms = jnp.stack([jnp.ones_like(scale), scale, scale**2, 2 / pixels], 1)
    totals = weights, weights * found.junk, real * found.pixels, real * excess
    return real, {
        "scales": matmul(owner.T * real[None], terms),
        "totals": jnp.stack(totals).sum(1),
        "log_likelihood": matmul(weights, found.log_prob),
    }


def _grid_sums(searcher: Searcher, images: Float[Array, "n p"], chunk: Chunk) -> Statistics:
    """Sum the statistics with the whitened factors v in the place of E[factors]."""
    mixture, poses, filters = searcher.mixture, searcher.poses, searcher.filters
    weights, log_prior = chunk.weights, chunk.log_prior(poses)
    if mixture.refine:
        moved = Compensation.of(searcher, images, log_prior)
        images, log_prior = images - moved.motion, moved.log_prior
    search = searcher.search(images, log_prior)
    found, pixels = search.likelihoods, search.pixels
    log_joint = found.log_likelihood + filters.log_prior[:, :, None]
    shares, log_prob = responsibilities(log_joint, poses, mixture, log_prior)

    total = density(log_prob, images, pixels, poses.usable, mixture)
    taken = absorbed(mixture, search.cluster, search.factors)
    distance = (search.distance + taken) * total.pixels / poses.usable.sum()
    real, sums = _image_sums(total, pixels.excess, distance, shares.sum((1, 3)).T, weights)
    each = partial(_cluster_sums, poses, pixels, mixture.background is not None)
    shares *= real[None, None, :, None]
    # The M-step divides by sums of these, and its derivative by their squares.
    shares = jnp.where(shares > jnp.finfo(shares.dtype).eps ** 2 * real.max(), shares, 0)
    distances = found.distance + taken[None, None, :, None]
    sums |= over_clusters(each, filters, shares, distances, found.whitened)
    if mixture.background is not None:
        sums["background"] = sums["background"].sum(0)
    gradient = moved.gradient(searcher, search, real) if mixture.refine else None
    return Statistics._assemble(sums | {"gradient": gradient, "expected": None, "motion": None})


def _cluster_sums(
    poses: Poses,
    pixels: Pixels,
    background: bool,
    filters: Filters,
    shares: Float[Array, "f n s"],
    distance: Float[Array, "f n s"],
    whitened: Float[Array, "f j n s"],
) -> dict[str, Any]:
    scaled = (shares * image_precision(distance, poses.usable.sum(), filters.dof))[:, None]
    extended = jnp.concatenate([whitened, jnp.ones_like(scaled)], axis=1)
    amounts = own = scaled * extended
    if poses.one_window:  # its whitener can wait for the sum, but those of several cannot
        moments = einsum("fjns,fkns->fjk", amounts, extended)
    else:
        change = jnp.moveaxis(with_mean(filters.whitener), 1, -1)[:, :, :, None]
        own = (change * amounts[:, :, None]).sum(1)
        moments = jnp.moveaxis((amounts[:, :, None] * extended[:, None]).sum(3), -1, 1)
        moments = jax.lax.collapse(moments, 0, 2)
    squares = poses.accumulate(scaled, pixels.squares)[:, 0]
    gradient = None
    if background:
        measured = (poses.render(filters.precision, scaled) * pixels.values).sum(0)
        predicted = poses.render(filters.linear, own.sum(2, keepdims=True))[0]
        gradient = poses.usable * (measured - predicted)
    return {
        "counts": poses.by_member(shares.sum(1)),
        "precisions": poses.by_member(scaled[:, 0].sum(1)),
        "cross": poses.accumulate(own, pixels.values).swapaxes(1, 2),
        "squares": squares,
        "moments": moments,
        "uncertainty": None,
        "seen": None,
        "discarded": unless_idle(
            (pixels.weights < 1).any(),
            lambda: poses.accumulate(scaled, 1 - pixels.weights)[:, 0],
            lambda: jnp.zeros_like(squares),
        ),
        "background": gradient,
    }


def _finished(searcher: Searcher, sums: Statistics) -> Statistics:
    """Return to the factors' own coordinates. Their posterior covariance is I in whitened ones."""
    poses = searcher.poses

    def one(whitener: Array, counts: Array, cross: Array, moments: Array) -> dict[str, Array]:
        counts = poses.by_slot(counts)
        counts = counts.sum(1, keepdims=True) if poses.one_window else counts
        change, size = jax.lax.collapse(with_mean(whitener), 0, 2), moments.shape[-1]
        own = jnp.diag(jnp.arange(size) < size - 1)[None] * counts.reshape(-1, 1, 1)
        own, moments = matmul(change.mT[None], matmul(jnp.stack([own, moments]), change[None]))
        return {
            "cross": matmul(cross, change) if poses.one_window else cross,
            "moments": moments + own,
            "uncertainty": own.sum(0),
            "seen": jnp.maximum(poses.spread(counts[:, None])[:, 0], 0),
        }

    whitener = searcher.filters.whitener
    return sums.replace(**over_clusters(one, whitener, sums.counts, sums.cross, sums.moments))


def _refined_sums(refiner: Refiner, images: Float[Array, "n p"], chunk: Chunk) -> Statistics:
    """Sum the statistics of the images as their likeliest clusters have aligned them."""
    mixture, weights = refiner.searcher.mixture, chunk.weights
    fits = refiner.fit(images, chunk.log_prior(refiner.searcher.poses))[0]
    best, total = refiner.conclude(images, fits)
    owner = jax.nn.one_hot(best.cluster, len(mixture), dtype=images.dtype)
    distance = best.distance + absorbed(mixture, best.cluster, best.factors)
    real, sums = _image_sums(total, best.pixels.excess, distance, owner, weights)

    shares = (jax.nn.softmax(fits.log_joint, axis=0) * real[None]).ravel()
    fits = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), fits)
    owned, second, own = _pose_sums(mixture, fits, fits.covariance, shares)
    scaled, factors = (
        owned * fits.precision[:, None],
        jnp.pad(fits.factors, [(0, 0), (0, 1)], constant_values=1),
    )
    aligned = fits.weights * fits.predicted + fits.residual
    squares = (aligned + fits.residual) * fits.predicted + fits.squares
    moments = einsum("nm,ncjk->cmjk", fits.weights, second)
    seen = matmul(owned.T, fits.seen)[:, None]
    return Statistics(
        cross=einsum("nm,nck->cmk", aligned, scaled[:, :, None] * factors[:, None])[:, None],
        squares=matmul(scaled.T, squares)[:, None],
        moments=jnp.concatenate([moments, second.sum(0)[:, None]], 1),
        seen=seen,
        discarded=jnp.zeros_like(seen),  # the weights are in the moments already
        background=None if mixture.background is None else matmul(scaled.sum(1), fits.gradient),
        motion=matmul(owned.T, fits.motion),
        **sums | own,
    )


def _pose_sums(
    mixture: Mixture, fits: Any, covariance: Float[Array, "n j j"], shares: Float[Array, " n"]
) -> tuple[Float[Array, "n c"], Float[Array, "n c j1 j1"], dict[str, Array]]:
    """Given images that are each in one pose, return their r and r E[τ ỹ ỹᵀ], and some sums."""
    owned = jax.nn.one_hot(fits.cluster, len(mixture), dtype=shares.dtype) * shares[:, None]
    factors = jnp.pad(fits.factors, [(0, 0), (0, 1)], constant_values=1)
    covariance = jnp.pad(covariance, [(0, 0), (0, 1), (0, 1)])
    second = covariance + fits.precision[:, None, None] * factors[:, :, None] * factors[:, None]
    places = jnp.zeros_like(mixture.log_prior).at[fits.cluster, fits.member]
    sums = {"counts": places.add(shares), "precisions": places.add(shares * fits.precision)}
    sums["uncertainty"] = einsum("nc,njk->cjk", owned, covariance)
    return owned, owned[:, :, None, None] * second[:, None], sums


def _spectral_sums(filterer: Filterer, images: Float[Array, "n p"], chunk: Chunk) -> Spectral:
    """Sum the statistics of filtered images, over the few best poses of each."""
    mixture, rings = filterer.searcher.mixture, filterer.rings
    spectra, gains = rings.spectra(images), chunk.gains(rings)
    searched = filterer.search(spectra, gains)[0], chunk.log_prior(filterer.searcher.poses)
    found = filterer.fit(spectra, gains, *searched)
    best, total = filterer.conclude(spectra, found, *searched)
    owner = jax.nn.one_hot(best.cluster, len(mixture), dtype=images.dtype)
    real, sums = _image_sums(total, 0 * best.distance, best.distance, owner, chunk.weights)

    shares = jax.nn.softmax(found.log_joint, axis=0) * real[None]
    scaled, residuals = shares * found.precision, filterer.residuals(found)
    flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), found)
    owned, second, own = _pose_sums(mixture, flat, flat.refinement.covariance, shares.ravel())
    owned = (owned * flat.precision[:, None]).reshape(*shares.shape, -1).sum(0)
    return Spectral(
        moments=second.sum(0)[:, None],
        gradient=filterer.gradient(found, gains, scaled),
        exposure=matmul(owned.T, gains**2) / filterer.noise[None],
        powers=einsum("kn,knh->h", scaled, residuals.real**2 + residuals.imag**2),
        **sums | own,
    )
