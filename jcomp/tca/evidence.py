"""What a model makes of a chunk of images, in the poses of its set."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.pytree import PyTree
from .._poses import offsets_and_angles, own_parameters
from ..linalg import einsum
from .junk import Density, density
from .model import Mixture
from .search import Search, Searcher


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
