"""Seeds for a mixture's clusters: k-means with poses, on twice as many means as are wanted.

With one seed a cluster, two often fall in the same class and a third stretches over two. EM does
not leave such a state. So, several times, the half of the seeds that is least missed is dropped,
and each survivor hands the images that fit it worst to a new seed. That revives what was empty, and
finds a rare class inside a common one.

The steps take turns on two halves of a sample of the images, so no mean meets its own noise. An
image that a blank explains better than any seed is junk, and counts for none. In case it is of a
class that has no seed yet, each round gives all the junk one seed of its own.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.compiling import compiled
from .._base.control import repeat, scan
from .._base.sizes import chunk_entries, in_chunks
from .._data import Batch, Samples
from .._em.seeding import most_missed
from .._em.starts import Take
from ..linalg import matmul, safe_divide, safe_sqrt
from .centering import recenter
from .data import for_model, log_pose_prior, weights_of
from .deconvolution import matched_colour
from .likelihood import IMPOSSIBLE, View
from .model import (
    DROPPED,
    Mixture,
    alive,
    latent_variances,
    learned,
    pixel_variances,
    standardize,
    subset,
)
from .priors import Settings
from .problem import Problem
from .reference import from_images
from .robust import TAILS
from .schedule import Schedule, Stage
from .smoothness import wiener

_IMAGES_A_CLUSTER, _MOST_ENTRIES = 256, 2**26  # of the sample
_FEWEST = 16  # images a cluster; up to this a class could miss a half, so each step takes them all
_ROUNDS, _STEPS = 4, 5  # the seeds are thinned out after each round's steps
_WORST = 0.67  # deviations below a seed's mean fit: a quarter of its images
_CLIPPINGS = 3
_TIE = 1e-9  # among seeds that no image needs, the smallest goes first
_CHUNK_ENTRIES = 2**23


def seeded(
    samples: Samples, problem: Problem, settings: Settings, key: Array, take: Take
) -> Mixture:
    """Return a mixture of rank 0 whose means are aligned, and of different classes."""
    weights, clusters = samples.collect(weights_of), problem.clusters
    most = min(_IMAGES_A_CLUSTER * clusters, _MOST_ENTRIES // math.prod(samples.shape))
    count = min(len(weights), most)
    halves = 2 if count > _FEWEST * clusters else 1
    numbers, first = _shuffled(weights, key, count + count % halves, 2 * clusters + 1)
    images, *known = samples.take(numbers, _weighted)
    seeds, images = _first_seeds(problem, settings, images, first)
    pilot = jax.tree.map(lambda x: x.reshape(-1, halves, *x.shape[1:]), (images, *known))

    def step(seeds: Mixture, plan: tuple) -> Mixture:
        stepped = partial(_step, seeds, settings, problem.spectra, *pilot, *plan)
        params = take(learned(seeds), lambda: learned(stepped()))
        return seeds.replace(**params)

    return _survivors(repeat(step, seeds, _plan()))


@compiled
def _first_seeds(
    problem: Problem, settings: Settings, images: Float[Array, "n p"], first: Int[Array, " c"]
) -> tuple[Mixture, Float[Array, "n p"]]:
    """Return seeds, and the standard images without their outliers, levels and gains."""
    blank = from_images(problem, settings, problem.moments.mean[None], problem.moments.pattern)
    images = for_model(images, blank)
    measured = ~jnp.isnan(images) & (View.of(blank).poses.usable[None] > 0)
    counts = measured.sum(1, keepdims=True, dtype=images.dtype)
    for _ in range(_CLIPPINGS):
        images = jnp.where(measured, images, 0)
        images = measured * (images - safe_divide(images.sum(1, keepdims=True), counts))
        spread = safe_sqrt(safe_divide((images**2).sum(1, keepdims=True), counts))
        images = jnp.clip(safe_divide(images, spread), -TAILS[1], TAILS[1])
    seeds = from_images(problem, settings, images[first])
    variance = blank.scale**2 if problem.background is None else None
    schedule = jax.tree.map(jnp.asarray, Schedule.of(1, 0))
    own = {"background": blank.background, "background_var": variance, "schedule": schedule}
    return seeds.replace(**own), images


def _plan() -> tuple[np.ndarray, ...]:
    """Return each step's number, and whether it thins out, splits, and adds to the step before."""
    steps = np.arange(_ROUNDS * _STEPS + 2, dtype=np.int32)
    thins = (steps > 0) & (steps % _STEPS == 0)
    return steps, thins, thins & (steps < _ROUNDS * _STEPS), steps == steps[-1]


