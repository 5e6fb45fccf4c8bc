"""One iteration: try the proposed step, update the posteriors, and propose the next step.

A round that would lower the objective changes nothing but the length of the next try. So the line
search costs no pass of its own.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, elementwise
from .._base.control import branch, where
from .._base.pytree import PyTree
from .._counts import Counts
from .._data import ByRow, Samples
from .._em import History
from ..linalg import matmul, safe_divide
from . import line_search, mstep, mstep_posed, newton
from .chunks import Chunk, known_of, over_chunks
from .coordinates import flat, with_flat
from .elbo import PlainElbo
from .elbo_posed import PosedElbo
from .estep import Elbo, with_responsibilities
from .expansion import expanded
from .model import Model
from .rays import without_rays
from .state import Params, Rows, State

_STEADIEST = 1e4  # the largest θ or flux shape, over the counts that it acts on


def elbo_of(model: Model, params: Params, exact: bool = False) -> Elbo:
    """Return the samples' side of a model. `exact` Hessians cost more, but need fewer steps."""
    coupled = params.basis.shape[-1] if exact or model.transforms is not None else newton.COUPLED
    return (PlainElbo if model.transforms is None else PosedElbo).of(model, params, coupled)


def features_of(model: Model) -> Any:
    """Return the features' side: a module with `penalty`, `gains`, `rescaled` and `propose`."""
    return mstep if model.transforms is None else mstep_posed


class Trial(PyTree):
    """A step that has been tried, and is yet to be judged."""

    params: Params
    rows: Rows
    sums: dict[str, Array]
    history: History | None


def advance(
    samples: Samples, model: Model, state: State, starting: Any = np.False_, lead: Any = None
) -> State:
    """Make one round. While `starting`, the objective itself may still be learned.

    With a `lead`, the poses' posterior is tempered until the best leads the average by these nats.
    """
    return concluded(model, state, attempt(samples, model, state, lead), starting)


def attempt(samples: Samples, model: Model, state: State, lead: Any = None) -> Trial:
    """Try the proposed step, in one pass over the counts."""
    params, rows, history = _tried(model, state)
    lead = np.array(np.inf, samples.dtype) if lead is None else lead
    # The E-step reads no levels. Without them, a start and the steps after it share one program.
    given = model, params.replace(levels=None), ByRow(rows=rows), lead
    rows, sums = samples.collect_and_sum(expect, *given, padded=True)
    return Trial(params=params, rows=rows, sums=sums, history=history)


@compiled
def concluded(model: Model, state: State, trial: Trial, starting: Any = False) -> State:
    """Keep the step unless it has lowered the objective, and propose the next."""
    penalty, better = _judged(model, state, trial.params, trial.sums["total"], starting)
    return branch(
        better,
        lambda: _accepted(model, trial, penalty, state.step_size, starting),
        lambda: _rejected(state, trial.history),
    )


def plain_step(
    samples: Samples, model: Model, params: Params, rows: Rows
) -> tuple[Params, Rows, Array, Array]:
    """Make a round of whole steps. Return where it leads, and the ELBO and penalty on the way."""
    rows, sums = samples.collect_and_sum(_unguarded, model, params, ByRow(rows=rows), padded=True)
    trial, whole = (
        Trial(params=params, rows=rows, sums=sums, history=None),
        jnp.ones_like(sums["total"]),
    )
    penalty = features_of(model).penalty(model, params)
    params, rows, _ = _tried(model, _accepted(model, trial, penalty, whole, False))
    return params, rows, sums["total"], penalty


def _unguarded(counts: Counts, model: Model, params: Params, rows: Rows) -> tuple[Rows, dict]:
    """Do as `expect` does, taking from the counts anew all that the rows hold of them."""
    known = jnp.broadcast_to(known_of(counts)[:, None], rows.design[..., : rows.known].shape)
    design, constant = (
        jnp.concatenate([known, rows.factors], -1),
        elbo_of(model, params).constant(counts),
    )
    return expect(
        counts, model, params, rows.replace(design=design, constant=constant), np.inf, False
    )


