"""Loops and branches that work in Python, under `jit` and `vmap`, and inside `shard_map`.

Python can read a stream, and compiles no more than it runs, so it drives the outer ones where
values are concrete. JAX's own need two things more. Under `vmap` a branch must still skip the work
that no member of the batch needs. Inside `shard_map`, what a loop carries must be typed from the
start as varying between the devices.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool

from .pytree import is_traced
from .varying import varying_as, varying_as_result

State = TypeVar("State")


def scan(step: Callable, state: State, rows: Any = None, length: int | None = None) -> tuple:
    """Do as `jax.lax.scan` does."""
    state = varying_as_result(state, lambda: step(state, jax.tree.map(lambda x: x[0], rows))[0])
    return jax.lax.scan(lambda now, row: _typed(step(now, row), state), state, rows, length)


def _typed(results: tuple, state: Any) -> tuple:
    return varying_as(results[0], state), results[1]


def iterate(step: Callable[[State], State], state: State, times: int) -> State:
    """Apply a step so many times."""
    return scan(lambda now, _: (step(now), None), state, length=times)[0]


def while_loop(unfinished: Callable[[State], Any], step: Callable, state: State) -> State:
    """Do as `jax.lax.while_loop` does."""
    state = varying_as_result(state, lambda: (step(state), unfinished(state)))
    return jax.lax.while_loop(unfinished, lambda now: varying_as(step(now), state), state)


def cond(condition: Any, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
    """Do as `jax.lax.cond` does. Under `vmap` both branches run, so they should be cheap."""
    like = varying_as_result(0.0, lambda: (then(), otherwise()))
    return jax.lax.cond(
        condition, lambda: varying_as(then(), like), lambda: varying_as(otherwise(), like)
    )


@jax.custom_batching.custom_vmap
def in_any_member(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """Return the flag; under `vmap`, whether any member of the batch has it."""
    return flag


@in_any_member.def_vmap
def _over_members(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return in_any_member(flags.any()), False


def unless_idle(needed: Any, general: Callable[[], State], shortcut: Callable[[], State]) -> State:
    """Branch between two ways to the same result, of which `general` is right in every case."""
    return cond(in_any_member(jnp.asarray(needed, bool)), general, shortcut)


def where(condition: Any, chosen: State, otherwise: State) -> State:
    """Choose between two pytrees by a condition on their leading axes. Leaves with fewer stay."""

    def pick(first: Array, second: Array) -> Array:
        if (spare := jnp.ndim(first) - jnp.ndim(condition)) < 0:
            return first
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + (1,) * spare), first, second)

    return jax.tree.map(pick, chosen, otherwise)


def rematerialized(function: Callable) -> Callable:
    """Make the backward pass recompute the function's arrays, except those that are `saved`."""
    return jax.checkpoint(function, policy=jax.checkpoint_policies.save_only_these_names("saved"))


def saved(results: State) -> State:
    """Keep results for the backward pass, if a recomputation need not reproduce them.

    It rounds differently, which is enough to flip an eigenvector's sign, and with it the gradient.
    """
    return jax.tree.map(lambda leaf: checkpoint_name(leaf, "saved"), results)


def repeat(
    step: Callable[[State, Any], State], state: State, plans: Any, *, for_derivatives: int = 0
) -> State:
    """Fold `step` over the rows of `plans`, in Python if the state is concrete.

    The first `for_derivatives` rows only give the state its derivatives, so Python skips them.
    """
    if is_traced(state):
        return scan(rematerialized(lambda s, plan: (step(s, plan), None)), state, plans)[0]
    for row in range(for_derivatives, len(jax.tree.leaves(plans)[0])):
        state = step(state, jax.tree.map(lambda column, row=row: column[row], plans))
    return state


def branch(condition: Any, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
    """Return one of two results, in Python if the condition is concrete."""
    if is_traced(condition):
        return cond(condition, then, otherwise)
    return then() if condition else otherwise()


def updated_if(condition: Any, update: Callable[[State], State], state: State) -> State:
    """Make a costly update if the condition holds. `vmap` skips it too, if it holds for none."""
    if is_traced(condition):
        return unless_idle(condition, lambda: where(condition, update(state), state), lambda: state)
    return update(state) if condition else state


def if_needed(needed: Any, general: Callable[[], Any], shortcut: Callable[[], Any]) -> Any:
    """Do as `unless_idle` does in Python, where the shortcut saves some work or some compiling.

    JAX compiles the general way alone, so the two results need not have the same structure.
    """
    return general() if is_traced(needed) or needed else shortcut()


def trimmed(columns: Array, grain: int = 4) -> Array:
    """Drop the last columns that are 0, if that is known, to a size that others will share."""
    if is_traced(columns):
        return columns
    last = np.nonzero(np.asarray(columns))[-1].max(initial=0)
    return columns[..., : (last // grain + 1) * grain]


def loop(
    unfinished: Callable[[State], Any], step: Callable[[State], State], state: State, *, inputs: Any
) -> State:
    """Apply `step` for as long as the state is unfinished, in Python if all is concrete.

    `inputs` holds whatever else the step reads. There is no reverse-mode derivative.
    """
    if is_traced(state, inputs):
        return while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def join_and_sum(function: Callable[[Any], tuple[Any, Any]], chunks: Any) -> tuple[Any, Any]:
    """Go along the first axis: join the function's first results, and add up its second.

    Of several chunks, the backward pass works each out again, and so keeps none of its arrays.
    """
    first = jax.tree.map(lambda leaf: leaf[0], chunks)
    if len(jax.tree.leaves(chunks)[0]) == 1:
        return function(first)
    function = rematerialized(function)

    def add(total: Any, chunk: Any) -> tuple[Any, Any]:
        rows, terms = function(chunk)
        return jax.tree.map(jnp.add, total, terms), rows

    total, rows = scan(add, blank(partial(function, first))[1], chunks)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rows), total


def blank(function: Callable[[], State]) -> State:
    """Return zeros in the form of a function's result."""
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(function))


def transposed(linear: Callable[[Array], Array], shape: tuple[int, ...], amounts: Array) -> Array:
    """Apply the transpose of a linear function of arrays of this shape."""
    zeros = jnp.zeros(shape, amounts.dtype)
    # The transpose by an argument that does not vary between devices would add up all of theirs.
    zeros = varying_as_result(zeros, lambda: (linear(zeros), amounts))
    return jax.linear_transpose(linear, zeros)(varying_as(amounts, zeros))[0]
