"""The joint probability of an image and a transformation, as matrix products (paper, §2.1–2.2).

Given l, the model is a factor analyser with the basis W_l = Γ_l [Λ μ] and pixel precisions p_l.
With the posterior covariance of the factors written as S_l = U_lᵀ U_l,

    v_l = U_l Λ_lᵀ (p_l ∘ (x − μ_l))            E[factors | x, l] = U_lᵀ v_l
    log p(x | l) = ½ Σ log(p_l / 2π) + log|U_l| − ½ p_l · (x − μ_l)² + ½ ‖v_l‖²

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

IMPOSSIBLE = -1e30  # a log probability that is finite, so that differences of it are too


class View(PyTree):
    """A model's back end, and how its parameters look from each frame."""

    poses: Any  # `Poses`; for an M-step, any `Windows`
    blank: Float[Array, ""]  # a zero-filled pixel, in standard units

    @classmethod
    def of(cls, mixture: Mixture) -> "View":
        """Return the view that suits a model."""
        dtype, on_sensor = mixture.mean.dtype, mixture.noise_var.ndim > 1
        fills = mixture.transforms.boundary == "zero"
        return cls(
            poses=poses_of(mixture.transforms, mixture.mask, dtype, on_sensor),
            blank=jnp.asarray(-mixture.center / mixture.scale if fills else 0, dtype),
        )

    def basis(self, basis: Float[Array, "m k1"]) -> Float[Array, "f q k1"]:
        """Return W_l = Γ_l W, with the value of a zero-filled pixel in the mean's column."""
        frames = self.poses.frames
        unfilled = 1 - frames.shares.sum(-1, keepdims=True).astype(basis.dtype)
        is_mean = (jnp.arange(basis.shape[1]) == basis.shape[1] - 1)[None, None]
        return frames.gather(basis) + jnp.where(is_mean, self.blank * unfilled, 0)

    def variances(self, model: Standard) -> tuple[Float[Array, "f q"], Float[Array, "f q"]]:
        """Return Γ_l φ, and the precisions p_l = 1 / (Γ_l φ + ψ)."""
        moved = self.poses.frames.gather(model.latent_var[:, None])[..., 0]
        return moved, 1 / (moved + model.noise_var[None])


class Filters(PyTree):
    """All that does not depend on the image, for one cluster or along a leading axis of them."""

    linear: Float[Array, "*c f k1 q"]  # p_l ∘ W_l; with one window, Λ_l is Λ_l U_lᵀ already
    precision: Float[Array, "*c f 1 q"]
    whitener: Float[Array, "*c f w k k"]  # U_l
    bias: Float[Array, "*c f k w"]  # U_l Λ_lᵀ (p_l ∘ μ_l)
    normalizer: Float[Array, "*c f w"]  # log p(x | l) at x = μ_l
    energy: Float[Array, "*c f w"]  # p_l · μ_l²
    log_prior: Float[Array, "*c f s"]  # of the cluster and the transformation together


def prepare(mixture: Mixture) -> tuple[Poses, Filters]:
    """Return a mixture's back end, and the filters of all its clusters."""
    view = View.of(mixture)
    filters = jax.vmap(_filters, (None, 0))(view, standardize(mixture))
    return view.poses, filters.replace(
        normalizer=filters.normalizer - view.poses.usable.sum() * jnp.log(mixture.scale),
        log_prior=filters.log_prior + jax.nn.log_softmax(mixture.log_weights)[:, None, None],
    )


def _filters(view: View, model: Standard) -> Filters:
    poses, basis = view.poses, view.basis(model.basis)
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
    )


def with_mean(matrices: Float[Array, "f w k k"]) -> Float[Array, "f w k1 k1"]:
    """Extend maps of the factors to [factors; 1], leaving the 1 alone."""
    return jnp.pad(matrices, [(0, 0), (0, 0), (0, 1), (0, 1)]).at[..., -1, -1].set(1)


def infer(
    poses: Poses, filters: Filters, images: Float[Array, "n p"]
) -> tuple[Float[Array, "c f n s"], Float[Array, "c f k n s"]]:
    """Return log p(x, cluster, l), and v, for standard images."""

    def one(filters: Filters) -> tuple[Array, Array]:
        linear = poses.correlate(filters.linear, images)
        quadratic = poses.correlate(filters.precision, images**2)[:, 0]
        whitened = linear[:, :-1]
        if not poses.one_window:
            whitener = jnp.moveaxis(filters.whitener, 1, -1)[:, :, :, None]
            whitened = (whitener * whitened[:, None]).sum(2)
        whitened -= filters.bias[:, :, None]
        fit = linear[:, -1] + ((whitened**2).sum(1) - quadratic) / 2
        constant = filters.normalizer - filters.energy / 2 + filters.log_prior
        return fit + constant[:, None], whitened

    return over_clusters(one, filters)


def over_clusters(function: Callable[..., Any], *trees: Any) -> Any:
    """Map over the leading axis; a single cluster skips `vmap`, and keeps its plain products."""
    if len(jax.tree.leaves(trees)[0]) > 1:
        return jax.vmap(function)(*trees)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], trees)))
