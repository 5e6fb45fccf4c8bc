"""The evidence on images whose best poses are fitted again, after the search."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._poses import Posed
from ..linalg import einsum
from .compensation import Compensation
from .evidence import Evidence
from .gauss_newton import Refinement
from .likelihood import IMPOSSIBLE
from .refine import Fits, Refiner
from .rings import Rings
from .search import Searcher
from .transfer import Filterer

_SEEN = 0.25  # of a latent pixel, under which a spline's tails are all that shows it


class _Continuous(Evidence):
    """The same where `gauss_newton` has fitted each image's best pose."""

    posed: Posed
    refinement: Refinement

    def parameters(self) -> tuple[Array, Array]:
        """Return the refined offsets and angle."""
        (offsets, angles), found = super().parameters(), self.posed.parameters()
        return offsets + found["offsets"], angles + found["angles"]

    def own_parameters(self) -> dict[str, Any]:
        """Return the refined `params`."""
        own = super().own_parameters()
        return own | {"params": self.posed.parameters().get("params", own["params"])}

    def offset_variances(self) -> Float[Array, "n d"]:
        """Take Laplace's approximation, if the poses are continuous."""
        if not self.mixture.refine:
            return self._scatter(1)
        return self.posed.offset_variances(self.refinement.theta_covariance)

    def _table(self) -> Any:
        return self.posed.chain(super()._table())


class Compensated(_Continuous):
    """For a chain with continuous poses. The clusters and members keep their probabilities."""

    @classmethod
    def by(cls, searcher: Searcher, images: Float[Array, "n p"], log_prior: Any) -> Self:
        """Refine the best pose."""
        moved = Compensation.of(searcher, images, log_prior)
        grid, steady = Evidence.of(searcher, images, moved.first, log_prior), images - moved.motion
        search = searcher.search(steady, moved.log_prior)
        own: dict[str, Any] = {
            "best": search.replace(predicted=search.predicted + moved.motion),
            "index": search.index,
            "density": Evidence.of(searcher, steady, search, moved.log_prior).density,
        }
        return cls(**vars(grid) | own, posed=moved.chain.links[0], refinement=moved.refinement)


class Filtered(_Continuous):
    """For images with a transfer function. `whitened` holds the factors themselves."""

    gains: Float[Array, "n h"]
    residuals: Float[Array, "n p"]

    @classmethod
    def by(
        cls, filterer: Filterer, images: Float[Array, "n p"], gains: Array, log_prior: Any
    ) -> Self:
        """Search, and evaluate the best poses."""
        searcher, spectra = filterer.searcher, filterer.rings.spectra(images)
        log_likelihood, factors = filterer.search(spectra, gains)
        found = filterer.fit(spectra, gains, log_likelihood, log_prior)
        best, total = filterer.conclude(spectra, found, log_likelihood, log_prior)
        log_joint = log_likelihood + searcher.filters.log_prior[:, :, None] + log_prior
        log_joint, own = (
            searcher.poses.by_member(jnp.moveaxis(each, 2, 0))
            for each in (log_joint, log_likelihood)
        )
        by_cluster = jax.nn.logsumexp(log_joint, 2)
        own += (total.real - jax.nn.logsumexp(by_cluster, 1))[:, None, None]
        if searcher.mixture.refine:
            by_cluster = _revised(by_cluster, best, found)
        return cls(
            searcher=searcher,
            images=images,
            best=best,
            index=best.member,
            whitened=factors,
            by_cluster=by_cluster,
            by_member=jax.nn.log_softmax(log_joint),
            log_likelihoods=own,
            density=total,
            posed=Posed(
                poses=filterer.fitter.poses, members=best.member, thetas=best.refinement.theta
            ),
            refinement=best.refinement,
            gains=gains,
            residuals=filterer.rings.images(filterer.residuals(best)),
        )

    def every_factors(self) -> Float[Array, "n c k f s"]:
        """Read them."""
        return self.whitened[:, :, : self.mixture.rank].transpose(3, 0, 2, 1, 4)

    def predicted(self) -> Float[Array, "n p"]:
        """Return the low-rank standard images, through their filters."""
        return self.images - self.residuals

    def aligned(self, kept: Any = 0) -> Float[Array, "n m"]:
        """Return the phase-flipped images in the latent frame, and 0 beyond them."""
        rings = Rings(self.mixture.transforms.shape)
        flipped = rings.images(jnp.sign(self.gains) * rings.spectra(self.images))
        latents, seen = self._table().undone(flipped, jnp.ones_like(flipped))
        return jnp.where(seen > _SEEN, latents, 0)


