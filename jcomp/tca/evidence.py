"""What a model makes of a chunk of images, whether its poses are the set's own or continuous."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.pytree import PyTree
from .._data import Batch
from .._poses import Poses, offsets_and_angles
from ..linalg import einsum
from .chunks import chunks
from .data import JUNK_SHARE, for_model
from .likelihood import IMPOSSIBLE, Filters, infer, prepare
from .model import Mixture, Model, as_mixture
from .refine import Fits, Refiner

_LEAST_VARIANCE = 1e-6  # of a blank image, in standard units


def summarize(batch: Batch, model: Model | Mixture, summary: Callable[["Evidence"], Any]) -> Any:
    """Summarize the evidence on each image, a chunk of bounded memory at a time."""
    mixture = as_mixture(model)
    refiner = Refiner.of(mixture) if mixture.refine else None
    poses, filters = prepare(mixture) if refiner is None else (refiner.poses, refiner.filters)

    @jax.checkpoint
    def one(images: Float[Array, "n p"]) -> Any:
        evidence = Evidence.of(mixture, poses, filters, for_model(images, mixture))
        return summary(evidence if refiner is None else Refined.beyond(evidence, refiner))

    results = jax.lax.map(one, chunks(batch, mixture, poses)[0])
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: len(batch.index)], results)


class Evidence(PyTree):
    """Standard images with their probabilities, and their most likely cluster and member l."""

    mixture: Mixture
    poses: Poses
    filters: Filters
    images: Float[Array, "n p"]
    by_cluster: Float[Array, "n c"]  # log p(x, cluster)
    by_member: Float[Array, "n c l"]  # log P(l | x, cluster)
    peak: Float[Array, " n"]  # the largest log p(x, cluster, l)
    whitened: Float[Array, "c f k n s"]
    cluster: Int[Array, " n"]
    index: Int[Array, " n"]

    @classmethod
    def of(
        cls, mixture: Mixture, poses: Poses, filters: Filters, images: Float[Array, "n p"]
    ) -> Self:
        """Try every member of the set."""
        log_joint, whitened = infer(poses, filters, images)
        log_joint = jnp.moveaxis(log_joint, 2, 0)
        peaks, members = poses.best(log_joint)
        behind = poses.by_member(log_joint) - peaks[..., None]
        totals, cluster = jnp.log(jnp.exp(behind).sum(2)), peaks.argmax(1)
        return cls(
            mixture=mixture,
            poses=poses,
            filters=filters,
            images=images,
            by_cluster=peaks + totals,
            by_member=behind - totals[..., None],
            peak=peaks.max(1),
            whitened=whitened,
            cluster=cluster,
            index=members[jnp.arange(len(images)), cluster],
        )

    @property
    def whitener(self) -> Float[Array, "c f s k k"]:
        """U_l for every lag."""
        c, f, k, _, s = self.whitened.shape
        return jnp.broadcast_to(self.filters.whitener, (c, f, s, k, k))

    def log_prob(self) -> Float[Array, " n"]:
        """Return log p(x)."""
        return jax.nn.logsumexp(self.by_cluster, 1)

    def probability(self) -> Float[Array, " n"]:
        """Return P(cluster, l | x) for the best pose."""
        best = jnp.arange(len(self.images)), self.cluster
        return jax.nn.softmax(self.by_cluster)[best] * jnp.exp(self.by_member[*best, self.index])

    def factors(self) -> Float[Array, "n k"]:
        """Return the factors' mean in the best pose."""
        _, frames, _, count, lags = self.whitened.shape
        slots = self.poses.by_member(jnp.arange(frames * lags).reshape(frames, lags))
        frame, lag = jnp.divmod(slots[self.index], lags)
        whitened = self.whitened[self.cluster, frame, :, jnp.arange(count), lag]
        return (self.whitener[self.cluster, frame, lag] * whitened[:, :, None]).sum(1)

    def parameters(self) -> tuple[Array, Array]:
        """Return the best pose's offsets and angle; 0 where the set has none."""
        offsets, angles = (each[self.index] for each in offsets_and_angles(self.mixture.transforms))
        return offsets.astype(self.images.dtype), angles.astype(self.images.dtype)

    def distance(self) -> Float[Array, " n"]:
        """Return the squared Mahalanobis distance in the best pose."""
        peaks = self.poses.by_member(self.filters.normalizer + self.filters.log_prior)
        return 2 * (peaks[self.cluster, self.index] - self.peak)

    def outlier(self) -> Float[Array, " n"]:
        """Return the probability that each image is white noise of some level, and not the model's.

        The model may widen its own noise too, so an image that is merely noisy is no outlier.
        """
        usable, pixels = self.poses.usable[None], self.poses.usable.sum()
        means = (self.images * usable).sum(1, keepdims=True) / pixels
        variances = ((self.images - means) ** 2 * usable).sum(1) / pixels + _LEAST_VARIANCE
        noise = -pixels / 2 * (1 + jnp.log(2 * math.pi * variances * self.mixture.scale**2))
        widening = jnp.maximum(self.distance() / pixels, 1)
        model = self.log_prob() + pixels / 2 * (widening - 1 - jnp.log(widening))
        lost = widening > 1 / jnp.finfo(widening.dtype).eps ** 0.75  # rounding hides the difference
        odds = noise - model + jnp.log(JUNK_SHARE / pixels)
        return jnp.where(lost, 1, jax.nn.sigmoid(odds))

    def dropped(self) -> Float[Array, " n"]:
        """Return the probability of the poses that the search did not follow up."""
        return jnp.zeros_like(self.images[:, 0])

    def latent(self) -> Float[Array, "n ..."]:
        """Return the low-rank latent images, in the data's units."""
        return self.mixture.mean[self.cluster] + self._mix(self.mixture.loadings)

    def observed(self) -> Float[Array, "n ..."]:
        """Return them in their best poses, without the background."""
        return jax.vmap(self.mixture.transforms.apply)(self.latent(), self.index)

    def residual(self) -> Float[Array, "n ..."]:
        """Return what they leave of the images, carried back; 0 where an image shows nothing."""
        mixture, observed = self.mixture, self.observed()
        images = (self.images * mixture.scale + mixture.center).reshape(observed.shape)
        usable = jnp.ones_like(images) * (1 if mixture.mask is None else mixture.mask[None])
        back = jax.vmap(mixture.transforms.adjoint)
        coverage = jnp.maximum(back(usable, self.index), 1e-6)
        return back(usable * (images - observed), self.index) / coverage

    def _mix(self, loadings: Float[Array, "c k ..."]) -> Array:
        factors = self.factors()
        chosen = jax.nn.one_hot(self.cluster, len(self.mixture), dtype=factors.dtype)
        return einsum("nck,ck...->n...", chosen[:, :, None] * factors[:, None], loadings)


