"""One round: try the proposed step, improve the samples, and propose the next.

A round that would lower the objective changes nothing but the length of the next try. So the line
search costs no pass of its own.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled, elementwise
from .._base.control import branch
from .._counts import Counts
from .._data import Samples
from ..linalg import safe_divide
from . import line_search, mstep, mstep_posed
from .chunks import Chunk, over_chunks
from .elbo import PlainElbo
from .elbo_posed import PosedElbo
from .estep import Elbo, with_responsibilities
from .expansion import expanded
from .model import Model
from .state import Params, Rows, State

_STEADIEST = 1e4  # the largest θ or flux shape, over the counts that it acts on


def elbo_of(model: Model, params: Params) -> Elbo:
    """Return the samples' side of a model."""
    return (PlainElbo if model.transforms is None else PosedElbo).of(model, params)


def features_of(model: Model) -> Any:
    """Return the features' side: a module with `penalty`, `costs`, `rescaled` and `propose`."""
    return mstep if model.transforms is None else mstep_posed


def advance(samples: Samples, model: Model, state: State, starting: Any = False) -> State:
    """Make one round. While `starting`, the objective itself may still be learned."""
    params, rows = _tried(model, state)
    rows, statistics = samples.collect_and_sum(expect, model, params, rows)
    penalty, better = _judged(model, state, params, statistics["total"], starting)
    return branch(
        better,
        lambda: _accepted(model, params, rows, statistics, penalty, state.step_size, starting),
        lambda: _rejected(state),
    )


@elementwise
def expect(counts: Counts, model: Model, params: Params, rows: Rows) -> tuple[Rows, dict]:
    """Improve one batch's rows, and gather what the features need of them."""
    elbo, rows = elbo_of(model, params), jax.tree.map(lambda leaf: leaf[counts.index], rows)

    def one(chunk: Chunk, rows: Rows) -> tuple[Rows, dict]:
        rows, evaluation = elbo.improved(data := elbo.observe(chunk), rows)
        rows = with_responsibilities(rows, params.log_weights, chunk)
        statistics = elbo.statistics(data, rows, evaluation)
        if params.log_shape is not None:
            statistics["shape"] = (rows.responsibility[..., None] * evaluation.shape).sum((0, 1))
        return rows, statistics

    def constant(log_shape: Array) -> Float[Array, " n"]:
        return elbo_of(model, params.replace(log_shape=log_shape)).constant(counts)

    rows, statistics = over_chunks(one, counts, rows, elbo.width)
    if (at := params.log_shape) is not None:
        constants, slopes = jax.jvp(constant, (at,), (jnp.ones_like(at),))
        rows = rows.replace(constant=constants)
        statistics["shape"] = statistics["shape"].at[0].add(slopes.sum())
    total = jnp.where(counts.sizes > 0, rows.log_prob(params.log_weights), 0).sum()
    return rows, statistics | {"total": total}


@compiled
def _tried(model: Model, state: State) -> tuple[Params, Rows]:
    params = jax.tree.map(
        lambda x, y: line_search.toward(x, y, state.step_size), state.params, state.target
    )
    expansion = jax.tree.map(lambda x: state.step_size * x, state.expansion)
    basis, rows = expanded(params.basis, state.rows, expansion)
    params = params.replace(basis=basis, log_weights=jax.nn.log_softmax(params.log_weights))
    return features_of(model).rescaled(params, expansion.log_scale), rows


@compiled
def _judged(
    model: Model, state: State, params: Params, total: Array, starting: Any
) -> tuple[Array, Array]:
    penalty, before = features_of(model).penalty(model, params), state.total - state.penalty
    # A start learns its prior only from the steps that it keeps, so rounding must not stall it.
    before = line_search.least_accepted(before, starting * jnp.abs(total))
    return penalty, (total - penalty >= before) | (before == -jnp.inf)


@compiled
def _accepted(
    model: Model,
    params: Params,
    rows: Rows,
    statistics: dict[str, Array],
    penalty: Float[Array, ""],
    step_size: Float[Array, ""],
    starting: Any,
) -> State:
    features = features_of(model)
    params, target, expansion = features.propose(model, params, rows, statistics, starting)
    if params.log_shape is not None:
        target = target.replace(log_shape=_shape_step(model, params.log_shape, statistics["shape"]))
    each = rows.factors**2 * jnp.exp(-rows.log_var) + rows.log_var
    gains = rows.responsibility[..., None] * each / 2
    return State(
        params=params,
        rows=rows,
        total=statistics["total"],
        penalty=jnp.where(starting, features.penalty(model, params), penalty),
        usage=statistics["usage"],
        elbo_gain=gains.sum((0, 1)) - features.costs(model, params, statistics),
        target=target,
        expansion=expansion,
        step_size=line_search.next_step_size(step_size, True),
        rejections=jnp.zeros((), jnp.int32),
    )


@compiled
def _rejected(state: State) -> State:
    return state.replace(
        step_size=line_search.next_step_size(state.step_size, False),
        rejections=state.rejections + 1,
    )


def _shape_step(model: Model, log_shape: Array, sums: Float[Array, " 2"]) -> Float[Array, ""]:
    """Take a step of Fisher scoring in 1 / shape, in which the variance is linear."""
    average = model.average * model.used
    counts = average.max() if model.transforms is None else average.sum()
    stepped = log_shape - jnp.log(jnp.clip(1 - safe_divide(*sums), 1 / 4, 4))
    return jnp.minimum(stepped, jnp.log(_STEADIEST * jnp.maximum(counts, 1)))
