"""The top eigenpairs of a symmetric operator, from its products alone.

The eigenvalues that matter sit just above a dense bulk, where power iterations are slow. This is
block Lanczos with full reorthogonalization and a thick restart at every pass, so that its state
has a fixed size however many passes it takes.

The loop avoids LAPACK's threads, which spin on after a call and halve the next product's speed.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.compiling import compiled, elementwise, seldom
from .._base.control import loop, while_loop
from .._base.pytree import PyTree, static
from .decompositions import eigh
from .elementary import matmul, safe_divide
from .spd import inverse_cholesky

_DIRECT_SIZE = 256  # up to here, one product with the identity and `eigh` cost less
_KEPT_BLOCKS = 3
_ROUNDING = 8  # epsilons of the largest eigenvalue, under which no residual can be driven
_BULK_TOL = 0.02  # of the first pair under the floor, which shows that nothing more is above it

Operator = Callable[[Any], Any]


class Eigenpairs(PyTree):
    """Eigenvalues, descending, with their vectors and the solver's record.

    Those after the ones that were asked for come free, and are approximate.
    """

    values: Float[Array, " k"]
    vectors: Float[Array, "p k"]
    residual: Float[Array, ""]  # the largest ‖Av − λv‖ / max(λ, 1), less any slack
    passes: Int[Array, ""]


class Goal(PyTree):
    """When to stop."""

    rank: int = static()  # how many pairs are wanted
    max_passes: int = static()
    tol: Any
    floor: Any  # pairs under it are noise: they are not used, and need not converge
    slack: Any  # times `tol`, that a pair at the floor is allowed besides
    stop_early: Any  # whether to stop once all that are wanted are known to be above the floor


class _Krylov(PyTree):
    pairs: Eigenpairs
    directions: Float[Array, "p b"]  # what the last product held outside the basis
    unfinished: Bool[Array, ""]


def block_width(rank: int) -> int:
    """Return how many columns are multiplied at a time."""
    return 16 * max(1, math.ceil(rank / 38))


def kept_pairs(start: Float[Any, "p b"]) -> int:
    """Return how many pairs `lanczos` gives. The usual basis stays under 64, where eigh threads."""
    return min(_KEPT_BLOCKS * start.shape[1] - 1, len(start))


def lanczos(operator: Operator, start: Any, goal: Goal) -> Eigenpairs:
    """Find the largest eigenpairs of a positive semi-definite operator, from random columns."""
    size, width = start.shape
    if size <= max(_DIRECT_SIZE, 2 * (_KEPT_BLOCKS + 1) * width):
        return _direct(operator(np.eye(size, dtype=start.dtype)), kept_pairs(start))

    def advance(state: _Krylov) -> _Krylov:
        block = _next_block(state, start)
        return _extend(state.pairs, block, operator(block), goal)

    inputs = operator, start, goal
    return loop(lambda state: state.unfinished, advance, _begin(start), inputs=inputs).pairs


@partial(compiled, static=1)
def _direct(matrix: Float[Array, "p p"], kept: int) -> Eigenpairs:
    values, vectors = eigh(matrix)
    return Eigenpairs(
        values=values[:kept],
        vectors=vectors[:, :kept],
        residual=jnp.zeros((), matrix.dtype),
        passes=jnp.ones((), jnp.int32),
    )


def placeholders(start: Any) -> Eigenpairs:
    """Return zero vectors, which rank last until real ones displace them."""
    fields = {
        "values": np.full(kept_pairs(start), -1, start.dtype),
        "vectors": np.zeros((len(start), kept_pairs(start)), start.dtype),
        "residual": np.zeros((), start.dtype),
        "passes": np.zeros((), np.int32),
    }
    return Eigenpairs(**jax.device_put(fields))


def _begin(start: Any) -> _Krylov:
    directions, unfinished = jax.device_put((start, np.True_))
    return _Krylov(pairs=placeholders(start), directions=directions, unfinished=unfinished)


@compiled
@seldom
@elementwise
def _next_block(state: _Krylov, noise: Float[Array, "p b"]) -> Float[Array, "p b"]:
    """Make the directions orthonormal and orthogonal to the pairs, by repeated Cholesky QR."""
    basis, eps = state.pairs.vectors, jnp.finfo(noise.dtype).eps
    identity = jnp.eye(noise.shape[1], dtype=noise.dtype)

    def improve(carry: tuple) -> tuple:
        block, _, rounds = carry
        block -= matmul(basis, matmul(basis.T, block))
        gram = matmul(block.T, block)
        error = jnp.abs(gram - identity).max()
        shift = 16 * len(gram) * eps * jnp.minimum(error, 1)  # keeps a singular Gram factorable
        return matmul(block, inverse_cholesky(gram + shift * identity)[0].T), error, rounds + 1

    def unit(block: Float[Array, "p b"]) -> Float[Array, "p b"]:
        return safe_divide(block, jnp.linalg.norm(block, axis=0, keepdims=True))

    # A trace of noise supplies fresh directions when the operator's range is exhausted.
    block = unit(unit(state.directions) + eps * unit(jnp.roll(noise, state.pairs.passes + 1, 0)))
    start = block, jnp.ones((), noise.dtype), 0
    return while_loop(lambda c: (c[1] > 0.01) & (c[2] < 10), improve, start)[0]


@compiled
def _extend(
    old: Eigenpairs, block: Float[Array, "p b"], product: Float[Array, "p b"], goal: Goal
) -> _Krylov:
    """Add one block to the basis, and keep the best Ritz pairs."""
    kept, rank = len(old.values), goal.rank
    basis = jnp.concatenate([old.vectors, block], axis=1)
    coupling = matmul(basis.T, product)
    left = jnp.concatenate([jnp.diag(old.values), coupling[:kept].T])
    values, rotation = eigh(jnp.concatenate([left, coupling], axis=1))

    remainder = product - matmul(basis, coupling)
    errors = jnp.linalg.norm(matmul(remainder, rotation[kept:, :rank]), axis=0)
    errors = jnp.maximum(errors - _ROUNDING * jnp.finfo(errors.dtype).eps * values[0], 0)
    errors = jnp.where(values[:rank] < -0.5, jnp.inf, errors / jnp.maximum(values[:rank], 1))
    above = values[:rank] > goal.floor
    first_under = jnp.cumsum(~above) == 1
    needed = jnp.where(
        above,
        1 / (1 + goal.slack * safe_divide(goal.floor, values[:rank]) ** 2),
        first_under * jnp.minimum(goal.tol / _BULK_TOL, 1),
    )
    pairs = Eigenpairs(
        values=values[:kept],
        vectors=matmul(basis, rotation[:, :kept]),
        residual=jnp.where(needed > 0, errors * needed, 0).max().astype(values.dtype),
        passes=old.passes + 1,
    )
    unfinished = (pairs.residual > goal.tol) & (pairs.passes < goal.max_passes)
    unfinished &= ~(above.all() & goal.stop_early)
    return _Krylov(pairs=pairs, directions=remainder, unfinished=unfinished)
