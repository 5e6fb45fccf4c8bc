"""The top eigenpairs of an operator whose eigenvalues may span many decades, and their derivative.

Rounding blurs every eigenvalue by the type's epsilon times the largest. Where that would matter
beside a bulk of size 1, the largest pairs are locked and the rest are found again without them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base.compiling import compiled
from .._base.control import if_needed, loop, saved
from .._base.pytree import PyTree
from .decompositions import eigen_tangents
from .elementary import matmul
from .iterative import conjugate_gradients
from .lanczos import Eigenpairs, Goal, Operator, lanczos, placeholders

_BLUR = 1e-3  # the most rounding that is tolerated; also the range that is locked at a time


def top_eigenpairs(
    operator: Operator,
    start: Any,
    rank: int,
    *,
    tol: Any,
    max_passes: int,
    floor: Any,
    slack: Any = 0.0,
    stop_early: Any = False,
) -> Eigenpairs:
    """Find the `rank` largest eigenpairs of a positive semi-definite operator of scale 1.

    Args:
        operator: A callable pytree that multiplies a block of columns. Derivatives are taken
            with respect to its leaves.
        start: Random columns, at least as many as `block_width` says.
        rank: How many pairs to find. Some more follow them, approximate and without derivatives.
        tol: The residual at which to stop.
        max_passes: The most products to take.
        floor: Pairs whose eigenvalue is not above this are taken to be unused. They need not
            converge, and their derivative, ill-conditioned inside the bulk, stays within the span.
        slack: A pair may stop at `tol` times 1 + slack · (floor / λ)².
        stop_early: Stop once all are known to be above the floor, so that more can be asked for.
    """
    goal = Goal(
        rank=rank, max_passes=max_passes, tol=tol, floor=floor, slack=slack, stop_early=stop_early
    )
    # `custom_jvp` takes only arrays for leaves, and an operator that reads a stream has a function.
    operator = jax.tree.map(lambda x: jax.tree_util.Partial(x) if callable(x) else x, operator)
    return _solve(operator, start, goal)


class _Deflated(PyTree):
    """An operator confined to what is orthogonal to some vectors."""

    operator: Operator
    vectors: Float[Array, "p k"]

    def __call__(self, block: Any) -> Float[Array, "p b"]:
        return _without(self.vectors, self.operator(_without(self.vectors, block)))


@compiled
def _without(vectors: Float[Array, "p k"], block: Any) -> Float[Array, "p b"]:
    return block - matmul(vectors, matmul(vectors.T, block))


@jax.custom_jvp
def _solve(operator: Operator, start: Any, goal: Goal) -> Eigenpairs:
    def one_round(state: tuple) -> tuple:
        pairs, locked, _ = state
        remaining = if_needed(
            locked.any(),
            lambda: _Deflated(operator=operator, vectors=_only(pairs, locked)),
            lambda: operator,
        )
        return _merged(pairs, locked, lanczos(remaining, start, goal), goal)

    nothing = placeholders(start)
    state = nothing, np.zeros(len(nothing.values), bool), np.True_
    return loop(lambda state: state[2], one_round, state, inputs=(operator, start, goal))[0]


@compiled
def _only(pairs: Eigenpairs, chosen: Bool[Array, " k"]) -> Float[Array, "p k"]:
    return pairs.vectors * chosen[None]


@compiled
def _merged(pairs: Eigenpairs, locked: Any, rest: Eigenpairs, goal: Goal) -> tuple:
    """Put new pairs after the locked ones. Return them, which to lock next, and whether to."""
    source = jnp.maximum(jnp.arange(len(locked)) - locked.sum(), 0)
    merged = Eigenpairs(
        values=jnp.where(locked, pairs.values, rest.values[source]),
        vectors=jnp.where(locked[None], pairs.vectors, rest.vectors[:, source]),
        residual=rest.residual,
        passes=pairs.passes + rest.passes,
    )
    largest = rest.values[0]
    locked |= merged.values > _BLUR * largest
    blurred = largest * jnp.finfo(largest.dtype).eps > _BLUR
    return merged, locked, blurred & ~locked.all() & (merged.passes < goal.max_passes)


@_solve.defjvp
def _implicit_jvp(primals: tuple, tangents: tuple) -> tuple:
    """Differentiate A v = λ v, and not the iterations that solved it."""
    operator, _, goal = primals
    pairs, floor = saved(_solve(*primals)), goal.floor
    values, vectors = pairs.values[: goal.rank], pairs.vectors[:, : goal.rank]
    _, change = jax.jvp(lambda moved: moved(vectors), (operator,), (tangents[0],))
    inside = matmul(vectors.T, change)
    d_values, d_vectors = eigen_tangents(values, vectors, inside)
    used = (values > floor)[None, :]

    def outside(block: Float[Array, "p k"]) -> Float[Array, "p k"]:
        return jnp.where(used, block - matmul(vectors, matmul(vectors.T, block)), 0)

    def shifted(block: Float[Array, "p k"]) -> Float[Array, "p k"]:
        """Multiply column i by λ_i − A outside the span, and by λ_i within it."""
        return block * jnp.maximum(values, floor)[None, :] - outside(operator(outside(block)))

    def solve(multiply: Operator, target: Float[Array, "p k"]) -> Float[Array, "p k"]:
        return conjugate_gradients(
            lambda rows: multiply(rows.T).T,
            lambda rows: rows,
            target.T,
            10 * goal.max_passes,
            tol=goal.tol / 10,
            flat=64 * jnp.finfo(values.dtype).eps * jnp.abs(values),
        ).T

    d_vectors += jax.lax.custom_linear_solve(shifted, outside(change), solve, symmetric=True)
    spare = len(pairs.values) - goal.rank
    return pairs, pairs.replace(
        values=jnp.pad(d_values, (0, spare)),
        vectors=jnp.pad(d_vectors, [(0, 0), (0, spare)]),
        residual=jnp.zeros_like(pairs.residual),
        passes=np.zeros((), jax.dtypes.float0),
    )
