"""An image's pose and factors, fitted on the sensor with the Jacobian that JAX gives.

This takes any operator, and any filter that follows it. For affine maps alone, `refine` is faster.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base.control import scan
from .._base.pytree import PyTree
from .._poses import Continuous
from ..linalg import inverse_cholesky, largest, matmul
from .model import Standard
from .search import Searcher

_ROUNDS = 2


class Refinement(PyTree):
    """An image's most probable pose near a member, and its factors there."""

    theta: Float[Array, "*b t"]
    theta_covariance: Float[Array, "*b t t"]
    factors: Float[Array, "*b j"]
    covariance: Float[Array, "*b j j"]
    residual: Float[Array, "*b d"]  # whitened
    log_occam: Float[Array, "*b 2"]  # what integrating out θ adds, and then the factors' volume


class GaussNewton(PyTree):
    """A model's continuous poses, and its clusters as those read them."""

    poses: Continuous
    models: Standard  # with W prepared for the poses, and without the blank
    blank: Float[Array, ""]

    @classmethod
    def of(cls, searcher: Searcher) -> Self:
        """Prepare a model. Unless it refines its poses, θ is empty."""
        mixture, models, blank = searcher.mixture, searcher.standard, searcher.view.blank
        poses = Continuous.of(mixture.transforms, mixture.knots, fixed=not mixture.refine)
        prepared = jax.vmap(jax.vmap(poses.prepared, 1, 1))(models.basis.at[..., -1].add(-blank))
        return cls(poses=poses, models=models.replace(basis=prepared), blank=blank)

    def fit(
        self,
        whiten: Callable[[Float[Array, "c p"]], Float[Array, "c d"]],
        target: Float[Array, " d"],
        cluster: Int[Array, ""],
        member: Int[Array, ""],
    ) -> Refinement:
        """Minimize ‖target − whiten(standard prediction)‖², under the priors."""
        model, own = jax.tree.map(lambda leaf: leaf[cluster], self.models), self.poses.prior()
        size, count = len(own), model.basis.shape[1] - 1 + model.brightness.shape[1]
        prior = np.pad(own, (0, count)) + np.diag([0] * size + [1] * count)
        prior = jnp.asarray(prior, target.dtype)

        def columns(theta: Array) -> tuple[Array, Array]:
            moved = jax.vmap(self.poses.at, (None, None, 1))(member, theta, model.basis)
            return moved, moved.at[-1].add(self.blank)

        def improve(state: Array, row: None) -> tuple[Array, tuple[Array, Array]]:
            slopes, shown = jax.jacfwd(columns, has_aux=True)(state[:size])
            extended, (gain, level) = jnp.append(state[size:], 1), model.brightness
            amounts = jnp.append(extended[: len(shown) - 1], 1)
            amounts = amounts.at[-1].add(matmul(gain, extended[len(shown) - 1 : -1]))
            slopes = (amounts[:, None, None] * slopes).sum(0).T
            white = whiten(jnp.concatenate([slopes, shown, jnp.ones_like(shown[:1])]))
            bright = gain[:, None] * white[-2:-1] + level[:, None] * white[-1:]
            jacobian = jnp.concatenate([white[:-2], bright])
            residual = target - white[-2] - matmul(state[size:], jacobian[size:])
            gram = jax.lax.map(partial(matmul, jacobian), jacobian)  # under vmap, faster by rows
            root, _ = inverse_cholesky(gram + prior)
            move = matmul(matmul(root, matmul(jacobian, residual) - matmul(prior, state)), root)
            reach = abs(move[:size]) * jnp.sqrt(jnp.diagonal(prior)[:size])
            move /= largest(jnp.append(reach, 1))  # a prior deviation at most
            return state + move, (matmul(root.T, root), residual - matmul(move, jacobian))

        state, found = scan(
            improve, jnp.zeros(len(prior), target.dtype), length=_ROUNDS if size else 1
        )
        theta, (covariance, residual) = state[:size], (each[-1] for each in found)
        whole, of_theta = (inverse_cholesky(x)[1] for x in (covariance, covariance[:size, :size]))
        cost = matmul(theta, matmul(prior[:size, :size], theta)) - np.linalg.slogdet(own)[1].item()
        return Refinement(
            theta=theta,
            theta_covariance=covariance[:size, :size],
            factors=state[size:],
            covariance=covariance[size:, size:],
            residual=residual,
            log_occam=jnp.stack([of_theta - cost, whole - of_theta]) / 2,
        )