def _revised(rough: Float[Array, "n c"], best: Any, fits: Any) -> Float[Array, "n c"]:
    """Return log p(x, cluster) after some have been refined. The others stay as far behind."""
    rows = jnp.arange(len(rough))
    refined = best.log_joint[:, None] - abs(rough - rough[rows, best.cluster][:, None])
    tried, places = fits.log_joint > IMPOSSIBLE / 2, (rows[None], fits.cluster)
    return refined.at[places].set(jnp.where(tried, fits.log_joint, refined[places]))


class Refined(Evidence):
    """The same after Gauss–Newton. The members share each cluster's refined probability."""

    refiner: Refiner
    unfollowed: Float[Array, " n"]

    @classmethod
    def by(cls, refiner: Refiner, images: Float[Array, "n p"], log_prior: Any) -> Self:
        """Refine the likeliest clusters. The others stay as far behind as they were."""
        fits, search = refiner.fit(images, log_prior)
        grid, rows = (
            Evidence.of(refiner.searcher, images, search, log_prior),
            jnp.arange(len(images)),
        )
        best, total = refiner.conclude(images, fits)
        rough = grid.by_cluster
        tried, places = fits.log_joint > IMPOSSIBLE / 2, (rows[None], fits.cluster)
        near = jnp.exp(grid.by_member[places]) * jax.vmap(jax.vmap(refiner.covers))(fits.member)
        followed = (jax.nn.softmax(rough)[places] * tried * near.sum(2)).sum(0)
        own: dict[str, Any] = {
            "best": best,
            "index": best.member,
            "by_cluster": _revised(rough, best, fits),
            "density": total,
        }
        return cls(**vars(grid) | own, refiner=refiner, unfollowed=1 - followed)

    def parameters(self) -> tuple[Array, Array]:
        """Return the refined offsets and angle."""
        return jax.vmap(self.refiner.motion.parameters)(self.index, self.best.motion)

    def offset_variances(self) -> Float[Array, "n d"]:
        """Add the members that were not followed up to Laplace's approximation."""
        best, parameters = self.best, self.refiner.motion.parameters
        slopes = jax.vmap(jax.jacrev(lambda *pose: parameters(*pose)[0], 1))(
            self.index, best.motion
        )
        near = einsum("ndt,nts,nds->nd", slopes, best.motion_covariance, slopes)
        return near / best.precision[:, None] + self._scatter(
            ~jax.vmap(self.refiner.covers)(self.index)
        )

    def dropped(self) -> Float[Array, " n"]:
        """Return the probability of the members that no refined pose stands for."""
        return jnp.maximum(self.unfollowed, 0)

    def predicted(self) -> Float[Array, "n p"]:
        """Return the low-rank standard images in their refined poses."""
        best: Fits = self.best
        chosen = jax.nn.one_hot(best.cluster, len(self.mixture), dtype=best.factors.dtype)
        amounts = (
            chosen[:, :, None] * jnp.pad(best.factors, [(0, 0), (0, 1)], constant_values=1)[:, None]
        )
        splines = einsum("nck,ck...->n...", amounts, self.refiner.templates.spline)
        return jax.vmap(self.refiner.render)(splines, self.index, best.motion)

    def _carried_back(self, residual: Float[Array, "n p"], latent: Array) -> Float[Array, "n m"]:
        latent = latent.reshape(-1, *self.mixture.transforms.latent_shape)
        each = jax.vmap(self.refiner.carry_back)
        return each(residual, self.predicted(), latent, self.index, self.best.motion)
