"""Continuous poses, fitted on the sensor with the Jacobian that JAX gives.

This takes any operator, and any filter that follows it. For affine maps alone, `refine` is faster.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base.control import scan
from .._base.pytree import PyTree
from .._poses import Continuous
from ..linalg import inverse_cholesky, largest, matmul
from .search import Searcher

_ROUNDS = 3


class Refinement(PyTree):
    """An image's most probable pose near a member, and its factors there."""

    theta: Float[Array, "*b t"]
    covariance: Float[Array, "*b t t"]
    factors: Float[Array, "*b j"]
    log_occam: Float[Array, "*b"]  # what integrating θ out adds to the log-likelihood


def refined(
    searcher: Searcher,
    poses: Continuous,
    misfit: Callable[[Array], Array],
    cluster: Int[Array, ""],
    member: Int[Array, ""],
    factors: Float[Array, " j"],
) -> Refinement:
    """Minimize the squares of `misfit(standard prediction)`, under the priors."""
    size, dtype = len(own := poses.prior()), factors.dtype
    prior = jnp.asarray(np.pad(own, (0, len(factors))), dtype)
    prior += jnp.diag(jnp.arange(len(prior)) >= size)

    def residual(state: Array) -> tuple[Array, Array]:
        def moved(latents: Array) -> Array:
            return poses.at(member, state[:size], latents[0])[None]

        return (misfit(searcher.predicted(moved, cluster[None], state[None, size:])[0]),) * 2

    def improve(state: Array, row: None) -> tuple[Array, Array]:
        slopes, errors = jax.jacfwd(residual, has_aux=True)(state)
        root, _ = inverse_cholesky(matmul(slopes.T, slopes) + prior)
        move = -matmul(matmul(root, matmul(errors, slopes) + matmul(prior, state)), root)
        reach = largest(abs(move[:size]) * jnp.sqrt(jnp.diagonal(prior)[:size]))
        return state + move / jnp.maximum(reach, 1), root[:, :size]  # a prior deviation at most

    state, roots = scan(improve, jnp.pad(factors, (size, 0)), length=_ROUNDS)
    theta, covariance = state[:size], matmul(roots[-1].T, roots[-1])
    volume = np.linalg.slogdet(own)[1].item() + inverse_cholesky(covariance)[1]
    cost = matmul(theta, matmul(prior[:size, :size], theta))
    return Refinement(
        theta=theta, covariance=covariance, factors=state[size:], log_occam=(volume - cost) / 2
    )
