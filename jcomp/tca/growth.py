"""A second way to components, for images with too weak a mean to be aligned by it.

Random components enter a few at a time while the poses are tempered. They find the pose and the
subspace together, but on a smooth scene they learn its slopes and hold wrong poses in place. So
they are tried only where the mean is weak, and kept only if they end more likely.

Both rivals travel as the two halves of one mixture, so that a checkpoint holds them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._base.control import branch, repeat
from .._data import Samples
from .._em.starts import Take
from .centering import recenter
from .components import energies
from .estep import batch_statistics
from .model import DROPPED, Mixture, alive, join, subset, with_rank
from .mstep import maximize
from .priors import Settings
from .stepping import log_likelihood, taken_by

_SOFTENING_STEPS, _GROWTH_STEPS, _SETTLING_STEPS = 6, 24, 4
_STRONG = 10  # times the components' energy: a mean that can be trusted with the poses
_DIRECT, _GROWN = np.int32(0), np.int32(1)


def or_grown(
    samples: Samples,
    direct: Mixture,
    aligned: Mixture,
    random: Float[Array, "c k ..."],
    settings: Settings,
    take: Take,
) -> Mixture:
    """Return `direct`, or what grows from the mean of `aligned` and these loadings."""

    def step(pair: Mixture, plan: tuple) -> Mixture:
        which, contrast, before, now = plan

        def improved() -> Mixture:
            half = _admit(_half(pair, which), random, before, now)
            stats = samples.sum(batch_statistics, half, contrast)
            better = maximize(half, stats, settings)
            tempered = contrast < np.inf
            better = branch(tempered, lambda: recenter(better, stats.counts, False), lambda: better)
            return _with_half(pair, which, better)

        return branch(_contested(pair), improved, lambda: pair)

    def winner() -> Any:
        def measure(scores: Any, which: Any) -> Any:
            return scores[1], log_likelihood(samples, _half(pair, which))

        scores: Any = repeat(measure, (pair.scale, pair.scale), np.array([_DIRECT, _GROWN]))
        return _better(*scores)

    pair = repeat(taken_by(take, step), _paired(direct, aligned), _plan(direct.rank))
    return _half(pair, branch(_contested(pair), winner, lambda: _DIRECT))


def _plan(rank: int) -> tuple[np.ndarray, ...]:
    """Return each step's rival, its contrast, and how many components it inherits and then has."""
    grown = _SOFTENING_STEPS + _GROWTH_STEPS + _SETTLING_STEPS
    which = np.repeat([_GROWN, _DIRECT], [grown, _SETTLING_STEPS])
    contrasts = np.concatenate(
        [
            np.geomspace(5, 100, _SOFTENING_STEPS),
            np.geomspace(20, 200, _GROWTH_STEPS),
            np.full(2 * _SETTLING_STEPS, np.inf),
        ],
        dtype=np.float32,
    )
    ranks = np.ceil(rank * (np.arange(len(which) + 1) - _SOFTENING_STEPS) / _GROWTH_STEPS)
    ranks = ranks.clip(0, rank).astype(np.int32)
    return which, contrasts, ranks[:-1], ranks[1:]


@compiled
def _paired(direct: Mixture, aligned: Mixture) -> Mixture:
    means, components, noise = energies(direct)
    shares = jax.nn.softmax(direct.log_weights)
    real = jnp.maximum(components - (1 + noise[:, None]) ** 2, 0).sum(1)
    weak = (shares * (means - _STRONG * real)).sum() < 0
    rival = aligned.replace(log_weights=jnp.where(weak, aligned.log_weights, DROPPED))
    return join(direct, with_rank(rival, direct.rank))


@compiled
def _contested(pair: Mixture) -> Array:
    return alive(pair)[-1]


@compiled
def _better(direct: Float[Array, ""], grown: Float[Array, ""]) -> Array:
    return jnp.where(grown > direct, _GROWN, _DIRECT)


def _rows(pair: Mixture, which: Any) -> Array:
    return which * (len(pair) // 2) + jnp.arange(len(pair) // 2)


@compiled
def _half(pair: Mixture, which: Any) -> Mixture:
    return subset(pair, _rows(pair, which))


@compiled
def _with_half(pair: Mixture, which: Any, half: Mixture) -> Mixture:
    rows = _rows(pair, which)
    return pair.replace(**{k: old.at[rows].set(half.params[k]) for k, old in pair.params.items()})


@compiled
def _admit(mixture: Mixture, random: Array, before: Any, now: Any) -> Mixture:
    """Keep `before` components, start the next ones up to `now`, and hold the rest at 0."""
    index = jnp.arange(mixture.rank).reshape(1, -1, *[1] * (random.ndim - 2))
    return mixture.replace(
        loadings=jnp.where(index < before, mixture.loadings, random * (index < now))
    )