@elementwise
def expect(
    counts: Counts, model: Model, params: Params, rows: Rows, lead: Any, guarded: bool = True
) -> tuple[Rows, dict]:
    """Improve one batch's rows, and gather what the features need of them."""
    elbo, counts = elbo_of(model, params), without_rays(counts, model, params.ceiling)

    def one(chunk: Chunk, rows: Rows) -> tuple[Rows, dict]:
        data = elbo.observe(chunk)
        rows, evaluation = (elbo.improved if guarded else elbo.stepped)(data, rows)
        rows = with_responsibilities(rows, params.log_weights, chunk)
        statistics = elbo.statistics(data, rows, elbo.tempered(evaluation, lead))
        if params.log_shape is not None:
            statistics["shape"] = (rows.responsibility[..., None] * evaluation.shape).sum((0, 1))
        return rows, statistics

    def constant(log_shape: Array) -> Float[Array, " n"]:
        return elbo_of(model, params.replace(log_shape=log_shape)).constant(counts)

    rows, statistics = over_chunks(one, counts, rows, elbo.width, elbo.shared)
    statistics = elbo.finished(statistics)
    if (at := params.log_shape) is not None:
        constants, slopes = jax.jvp(constant, (at,), (jnp.ones_like(at),))
        rows = rows.replace(constant=constants)
        statistics["shape"] = statistics["shape"].at[0].add(matmul(counts.weights, slopes))
    total = jnp.where(counts.sizes > 0, counts.weights * rows.log_prob(params.log_weights), 0).sum()
    return rows, statistics | {"total": total}


@compiled
def _tried(model: Model, state: State) -> tuple[Params, Rows, History | None]:
    params = jax.tree.map(
        lambda x, y: line_search.toward(x, y, state.step_size), state.params, state.target
    )
    expansion = jax.tree.map(lambda x: state.step_size * x, state.expansion)
    basis, rows = expanded(params.basis, state.rows, expansion)
    params = params.replace(basis=basis, log_weights=jax.nn.log_softmax(params.log_weights))
    params = features_of(model).rescaled(params, expansion.log_scale)
    if state.history is None:
        return params, rows, None
    history = state.history.forgotten(state.step_size < 1).mixed(flat(model, params, rows))
    ahead = with_flat(model, params, rows, history.point)
    params, rows = where(history.extrapolated, ahead, (params, rows))
    return params, rows, history


def _judged(
    model: Model, state: State, params: Params, total: Array, starting: Any
) -> tuple[Array, Array]:
    penalty, before = features_of(model).penalty(model, params), state.total - state.penalty
    # A start learns its prior only from the steps that it keeps, so rounding must not stall it.
    before = line_search.least_accepted(before, starting * jnp.abs(total))
    return penalty, (total - penalty >= before) | (before == -jnp.inf)


def _accepted(
    model: Model,
    trial: Trial,
    penalty: Float[Array, ""],
    step_size: Float[Array, ""],
    starting: Any,
) -> State:
    features, rows, statistics = features_of(model), trial.rows, trial.sums
    params, target, expansion = features.propose(model, trial.params, rows, statistics, starting)
    if params.log_shape is not None:
        target = target.replace(log_shape=_shape_step(model, params.log_shape, statistics["shape"]))
    return State(
        params=params,
        rows=rows,
        total=statistics["total"],
        penalty=jnp.where(starting, features.penalty(model, params), penalty),
        usage=statistics["usage"],
        elbo_gain=features.gains(model, params, rows, statistics),
        target=target,
        expansion=expansion,
        step_size=line_search.next_step_size(step_size, True),
        rejections=jnp.zeros((), jnp.int32),
        history=trial.history,
    )


def _rejected(state: State, tried: History | None) -> State:
    """Go back to the plain step, or if that was the one tried, shorten it."""
    shorter = line_search.next_step_size(state.step_size, False)
    return state.replace(
        step_size=jnp.where(tried is not None and tried.extrapolated, state.step_size, shorter),
        rejections=state.rejections + 1,
        history=state.history and state.history.forgotten(),
    )


def _shape_step(model: Model, log_shape: Array, sums: Float[Array, " 2"]) -> Float[Array, ""]:
    """Take a step of Fisher scoring in 1 / shape, in which the variance is linear."""
    average = model.average * model.used
    counts = average.max() if model.transforms is None else average.sum()
    stepped = log_shape - jnp.log(jnp.clip(1 - safe_divide(*sums), 1 / 4, 4))
    return jnp.minimum(stepped, jnp.log(_STEADIEST * jnp.maximum(counts, 1)))
