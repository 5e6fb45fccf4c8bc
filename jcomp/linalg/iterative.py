"""Large positive definite systems, from their products alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.control import iterate, while_loop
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
        return iterate(step, start, steps)[0]
    return while_loop(lambda state: state[4].any() & (state[5] < steps), step, start)[0]


def solve_iteratively(
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    targets: Float[Array, "systems *shape"],
    steps: int,
) -> Float[Array, "systems *shape"]:
    """Run conjugate gradients to the type's precision, and differentiate the exact solution.

    The derivative of many of its steps would be ruled by their rounding.
    """
    tol = float(jnp.finfo(targets.dtype).eps) ** 0.5

    def solve(times: Callable[[Array], Array], targets: Array) -> Array:
        return conjugate_gradients(times, precondition, targets, steps, tol=tol)

    return jax.lax.custom_linear_solve(times, targets, solve, symmetric=True)
