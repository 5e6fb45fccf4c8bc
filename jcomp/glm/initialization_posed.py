"""Initialization with poses: latent images of rank 0, then the components, with a learned prior.

With one seed per cluster, two often fall in the same class. So there are twice as many, and after
each round the least useful half is dropped and the others are split in two.

Off center, an image cannot reach the frames at one end of the set, and a sharp one would grow a
second copy of itself for them. So the poses are annealed as TCA's are, and the image is centered
after each of those steps. Then moves of one pixel are tried.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base.compiling import compiled
from .._base.control import branch, repeat, where
from .._counts import Counts
from .._data import ByRow, Samples
from .._em.seeding import most_missed
from .._em.starts import Take
from .._poses import centering_move, middle_member, moved
from ..linalg import einsum
from ..transforms import Transforms
from .chunks import known_of
from .inference import solve
from .model import Model
from .priors import first_strengths
from .rays import first_and_least, learned_ceiling, peaks_of, without_rays
from .state import Params, Rows, State
from .steps import advance, expect

_ROUNDS, _STEPS = 3, 8  # with twice the clusters
_SETTLING = 24  # steps at rank 0, and as many with the components
_CENTERING = 4  # steps between moves to the center
_LEADS = np.geomspace(2, 10, _STEPS - 1)  # nats, by which annealing lets the best pose lead
_FIRST_SHAPE = 2.0  # of the flux
_GRAIN, _CONTRAST = 2.0, 0.3  # of a first volume's noise: in voxels, and in its log rate
_FIRST_SECTIONS, _PLATEAU = 1000, 64  # a volume can take half of these steps to leave its plateau
_LEAST_GAIN = 10  # nats, that a move must gain


def from_frames(
    samples: Samples, model: Model, clusters: int, rank: int, key: Array, take: Take
) -> State:
    """Return a state whose prior has been learned."""
    known, counted, (shares, places) = samples.collect(_known, model, padded=True)
    ceiling, least = first_and_least(shares, places, model.used.size)
    numbers = _drawn(counted, key, clusters * (1 + (clusters > 1)))
    whole, transforms = model, model.transforms
    assert transforms is not None
    if transforms._sections:
        model = model.replace(transforms=_fewer(transforms))
        state = _seeded(model, known, _volumes(model, key, len(numbers)), ceiling)
    else:
        frames = samples.sum(_frames, model, numbers, ceiling)
        state = _seeded(model, known, _blends(model, frames), ceiling)

    def stage(state: State, steps: int, prepare: Any, learning: Any, leads: Any = np.inf) -> State:
        def step(state: State, plan: tuple) -> State:
            return take(state, lambda: advance(samples, model, prepared(state, plan[0]), *plan[1:]))

        def prepared(state: State, step: Any) -> State:
            due, ready = (step > 0) & (step % _STEPS == 0), prepare(state, step)
            return branch(due, lambda: _with_ceiling(model, state, ready, least), lambda: ready)

        rows = np.broadcast_to(learning, steps), np.full(steps, leads, samples.dtype)
        return repeat(step, state, (np.arange(steps), *rows))

    bounded = "offsets" in transforms.parameters and len(transforms) > 1
    bounded = bounded and not transforms.every_shift and transforms._translations is not None

    def recentered(state: State, step: Any) -> State:
        due = step % _CENTERING == _CENTERING - 1
        return branch(
            due, lambda: centered(model, state, step // _CENTERING % 2 == 0), lambda: state
        )

    def settled(state: State, step: Any) -> State:
        early = partial(
            branch, step > 0, lambda: centered(model, state, step >= _CENTERING), lambda: state
        )
        late = partial(shifted, samples, model) if bounded else recentered
        return branch(step < _STEPS, early, lambda: late(state, step))

    def renewed(state: State, step: Any) -> State:
        due, state = (step > 0) & (step % _STEPS == 0), recentered(state, step)
        return branch(due, lambda: _split(model, state, key, step), lambda: state)

    def refreshed(state: State, step: Any) -> State:
        def afresh() -> State:
            return _best_rows(
                state, samples.collect(solve, model, state.params, None, padded=True)[0]
            )

        return branch((step > 0) & (step % _STEPS == 0), afresh, lambda: state)

    steps = _SETTLING if model.transforms is transforms else _PLATEAU
    learning = np.arange(steps) >= _CENTERING
    if clusters > 1:
        state = _thinned(stage(state, _ROUNDS * _STEPS, renewed, True))
    leads = np.full(steps, np.inf)
    if clusters == 1 and not transforms._sections:  # which have a center; seeds are sharp by now
        leads[: len(_LEADS)] = _LEADS
    state = stage(state, steps, settled, learning, leads)
    if rank:
        state = stage(_widened(model, state, key, rank), _SETTLING, refreshed, learning[:_SETTLING])
    if model.transforms is transforms:
        return state
    return advance(samples, whole, State.at(state.params, state.rows, len(transforms)))


def _fewer(transforms: Transforms) -> Transforms:
    """Keep some of the sections, which are enough for a volume that is not yet sharp."""
    if (stride := len(transforms) // _FIRST_SECTIONS) < 2 or transforms.radius is not None:
        return transforms
    return transforms.replace(table=transforms._select(jnp.arange(0, len(transforms), stride)))


def _known(counts: Counts, model: Model) -> tuple[Array, Array, tuple]:
    return known_of(counts), counts.counted, peaks_of(counts, model)


@partial(compiled, static=2)
def _drawn(counted: Float[Array, " n"], key: Array, count: int) -> Int[Array, " c"]:
    luck = jnp.where(counted > 0, jax.random.uniform(key, counted.shape, jnp.float32), 1)
    return jnp.argsort(luck)[jnp.arange(count) % jnp.count_nonzero(counted)]


def _frames(
    counts: Counts, model: Model, numbers: Int[Array, " c"], ceiling: Array
) -> Float[Array, "p c"]:
    counts = without_rays(counts, model, ceiling)
    chosen = counts.index[:, None] == numbers[None]
    return counts.values.transpose_dot(chosen.astype(counts.sizes.dtype))


@compiled
def _blends(model: Model, frames: Float[Array, "p c"]) -> Float[Array, "m c"]:
    """Shrink each frame toward the average, by its signal-to-noise, and undo the middle pose."""
    assert model.transforms is not None
    used = model.used.reshape(-1, 1)
    average, frames = model.average.reshape(-1, 1) * used, frames * used
    totals, level = frames.sum(0, keepdims=True), average.sum() / used.sum()
    blends = (frames * average.sum() + average * (used.sum() + totals / 9)) / (
        used.sum() + totals * 10 / 9
    )
    table = model.transforms._select(middle_member(model.transforms)[None])
    seen = table.scatter((used[:, 0] * table.totals(frames.dtype)[0])[None, :, None])
    return (table.scatter(blends[None]) + 1e-2 * level) / (seen + 1e-2)


@partial(compiled, static=2)
def _volumes(model: Model, key: Array, count: int) -> Float[Array, "m c"]:
    """Return the radial profile times smooth noise. One frame would show a single plane."""
    assert model.transforms is not None
    used, size = model.used.ravel(), model._latent_shape[0]
    average, table = model.average.ravel() * used, model.transforms._tabulated()
    both = jnp.stack([average, used.astype(average.dtype)], 1)
    sums, seen = table.scatter(jnp.broadcast_to(both, (table.count, *both.shape))).T
    profile = (sums + 1e-4 * average.sum() / used.sum()) / (seen + 1e-2)
    blur = np.exp(-(np.subtract.outer(*[np.arange(size)] * 2) ** 2) / (2 * _GRAIN**2))
    noise = jax.random.normal(key, (*model._latent_shape, count), jnp.float32)
    noise = einsum("ai,bj,ck,ijkn->abcn", *[blur.astype("f4")] * 3, noise).reshape(-1, count)
    noise += noise[::-1]
    return profile[:, None] * jnp.exp(_CONTRAST * noise / noise.std())


@compiled
def _seeded(
    model: Model, known: Float[Array, "n i"], rates: Float[Array, "m c"], ceiling: Array
) -> State:
    assert model.transforms is not None
    count, width, dtype = rates.shape[1], known.shape[1], known.dtype
    strengths = np.tile(first_strengths(model._grid), (width, 1))
    params = Params(
        basis=jnp.pad(jnp.log(rates).T[..., None], [(0, 0), (0, 0), (0, width - 1)]),
        log_weights=jnp.full(count, -np.log(count), dtype),
        log_strength=jnp.asarray(np.log(strengths), dtype),
        log_shape=jnp.asarray(np.log(_FIRST_SHAPE), dtype),
        ceiling=ceiling,
    )
    design = jnp.repeat(known[:, None], count, 1)
    return State.at(params, Rows.of(design, design[..., :0]), len(model.transforms))


@compiled
def _with_ceiling(model: Model, measured: State, state: State, least: Array) -> State:
    ceiling = jnp.maximum(learned_ceiling(model, measured), least)
    return state.restarted(state.params.replace(ceiling=ceiling))


def _subset(state: State, clusters: Int[Array, " c"]) -> State:
    params, rows = state.params, state.rows
    log_weights = jax.nn.log_softmax(params.log_weights[clusters])
    return state.restarted(
        params.replace(basis=params.basis[clusters], log_weights=log_weights),
        jax.tree.map(lambda leaf: leaf[:, clusters] if leaf.ndim > 1 else leaf, rows),
    )


def _most_missed(state: State) -> Int[Array, " c"]:
    """Return half of the clusters."""
    rows, log_weights = jax.lax.stop_gradient((state.rows, state.params.log_weights))
    count, joint = len(log_weights), rows.value + log_weights[None]

    def without(kept: Array, cluster: Array) -> Array:
        kept = kept.at[cluster].set(False)
        each = jax.nn.logsumexp(joint, 1, where=kept[None]) - jax.nn.logsumexp(joint, 1)
        return (
            rows.responsibility.sum(1) * (each - jax.nn.logsumexp(log_weights, where=kept))
        ).sum()

    kept = most_missed(lambda kept: -jax.lax.map(partial(without, kept), jnp.arange(count)), count)
    return jnp.flatnonzero(kept, size=count // 2)


@compiled
def _thinned(state: State) -> State:
    return _subset(state, _most_missed(state))


def _jitter(model: Model, key: Array, shape: tuple[int, ...]) -> Array:
    """Return noise for log rates that changes a frame's log-likelihood by about a nat."""
    photons = (model.average * model.used).sum()
    return jax.random.normal(key, shape, jnp.float32) / jnp.sqrt(photons + 10)


