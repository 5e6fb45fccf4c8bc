"""Loops and branches: in Python, which can read a stream and compiles no more than it runs, or in
JAX where the values are traced."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from .pytree import is_traced

State = TypeVar("State")


def repeat(
    step: Callable[[State, Any], State], state: State, plans: Any, *, for_derivatives: int = 0
) -> State:
    """Fold `step` over the rows of `plans`.

    The first `for_derivatives` rows only give the state its derivatives, so Python skips them.
    """
    if is_traced(state):
        return jax.lax.scan(jax.checkpoint(lambda s, plan: (step(s, plan), None)), state, plans)[0]
    for row in range(for_derivatives, len(jax.tree.leaves(plans)[0])):
        state = step(state, jax.tree.map(lambda column, row=row: column[row], plans))
    return state


def branch(condition: Any, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
    """Return one of two results."""
    if is_traced(condition):
        return jax.lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()


def if_needed(needed: Any, general: Callable[[], Any], shortcut: Callable[[], Any]) -> Any:
    """Branch between two ways to the same effect, of which `general` is right in every case.

    The shortcut saves Python some work or some compiling. JAX compiles the general way alone, so
    unlike those of `branch`, the two results need not have the same structure.
    """
    return general() if is_traced(needed) or needed else shortcut()


def loop(
    unfinished: Callable[[State], Any], step: Callable[[State], State], state: State, *, inputs: Any
) -> State:
    """Apply `step` for as long as the state is unfinished. It has no reverse-mode derivative.

    `inputs` holds whatever else the step reads.
    """
    if is_traced(state, inputs):
        return jax.lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def join_and_sum(function: Callable[[Any], tuple[Any, Any]], chunks: Any) -> tuple[Any, Any]:
    """Go along the first axis: join the function's first results, and add up its second.

    The backward pass works each chunk out again, and so keeps none of its arrays.
    """
    function, first = jax.checkpoint(function), jax.tree.map(lambda leaf: leaf[0], chunks)
    if len(jax.tree.leaves(chunks)[0]) == 1:
        return function(first)

    def add(total: Any, chunk: Any) -> tuple[Any, Any]:
        rows, terms = function(chunk)
        return jax.tree.map(jnp.add, total, terms), rows

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first)[1])
    total, rows = jax.lax.scan(add, zeros, chunks)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rows), total
