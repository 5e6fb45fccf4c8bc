"""Initialization without poses: the principal components of log(1 + counts / size).

On that scale, and clipped, no single entry can make a component. The covariates are regressed out,
and so is the direction of the size if that is to be inferred.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._base.control import repeat
from .._counts import Counts
from .._counts.loading import random_start
from .._data import Samples
from .._em.starts import Take
from ..linalg import eigh, inverse_cholesky, matmul, safe_divide, safe_sqrt
from .batches import Mixture
from .chunks import known_of
from .coordinates import with_history
from .elbo import PlainElbo
from .expansion import expanded
from .logarithms import LogMoments, logarithms
from .model import Model
from .mstep import labels_of
from .mstep_batches import Factors, seeded
from .quasi import information_of, levels_of, likelihood_of
from .sizes import SizePrior
from .state import CERTAIN, Expansion, Params, Rows, State
from .steps import advance
from .tails import LIMIT

_ITERATIONS, _SPARE = 12, 8  # of the subspace, and its columns beyond the rank
_CLIPPED = 4  # deviations
_FIRST_STEPS = 4
_TRIAL_STEPS = 12  # more, before components are dropped or the mixture is seeded


class Options(NamedTuple):
    """The options of the initialization."""

    rank: int
    learn_theta: bool
    accelerate: bool
    centers: int  # of the mixture prior, or 0
    trial: bool  # whether the factors have to settle


def from_logarithms(
    samples: Samples, model: Model, logs: LogMoments, options: Options, key: Any, take: Take
) -> State:
    """Return a state that has taken its first steps from those components."""
    known, width = 1 + len(model.groups), min(options.rank + _SPARE, model.used.size)
    sums = (
        random_start(key, samples, known + width),
        np.eye(known, known + width, dtype=samples.dtype),
    )
    logged = samples.map(with_logarithms, model, logs)

    def multiplied(sums: tuple) -> tuple:
        return logged.collect_and_sum(_products, model, logs, sums, padded=True)

    passes = np.arange(_ITERATIONS if options.rank else 0)
    sums = repeat(lambda sums, _: multiplied(sums)[1], sums, passes)
    found, sums = multiplied(sums)
    state = _first_state(model, logs, found, sums, options)

    def step(state: State, _: Any) -> State:
        return take(state, lambda: advance(samples, model, state))

    return repeat(step, state, np.arange(_FIRST_STEPS + _TRIAL_STEPS * options.trial))


@seldom
def with_logarithms(counts: Counts, model: Model, logs: LogMoments) -> tuple[Counts, Array]:
    """Return a batch of clipped logarithms, and the log-likelihoods' part that no rate changes."""
    most = logs.mean + _CLIPPED * safe_sqrt(logs.variance)
    values = logarithms(counts).map_at(lambda t, _, columns: jnp.minimum(t, most[columns]))
    return counts.replace(values=values), PlainElbo.of(model, model._params).constant(counts)


def _products(batch: tuple, model: Model, logs: LogMoments, sums: tuple) -> tuple[tuple, tuple]:
    """Make a pass of subspace iteration, from the last one's sums.

    With T the centred logarithms, Z the known columns and S the scores, the sums are Tᵀ [Z S] and
    Zᵀ [Z S].
    """
    (counts, constant), block = batch, _directions(model, logs, *sums)
    values, known, mean = counts.values, known_of(counts), logs.mean[:, None]
    scores = values.dot(block) - counts.observed_dot(mean * block)
    weights = counts.weights * 2 * counts.sizes / (1 + counts.sizes)  # a small sample is noisy
    both = jnp.concatenate([known, scores], 1) * weights[:, None]
    products = values.transpose_dot(both) - mean * counts.observed_transpose_dot(both)
    return (scores, known, weights, counts.sizes, constant), (products, matmul(known.T, both))


def _directions(model: Model, logs: LogMoments, products: Array, gram: Array) -> Array:
    """Return the block that gives the next scores: orthonormal, once features are standardized."""
    scale = safe_divide(1, safe_sqrt(logs.variance))[:, None] * model.used.reshape(-1, 1)
    block = scale * _partialled(products, gram)
    if model._sized:
        size = scale * -jnp.expm1(-logs.mean)[:, None]
        block -= size * safe_divide(matmul(size.T, block), (size**2).sum())
    for _ in range(2):  # since a Cholesky factor squares the condition number
        overlaps = matmul(block.T, block)
        overlaps += jnp.diag(64 * jnp.finfo(block.dtype).eps * jnp.diagonal(overlaps) + 1e-12)
        block = matmul(block, inverse_cholesky(overlaps)[0].T)
    return scale * block


