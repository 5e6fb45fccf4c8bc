"""Continuous poses of a chain, by motion compensation.

With Γ_θ an image's refined pose, Γ_l its member and z its latent image, x − (Γ_θ − Γ_l) z leaves
the same residual under Γ_l as x does under Γ_θ. So the set's own E-step serves, on that image and
that member alone. Only the gradient by the latent image differs, by (Γ_θ − Γ_l)ᵀ.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .._poses import Posed
from ..linalg import einsum
from ..transforms.chains import Chain
from .gauss_newton import GaussNewton, Refinement
from .likelihood import IMPOSSIBLE
from .responsibilities import left_out
from .search import Search, Searcher


class Compensation(PyTree):
    """Standard images in their refined poses."""

    first: Search  # over the whole set
    refinement: Refinement
    chain: Chain  # Γ_θ for each image
    motion: Float[Array, "n p"]  # (Γ_θ − Γ_l) z
    log_prior: Float[Array, "c f n s"]  # which allows only l

    @classmethod
    def of(cls, searcher: Searcher, images: Float[Array, "n p"], log_prior: Any) -> Self:
        """Search, and refine each image's best cluster and member."""
        mixture, fitter = searcher.mixture, GaussNewton.of(searcher)
        first = searcher.search(jax.lax.stop_gradient(images), log_prior)
        slots = first.likelihoods.log_likelihood + searcher.filters.log_prior[:, :, None]
        slots = left_out(slots, searcher.poses, mixture, log_prior) + log_prior
        cluster, rows = first.cluster, jnp.arange(len(images))
        member = searcher.poses.best(slots[cluster, :, rows])[1]
        weights = searcher.poses.usable[None] * first.pixels.weights / first.variance

        def one(image: Array, root: Array, *pose: Array) -> Refinement:
            return fitter.fit(lambda images: root[None] * images, root * image, *pose)

        given = jnp.nan_to_num(images), jnp.sqrt(jax.lax.stop_gradient(weights))
        found = jax.vmap(one)(*given, cluster, member)
        table = mixture.transforms._select(member)
        chain = Posed(poses=fitter.poses, members=member, thetas=found.theta).chain(table)
        new, old = (
            searcher.predicted(each.gather_each, cluster, found.factors) for each in (chain, table)
        )
        places = jnp.arange(mixture.log_prior.size).reshape(len(mixture), 1, -1)
        chosen = places == (cluster * len(mixture.transforms) + member)[None, :, None]
        only = jnp.where(chosen, found.log_occam[None, :, :1], IMPOSSIBLE)
        only = searcher.poses.by_slot(only).swapaxes(1, 2) + log_prior
        return cls(first=first, refinement=found, chain=chain, motion=new - old, log_prior=only)

    def gradient(
        self, searcher: Searcher, search: Search, weights: Array
    ) -> Float[Array, "c m k1"]:
        """Return what the gradient by W gains, given the search of the compensated images."""
        mixture, usable = searcher.mixture, searcher.poses.usable[None]
        residual = usable * (search.pixels.values - search.predicted) / search.variance
        table = mixture.transforms._select(search.index)
        back = self.chain.scatter_each(residual) - table.scatter_each(residual)
        amounts = searcher.amounts(search.cluster, search.factors) * weights[:, None, None]
        return einsum("nm,nck->cmk", back, amounts)
