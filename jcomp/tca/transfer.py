"""The likelihood of images that each passed through a known filter H, in coloured noise.

    X(k) = H(k) · FT[Γ_l W u](k) + noise of variance σ²(|k|)

The search correlates the frames with H X / σ², and weighs each frame's Gram matrix by H² / σ². That
is exact for a table and for cyclic shifts. A bounded shift also moves some of a frame out of view,
which the search allows for only roughly. So the few best poses are evaluated again, exactly, and
refined if the model says so. They alone enter the M-step, as in truncated EM.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int

from .._base.pytree import PyTree
from ..linalg import einsum, inverse_cholesky, matmul, safe_divide
from .chunks import map_where, rivals
from .gauss_newton import GaussNewton, Refinement
from .junk import Density, density
from .likelihood import IMPOSSIBLE, at_members, over_clusters
from .model import Standard, pixel_variances
from .responsibilities import absorbed, left_out
from .rings import Rings
from .robust import Pixels, image_precision, student
from .search import Searcher

_KEPT = 4  # poses of an image, if they are not refined
_SHORT = 4
_CLOSE = 10  # nats behind the best, beyond which a pose is not evaluated


class Candidates(PyTree):
    """Standard images in their few best poses, which are the first axis."""

    cluster: Int[Array, "*b"]
    member: Int[Array, "*b"]
    refinement: Refinement
    factors: Float[Array, "*b j"]
    log_joint: Float[Array, "*b"]
    distance: Float[Array, "*b"]
    precision: Float[Array, "*b"]  # τ
    variance: Float[Array, "*b 1"]  # of a pixel, with the image's own noise scale


class Filterer(PyTree):
    """All that does not depend on the image."""

    searcher: Searcher
    fitter: GaussNewton
    noise: Float[Array, " h"]  # σ²
    level: Float[Array, ""]  # its geometric mean
    frames: Float[Array, "c f k1 q"]
    products: Float[Array, "c f k1 k1 h"]  # of the unshifted frames' spectra
    shown: Float[Array, "c f w"]  # the mean's energy in each window, over that in the middle one

    @classmethod
    def of(cls, searcher: Searcher) -> Self:
        """Prepare a model."""
        mixture, view, poses = searcher.mixture, searcher.view, searcher.poses
        transforms, rings = mixture.transforms, Rings(mixture.transforms.shape)
        assert mixture.noise_spectrum is not None
        colour = rings.normalized(mixture.noise_spectrum)[1]
        level = pixel_variances(mixture).mean() / mixture.scale**2
        f, s = searcher.filters.log_prior.shape[1:]
        unshifted = view.replace(
            poses=poses.replace(frames=transforms._select(s * jnp.arange(f) + s // 2))
        )

        def one(basis: Float[Array, "m k1"]) -> dict[str, Array]:
            images = unshifted.basis(basis).swapaxes(1, 2)
            spectra = rings.spectra(jax.lax.collapse(images, 0, 2)).reshape(*images.shape[:2], -1)
            white = rings.filtered(basis.T[-1:], colour**-0.5, transforms.latent_shape).T
            energies = poses.seen(poses.frames.gather(white).swapaxes(1, 2) ** 2)[:, 0]
            middle = energies[:, energies.shape[1] // 2, None]
            return {
                "frames": view.basis(basis).swapaxes(1, 2),
                "products": (spectra[:, :, None] * spectra[:, None].conj()).real,
                "shown": 1 + safe_divide(energies - middle, middle),
            }

        if mixture.refine:
            searcher = searcher.replace(view=view.replace(poses=poses.coarse()))
        return cls(
            searcher=searcher,
            fitter=GaussNewton.of(searcher),
            noise=level * colour[rings.index],
            level=level,
            **over_clusters(one, searcher.standard.basis),
        )

    @property
    def rings(self) -> Rings:
        """The frequencies of an image."""
        return Rings(self.searcher.mixture.transforms.shape)

    def search(
        self, spectra: Complex[Array, "n h"], gains: Float[Array, "n h"]
    ) -> tuple[Float[Array, "c f n s"], Float[Array, "c f j n s"]]:
        """Return the log-likelihood in every cluster and pose, and the factors' mean."""
        rings, searcher = self.rings, self.searcher
        matched, weights = (
            rings.images(gains * spectra / self.noise[None]),
            rings.copies / self.noise,
        )
        energy = matmul(spectra.real**2 + spectra.imag**2, weights)

        def one(model: Standard, frames: Array, products: Array, shown: Array, dof: Any) -> tuple:
            to_u = model.extend(jnp.eye(frames.shape[1], dtype=frames.dtype))
            gram = einsum("fabh,nh->fnab", products, gains**2 * weights[None])
            gram = einsum("aj,fnab,bk->fnjk", to_u, gram, to_u)
            identity = jnp.eye(gram.shape[-1] - 1, dtype=gram.dtype)[None, None]
            whitener, log_det = inverse_cholesky(identity + gram[..., :-1, :-1])
            linear = searcher.poses.correlate(frames, matched)
            with_mean = jnp.moveaxis(gram[..., -1], 2, 1)[..., None] * shown[:, None, None]
            slopes = _summed(to_u.T[None, :, :, None, None], linear[:, None], 2) - with_mean
            whitener = jnp.moveaxis(whitener, 1, -1)[..., None]
            whitened = _summed(whitener, slopes[:, None, :-1], 2)
            distance = (
                energy[None, :, None]
                - slopes[:, -1]
                - linear[:, -1]
                - _summed(whitened, whitened, 1)
            )
            fit = student(distance, matched.shape[1], dof) - log_det[..., None] / 2
            return fit + self._normalizer, (whitener * whitened[:, :, None]).sum(1)

        each = searcher.standard, self.frames, self.products, self.shown, searcher.filters.dof
        return over_clusters(one, *each)

    def fit(
        self,
        spectra: Complex[Array, "n h"],
        gains: Float[Array, "n h"],
        log_likelihood: Float[Array, "c f n s"],
        log_prior: Any,
    ) -> Candidates:
        """Evaluate the best poses that `search` has found."""
        searcher, mixture, filters = self.searcher, self.searcher.mixture, self.searcher.filters
        own = filters.log_prior[:, :, None]
        slots = left_out(log_likelihood + own, searcher.poses, mixture, log_prior) + log_prior
        peaks, cluster, member = self._best(jax.lax.stop_gradient(slots))
        root = jnp.sqrt(self.rings.copies / self.noise)

        def one(spectrum: Array, gain: Array, cluster: Array, member: Array) -> Refinement:
            def whiten(images: Array) -> Array:
                return _as_real((root * gain)[None] * self.rings.spectra(images))

            return self.fitter.fit(whiten, _as_real(root * spectrum), cluster, member)

        needed, count = peaks > peaks[:1] - _CLOSE, len(peaks)
        given = jnp.tile(spectra, (count, 1)), jnp.tile(gains, (count, 1))
        found = map_where(one, needed.ravel(), (*given, cluster.ravel(), member.ravel()))
        found = jax.tree.map(lambda leaf: leaf.reshape(*peaks.shape, *leaf.shape[1:]), found)

        distance = (found.residual**2).sum(-1) + (found.factors**2).sum(-1)
        pixels, dof = (
            math.prod(self.rings.shape),
            None if filters.dof is None else filters.dof[cluster],
        )
        log_joint = student(distance, pixels, dof) + self._normalizer + found.log_occam.sum(-1)
        log_joint += sum(at_members(each, filters, cluster, member) for each in (own, log_prior))
        distance += absorbed(mixture, cluster, found.factors)
        precision = image_precision(distance, pixels, dof)
        return Candidates(
            cluster=cluster,
            member=member,
            refinement=found,
            factors=found.factors,
            log_joint=jnp.where(needed, log_joint, IMPOSSIBLE),
            distance=distance,
            precision=precision,
            variance=(matmul(self.rings.copies, self.noise) / pixels / precision)[..., None],
        )

    def conclude(
        self,
        spectra: Complex[Array, "n h"],
        found: Candidates,
        log_likelihood: Array,
        log_prior: Any,
    ) -> tuple[Candidates, Density]:
        """Return each image's best candidate, and its density.

        On the set's own poses, those that were not kept count as the search has found them.
        """
        searcher, log_prob = self.searcher, jax.nn.logsumexp(found.log_joint, 0)
        if not searcher.mixture.refine:
            joint = log_likelihood + searcher.filters.log_prior[:, :, None] + log_prior
            kept = at_members(joint, searcher.filters, found.cluster, found.member)
            kept = jax.nn.logsumexp(kept, 0, where=found.log_joint > IMPOSSIBLE / 2)
            log_prob += jax.nn.logsumexp(joint, (0, 1, 3)) - kept
        white = self.rings.images(spectra * jnp.sqrt(self.level / self.noise)[None])
        places = found.log_joint.argmax(0), jnp.arange(len(spectra))
        total = density(
            log_prob, white, Pixels.exact(white), searcher.poses.usable, searcher.mixture
        )
        return jax.tree.map(lambda leaf: leaf[places], found), total

    def residuals(self, found: Candidates) -> Complex[Array, "..."]:
        """Return the spectra of what the candidates leave."""
        parts = jnp.split(found.refinement.residual, 2, -1)
        root = jnp.broadcast_to(jnp.sqrt(self.rings.copies / self.noise), parts[0].shape)
        return jax.lax.complex(*(part / root for part in parts))

    def gradient(self, found: Candidates, gains: Float[Array, "n h"], weights: Array) -> Array:
        """Return the gradient by each cluster's W, given each candidate's weight."""
        poses, latent = self.fitter.poses, self.fitter.models.basis[0, :, 0]
        slopes = jax.lax.collapse(self.residuals(found) * (gains / self.noise[None])[None], 0, 2)
        found = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), found)

        def carried_back(slope: Array, member: Array, theta: Array) -> Float[Array, " m"]:
            pullback = jax.vjp(
                lambda latent: poses.at(member, theta, latent), latent + 0 * theta.sum()
            )[1]
            return pullback(self.rings.images(slope[None])[0])[0]

        given = slopes, found.member, found.refinement.theta
        back = map_where(carried_back, weights.ravel() > 0, given)
        amounts = self.searcher.amounts(found.cluster, found.factors) * weights.reshape(-1, 1, 1)
        total = einsum("nm,nck->cmk", back, amounts)
        return jax.vjp(jax.vmap(jax.vmap(poses.prepared, 1, 1)), total)[1](total)[0]

    @property
    def _normalizer(self) -> Float[Array, ""]:
        return -math.prod(self.rings.shape) * jnp.log(2 * math.pi * self.level) / 2

    def _best(self, slots: Float[Array, "c f n s"]) -> tuple[Array, Array, Array]:
        """Return the best poses' values, clusters and members. Refined ones differ in cluster."""
        mixture, poses = self.searcher.mixture, self.searcher.poses
        if mixture.refine:
            peaks, members = poses.best(jnp.moveaxis(slots, 2, 0))
            peaks, cluster = jax.lax.top_k(peaks, rivals(mixture))
            return peaks.T, cluster.T, jnp.take_along_axis(members, cluster, 1).T
        every = jax.lax.collapse(poses.by_member(jnp.moveaxis(slots, 2, 0)), 1)
        peaks, places = jax.lax.top_k(every, min(_KEPT, every.shape[1]))
        return peaks.T, *jnp.divmod(places.T, len(mixture.transforms))


def _summed(left: Array, right: Array, axis: int) -> Any:
    """Multiply, and add up along a short axis. Term by term, XLA fuses that with what follows."""
    if left.shape[axis] > _SHORT:
        return (left * right).sum(axis)
    return sum(map(jnp.multiply, jnp.unstack(left, axis=axis), jnp.unstack(right, axis=axis)))


def _as_real(spectra: Complex[Array, "*b h"]) -> Float[Array, "*b d"]:
    return jnp.concatenate([spectra.real, spectra.imag], -1)
