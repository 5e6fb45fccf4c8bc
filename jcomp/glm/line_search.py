"""Backtracking line search, for each sample's step and for the features' alike.

The step size is carried from one try to the next. It doubles, up to a whole Newton step, after a
try that is accepted, and falls to a quarter after one that is not.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

_ROUNDING = 16  # epsilons, in a sum of many terms


def toward(start: Array, target: Array, step_size: Array) -> Array:
    """Return the point to try. The step size has the arrays' leading axes, or none."""
    return start + step_size[(..., *[None] * (start.ndim - step_size.ndim))] * (target - start)


def least_accepted(before: Float[Array, "*shape"], magnitude: Array) -> Float[Array, "*shape"]:
    """Return the lowest objective that is no fall, given rounding in terms of this magnitude."""
    return before - _ROUNDING * jnp.finfo(before.dtype).eps * magnitude


def next_step_size(step_size: Float[Array, "*shape"], accepted: Any) -> Float[Array, "*shape"]:
    """Return the step size of the next try."""
    return jnp.where(accepted, jnp.minimum(2 * step_size, 1), step_size / 4)