def _partialled(products: Float[Array, "p j"], gram: Float[Array, "i j"]) -> Float[Array, "p k"]:
    """Return the products with what the known columns leave of the scores."""
    known = len(gram)
    coefficients = _solved(gram[:, :known], gram[:, known:])
    return products[:, known:] - matmul(products[:, :known], coefficients)


@partial(compiled, static=4)
def _first_state(
    model: Model, logs: LogMoments, found: tuple, sums: tuple, options: Options
) -> State:
    (scores, known, weights, sizes, constant), (products, gram), rank = found, sums, options.rank
    used, dtype, width, total = model.used.ravel(), scores.dtype, known.shape[1], weights.sum()
    scores = regressed(scores, known, weights)[0] * (weights > 0)[:, None]
    values, vectors = eigh(matmul(scores.T * weights[None], scores) / total)
    rotation = (vectors / jnp.sqrt(jnp.maximum(values, 0) + 1e-3)[None])[:, :rank]
    loadings = matmul(_partialled(products, gram), rotation) / total
    effects = _solved(gram[:, :width], products[:, :width].T).T[:, 1:]
    explained = (loadings**2).sum(1) + (effects * products[:, 1:width]).sum(1) / total

    family = likelihood_of(model.family, model.used.shape, dtype)
    level = family._link(jnp.where(used, logs.typical(model.average), 0.5))
    level -= family._tilt(level) * explained / 2
    left = jnp.maximum(logs.variance - explained, 1e-4 * logs.variance) * used
    shape = jnp.maximum(
        model.family.theta if options.learn_theta else 1, safe_divide(used.sum(), left.sum())
    )
    sized, columns = model._sized, len(model.groups)
    params = Params(
        basis=(jnp.column_stack([level, effects, loadings]) * used[:, None])[None],
        log_weights=jnp.zeros(1, dtype),
        log_uncertainty=jnp.full((1, len(used), rank), CERTAIN, dtype),
        log_strength=jnp.full(rank, np.log(max(rank, 1)), dtype),
        log_shape=jnp.log(shape) if options.learn_theta else None,
        log_limit=jnp.log(LIMIT * jnp.maximum(logs.dispersion(model, left), 1)),
        log_effect_strength=jnp.zeros(columns, dtype),
        size_prior=SizePrior.broad(scores) if sized else None,
        mixture=Mixture.standard(options.centers, columns, rank, dtype)
        if options.centers
        else None,
    )
    rows = Rows.of(known[:, None], matmul(scores, rotation)[:, None]).replace(constant=constant)
    state = State.at(params, rows.with_sizes(sizes) if sized else rows, 1)
    return with_history(model, state) if options.accelerate else state


@compiled
@seldom
def with_mixture(model: Model, state: State) -> State:
    """Move the labels' effects along the components into the factors, and seed their mixture."""
    params, rows, information = state.params, state.rows, information_of(model)
    assert params.mixture is not None
    known, weights, basis = rows.known, information / (1 + information), params.basis[0]
    level = levels_of(model, basis) * model._sized
    effects, loadings = jnp.split(basis - level[None], [known], 1)
    metric = matmul(loadings.T * weights[None], loadings)
    metric += 1e-3 * jnp.diag(jnp.full(len(metric), jnp.diagonal(metric).mean() + 1e-3))
    along = _solved(metric, matmul(loadings.T * weights[None], effects))
    along *= jnp.pad(model._labels.flags, (1, 0))[None]
    mixing = jnp.pad(along, [(0, 0), (0, len(along))])[None]
    basis, rows = expanded(
        params.basis, rows, Expansion(mixing=mixing, log_scale=jnp.zeros_like(mixing[..., 0]))
    )
    labels = labels_of(model, params)
    chance = 2 * (labels.spread * labels.flags).max() * (weights**2).sum() / weights.sum()
    mixture = seeded(params.mixture, labels, Factors.of(rows), metric, chance)
    moved = state.restarted(params.replace(basis=basis, mixture=mixture), rows)
    return moved.replace(history=state.history and state.history.forgotten())


def regressed(
    values: Float[Array, "n k"], known: Float[Array, "n i"], weights: Float[Array, " n"]
) -> tuple[Float[Array, "n k"], Float[Array, "i k"]]:
    """Return what least squares on the known columns leaves, and its coefficients."""
    weighted = known.T * weights[None]
    coefficients = _solved(matmul(weighted, known), matmul(weighted, values))
    return values - matmul(known, coefficients), coefficients


def _solved(gram: Float[Array, "i i"], sums: Float[Array, "i k"]) -> Float[Array, "i k"]:
    ridge = jnp.finfo(gram.dtype).eps ** 0.5 * (jnp.diagonal(gram) / 8 + 1)  # labels add up to 1
    root, _ = inverse_cholesky(gram + jnp.diag(ridge))
    return matmul(root.T, matmul(root, sums))
