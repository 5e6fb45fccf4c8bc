"""The search over clusters and poses, with each image's pixels weighed about its best one.

The first round knows no pose, so it only clips the pixels to what the model could show anywhere.
Each later round takes the bound of `robust` at the last one's prediction. An image that gives no
reason for another round keeps its pixels, and a chunk of such images needs no second round.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._base.control import blank, scan, unless_idle, where
from .._base.pytree import PyTree, static
from .._poses import Poses
from ..linalg import einsum, largest, safe_divide
from .likelihood import Filters, Likelihoods, View, log_likelihoods, over_clusters, prepare
from .model import Mixture, Standard, pixel_variances, stage_of, standardize
from .robust import TAILS, Pixels, image_precision, outlying

_ROUNDS = 3
_SETTLED = 0.1  # the squared change of an image's pixels, in deviations, that is not worth a round
_NEVER = 1e8  # deviations
_GROWTH = 5.0  # times the mean's range is kept while the tails are off, so that a star can grow


class Search(PyTree):
    """What a round finds. All but `likelihoods` is for each image's best cluster and pose."""

    pixels: Pixels
    likelihoods: Likelihoods
    cluster: Int[Array, " n"]
    index: Int[Array, " n"]
    factors: Float[Array, "n j"]  # with those of the gain and the level
    distance: Float[Array, " n"]
    predicted: Float[Array, "n p"]
    variance: Float[Array, "n p"]  # with the image's own noise scale


