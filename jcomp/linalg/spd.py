"""Many small symmetric positive definite matrices at once, in plain array operations.

LAPACK is avoided on purpose: jaxlib 0.10 deadlocks on a two-core CPU when one program holds two
independent batched LAPACK calls, as a vmapped fit would.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.control import scan
from .elementary import matmul


def inverse_cholesky(
    matrices: Float[Array, "*batch k k"],
) -> tuple[Float[Array, "*batch k k"], Float[Array, "*batch"]]:
    """Return the lower triangular U with U M Uᵀ = I, so that M⁻¹ = UᵀU, and log|M|."""
    *batch, k, _ = matrices.shape
    if k == 0:
        return matrices, jnp.zeros(batch, matrices.dtype)
    # With the batch axis last, each elimination is one long vectorized operation.
    work = jnp.moveaxis(matrices.reshape(math.prod(batch), k, k), 0, -1)
    index = jnp.arange(k)
    rows, columns = index[:, None, None], index[None, :, None]
    limits = jnp.finfo(work.dtype)
    smallest = jax.lax.stop_gradient(limits.eps * jnp.diagonal(work).T + limits.tiny)

    def eliminate(
        work: Float[Array, "k k b"], j: Int[Array, ""]
    ) -> tuple[Float[Array, "k k b"], Float[Array, " b"]]:
        # Columns up to j hold the inverse factor so far, and the rest the Schur complement.
        pivot = jnp.maximum(work[j, j], smallest[j])
        multipliers = work[:, j][:, None] / pivot[None, None]
        row = jnp.where(columns == j, 1, work[j][None])
        reduced = jnp.where(columns == j, 0, work) - multipliers * row
        return jnp.where(rows > j, reduced, work), pivot

    work, pivots = scan(eliminate, work, index)
    unit = jnp.where(rows > columns, work, rows == columns)
    factor = jnp.moveaxis(unit * jax.lax.rsqrt(pivots)[:, None], -1, 0)
    return factor.reshape(matrices.shape), jnp.log(pivots).sum(0).reshape(batch)


def solve_spd(
    matrices: Float[Array, "*batch k k"], vectors: Float[Array, "*batch k"]
) -> Float[Array, "*batch k"]:
    """Solve M x = v for each matrix and its vector."""
    factor, _ = inverse_cholesky(matrices)
    half = (factor * vectors[..., None, :]).sum(-1)
    return (factor * half[..., None]).sum(-2)


def orthonormalize(columns: Float[Array, "p k"]) -> Float[Array, "p k"]:
    """Return the Gram–Schmidt basis of well-conditioned columns, in their order."""
    factor, _ = inverse_cholesky(matmul(columns.T, columns))
    return matmul(columns, factor.T)