@compiled
def _split(model: Model, state: State, key: Array, step: Any) -> State:
    state = _subset(state, jnp.tile(_most_missed(state), 2))
    basis = state.params.basis
    noise = _jitter(model, jax.random.fold_in(key, step), basis.shape[:2])
    return state.restarted(state.params.replace(basis=basis.at[..., 0].add(2 * noise)))


@partial(compiled, static=3)
def _widened(model: Model, state: State, key: Array, rank: int) -> State:
    """Add faint loadings, which EM rotates toward what the aligned frames have left."""
    params, known = state.params, state.rows.design
    assert params.log_strength is not None
    loadings = _jitter(model, jax.random.fold_in(key, 1), (*params.basis.shape[:2], rank))
    strengths = jnp.repeat(params.log_strength[:1], rank, 0)
    return state.restarted(
        params.replace(
            basis=jnp.concatenate([params.basis, loadings], -1),
            log_strength=jnp.concatenate([params.log_strength, strengths]),
        ),
        Rows.of(known, jnp.zeros((*known.shape[:2], rank), known.dtype)),
    )


@compiled
def _best_rows(state: State, fresh: Rows) -> State:
    """Factors that were fitted in a wrong pose hold on to it, and fresh ones may not."""
    return state.replace(rows=where(fresh.value > state.rows.value, fresh, state.rows))


