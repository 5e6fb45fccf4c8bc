"""The start without poses: ePCA's scores, less what the covariates explain of them."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, elementwise
from .._base.control import repeat
from .._counts import Counts
from .._counts.loading import random_start
from .._counts.moments import FeatureMoments
from .._counts.residuals import Residuals
from .._data import Samples
from .._em.starts import Take
from ..epca.spectrum import Solver
from ..linalg import eigh, inverse_cholesky, matmul, safe_divide, safe_sqrt
from .chunks import known_of
from .elbo import PlainElbo
from .model import Model
from .quasi import likelihood_of
from .state import CERTAIN, Params, Rows, State
from .steps import advance

_HELD_STEPS = 3  # in which the features catch up with the scores
_SOFT = 2  # deviations, beyond which a score of counts is taken for the exponential of one


def from_scores(
    samples: Samples,
    model: Model,
    moments: FeatureMoments,
    rank: int,
    learn_theta: bool,
    key: Array | None,
    take: Take,
) -> State:
    """Return a state whose features have been fitted to those scores."""
    moments = _used_only(moments, model.used)
    wanted = min(max(rank + len(model.covariate_center), 1), model.used.size)
    tol = 1e-2 if samples.dtype == np.float32 else 1e-8
    start = random_start(key, samples, wanted)
    solver = Solver(rank=wanted, kept=wanted, max_passes=100, tol=tol, start=start)
    pairs = solver.solve(samples.map(Residuals.of, moments.mean), moments)
    found = samples.collect(_scores, model, moments, pairs.vectors, padded=True)
    state = _first_state(model, found, wanted, rank, learn_theta)

    def step(state: State, _: Any) -> State:
        return take(state, lambda: advance(samples, model, state))

    return _released(repeat(step, state, np.arange(1 + _HELD_STEPS)))


@compiled
def _used_only(moments: FeatureMoments, used: Array) -> FeatureMoments:
    return moments.replace(noise_var=moments.noise_var * used.ravel())


@elementwise
def _scores(
    counts: Counts, model: Model, moments: FeatureMoments, vectors: Array
) -> tuple[Array, ...]:
    """Return the scores, the known columns, the samples' weights, and their constants."""
    products = Residuals.of(counts.unweighted, moments.mean).dot(
        moments.whitener[:, None] * vectors
    )
    scores = products * (safe_sqrt(counts.sizes) / (counts.sizes + 0.1))[:, None]
    elbo = PlainElbo.of(model, model._params)
    return scores, known_of(counts), counts.weights, elbo.constant(counts)


@partial(compiled, static=(2, 3, 4))
def _first_state(
    model: Model,
    found: tuple[Array, ...],
    wanted: int,
    rank: int,
    learn_theta: bool,
) -> State:
    scores, known, weights, constant = found
    scores = regressed(scores[:, :wanted], known, weights)[0] * (weights > 0)[:, None]
    values, vectors = eigh(matmul(scores.T * weights[None], scores) / weights.sum())
    factors = safe_divide(matmul(scores, vectors), safe_sqrt(values)[None])[:, :rank]
    rows = Rows.of(known[:, None], _SOFT * jnp.arcsinh(factors / _SOFT)[:, None])

    used, dtype = model.used.ravel(), scores.dtype
    family = likelihood_of(model.family, model.used.shape, dtype)
    intercept = jnp.where(used, family._link(jnp.where(used, model.average.ravel(), 0.5)), 0)
    params = Params(
        basis=jnp.pad(intercept[None, :, None], [(0, 0), (0, 0), (0, rows.design.shape[2] - 1)]),
        log_weights=jnp.zeros(1, dtype),
        log_uncertainty=jnp.full((1, len(used), rank), CERTAIN, dtype),
        log_strength=jnp.full(rank, np.log(max(rank, 1)), dtype),
        log_shape=jnp.log(jnp.asarray(model.family.theta, dtype)) if learn_theta else None,
    )
    return State.at(params, rows.replace(step_size=0 * rows.step_size, constant=constant), 1)


def regressed(
    values: Float[Array, "n k"], known: Float[Array, "n i"], weights: Float[Array, " n"]
) -> tuple[Float[Array, "n k"], Float[Array, "i k"]]:
    """Return what least squares on the known columns leaves, and its coefficients."""
    weighted = known.T * weights[None]
    gram = matmul(weighted, known)
    ridge = jnp.finfo(gram.dtype).eps ** 0.5 * (jnp.diagonal(gram) / 8 + 1)  # labels add up to 1
    root, _ = inverse_cholesky(gram + jnp.diag(ridge))
    coefficients = matmul(root.T, matmul(root, matmul(weighted, values)))
    return values - matmul(known, coefficients), coefficients


@compiled
def _released(state: State) -> State:
    return state.replace(rows=state.rows.replace(step_size=jnp.ones_like(state.rows.step_size)))
