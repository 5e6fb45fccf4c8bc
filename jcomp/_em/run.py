"""The EM loop, with restarts.

With concrete data, Python drives the E-step's and the M-step's compiled functions. So it can read
a stream, report progress and stop early, and no compiled program depends on the number of steps.
Under a JAX transformation the same steps run in a `scan`, and do nothing once converged.
"""

import math
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.advice import Advice
from .._base.compiling import compiled
from .._base.pytree import PyTree, is_traced, static, under_jit
from .._base.types import Scalar
from .._data import Samples
from .results import Callback, Progress, Record
from .starts import Take, Watched, unwatched

Params = TypeVar("Params")


class Algorithm(Protocol[Params]):
    """A pytree that holds whatever stays fixed, and learns `Params`: any pytree of arrays.

    The two steps compile their own work, so that a start can use the same programs.
    """

    def init(self, samples: Samples, restart: int | Array, take: Take, /) -> Params:
        """Return the parameters from which this restart begins, making any steps with `take`."""

    def e_step(self, samples: Samples, params: Params, /) -> tuple[Float[Array, ""], Any]:
        """Return the samples' log-likelihood, or a bound on it, and their statistics."""

    def m_step(self, samples: Samples, params: Params, statistics: Any, /) -> Params:
        """Return better parameters. The samples are there for a line search."""

    def penalty(self, params: Params, /) -> Float[Array, ""]:
        """Return what the objective subtracts from the total log-likelihood."""

    def searching(self, params: Params, /) -> Any:
        """Tell whether the last step annealed or was turned down, so that its gain is no sign."""


class Schedule(PyTree):
    """How long to run."""

    steps: int = static()
    restarts: int = static()
    count: Scalar  # of samples: the records are means
    tol: Scalar  # in nats a sample


def run(
    algorithm: Algorithm[Params],
    samples: Samples,
    schedule: Schedule,
    callback: Callback | None = None,
    resume: Progress | None = None,
) -> tuple[Params, Record]:
    """Run EM from each start, and keep the result with the highest objective.

    `callback` hears of every step, those of the starts too. The `model` of a `Progress`, here, is
    the algorithm's parameters.
    """
    if not (under_jit() or is_traced(algorithm, samples, schedule)):
        return _restarts(algorithm, samples, schedule, callback, resume)
    if callback is not None or resume is not None:
        raise ValueError(
            "checkpoint, callback and resume need concrete data: call fit outside jit."
        )
    if schedule.restarts == 1:
        return _scan(algorithm, samples, schedule, 0)
    every, records = jax.lax.map(
        lambda restart: _scan(algorithm, samples, schedule, restart), jnp.arange(schedule.restarts)
    )
    finals, best = records.log_likelihood[:, -1], records.objective[:, -1].argmax()
    params, record = jax.tree.map(lambda leaf: leaf[best], (every, records))
    return params, record.replace(restarts=finals)


@compiled
def _judge(
    algorithm: Algorithm, params: Any, total: Array, count: Scalar, tol: Scalar, before: Any
) -> tuple[Array, Array, Array]:
    objective = (total - algorithm.penalty(params)) / count
    converged = (objective - before < tol) & (tol > 0)  # approximate steps can end by falling
    return total / count, objective, converged & jnp.logical_not(algorithm.searching(params))


def _step(
    algorithm: Algorithm, samples: Samples, schedule: Schedule, params: Any, before: Any
) -> tuple[Any, Array, Array, Array]:
    """Measure parameters and improve them: (better ones, log-likelihood, objective, converged)."""
    total, statistics = algorithm.e_step(samples, params)
    better = algorithm.m_step(samples, params, statistics)
    return better, *_judge(algorithm, params, total, schedule.count, schedule.tol, before)


def _restarts(
    algorithm: Algorithm,
    samples: Samples,
    schedule: Schedule,
    callback: Callback | None,
    resume: Progress | None,
) -> tuple[Any, Record]:
    empty = np.zeros(0, samples.dtype)

    def blank(finals: np.ndarray, best: Any) -> Progress:
        return Progress(
            model=None, log_likelihood=empty, objective=empty, restarts=finals, best=best
        )

    progress = blank(empty, None) if resume is None else resume
    while True:
        if progress.model is None or progress.start_step:
            take = Watched(progress, callback)
            progress = take.finished(algorithm.init(samples, progress.restart, take))
        result = _climb(algorithm, samples, schedule, progress, callback)
        finals = np.append(progress.restarts, np.asarray(result[1].log_likelihood)[-1])
        best: Any = progress.best
        if best is None or np.asarray(result[1].objective)[-1] > np.asarray(best[1].objective)[-1]:
            best = result
        if len(finals) >= schedule.restarts:
            return best[0], best[1].replace(restarts=jax.device_put(finals))
        progress = blank(finals, best)


def _climb(
    algorithm: Algorithm,
    samples: Samples,
    schedule: Schedule,
    progress: Progress,
    callback: Callback | None,
) -> tuple[Any, Record]:
    """Take steps until converged. One last E-step measures the parameters that are returned."""
    while True:
        params = progress.model
        before = np.append(np.array(-np.inf, samples.dtype), progress.objective)[-1]
        better, likelihood, objective, converged = _step(
            algorithm, samples, schedule, params, before
        )
        if not math.isfinite(objective):
            cause = f"The likelihood is not finite after {progress.step} steps."
            raise FloatingPointError(
                Advice(cause, "remove extreme outliers", "{dtype:fit in float64}")
            )
        progress = progress.replace(
            model=better,
            log_likelihood=np.append(progress.log_likelihood, likelihood),
            objective=np.append(progress.objective, objective),
        )
        if converged or progress.step > schedule.steps:
            break
        if callback is not None:
            callback(progress)
    taken = progress.step - 1
    record = {
        "log_likelihood": np.pad(progress.log_likelihood[1:], (0, schedule.steps - taken), "edge"),
        "objective": np.pad(progress.objective[1:], (0, schedule.steps - taken), "edge"),
        "converged": converged,
        "steps": np.int32(taken),
        "restarts": progress.log_likelihood[-1:],
        "valid": np.True_,
    }
    return params, Record(**jax.device_put(record))


def _scan(
    algorithm: Algorithm, samples: Samples, schedule: Schedule, restart: int | Array
) -> tuple[Any, Record]:
    """Run `_climb` as a scan. The backward pass keeps each step's parameters and nothing more."""

    def advance(state: tuple, step: Array) -> tuple:
        params, _, before, _, _ = state
        better, likelihood, objective, converged = _step(
            algorithm, samples, schedule, params, before
        )
        stay = converged | (step == schedule.steps)
        params = jax.tree.map(lambda old, new: jnp.where(stay, old, new), params, better)
        return params, likelihood, objective, converged, step

    @jax.checkpoint
    def body(state: tuple, step: Array) -> tuple[tuple, tuple]:
        state = jax.lax.cond(state[3], lambda state, _: state, advance, state, step)
        return state, state[1:3]

    worst = jnp.array(-jnp.inf, samples.dtype)
    params = algorithm.init(samples, restart, unwatched)
    state = (params, worst, worst, jnp.array(False), jnp.int32(0))
    steps = jnp.arange(schedule.steps + 1, dtype=jnp.int32)
    (params, *_, converged, taken), (likelihoods, objectives) = jax.lax.scan(body, state, steps)
    return params, Record(
        log_likelihood=likelihoods[1:],
        objective=objectives[1:],
        converged=converged,
        steps=taken,
        restarts=likelihoods[-1:],
        valid=jnp.isfinite(objectives[-1]),
    )