@compiled
def centered(model: Model, state: State, sure: Any) -> State:
    """Center each latent image on the average pose or, if they are `sure`, so that all fit."""
    transforms = model.transforms
    assert transforms is not None

    def one(basis: Float[Array, "m j"], usage: Float[Array, " l"]) -> Array:
        energy = (jnp.exp(basis[:, 0]) - jnp.exp(jnp.median(basis[:, 0]))) ** 2
        usage = jnp.where(usage > 0.002 * usage.sum(), usage, 0)  # less is uncertainty, and no pose
        return moved(basis, centering_move(transforms, usage, energy, sure), transforms)

    return state.restarted(
        state.target.replace(basis=jax.vmap(one)(state.target.basis, state.usage))
    )


def shifted(samples: Samples, model: Model, state: State, attempt: Any) -> State:
    """Try the next of the moves by one pixel, and keep it for the clusters that gain."""
    params = _shifted(model, state.params, attempt)
    given = model, params, ByRow(rows=state.rows), np.array(np.inf, samples.dtype)
    rows, _ = samples.collect_and_sum(expect, *given, padded=True)
    return _kept(state, params, rows)


@compiled
def _shifted(model: Model, params: Params, attempt: Any) -> Params:
    transforms = model.transforms
    assert transforms is not None
    axes = jnp.eye(len(transforms.latent_shape), dtype=jnp.int32) * transforms.offsets.any(0)[None]
    move = jnp.concatenate([axes, -axes])[attempt % (2 * len(axes))]
    return params.replace(basis=jax.vmap(lambda x: moved(x, move, transforms))(params.basis))


@compiled
def _kept(state: State, params: Params, rows: Rows) -> State:
    before, after = (each.value + params.log_weights[None] for each in (state.rows, rows))
    swapped = jnp.where(jnp.eye(before.shape[1], dtype=bool)[None], after[:, None], before[:, None])
    gains = jax.nn.logsumexp(swapped, 2) - jax.nn.logsumexp(before, 1, keepdims=True)
    better = (rows.responsibility.sum(1, keepdims=True) * gains).sum(0) > _LEAST_GAIN
    params = params.replace(basis=where(better, params.basis, state.params.basis))
    return where(better.any(), state.restarted(params), state)
