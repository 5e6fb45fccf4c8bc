"""The EM loop, with restarts.

With concrete data, Python drives the E-step's and the M-step's compiled functions. So it can read
a stream, report progress and stop early, and no compiled program depends on the number of steps.
Under a JAX transformation the same steps run in a `while_loop`, and their result is differentiated
at its fixed point. Steps that are to be unrolled run in a `scan`, which idles once they converge.
"""

import math
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base import checks
from .._base.advice import Advice
from .._base.compiling import compiled
from .._base.control import rematerialized, scan, updated_if, where, while_loop
from .._base.pytree import PyTree, is_traced, static, under_jit
from .._base.types import Scalar
from .._data import Samples
from .implicit import at_fixed_point
from .results import Callback, Progress, Record
from .starts import Take, Watched, unwatched

Params = TypeVar("Params")

_MOST_STEPS = 200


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
        """Tell whether the last step annealed or was rejected, so it cannot show convergence."""

    def turned_down(self, better: Params, /) -> Any:
        """Tell whether the M-step went back on an extrapolation that had lowered the objective."""

    def steps_alone(self) -> Self:
        """Return the algorithm without what only a start reads."""

    def point_of(self, params: Params, /) -> Any:
        """Return all that a plain step changes, as free real arrays of about unit size."""

    def at(self, params: Params, point: Any, /) -> Params:
        """Undo `point_of`."""

    def plain_step(self, samples: Samples, params: Params, /) -> tuple[Any, Array, Array]:
        """Return the point after a step with no guard, the log-likelihood, and the penalty."""


class Schedule(PyTree):
    """How long to run."""

    steps: int = static()
    restarts: int = static()
    count: Scalar  # of samples: the records are means
    tol: Scalar  # in nats a sample
    derivative: Literal["implicit", "unrolled", None] = static()


def steps_of(steps: int | None, tol: Scalar) -> tuple[int, Literal["implicit", "unrolled"]]:
    """Check a fit's options. Return the most steps, and how they are to be differentiated."""
    checks.in_range("tol", tol, 0)
    if steps is None:
        return _MOST_STEPS, "implicit" if is_traced(tol) or tol > 0 else "unrolled"
    return checks.whole("steps", steps, 1), "unrolled"


def run(
    algorithm: Algorithm[Params],
    samples: Samples,
    schedule: Schedule,
    callback: Callback | None = None,
    resume: Progress | None = None,
) -> tuple[Params, Record]:
    """Run EM from each start, and keep the result with the highest objective.

    `callback` is called at every step, initialization included. Here a `Progress.model` holds
    the algorithm's parameters.
    """
    if not (under_jit() or is_traced(algorithm, samples, schedule)):
        return _restarts(algorithm, samples, schedule, callback, resume)
    if callback is not None or resume is not None:
        raise ValueError(
            "checkpoint, callback and resume need concrete data: call fit outside jit."
        )
    samples.check_resident()
    return _traced(algorithm, samples, schedule)


@compiled
def _test_convergence(
    algorithm: Algorithm, params: Any, better: Any, total: Array, limits: tuple, before: tuple
) -> tuple[Array, Array, Array]:
    (count, tol), back = limits, algorithm.turned_down(better)
    found = total / count, (total - algorithm.penalty(params)) / count
    converged = (found[1] - before[1] < tol) & (tol > 0)  # approximate steps can end by falling
    converged &= jnp.logical_not(back | algorithm.searching(params))
    return *where(back, before, found), converged


def _step(
    algorithm: Algorithm, samples: Samples, schedule: Schedule, params: Any, before: tuple
) -> tuple[Any, Array, Array, Array]:
    """Measure parameters and improve them: (better ones, log-likelihood, objective, converged).

    `before` holds the last log-likelihood and objective, which stand if these are turned down.
    """
    total, statistics = algorithm.e_step(samples, params)
    better = algorithm.m_step(samples, params, statistics)
    limits = schedule.count, schedule.tol
    return better, *_test_convergence(
        algorithm.steps_alone(), params, better, total, limits, before
    )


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
        result = _run_steps(algorithm, samples, schedule, progress, callback)
        finals = np.append(progress.restarts, np.asarray(result[1].log_likelihood)[-1])
        best: Any = progress.best
        if best is None or np.asarray(result[1].objective)[-1] > np.asarray(best[1].objective)[-1]:
            best = result
        if len(finals) >= schedule.restarts:
            return best[0], best[1].replace(restarts=jax.device_put(finals))
        progress = blank(finals, best)


