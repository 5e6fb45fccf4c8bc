"""The rank and the number of clusters, by the likelihood of a fifth of the images.

The other four fifths are fitted once, with more than is likely to be needed. Then the weakest
component or the least needed cluster goes, one at a time, and a few steps of EM mend the rest.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import _em
from .._base.compiling import compiled
from .._base.control import repeat
from .._data import Batch, Samples
from ..linalg import matmul
from .algorithm import Algorithm
from .data import weights_of
from .diagnostics import Candidates
from .estep import batch_statistics
from .evidence import Evidence
from .generate import strongest
from .limits import LAST_TRY
from .model import DROPPED, Mixture, alive, learned, subset, with_rank
from .mstep import maximize
from .schedule import Schedule
from .summaries import summarize

_RANK_MEANWHILE = 2  # while the clusters are chosen
_STEPS, _MENDING_STEPS = 40, 4
_NEGLIGIBLE = 0.05  # nats an image


class _Search(NamedTuple):
    current: Mixture
    chosen: Mixture
    size: Array  # the chosen one's
    best: Float[Array, " n"]  # each image's log probability under the best so far
    means: Float[Array, " sizes"]  # of the held-out ones, for each size from 0


def choose(
    samples: Samples, algorithm: Algorithm, schedule: _em.Schedule, rank: bool, clusters: bool
) -> tuple[Mixture, Candidates]:
    """Choose what is asked for. The problem holds the first sizes to try.

    Under `jit` the result keeps those sizes, with components of 0 and clusters of no weight.
    """
    algorithm = algorithm.replace(accelerate=False)  # a history would not outlast a change of size
    if not (resizable := algorithm.problem.resizable):
        samples, algorithm = jax.lax.stop_gradient((samples, algorithm))
    training, problem = samples.map(_training), algorithm.problem
    weights = training.collect(weights_of)
    held = samples.collect(weights_of) - weights
    if resizable and not min(held.sum(), weights.sum()) > 0:
        raise ValueError("There are too few images to hold some out: give the rank and clusters.")
    problem = problem.replace(moments=problem.moments.replace(count=weights.sum()))
    schedule = schedule.replace(
        steps=min(schedule.steps, _STEPS), count=weights.sum(), derivative=None
    )

    def search(algorithm: Algorithm, name: str, smaller: Callable) -> tuple[_Search, Any, Any]:
        size, given = getattr(algorithm.problem, name), algorithm.start is not None
        params, _ = _em.run(
            algorithm, training, schedule.replace(restarts=1) if given else schedule
        )
        sizes = np.arange(size, -1 if name == "rank" else 0, -1, dtype=np.int32)
        found = _descend(training, held, algorithm, params, smaller, sizes)
        most = min(LAST_TRY, math.prod(problem.transforms.latent_shape), len(held) // 2)
        fixed = not resizable or (given and name == "clusters")
        if fixed or found.size < size or 2 * size > most:
            return found, sizes[::-1], found.means[sizes[-1] :]
        larger = algorithm.problem.replace(**{name: 2 * size})
        return search(algorithm.replace(problem=larger), name, smaller)

    def fewer(mixture: Mixture, _: Any) -> Mixture:
        rest = _without_cheapest(mixture, training.sum(_costs, mixture))
        # The other clusters settle again, and are recentered on the images that they take over.
        settling = Schedule.of(_MENDING_STEPS, rest.rank, rest.rank, seeded=True)
        return rest.replace(schedule=jax.tree.map(jnp.asarray, settling))

    tried: dict[str, Any] = {}
    if clusters:
        meanwhile = problem.replace(rank=min(problem.rank, _RANK_MEANWHILE)) if rank else problem
        found, tried["clusters"], tried["by_clusters"] = search(
            algorithm.replace(problem=meanwhile),
            "clusters",
            fewer,
        )
        mixture, tried["chosen_clusters"] = found.chosen, found.size
        if resizable:
            mixture = subset(mixture, np.flatnonzero(alive(mixture)))
        problem, algorithm = (
            problem.replace(clusters=len(mixture)),
            algorithm.replace(start=mixture),
        )
    if rank:
        found, tried["ranks"], tried["by_rank"] = search(
            algorithm.replace(problem=problem), "rank", strongest
        )
        mixture, tried["chosen_rank"] = found.chosen, found.size
        if resizable:
            mixture = with_rank(mixture, int(found.size))
    return mixture, Candidates(**jax.tree.map(jnp.asarray, tried))


def _training(batch: Batch) -> Batch:
    """Take the weight from a fifth, spread by the golden ratio so as to follow no period."""
    kept = batch.index.astype(jnp.uint32) * np.uint32(2654435769) >= 2**32 // 5
    return batch.replace(extras=batch.extras | {"weights": weights_of(batch) * kept})


def _costs(batch: Batch, mixture: Mixture) -> Float[Array, " c"]:
    return matmul(weights_of(batch), summarize(batch, mixture, _loss_without_each))


def _loss_without_each(evidence: Evidence) -> Float[Array, "n c"]:
    each = evidence.by_cluster
    others = jnp.where(jnp.eye(each.shape[1], dtype=bool)[None], -jnp.inf, each[:, None])
    return jax.nn.logsumexp(each, axis=1, keepdims=True) - jax.nn.logsumexp(others, axis=2)


@compiled
def _without_cheapest(mixture: Mixture, costs: Float[Array, " c"]) -> Mixture:
    cheapest = jnp.where(alive(mixture), costs, jnp.inf).argmin()
    return mixture.replace(log_weights=mixture.log_weights.at[cheapest].set(DROPPED))


def _descend(
    training: Samples,
    held: Float[Array, " n"],
    algorithm: Algorithm,
    params: dict[str, Array],
    smaller: Callable[[Mixture, Any], Mixture],
    sizes: np.ndarray,
) -> _Search:
    def measure(mixture: Mixture) -> Array:
        return training.collect(summarize, mixture, jax.tree_util.Partial(Evidence.log_prob))

    def mend(mixture: Mixture, _: Any) -> Mixture:
        return maximize(mixture, training.sum(batch_statistics, mixture), algorithm.settings)

    def shrink(search: _Search, size: Any) -> _Search:
        mixture = repeat(mend, smaller(search.current, size), np.arange(_MENDING_STEPS))
        return _considered(search, mixture, size, measure(mixture), held)

    largest = algorithm.problem.mixture(params)
    scores, means = measure(largest), jnp.zeros(sizes[0] + 1, held.dtype)
    search = _Search(largest, largest, sizes[0], scores, means)
    return repeat(shrink, _considered(search, largest, sizes[0], scores, held), sizes[1:])


@compiled
def _considered(
    search: _Search, mixture: Mixture, size: Any, scores: Array, held: Float[Array, " n"]
) -> _Search:
    """Choose a smaller model unless it is more than a standard error behind the best."""
    shares = held / held.sum()
    gains = jnp.where(held > 0, scores - search.best, 0)
    gain = (shares * gains).sum()
    error = jnp.sqrt((shares**2 * (gains - gain) ** 2).sum())
    good = gain > -jnp.maximum(error, _NEGLIGIBLE)
    params = jax.tree.map(
        lambda *both: jnp.where(good, *both), learned(mixture), learned(search.chosen)
    )
    return _Search(
        current=mixture,
        chosen=mixture.replace(**params),
        size=jnp.where(good, size, search.size),
        best=jnp.where(gain > 0, scores, search.best),
        means=search.means.at[size].set((shares * jnp.where(held > 0, scores, 0)).sum()),
    )
