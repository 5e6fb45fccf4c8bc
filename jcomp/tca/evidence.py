"""What a model makes of a chunk of images, whether its poses are the set's own or continuous."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.control import join_and_sum
from .._base.pytree import PyTree
from .._data import Batch
from .._poses import Posed, offsets_and_angles, own_parameters
from ..linalg import einsum
from .chunks import Chunk, chunks, for_batch
from .compensation import Compensation
from .data import for_model
from .gauss_newton import Refinement
from .junk import Density, density
from .likelihood import IMPOSSIBLE
from .model import Classifier, Mixture, Model, cluster_of, resamples
from .refine import Fits, Refiner
from .rings import Rings
from .search import Search, Searcher
from .transfer import Filterer

_SEEN = 0.25  # of a latent pixel, under which a spline's tails are all that shows it


def summarize(batch: Batch, model: Model | Mixture, summary: Callable[["Evidence"], Any]) -> Any:
    """Summarize the evidence on each image, a chunk of bounded memory at a time."""
    mixture = for_batch(model, batch)
    searcher = Searcher.of(mixture, batch.values.complete)
    refiner = Refiner.of(searcher) if resamples(mixture) else None
    filterer = None if mixture.noise_spectrum is None else Filterer.of(searcher)
    parts, by_class = chunks(batch, mixture, searcher.poses), None
    if isinstance(mixture, Classifier) and (mixture.refine or mixture.nuisance is not None):
        by_class = _by_class(batch, mixture)
        by_class = jnp.resize(by_class, (*parts.weights.shape, len(mixture)))

    def one(both: tuple[Chunk, Any]) -> tuple[Any, None]:
        chunk, by_class = both
        images, log_prior = for_model(chunk.images, mixture), chunk.log_prior(searcher.poses)
        if by_class is not None:
            others = jnp.arange(len(mixture))[:, None] != by_class.argmax(1)[None]
            log_prior += (IMPOSSIBLE * others).astype(images.dtype)[:, None, :, None]
        if refiner is not None:
            found: Evidence = Refined.by(refiner, images, log_prior)
        elif filterer is not None:
            found = Filtered.by(filterer, images, chunk.gains(filterer.rings), log_prior)
        elif mixture.refine:
            found = Compensated.by(searcher, images, log_prior)
        else:
            found = Evidence.of(searcher, images, searcher.search(images, log_prior), log_prior)
        if by_class is not None:
            total = found.density.replace(log_prob=jax.nn.logsumexp(by_class, 1))
            found = found.replace(by_cluster=by_class, density=total)
        return summary(found), None

    return jax.tree.map(lambda x: x[: len(batch.index)], join_and_sum(one, (parts, by_class))[0])


def _by_class(batch: Batch, classifier: Classifier) -> Float[Array, "n c"]:
    """Return log p(x, class). Each class was fitted alone, so it weighs and refines for itself."""

    def one(k: Int[Array, ""]) -> Float[Array, " n"]:
        return summarize(batch, cluster_of(classifier, k), Evidence.log_prob)

    log_weights = jax.nn.log_softmax(classifier.log_weights)
    return jax.lax.map(one, jnp.arange(len(classifier))).T + log_weights[None]


class Evidence(PyTree):
    """Standard images with their probabilities, and their most likely cluster and member l."""

    searcher: Searcher
    images: Float[Array, "n p"]
    best: Any  # a `Search` or `Fits`: its cluster, factors, distance and variance
    index: Int[Array, " n"]
    whitened: Float[Array, "c f j n s"]
    by_cluster: Float[Array, "n c"]  # log p(x, cluster), but for a term of each image
    by_member: Float[Array, "n c l"]  # log P(l | x, cluster)
    log_likelihoods: Float[Array, "n c l"]  # log p(x, not junk | cluster, l)
    density: Density

    @classmethod
    def of(
        cls, searcher: Searcher, images: Float[Array, "n p"], search: Search, log_prior: Any
    ) -> Self:
        """Read a search, which added `log_prior` to the model's."""
        poses, found = searcher.poses, search.likelihoods
        log_joint = found.log_likelihood + searcher.filters.log_prior[:, :, None] + log_prior
        log_joint, own = (
            poses.by_member(jnp.moveaxis(each, 2, 0)) for each in (log_joint, found.log_likelihood)
        )
        by_cluster = jax.nn.logsumexp(log_joint, 2)
        log_prob = jax.nn.logsumexp(by_cluster, 1)
        total = density(log_prob, images, search.pixels, poses.usable, searcher.mixture)
        return cls(
            searcher=searcher,
            images=images,
            best=search,
            index=search.index,
            whitened=found.whitened,
            by_cluster=by_cluster,
            by_member=jax.nn.log_softmax(log_joint),
            log_likelihoods=own + (total.real - log_prob)[:, None, None],
            density=total,
        )

    @property
    def mixture(self) -> Mixture:
        """The model."""
        return self.searcher.mixture

    def log_prob(self) -> Float[Array, " n"]:
        """Return log p(x), or the bound on it."""
        return self.density.log_prob

    def probability(self) -> Float[Array, " n"]:
        """Return P(cluster, l | x) for the best pose."""
        best = jnp.arange(len(self.images)), self.best.cluster
        return jax.nn.softmax(self.by_cluster)[best] * jnp.exp(self.by_member[*best, self.index])

    def every_factors(self) -> Float[Array, "n c k f s"]:
        """Return the factors' posterior mean in every pose."""
        (c, f, j, _, s), rank = self.whitened.shape, self.mixture.rank
        whitener = jnp.broadcast_to(self.searcher.filters.whitener[..., :rank], (c, f, s, j, rank))
        return einsum("cfsjk,cfjns->nckfs", whitener, self.whitened)

    def brightness(self) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """Return the gains, and the levels in the data's units."""
        gain, level = self.searcher.brightness(self.best.cluster, self.best.factors)
        return gain, level * self.mixture.scale - (gain - 1) * self.mixture.center

    def parameters(self) -> tuple[Array, Array]:
        """Return the best pose's offsets and angle; 0 where the set has none."""
        offsets, angles = (each[self.index] for each in offsets_and_angles(self.mixture.transforms))
        return offsets.astype(self.images.dtype), angles.astype(self.images.dtype)

    def own_parameters(self) -> dict[str, Any]:
        """Return its `params` and `rotations`, where the set has them."""
        return own_parameters(self.mixture.transforms, self.index)

    def offset_variances(self) -> Float[Array, "n d"]:
        """Return the posterior mean square by which the offsets differ from the best pose's."""
        return self._scatter(1)

    def _scatter(self, counted: Any) -> Float[Array, "n d"]:
        transforms, rows = self.mixture.transforms, jnp.arange(len(self.images))
        offsets = offsets_and_angles(transforms)[0].astype(self.images.dtype)
        away = offsets[None] - offsets[self.index][:, None]
        if transforms.boundary == "wrap":
            periods = jnp.array(transforms.shape, away.dtype)[None, None]
            away -= periods * jnp.round(away / periods)
        shares = counted * jnp.exp(self.by_member[rows, self.best.cluster])
        return (shares[..., None] * away**2).sum(1)

    def dropped(self) -> Float[Array, " n"]:
        """Return the probability of the poses that the search did not follow up."""
        return jnp.zeros_like(self.images[:, 0])

    def predicted(self) -> Float[Array, "n p"]:
        """Return the low-rank standard images on the sensor, without the background."""
        return self.best.predicted

    def residual(self, kept: Any = 0) -> Float[Array, "n p"]:
        """Return what that leaves of the images plus `kept`, and 0 where nothing was measured."""
        return jnp.where(self.measured(), self.images + kept - self.predicted(), 0)

    def measured(self) -> Array:
        """Tell which pixels are neither masked nor missing."""
        return (self.searcher.poses.usable[None] > 0) & ~jnp.isnan(self.images)

    def aligned(self, kept: Any = 0) -> Float[Array, "n m"]:
        """Return the standard images plus `kept` in the latent frame, filled in by the model."""
        cluster, factors = self.best.cluster, self.best.factors
        level = self.searcher.brightness(cluster, factors)[1]
        latent = self.searcher.latent(cluster, factors) + level[:, None]
        return latent + self._carried_back(self.residual(kept), latent)

    def _table(self) -> Any:
        return self.mixture.transforms._select(self.index)

    def _carried_back(self, residual: Float[Array, "n p"], latent: Array) -> Float[Array, "n m"]:
        table, brightness = self._table(), self.searcher.brightness
        gain, level = brightness(self.best.cluster, self.best.factors)[..., None]
        # An operator may scale the level that the latent image was given.
        residual += (level + (gain - 1) * self.searcher.view.blank) * (1 - table.totals(gain.dtype))
        return table.undone(residual, self.measured().astype(residual.dtype))[0]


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