def _run_steps(
    algorithm: Algorithm,
    samples: Samples,
    schedule: Schedule,
    progress: Progress,
    callback: Callback | None,
) -> tuple[Any, Record]:
    """Take steps until converged. One last E-step measures the parameters that are returned."""
    while True:
        params = progress.model
        worst, records = (
            np.array(-np.inf, samples.dtype),
            (progress.log_likelihood, progress.objective),
        )
        before = tuple(np.append(worst, record)[-1] for record in records)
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
    params = better if algorithm.turned_down(better) else params
    return params, Record(**jax.device_put(record))


@jax.jit
def _traced(algorithm: Algorithm, samples: Samples, schedule: Schedule) -> tuple[Any, Record]:
    """Do as `_restarts` does, in JAX."""
    given = algorithm, samples, schedule
    if schedule.derivative != "unrolled":
        given = jax.lax.stop_gradient(given)
    if schedule.restarts == 1:
        params, record = _traced_steps(*given, 0)
    else:
        every = jax.lax.map(partial(_traced_steps, *given), jnp.arange(schedule.restarts))
        finals, best = every[1].log_likelihood[:, -1], every[1].objective[:, -1].argmax()
        params, record = jax.tree.map(lambda leaf: leaf[best], every)
        record = record.replace(restarts=finals)
    if schedule.derivative != "implicit":
        return params, record

    inputs = algorithm.steps_alone(), samples, params, schedule.count
    finals = record.log_likelihood[-1], record.objective[-1]
    point, finals = at_fixed_point(_plain_step, inputs, algorithm.point_of(params), finals)
    ended = jnp.arange(schedule.steps) >= record.steps - 1
    return algorithm.at(params, point), record.replace(
        log_likelihood=jnp.where(ended, finals[0], record.log_likelihood),
        objective=jnp.where(ended, finals[1], record.objective),
    )


@jax.jit
def _plain_step(inputs: tuple, point: Any) -> tuple[Any, tuple[Array, Array]]:
    algorithm, samples, params, count = inputs
    point, total, penalty = algorithm.plain_step(samples, algorithm.at(params, point))
    return point, (total / count, (total - penalty) / count)


class _LoopState(NamedTuple):
    params: Any
    measures: Float[Array, " 2"]  # the log-likelihood and the objective
    converged: Array
    rounds: Array  # one more than the steps, since the last only measures


def _traced_steps(
    algorithm: Algorithm, samples: Samples, schedule: Schedule, restart: int | Array
) -> tuple[Any, Record]:
    """Do as `_run_steps` does, in JAX. Unrolling keeps only each step's parameters."""

    def unfinished(state: _LoopState) -> Array:
        failed = (state.rounds > 0) & ~jnp.isfinite(state.measures[1])
        return ~(state.converged | failed) & (state.rounds <= schedule.steps)

    def advance(state: _LoopState) -> _LoopState:
        better, *measures, converged = _step(
            algorithm, samples, schedule, state.params, tuple(state.measures)
        )
        new = _LoopState(better, jnp.stack(measures), converged, state.rounds + 1)
        going = unfinished(new) | algorithm.turned_down(better)
        return new._replace(params=where(going, better, state.params))

    @rematerialized
    def unrolled(state: _LoopState, _: None) -> tuple[_LoopState, Array]:
        state = updated_if(unfinished(state), advance, state)
        return state, state.measures

    def recorded(both: tuple[_LoopState, Array]) -> tuple[_LoopState, Array]:
        state, later = advance(both[0]), jnp.arange(schedule.steps + 1) >= both[0].rounds
        return state, jnp.where(later[:, None], state.measures[None], both[1])

    params, worst = algorithm.init(samples, restart, unwatched), jnp.full(2, -np.inf, samples.dtype)
    state = _LoopState(params, worst, jnp.array(False), jnp.int32(0))
    if schedule.derivative == "unrolled":
        state, records = scan(unrolled, state, length=schedule.steps + 1)
    else:
        records = jnp.zeros((schedule.steps + 1, 2), samples.dtype)
        state, records = while_loop(lambda both: unfinished(both[0]), recorded, (state, records))
    return state.params, Record(
        log_likelihood=records[1:, 0],
        objective=records[1:, 1],
        converged=state.converged,
        steps=state.rounds - 1,
        restarts=records[-1:, 0],
        valid=jnp.isfinite(records[-1, 1]),
    )
