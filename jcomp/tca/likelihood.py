"""The likelihood of an image under every transformation, as matrix products (paper, §2.1–2.2).

Given l, the model is a factor analyser with the basis W_l = Γ_l [Λ μ] and pixel precisions p_l.
The gain and the level are two more factors, so here Λ includes their loadings. With the posterior
covariance of the factors written as S_l = U_lᵀ U_l,

    v_l = U_l Λ_lᵀ (p_l ∘ (x − μ_l))            E[factors | x, l] = U_lᵀ v_l
    d_l = p_l · (x − μ_l)² − ‖v_l‖²             log p(x | l) = ½ Σ log(p_l / 2π) + log|U_l| − ½ d_l

Expanding the square leaves only inner products of x and x² with fixed filters, so nothing of
size samples × transformations × pixels is ever formed.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .._poses import Poses, poses_of
from ..linalg import einsum, inverse_cholesky
from .model import Mixture, Standard, standardize
from .robust import student

IMPOSSIBLE = -1e30  # a log probability that is finite, so that differences of it are too


class View(PyTree):
    """A model's back end, and how its parameters look from each frame."""

    poses: Any  # `Poses`; for an M-step, any `Windows`
    averaging: Any  # the maps that carry a variance onto the frames
    blank: Float[Array, ""]  # a zero-filled pixel, in standard units

    @classmethod
    def of(cls, mixture: Mixture) -> "View":
        """Return the view that suits a model."""
        dtype, on_sensor = mixture.mean.dtype, mixture.noise_var.ndim > 1
        fills = mixture.transforms.boundary == "zero"
        poses = poses_of(mixture.transforms, mixture.mask, dtype, on_sensor)
        return cls(
            poses=poses,
            averaging=poses.frames.averaging(dtype),
            blank=jnp.asarray(-mixture.center / mixture.scale if fills else 0, dtype),
        )

    def basis(self, basis: Float[Array, "m k1"]) -> Float[Array, "f q k1"]:
        """Return W_l = Γ_l W, with the value of a zero-filled pixel in the mean's column."""
        frames = self.poses.frames
        unfilled = 1 - frames.totals(basis.dtype)[..., None]
        is_mean = (jnp.arange(basis.shape[1]) == basis.shape[1] - 1)[None, None]
        return frames.gather(basis) + jnp.where(is_mean, self.blank * unfilled, 0)

    def variances(self, model: Standard) -> tuple[Float[Array, "f q"], Float[Array, "f q"]]:
        """Return Γ_l φ, and the precisions p_l = 1 / (Γ_l φ + ψ)."""
        moved = self.averaging.gather(model.latent_var[:, None])[..., 0]
        return moved, 1 / (moved + model.noise_var[None])


class Filters(PyTree):
    """All that does not depend on the image, for one cluster or along a leading axis of them."""

    linear: Float[Array, "*c f j1 q"]  # p_l ∘ W_l; with one window, Λ_l is Λ_l U_lᵀ already
    precision: Float[Array, "*c f 1 q"]
    whitener: Float[Array, "*c f w j j"]  # U_l
    bias: Float[Array, "*c f j w"]  # U_l Λ_lᵀ (p_l ∘ μ_l)
    normalizer: Float[Array, "*c f w"]  # the Gaussian's log p(x | l) at x = μ_l
    energy: Float[Array, "*c f w"]  # p_l · μ_l²
    log_prior: Float[Array, "*c f s"]  # of the cluster and the transformation together
    dof: Float[Array, "*c"] | None


class Likelihoods(PyTree):
    """Standard images under every cluster, frame and lag."""

    log_likelihood: Float[Array, "c f n s"]
    distance: Float[Array, "c f n s"]  # d_l
    whitened: Float[Array, "c f j n s"]  # v_l


def prepare(view: View, mixture: Mixture) -> Filters:
    """Return the filters of all of a mixture's clusters."""
    filters = over_clusters(lambda model: _filters(view, model), standardize(mixture))
    return filters.replace(
        log_prior=filters.log_prior + jax.nn.log_softmax(mixture.log_weights)[:, None, None],
        dof=None if mixture.nuisance is None else mixture.nuisance.dof,
    )


def _filters(view: View, model: Standard) -> Filters:
    poses, basis = view.poses, model.extend(view.basis(model.basis))
    _, precision = view.variances(model)
    weighted = precision[..., None] * basis
    gram = poses.gram(weighted, basis)
    identity = jnp.eye(gram.shape[-1] - 1, dtype=gram.dtype)[None, None]
    whitener, log_det = inverse_cholesky(identity + gram[..., :-1, :-1])
    log_precision = poses.seen(jnp.log(precision / (2 * math.pi))[:, None])[:, 0]
    return Filters(
        linear=einsum("fjk,fqk->fjq", with_mean(whitener)[:, 0], weighted)
        if poses.one_window
        else weighted.swapaxes(1, 2),
        precision=precision[:, None],
        whitener=whitener,
        bias=(whitener * gram[..., None, :-1, -1]).sum(-1).swapaxes(1, 2),
        normalizer=(log_precision - log_det) / 2,
        energy=gram[..., -1, -1],
        log_prior=poses.by_slot(model.log_prior),
        dof=None,
    )


def with_mean(matrices: Float[Array, "f w k k"]) -> Float[Array, "f w k1 k1"]:
    """Extend maps of the factors to [factors; 1], leaving the 1 alone."""
    last = jnp.arange(matrices.shape[-1] + 1) == matrices.shape[-1]
    padded = jnp.pad(matrices, [(0, 0), (0, 0), (0, 1), (0, 1)])
    return jnp.where(last[None, None, :, None] & last[None, None, None], 1, padded)


def log_likelihoods(
    poses: Poses, filters: Filters, values: Float[Array, "n p"], squares: Float[Array, "n p"]
) -> Likelihoods:
    """Try every cluster and pose on standard images, given with their squares."""

    def one(filters: Filters) -> tuple[Array, Array, Array]:
        linear = poses.correlate(filters.linear, values)
        quadratic = poses.correlate(filters.precision, squares)[:, 0]
        whitened = linear[:, :-1]
        if not poses.one_window:
            whitener = jnp.moveaxis(filters.whitener, 1, -1)[:, :, :, None]
            whitened = (whitener * whitened[:, None]).sum(2)
        whitened -= filters.bias[:, :, None]
        distance = quadratic - 2 * linear[:, -1] + filters.energy[:, None] - (whitened**2).sum(1)
        fit = student(distance, poses.usable.sum(), filters.dof)
        return filters.normalizer[:, None] + fit, distance, whitened

    log_likelihood, distance, whitened = over_clusters(one, filters)
    return Likelihoods(log_likelihood=log_likelihood, distance=distance, whitened=whitened)


def at_members(values: Any, filters: Filters, cluster: Array, member: Array) -> Array:
    """Read values that broadcast to (c, f, n, s) at some poses, whose last axis is n."""
    (c, f, s), n = filters.log_prior.shape, cluster.shape[-1]
    frame, lag = jnp.divmod(member, s)
    rows = jnp.broadcast_to(jnp.arange(n), cluster.shape)
    return jnp.broadcast_to(values, (c, f, n, s))[cluster, frame, rows, lag]


def over_clusters(function: Callable[..., Any], *trees: Any) -> Any:
    """Map over the leading axis; a single cluster skips `vmap`, and keeps its plain products."""
    if len(jax.tree.leaves(trees)[0]) > 1:
        return jax.vmap(function)(*trees)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], trees)))
