"""Large positive definite systems, from their products alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .elementary import safe_divide


def conjugate_gradients(
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    targets: Float[Array, "systems *shape"],
    steps: int,
    *,
    tol: Any = None,
    flat: Any = None,
) -> Float[Array, "systems *shape"]:
    """Solve one system for each target.

    Args:
        times: Multiplies each row by its matrix.
        precondition: Multiplies each row by a rough inverse of that.
        targets: The right-hand sides.
        steps: The most products to take. Without `tol` all are taken, which `grad` can follow.
        tol: The relative residual at which the loop may end.
        flat: For each system, the curvature at or under which it is singular, and halts.
    """

    def inner(left: Array, right: Array) -> Array:
        return (left * right).sum(range(1, targets.ndim), keepdims=True)

    first = inner(targets, direction := precondition(targets))
    enough = (jnp.finfo(first.dtype).eps if tol is None else tol**2) * first

    def step(state: tuple) -> tuple:
        solution, residual, direction, error, active, taken = state
        curvature = inner(direction, image := times(direction))
        if flat is not None:
            active &= curvature > flat.reshape(first.shape) * inner(direction, direction)
        length = safe_divide(error, active * curvature)
        solution, residual = solution + length * direction, residual - length * image
        left = inner(residual, eased := precondition(residual))
        active &= left > enough
        direction = eased + safe_divide(left, active * error) * direction
        return solution, residual, direction, left, active, taken + 1

    start = jnp.zeros_like(targets), targets, direction, first, first > 0, 0
    if tol is None:
        return jax.lax.scan(lambda state, _: (step(state), None), start, length=steps)[0][0]
    return jax.lax.while_loop(lambda state: state[4].any() & (state[5] < steps), step, start)[0]
