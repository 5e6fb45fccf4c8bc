"""Factor analysis of the registered frames: the rank, the scores and the loadings."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.pytree import PyTree, static
from .._data import Batch, Samples
from ..linalg import einsum
from .choice import simplest
from .frames import Layout, one_pass
from .refine import Registered
from .resampling import moved, window
from .robust import Range

_SPARE, _POWER_STEPS = 6, 4  # columns and steps of the subspace iteration
_MOST = 16  # components that are tried
_FOLDS, _FEWEST_HELD = 5, 24  # more than one fold is held out only until there are so many frames
_FEWEST_BINS = 200
_NEGLIGIBLE = 0.05  # nats a frame
_PRIOR_FRAMES = 2  # the weight of the prior on each pixel's variance


class Pictures(NamedTuple):
    """The scene with a margin, and the means of the earlier and the later frames without one."""

    scene: Float[np.ndarray, "c ..."]
    loadings: Float[np.ndarray, "k c ..."]
    variance: Float[np.ndarray, "c ..."]
    before: Float[np.ndarray, "2 c ..."]
    after: Float[np.ndarray, "2 c ..."]
    shuffled: Float[np.ndarray, "2 c ..."]  # of halves that are drawn at random, as registered


def components(
    residuals: Float[np.ndarray, "n c ..."], rank: int | None
) -> tuple[Float[np.ndarray, "n rank"], Float[np.ndarray, " ranks"]]:
    """Return the scores, and what each rank from 0 adds to the log-likelihood of a held-out frame.

    Each pixel counts by its variance. Where a bright component sets that, it would hide a fainter
    one, so the rank is chosen again under the variances that the first choice leaves.
    """
    scores, gains = _chosen(_standardized(residuals, residuals.var(0)), rank)
    if rank is None and scores.size:
        loadings = np.tensordot(scores.T, residuals, 1) / len(scores)
        left = residuals - np.tensordot(scores, loadings, 1)
        return _chosen(_standardized(residuals, left.var(0)), rank)
    return scores, gains


def _chosen(
    residuals: Float[np.ndarray, "n c ..."], rank: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the binning too, since a faint and smooth component stands out only in bins."""
    tried = []
    while True:
        rows = residuals.reshape(len(residuals), -1)
        folds = range(min(math.ceil(_FEWEST_HELD * _FOLDS / len(rows)), _FOLDS, len(rows)))
        gains = np.concatenate([_held_out(rows, fold, max(rank or 0, _MOST)) for fold in folds])
        totals = np.pad(gains.cumsum(1), [(0, 0), (1, 0)])
        size = simplest(totals, _NEGLIGIBLE) if rank is None else min(rank, gains.shape[1])
        tried.append((totals[:, size].mean(), size, rows, totals.mean(0)))
        for axis in range(2, residuals.ndim):
            residuals = np.add.reduceat(residuals, range(0, residuals.shape[axis], 2), axis)
        if residuals[0, 0].size < _FEWEST_BINS:
            break
    _, size, rows, means = max(tried, key=lambda each: each[0])
    return _factors(rows, size if rank is None else rank), means