class Refined(Evidence):
    """The same after Gauss–Newton. The members share each cluster's refined probability."""

    refiner: Refiner
    best: Fits
    unfollowed: Float[Array, " n"]

    @classmethod
    def beyond(cls, grid: Evidence, refiner: Refiner) -> Self:
        """Refine the likeliest clusters. The others stay as far behind as they were."""
        fits, rows = refiner.fit(grid.images), jnp.arange(len(grid.images))
        best = jax.tree.map(lambda leaf: leaf[fits.log_joint.argmax(0), rows], fits)
        rough = grid.by_cluster
        refined = best.log_joint[:, None] - abs(rough - rough[rows, best.cluster][:, None])
        tried, places = fits.log_joint > IMPOSSIBLE / 2, (rows[None], fits.cluster)
        refined = refined.at[places].set(jnp.where(tried, fits.log_joint, refined[places]))
        near = jnp.exp(grid.by_member[places]) * jax.vmap(jax.vmap(refiner.covers))(fits.member)
        followed = (jax.nn.softmax(rough)[places] * tried * near.sum(2)).sum(0)
        own = {"by_cluster": refined, "cluster": best.cluster, "index": best.member}
        return cls(**vars(grid) | own, refiner=refiner, best=best, unfollowed=1 - followed)

    def dropped(self) -> Float[Array, " n"]:
        """Return the probability of the members that no refined pose stands for."""
        return jnp.maximum(self.unfollowed, 0)

    def factors(self) -> Float[Array, "n k"]:
        """Return the factors' mean in the refined pose."""
        return self.best.factors

    def parameters(self) -> tuple[Array, Array]:
        """Return the refined offsets and angle."""
        return jax.vmap(self.refiner.motion.parameters)(self.index, self.best.motion)

    def distance(self) -> Float[Array, " n"]:
        """Return the squared Mahalanobis distance in the refined pose."""
        return self.best.distance

    def observed(self) -> Float[Array, "n ..."]:
        """Return the low-rank images in their refined poses."""
        splines = self.refiner.templates.spline
        latent = splines[self.cluster, -1] + self._mix(splines[:, :-1])
        standard = jax.vmap(self.refiner.render)(latent, self.index, self.best.motion)
        return standard * self.mixture.scale + self.mixture.center

    def residual(self) -> Float[Array, "n ..."]:
        """Return the residual that was carried back, less what the factors then took up."""
        basis, best = self.refiner.templates.basis, self.best
        latent = basis[self.cluster, -1] + self._mix(basis[:, :-1])
        taken = best.seen * (latent.reshape(len(latent), -1) - best.predicted)
        return self.mixture.scale * (best.residual - taken).reshape(latent.shape)