@partial(compiled, static=(2, 3))
def _shuffled(
    weights: Float[Array, " n"], key: Array, count: int, seeds: int
) -> tuple[Array, Array]:
    """Return the numbers of some images, first those that count; and which of them are seeds."""
    counted = weights > 0
    luck = jax.random.uniform(key, weights.shape, jnp.float32)[jnp.cumsum(counted) - 1]
    order = jnp.argsort(jnp.where(counted, luck, 1))[:count]
    numbers = jnp.pad(order, (0, count - len(order)), constant_values=-1)
    return numbers, jnp.arange(seeds) % jnp.clip(counted.sum(), 1, len(order))


def _weighted(batch: Batch) -> tuple[Float[Array, "n p"], Float[Array, " n"], Any]:
    return batch.values.entries, weights_of(batch), log_pose_prior(batch)


@compiled
def _step(
    seeds: Mixture,
    settings: Settings,
    spectra: Float[Array, "3 r"] | None,
    images: Float[Array, "j halves p"],
    weights: Float[Array, "j halves"],
    log_prior: Float[Array, "j halves l"] | None,
    step: Any,
    thins: Any,
    splits: Any,
    adds: Any,
) -> Mixture:
    """Give each image of one half to a seed and a pose, and average what each seed has got.

    The seeds' weights are the numbers of images in their means.
    """
    view, count, half = View.of(seeds), len(seeds), step % weights.shape[1]
    images = jnp.where(weights[:, half, None] > 0, images[:, half], 0)
    weights = safe_divide(weights * (weights > 0).sum(), weights.sum()).astype(images.dtype)
    weights, sizes = weights[:, half], jnp.exp(seeds.log_weights)
    pixels, noise = view.poses.usable.sum(), matmul(sizes, _variances(seeds)) / sizes.sum()
    expected, favor = None, None
    if log_prior is not None:
        expected = matmul(weights, jax.nn.softmax(log_prior[:, half]))
        favor = noise * (log_prior[:, half] - log_prior[:, half].max(1, keepdims=True))
    given = view, _filtered(seeds, sizes, spectra), images, favor
    fits, members = _fits(*jax.lax.stop_gradient(given))

    blank = jnp.full(len(images), -noise * math.log(len(images)))  # as if one image were junk
    kept = jnp.where(thins, _most_missed(fits, blank, weights, sizes), alive(seeds))
    suited = fits > fits.max(0, keepdims=True) / 2
    fits = jnp.where(kept[None], fits, IMPOSSIBLE)
    best, seed = fits.max(1), fits.argmax(1)
    member = jnp.take_along_axis(members, seed[:, None], 1)[:, 0]
    junk = best < jnp.minimum(blank, safe_divide(matmul(weights, best), weights.sum())).clip(max=0)

    order = jnp.argsort(~kept)  # pairs each survivor with a dropped seed, and leaves one over
    partner = order[(jnp.argsort(order) + count // 2) % (count - 1)]
    worst = _worst(best, seed, weights * ~junk, count)
    seed = jnp.where(
        splits, jnp.where(junk, order[-1], jnp.where(worst, partner[seed], seed)), seed
    )
    weights *= splits | ~junk
    parents = jnp.where(kept, jnp.arange(count), partner)
    seeds = subset(seeds, parents)

    owned = jax.nn.one_hot(seed, count, dtype=weights.dtype).T * weights[None]
    before = jnp.where(adds, sizes, 0) + 0.5  # what the old mean counts for
    totals = owned.sum(1) + before
    left = matmul(owned, (images**2).sum(1) - 2 * best) / pixels + before * _variances(seeds)
    variances = jnp.maximum(left / totals / 2, settings.floor(jnp.asarray(seeds.scale)))
    sums, seen = _carried_back(seeds, view, images, weights, seed, member)
    means = (sums + before[:, None] * standardize(seeds).basis[..., 0]) / (seen + before[:, None])

    def filled(like: Array) -> Array:
        return jnp.broadcast_to(seeds.scale**2 * variances, like.T.shape).T

    seeds = seeds.replace(
        mean=seeds.center + seeds.scale * means.reshape(seeds.mean.shape),
        latent_var=filled(seeds.latent_var),
        noise_var=filled(seeds.noise_var),
        log_weights=jnp.where(kept | splits, jnp.log(totals), DROPPED),
    )
    # Off center, a seed cannot reach all of its class. Each way to center it has its turn, by all
    # the images that it fits, or else two seeds would share out the poses.
    places = jnp.zeros_like(seeds.log_prior).at[jnp.arange(count)[None], members[:, parents]]
    counts = places.add((weights[:, None] * suited)[:, parents])
    return recenter(seeds, Stage(recenter=2 - step % 2), counts, counts, expected)


def _filtered(seeds: Mixture, sizes: Float[Array, " c"], spectra: Array | None) -> Mixture:
    """Return the Wiener-filtered means."""
    noise = (latent_variances(seeds).mean(1) / jnp.maximum(sizes, 1))[:, None]
    if spectra is not None:
        noise *= matched_colour(spectra, seeds.transforms)[None]
    each = jax.vmap(partial(wiener, shape=seeds.transforms.latent_shape))
    means = each(seeds.mean.reshape(len(seeds), -1), noise)
    return seeds.replace(mean=means.reshape(seeds.mean.shape))


def _variances(seeds: Mixture) -> Float[Array, " c"]:
    return pixel_variances(seeds).mean(1) / seeds.scale**2


def _fits(
    view: View, seeds: Mixture, images: Float[Array, "n p"], favor: Float[Array, "n l"] | None
) -> tuple[Float[Array, "n c"], Int[Array, "n c"]]:
    """Return how much of half an image's squared length each seed explains at best, and where."""
    poses = view.poses.coarse()
    means = jax.vmap(view.basis, out_axes=1)(standardize(seeds).basis)[..., 0]
    energies = poses.seen(means**2)[:, :, None] / 2

    def best(chunk: tuple) -> tuple[Array, Array]:
        fits = (poses.correlate(means, chunk[0]) - energies).transpose(2, 1, 0, 3)
        return poses.best(fits if favor is None else fits + poses.by_slot(chunk[1])[:, None])

    rows = chunk_entries(_CHUNK_ENTRIES) // (len(seeds) * poses.entries)
    found = jax.lax.map(best, jax.tree.map(partial(in_chunks, most=rows), (images, favor)))
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[: len(images)], found)


def _most_missed(
    fits: Float[Array, "n c"],
    blank: Float[Array, " n"],
    weights: Float[Array, " n"],
    sizes: Float[Array, " c"],
) -> Bool[Array, " c"]:
    """Keep half of the seeds.

    Each image's loss is squared. Otherwise a large class would keep two seeds, that lie half a
    pixel or half an angle apart, in the place of a small class's one.
    """
    count = fits.shape[1]

    def losses(kept: Bool[Array, " c"]) -> Float[Array, " c"]:
        open_fits = jnp.where(kept[None], fits, IMPOSSIBLE)
        first = jax.nn.one_hot(open_fits.argmax(1), count, dtype=bool)
        second = jnp.maximum(jnp.where(first, IMPOSSIBLE, open_fits).max(1), blank)
        return matmul(weights, first * jnp.maximum(fits - second[:, None], 0) ** 2) + _TIE * sizes

    return most_missed(losses, count)


def _worst(
    fits: Float[Array, " n"], seed: Int[Array, " n"], weights: Float[Array, " n"], count: int
) -> Bool[Array, " n"]:
    def among_its_own(values: Array) -> Array:
        sums, sizes = (jnp.bincount(seed, x, length=count) for x in (weights * values, weights))
        return safe_divide(sums, sizes)[seed]

    gaps = fits - among_its_own(fits)
    return gaps < -_WORST * safe_sqrt(among_its_own(gaps**2))


def _carried_back(
    seeds: Mixture, view: View, images: Array, weights: Array, seed: Array, member: Array
) -> Float[Array, "2 c m"]:
    """Return each seed's sum of images in the latent frame, and how often each pixel was seen."""
    size = view.poses.frames.latent_size

    def add(total: Array, chunk: list) -> tuple[Array, None]:
        images, weights, seed, member = chunk
        table = seeds.transforms._select(member)
        images -= view.blank * (1 - table.totals(images.dtype))
        latents, seen = table.undone(images, jnp.ones_like(images) * view.poses.usable[None])
        owned = jax.nn.one_hot(seed, len(seeds), dtype=images.dtype).T * weights[None]
        return total + matmul(owned[None], jnp.stack([latents * seen, seen])), None

    rows = chunk_entries(_CHUNK_ENTRIES) // (8 * max(images.shape[1], size))
    parts = [in_chunks(each, rows) for each in (images, weights, seed, member)]
    return scan(add, jnp.zeros((2, len(seeds), size), images.dtype), parts)[0]


@compiled
def _survivors(seeds: Mixture) -> Mixture:
    mixture = subset(seeds, jnp.flatnonzero(alive(seeds), size=len(seeds) // 2))
    return mixture.replace(log_weights=jax.nn.log_softmax(mixture.log_weights))