def _held_out(rows: Float[np.ndarray, "n m"], fold: int, most: int) -> Float[np.ndarray, "held k"]:
    """Return what each principal component adds to the log-likelihood of frames left out of it."""
    held = np.arange(len(rows)) % _FOLDS == fold
    most = max(min(most, len(rows) * (_FOLDS - 1) // _FOLDS - 2, rows.shape[1] - 1), 0)
    white = rows - rows[~held].mean(0)
    scores, axes = _principal(white[~held], most)
    found, total = (white[held] @ axes.T) ** 2, (white[held] ** 2).sum(1).mean() + 1e-30
    noise = max(total - found.sum(1).mean(), 1e-6 * total) / (rows.shape[1] - most)
    ratios = np.maximum(scores.var(0) / noise, 1)
    return (found / noise * (1 - 1 / ratios) - np.log(ratios)) / 2


def _factors(residuals: Float[np.ndarray, "n m"], rank: int) -> Float[np.ndarray, "n rank"]:
    """Return the scores of a factor analysis, with unit variance. Spare ones are 0."""
    residuals, scores = residuals - residuals.mean(0), np.zeros((len(residuals), 0), np.float32)
    found = min(rank, len(residuals) - 1, residuals.shape[1])
    variances = np.ones_like(residuals[0])
    for _ in range(2 * (found > 0)):  # the second time, each column counts by what the first left
        scores = _principal(_standardized(residuals, variances), found)[0]
        scores /= scores.std(0) + np.float32(1e-30)
        variances = (residuals - scores @ (scores.T @ residuals) / len(scores)).var(0)
    scores *= np.where((scores**3).sum(0) < 0, -1, 1)
    return np.pad(scores, [(0, 0), (0, rank - found)])


def _standardized(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Divide by each column's deviation. Those that few frames show are not blown up."""
    return values / np.sqrt(np.maximum(variances, np.median(variances)) + np.float32(1e-30))


def _principal(rows: Float[np.ndarray, "n m"], rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading scores and axes, by subspace iteration."""
    block = np.random.default_rng(0).normal(size=(len(rows), rank + _SPARE)).astype(rows.dtype)
    for _ in range(_POWER_STEPS):
        block = np.linalg.qr(rows @ (block.T @ rows).T)[0]
    left, sizes, axes = np.linalg.svd(block.T @ rows, full_matrices=False)
    return (block @ (left * sizes))[:, :rank], axes[:rank]


class _Given(PyTree):
    scene: Float[Array, "c ..."]
    pattern: Float[Array, "c ..."]
    margins: tuple[int, ...] = static()


def pictures(
    samples: Samples,
    layout: Layout,
    found: Registered,
    scores: Float[np.ndarray, "n k"],
    margins: tuple[int, ...],
) -> Pictures:
    """Regress each pixel of the registered frames on their scores, in one pass."""
    shifts, real = found.shifts, found.shifts.real
    order, rank = np.random.default_rng(0).permutation(len(real)), scores.shape[1]
    later, drawn = _second_half(real), _second_half(real[order])[np.argsort(order)]
    design = np.c_[scores, shifts.gain[:, None] * np.c_[1 - drawn, drawn, 1 - later, later]]
    halves = np.c_[1 - later, later] * real[:, None]
    rows = found.displacements, found.ranges, found.level, design, shifts.weight, halves
    scene = np.pad(found.scene, [(0, 0), *zip(margins, margins, strict=True)], "edge")
    given = _Given(
        scene=jax.device_put(scene), pattern=jax.device_put(found.pattern), margins=margins
    )
    sums = one_pass(samples, _sums, rows, layout, given)[1]

    def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        return top / np.maximum(bottom, np.float32(1e-30))

    cross, squares = sums["cross"], np.broadcast_to(sums["squares"], sums["cross"].shape)
    change = ratio(cross[-2:].sum(0), squares[-2:].sum(0))
    loadings = cross[:rank] / (squares[:rank] + shifts.weight.mean())
    explained = change * cross[-2:].sum(0) + (loadings * cross[:rank]).sum(0)
    left = (sums["residual"] - explained).clip(0)
    count = np.broadcast_to(sums["count"], left.shape)
    axes = tuple(range(1, scene.ndim))
    usual = ratio(*(x.sum(axes, keepdims=True) for x in (left, count)))
    unknown = found.scene.var(axes, keepdims=True) * (1 - count).clip(0)
    middle = tuple(
        slice(margin, margin + size) for margin, size in zip(margins, layout.space, strict=True)
    )
    means = (scene + ratio(cross[rank:], squares[rank:]))[:, :, *middle]
    return Pictures(
        scene=scene + change,
        loadings=loadings,
        variance=(left + _PRIOR_FRAMES * usual) / (count + _PRIOR_FRAMES) + unknown,
        before=ratio(sums["before"], sums["measured"]),
        after=means[2:],
        shuffled=means[:2],
    )


def _second_half(weights: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return (2 * np.cumsum(weights) - weights > weights.sum()).astype(np.float32)


def _sums(
    batch: Batch, rows: tuple, layout: Layout, given: _Given
) -> tuple[None, dict[str, Array]]:
    displacements, ranges, level, design, weight, halves = rows

    def registered(each: tuple[Array, ...]) -> tuple[Array, Array]:
        frame, displacements, level, gain = each
        back, places, measured = moved(frame, displacements, given.margins, layout.complete(batch))
        seen = window(places, layout.space, feathered=False) * measured
        return seen * (back - level - gain * given.scene), seen

    frames = jax.vmap(Range.clipped)(ranges, layout.of(batch)) - given.pattern[None]
    residual, seen = jax.vmap(registered)((frames, displacements, level, design[:, -2:].sum(1)))
    weight, halves = weight * batch.present, halves * batch.present[:, None]
    weighted = weight[:, None] * design

    def added(amounts: Array, images: Array) -> Array:
        return einsum("nk,n...->k...", amounts, images)

    squares = added(jnp.c_[weighted * design, halves.sum(1)], seen)
    return None, {
        "cross": added(weighted, residual),
        "squares": squares[:-1],
        "count": squares[-1],
        "residual": added(weight[:, None], residual**2)[0],
        "before": added(halves, jnp.nan_to_num(frames)),
        "measured": added(halves, (~jnp.isnan(frames)).astype(frames.dtype)),
    }