class Searcher(PyTree):
    """A mixture in the forms that a search needs."""

    mixture: Mixture
    standard: Standard
    view: View
    filters: Filters
    extent: Float[Array, " 3"]  # the means' lowest and highest pixel, and the loadings' variance
    complete: bool = static()  # whether the images are known to hold no NaN

    @classmethod
    def of(cls, mixture: Mixture, complete: bool) -> Self:
        """Prepare a model."""
        view, standard = View.of(mixture), standardize(mixture)
        shown = standard.basis
        if mixture.transforms._chained:
            shown = over_clusters(view.basis, shown)
        means, variances = shown[..., -1], (shown[..., :-1] ** 2).sum(-1)
        return cls(
            mixture=mixture,
            standard=standard,
            view=view,
            filters=prepare(view, mixture),
            extent=jnp.stack([largest(-means), largest(means), largest(variances)]),
            complete=complete,
        )

    @property
    def poses(self) -> Poses:
        """The back end."""
        return self.view.poses

    @property
    def tail(self) -> Any:
        """The onset of the tails, which the clusters share; or None."""
        nuisance = self.mixture.nuisance
        return None if nuisance is None else nuisance.tail.mean()

    @property
    def weighs(self) -> Any:
        """Whether this step weighs pixels by the tails. Otherwise it takes them as `clipped`."""
        return stage_of(self.mixture).heavy_tails > 0

    @property
    def weighing_tail(self) -> Any:
        """The onset for this step's weights: if it has none, one that no clipped pixel reaches."""
        return None if self.tail is None else jnp.where(self.weighs, self.tail, _NEVER)

    def clipped(self, images: Float[Array, "n p"]) -> Float[Array, "n p"]:
        """Clip standard images to the model's range. NaN stays."""
        if self.mixture.nuisance is None:
            return images
        low, high, variance = self.extent
        gain, level = largest((self.standard.brightness**2).sum(2), 0)
        variance += level + pixel_variances(self.mixture).mean() / self.mixture.scale**2
        growth = jnp.where(self.weighs, 1, _GROWTH)

        def limit(extreme: Array) -> Array:
            return growth * abs(extreme) + TAILS[1] * jnp.sqrt(variance + gain * extreme**2)

        return jnp.clip(images, -limit(low), limit(high))

    def search(self, images: Float[Array, "n p"], log_prior: Any = 0, weigh: bool = True) -> Search:
        """Search standard images, in which NaN is missing. `log_prior` adds to the model's.

        Without `weigh`, outlying pixels are only clipped.
        """
        clipped, usable = self.clipped(images), self.poses.usable[None]
        tail = self.weighing_tail if weigh else None
        if self.complete and tail is None:
            return self.round(Pixels.exact(clipped), log_prior)
        missing, images = jnp.isnan(images), jnp.where(self.weighs & weigh, images, clipped)
        if not self.complete:
            clipped = unless_idle(missing.any(), partial(self._filled, clipped), lambda: clipped)
        first = Pixels.exact(clipped)
        one_round = jax.jit(lambda pixels: self.round(pixels, log_prior))

        def reweighed(last: Search, stale: Bool[Array, " n"]) -> Pixels:
            better = Pixels.about(images, usable * last.predicted, last.variance, tail)
            return where(stale, better, last.pixels)

        def again(last: Search, stale: Bool[Array, " n"]) -> tuple[Search, Array]:
            pixels = unless_idle(stale.any(), partial(reweighed, last, stale), lambda: last.pixels)
            found = one_round(pixels)
            predicted = usable * found.predicted
            residual = jnp.where(missing, 0, images - predicted)
            values = predicted + residual / outlying(residual, found.variance, tail)
            change = (values - pixels.values) ** 2 / found.variance
            unweighed = (pixels.values != images) & (pixels.weights == 1)
            return found, jnp.where(unweighed, 2 * _SETTLED, change).sum(1) > _SETTLED

        def step(state: tuple[Search, Array], is_first: Array) -> tuple[tuple, None]:
            return unless_idle(
                is_first | state[1].any(), partial(again, *state), lambda: state
            ), None

        state = blank(partial(one_round, first)).replace(pixels=first), jnp.zeros(len(images), bool)
        return scan(step, state, jnp.arange(_ROUNDS) == 0)[0][0]

    def round(self, pixels: Pixels, log_prior: Any = 0) -> Search:
        """Try every cluster and pose, and predict each image from the best."""
        poses, filters, rows = self.poses, self.filters, jnp.arange(len(pixels.values))
        found = log_likelihoods(poses, filters, pixels.values, pixels.squares)
        log_joint = found.log_likelihood + filters.log_prior[:, :, None] + log_prior
        peaks, members = poses.best(jax.lax.stop_gradient(jnp.moveaxis(log_joint, 2, 0)))
        cluster = peaks.argmax(1)
        index = members[rows, cluster]
        frame, lag = jnp.divmod(index, log_joint.shape[3])
        whitened = found.whitened[cluster, frame, :, rows, lag]
        factors = (self.whitener(cluster, index) * whitened[:, :, None]).sum(1)
        distance = found.distance[cluster, frame, rows, lag]
        predicted, variance = self.observed(cluster, index, factors)
        dof = None if filters.dof is None else filters.dof[cluster]
        return Search(
            pixels=pixels,
            likelihoods=found,
            cluster=cluster,
            index=index,
            factors=factors,
            distance=distance,
            predicted=predicted,
            variance=variance / image_precision(distance, poses.usable.sum(), dof)[:, None],
        )

    def whitener(self, cluster: Int[Array, " n"], index: Int[Array, " n"]) -> Float[Array, "n j j"]:
        """Return U_l for some members."""
        frame, lag = jnp.divmod(index, self.filters.log_prior.shape[2])
        return self.filters.whitener[cluster, frame, 0 if self.poses.one_window else lag]

    def brightness(self, cluster: Int[Array, " n"], factors: Float[Array, "n j"]) -> Array:
        """Return the gains and the standard levels that the last of the factors stand for."""
        own = factors[:, None, self.mixture.rank :]
        gain, level = (self.standard.brightness[cluster] * own).sum(2).T
        return jnp.stack([1 + gain, level])

    def amounts(self, cluster: Int[Array, " n"], factors: Float[Array, "n j"]) -> Array:
        """Return how much of each cluster's each column of W the images have."""
        gain = self.brightness(cluster, factors)[0]
        amounts = jnp.concatenate([factors[:, : self.mixture.rank], gain[:, None]], 1)
        chosen = jax.nn.one_hot(cluster, len(self.mixture), dtype=factors.dtype)
        return chosen[:, :, None] * amounts[:, None]

    def latent(self, cluster: Int[Array, " n"], factors: Float[Array, "n j"]) -> Array:
        """Return the standard latent images with their gains, but without their levels."""
        return einsum("nck,cmk->nm", self.amounts(cluster, factors), self.standard.basis)

    def predicted(self, moved: Callable, cluster: Array, factors: Array) -> Float[Array, "n p"]:
        """Return the standard predictions on the sensor, where `moved` applies the poses."""
        gain, level = self.brightness(cluster, factors)[..., None]
        empty = gain * self.view.blank
        return moved(self.latent(cluster, factors) - empty) + empty + level

    def _filled(self, images: Float[Array, "n p"]) -> Float[Array, "n p"]:
        """Fill in missing pixels from the mean, in the pose and at the level that suit the rest."""
        poses, missing = self.poses, jnp.isnan(images)
        weights, values = poses.usable[None] * ~missing, jnp.where(missing, 0, images)
        precision, weighted = self.filters.precision[:, :, 0], self.filters.linear[:, :, -1]
        filters = jnp.stack([precision, weighted, weighted**2 / precision], 2)

        def misfit(filters: Float[Array, "f 3 q"]) -> tuple[Array, Array]:
            total, mean, energy = poses.correlate(filters, weights).swapaxes(0, 1)
            own, shared = poses.correlate(filters[:, :2], values).swapaxes(0, 1)
            squares = poses.correlate(filters[:, :1], values**2)[:, 0]
            level = safe_divide(own - mean, total)
            return safe_divide(squares - 2 * shared + energy, total) - level**2, level

        found = over_clusters(misfit, filters)
        misfits, levels = (jnp.moveaxis(x, 2, 0).reshape(len(images), -1) for x in found)
        best = misfits.argmin(1)
        factors = jnp.zeros((len(images), self.filters.whitener.shape[-1]), images.dtype)
        filling = self.observed(*jnp.divmod(best, len(self.mixture.transforms)), factors)[0]
        return jnp.where(missing, filling + jnp.take_along_axis(levels, best[:, None], 1), images)

    def observed(self, cluster: Array, index: Array, factors: Array) -> tuple[Array, Array]:
        """Return the standard predictions on the sensor, and their variances."""
        table, model = self.mixture.transforms._select(index), self.standard
        variance = table.averaging(factors.dtype).gather_each(model.latent_var[cluster])
        predicted = self.predicted(table.gather_each, cluster, factors)
        return predicted, variance + model.noise_var[cluster]
