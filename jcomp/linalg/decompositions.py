"""Dense decompositions that are safe under `vmap` and have finite derivatives at ties."""

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float

from .._base.control import saved
from .elementary import matmul

# One matrix at a time: batched LAPACK calls can deadlock (see spd.py).
_eigh = sequential_vmap(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
_svd = sequential_vmap(lambda matrix: tuple(jnp.linalg.svd(matrix, full_matrices=False))[1:])


def eigen_tangents(
    values: Float[Array, " k"], vectors: Float[Array, "p k"], change: Float[Array, "k k"]
) -> tuple[Float[Array, " k"], Float[Array, "p k"]]:
    """Return how eigenpairs move within their own span, given change = Vᵀ dM V.

    Vectors whose eigenvalues agree to rounding have no preferred basis, and do not rotate.
    """
    gaps = values[None, :] - values[:, None]
    sizes = jnp.abs(values)
    eps = jnp.finfo(values.dtype).eps
    tied = jnp.abs(gaps) <= 64 * eps * (sizes[None, :] + sizes[:, None] + eps * sizes.max())
    rotation = change * jnp.where(tied, 0, 1 / jnp.where(tied, 1, gaps))
    return jnp.diagonal(change), matmul(vectors, rotation)


@jax.custom_jvp
def eigh(matrix: Float[Array, "k k"]) -> tuple[Float[Array, " k"], Float[Array, "k k"]]:
    """Return a symmetric matrix's eigenvalues, descending, and its eigenvectors as columns."""
    # A GPU keeps subnormal numbers, and its solver returns NaN for a matrix of them.
    values, vectors = _eigh(jnp.where(abs(matrix) < jnp.finfo(matrix.dtype).tiny, 0, matrix))
    return values[::-1], vectors[:, ::-1]


@eigh.defjvp
def _eigh_jvp(primals: tuple, tangents: tuple) -> tuple:
    values, vectors = saved(eigh(*primals))
    change = matmul(vectors.T, matmul(tangents[0], vectors))
    return (values, vectors), eigen_tangents(values, vectors, (change + change.T) / 2)


@jax.custom_jvp
def right_singular(tall: Float[Array, "p k"]) -> tuple[Float[Array, " k"], Float[Array, "k k"]]:
    """Return `eigh(tall.T @ tall)` without squaring the condition number."""
    singular, rows = _svd(tall)
    return singular**2, rows.T


@right_singular.defjvp
def _right_singular_jvp(primals: tuple, tangents: tuple) -> tuple:
    values, vectors = saved(right_singular(*primals))
    half = matmul(matmul(primals[0], vectors).T, matmul(tangents[0], vectors))
    return (values, vectors), eigen_tangents(values, vectors, half + half.T)
