"""Products at full precision, and elementwise operations with finite derivatives at zero."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import Precision
from jaxtyping import Array, ArrayLike, Float

# GPUs and TPUs otherwise multiply in TF32 or bfloat16, which is too coarse for expanded squares.
matmul = partial(jnp.matmul, precision=Precision.HIGHEST)
einsum = partial(jnp.einsum, precision=Precision.HIGHEST)


def _not_positive(x: Any) -> Any:
    """Count subnormal numbers as 0. CPUs and TPUs flush them, but on a GPU, 1 / x overflows."""
    return x < jnp.finfo(jnp.result_type(x, float)).tiny


def safe_divide(top: ArrayLike, bottom: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return top / bottom where bottom is positive, and 0 where it is zero or negative."""
    empty = _not_positive(bottom)
    dtype = jnp.result_type(top, bottom, float)
    quotient = _quotient(jnp.asarray(top, dtype), jnp.where(empty, 1, bottom).astype(dtype))
    return jnp.where(empty, 0, quotient)


@jax.custom_jvp
def _quotient(top: Array, bottom: Array) -> Array:
    return top / bottom


@_quotient.defjvp
def _quotient_jvp(primals: tuple, tangents: tuple) -> tuple:
    """Do without JAX's own bottom⁻², which overflows long before the derivative does."""
    quotient = _quotient(*primals)
    return quotient, (tangents[0] - quotient * tangents[1]) / primals[1]


def safe_sqrt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return the square root where x is positive, and 0 where it is zero or negative."""
    empty = _not_positive(x)
    return jnp.where(empty, 0, jnp.sqrt(jnp.where(empty, 1, x)))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def largest(x: Float[Array, "..."], axis: int | None = None) -> Float[Array, "..."]:
    """Return the maximum, with a derivative that is safe in a compiled program.

    JAX's own looks for entries equal to the maximum. XLA may have rounded them anew, and if none is
    equal, that derivative is 0 / 0.
    """
    return x.max(axis)


@largest.defjvp
def _largest_jvp(axis: int | None, primals: tuple, tangents: tuple) -> tuple:
    (x,), (change,) = primals, tangents
    place = x.argmax(axis, keepdims=axis is not None)
    found = change.ravel()[place] if axis is None else jnp.take_along_axis(change, place, axis)
    return largest(x, axis), found.squeeze(axis)


def positive_peak(rows: Float[Array, "k p"]) -> Float[Array, "k p"]:
    """Flip each row so that its entry of largest magnitude is positive."""
    return jnp.where(rows.max(1, keepdims=True) < -rows.min(1, keepdims=True), -rows, rows)
