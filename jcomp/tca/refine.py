"""Continuous poses: from an image's best member of the set, by Gauss–Newton.

Each round resamples the image onto the latent one, and regresses what the model leaves there on
the model's own slopes and its loadings. A rotation or a warp can be several pixels out, so their
first rounds see only blurred images; a trace's warp starts from its best path instead. The
likelihood is then taken on the sensor, where the noise has not been resampled, with the motion
integrated out by Laplace's method.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.control import scan
from .._base.pytree import PyTree
from .._poses import Motion, best_path, node_count, squared_distances
from ..linalg import einsum, inverse_cholesky, matmul, safe_divide, solve_spd
from ..transforms import splines
from .chunks import map_where, rivals
from .junk import Density, density
from .likelihood import IMPOSSIBLE, at_members, over_clusters
from .model import Standard
from .responsibilities import absorbed, left_out
from .robust import Pixels, image_precision, outlying, student
from .search import Search, Searcher

_SHARP_ROUNDS = 3
_WIDEST = 1 / 32  # of the image's size: the first blur
_CLOSE = 5  # nats, within which a runner-up might always win
# How far the model is fitted to the resampled image, and not to the sensor's. With none, it could
# grow without bound in ways that resampling hides, as where few images reach.
_RESAMPLED = 0.25


class Fits(PyTree):
    """Images in their best pose under a cluster, in standard units.

    Those from `seen` on are latent images, and the last two are multiplied by `weights`.
    """

    cluster: Int[Array, "*b"]
    member: Int[Array, "*b"]
    motion: Float[Array, "*b t"]
    motion_covariance: Float[Array, "*b t t"]  # at the usual noise
    factors: Float[Array, "*b j"]
    covariance: Float[Array, "*b j j"]
    log_joint: Float[Array, "*b"]  # of the image and the cluster, without the tails' terms
    distance: Float[Array, "*b"]  # Mahalanobis', squared
    precision: Float[Array, "*b"]  # τ
    pixels: Pixels
    variance: Float[Array, "*b p"]  # with the image's own noise scale
    gradient: Float[Array, "*b p"]  # the residual on the sensor, times its weight and precision
    seen: Float[Array, "*b m"]
    weights: Float[Array, "*b m"]
    predicted: Float[Array, "*b m"]
    residual: Float[Array, "*b m"]
    squares: Float[Array, "*b m"]


class Template(PyTree):
    """One cluster's images, or each one's along a leading axis. The mean follows the loadings."""

    basis: Float[Array, "..."]
    spline: Float[Array, "..."]  # the basis' coefficients
    sharp: tuple[Array, ...]  # the basis' slopes; itself; the variance
    blurred: tuple[Array, ...] | None  # the same for each width
    latent_var: Float[Array, "..."]
    noise_var: Float[Array, "..."]
    log_prior: Float[Array, "..."]  # of the cluster and each member
    dof: Float[Array, "..."] | None


class Refiner(PyTree):
    """All that does not depend on the image."""

    searcher: Searcher
    motion: Motion
    templates: Template

    @classmethod
    def of(cls, searcher: Searcher) -> Self:
        """Prepare a model."""
        mixture = searcher.mixture
        motion = Motion(transforms=mixture.transforms, knots=mixture.knots)
        shape, wrap, core = mixture.transforms.latent_shape, motion.wraps, motion.core()[1]

        def template(model: Standard, log_prior: Array, dof: Any) -> Template:
            basis = model.extend(model.basis).T.reshape(-1, *shape)
            slopes = jax.vmap(lambda image: splines.slopes(image, wrap))(basis)
            sharp = slopes, basis, (model.latent_var + model.noise_var[0]).reshape(shape)

            def blurred(width: Any) -> Any:
                return tuple(motion.blur(each, width)[..., *core] for each in sharp)

            return Template(
                basis=basis,
                spline=jax.vmap(lambda image: splines.coefficients(image, wrap))(basis),
                sharp=tuple(each[..., *core] for each in sharp),
                blurred=None
                if motion.rigid or motion.bends
                else jax.vmap(blurred)(_widths(motion, basis.dtype)),
                latent_var=model.latent_var.reshape(shape),
                noise_var=model.noise_var[0],
                log_prior=log_prior.ravel(),
                dof=dof,
            )

        filters, view = searcher.filters, searcher.view
        return cls(
            searcher=searcher.replace(view=view.replace(poses=view.poses.coarse())),
            motion=motion,
            templates=over_clusters(template, searcher.standard, filters.log_prior, filters.dof),
        )

    def fit(self, images: Float[Array, "n p"], log_prior: Any = 0) -> tuple[Fits, Search]:
        """Fit standard images in their likeliest clusters, which are the first axis of the fits.

        A runner-up that is too far behind to win is not refined, and has an impossible likelihood.
        """
        searcher, poses, n = self.searcher, self.searcher.poses, len(images)
        search = searcher.search(jax.lax.stop_gradient(images), log_prior, weigh=False)
        slots = search.likelihoods.log_likelihood + searcher.filters.log_prior[:, :, None]
        slots = left_out(slots + log_prior, poses, searcher.mixture).swapaxes(1, 2)
        peaks, members = poses.best(slots)

        def one(cluster: Array, image: Array, member: Array) -> Fits:
            template = jax.tree.map(lambda leaf: leaf[cluster], self.templates)
            found = self._find_motion(template, searcher.clipped(image[None])[0], member)
            return self._assess(template, image, cluster, member, *found)

        if len(members) == 1:
            fits = jax.vmap(one, (None, 0, 0))(jnp.int32(0), images, members[0])
            return self._weighed(jax.tree.map(lambda leaf: leaf[None], fits), log_prior), search
        count = rivals(searcher.mixture)
        peaks, order = (each.T for each in jax.lax.top_k(peaks.T, count))
        leading = poses.by_member(slots[order[0], jnp.arange(n)])
        members = members[order, np.arange(n)[None]]
        around = leading.mean(1, where=jax.vmap(self.covers)(members[0]))
        slack = _CLOSE + (peaks[0] - around) / 2  # more than refining can gain
        needed = (peaks >= (peaks[0] - slack)[None]).at[0].set(True).ravel()
        pairs = order.ravel(), jnp.concatenate([images] * count), members.ravel()
        fits = map_where(one, needed, pairs)
        log_joint = jnp.where(needed, fits.log_joint, IMPOSSIBLE)
        fits = fits.replace(cluster=order.ravel(), log_joint=log_joint)
        fits = jax.tree.map(lambda leaf: leaf.reshape(count, n, *leaf.shape[1:]), fits)
        return self._weighed(fits, log_prior), search

    def _weighed(self, fits: Fits, log_prior: Any) -> Fits:
        own = at_members(log_prior, self.searcher.filters, fits.cluster, fits.member)
        return fits.replace(log_joint=fits.log_joint + own)

    def conclude(self, images: Float[Array, "n p"], fits: Fits) -> tuple[Fits, Density]:
        """Return each image's best fit, and its density."""
        places = fits.log_joint.argmax(0), jnp.arange(len(images))
        best, searcher = jax.tree.map(lambda leaf: leaf[places], fits), self.searcher
        log_prob = jax.nn.logsumexp(fits.log_joint, 0) - self._tails(best.pixels)
        return best, density(log_prob, images, best.pixels, searcher.poses.usable, searcher.mixture)

    def covers(self, member: Int[Array, ""]) -> Bool[Array, " l"]:
        """Tell which members lie within the reach of one that is refined."""
        transforms = self.motion.transforms
        reach = 2 + 2 * _WIDEST * max(transforms.shape) * (not self.motion.rigid)
        return squared_distances(transforms, member) <= reach**2

    def render(self, spline: Array, member: Array, theta: Array) -> Float[Array, " p"]:
        """Return a latent image, given by its spline's coefficients, as the sensor sees it."""
        places, blank = self.motion.to_latent(member, theta), self.searcher.view.blank
        shown = splines.cubic(spline, places, self.motion.wraps)
        return (blank + self.motion.shown(places) * (shown - blank)).ravel()

    def carry_back(
        self,
        residual: Array,
        rendered: Array,
        predicted: Array,
        member: Array,
        theta: Array,
        weights: Any = 1,
    ) -> Float[Array, " m"]:
        """Resample what the rendering of a latent image leaves on the sensor.

        What resampling does to the rendering itself counts by `weights` on the latent image, or it
        would swamp a pixel of low weight.
        """
        shape, wrap = self.motion.transforms.shape, self.motion.wraps
        places = self.motion.to_sensor(member, theta)
        edge = self.motion.on_sensor(places)

        def resampled(image: Array) -> tuple[Array, Array]:
            inside = splines.cubic(splines.coefficients(image, wrap), places, wrap)
            return inside, splines.linear(image, places, wrap)

        inside, beyond = jax.vmap(resampled)(jnp.stack([residual, rendered]).reshape(2, *shape))
        back = inside[0] + weights * _RESAMPLED * (inside[1] - predicted)
        beyond = beyond[0] + weights * (beyond[1] - predicted)
        return (edge * (edge * back + (1 - edge) * beyond)).ravel()

    def _tails(self, pixels: Pixels) -> Any:
        """Return what a bound pays for its outlying pixels."""
        return 0 if self.searcher.tail is None else -(self.searcher.tail**2) * pixels.excess

    def _find_motion(
        self, template: Template, image: Array, member: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Return the motion, its covariance, the factors, and the log of its Occam factor."""
        count, dtype, motion = len(template.basis) - 1, image.dtype, self.motion.core()[0]
        own, shape, wrap = motion.prior(), motion.transforms.shape, motion.wraps
        size, log_det = len(own), np.linalg.slogdet(own)[1].item()
        prior = jnp.asarray(np.pad(own, (0, count)) + np.diag([0] * size + [1] * count), dtype)
        measured = None
        if self.searcher.mixture.mask is not None or not self.searcher.complete:
            measured = self.searcher.poses.usable * ~jnp.isnan(image)
            filling = self.render(template.spline[-1], member, jnp.zeros(size, dtype))
            image = jnp.where(measured > 0, image, filling)  # a spline would ring around the gaps
        spline = splines.coefficients(image.reshape(shape), wrap)
        # The image's outermost pixels are read with neighbours that it does not have.
        margins = motion.moving * (jnp.array(shape) >= 8).astype(dtype)

        def improve(state: Array, level: Any, weigh: Any = False) -> tuple[Array, Array]:
            extended = jnp.append(state[size:], 1)
            places = motion.to_sensor(member, state[:size])
            seen = motion.on_sensor(places, margins)
            if measured is not None:
                seen *= splines.linear(measured.reshape(shape), places, wrap) ** 2
            slopes, columns, variance = template.sharp
            residual = splines.cubic(spline, places, wrap) - _combine(extended, columns)
            trusted = jnp.ones((), dtype)
            if level is None:
                scale = safe_divide((seen * residual**2 / variance).sum(), seen.sum())
                scale = jnp.maximum(scale, jnp.finfo(dtype).eps)
                ratio = outlying(residual, scale * variance, self.searcher.weighing_tail)
                seen /= jnp.where(weigh, ratio, 1)
            else:
                width = jnp.asarray(_widths(motion, dtype))[level]
                residual, trusted = motion.blur(seen * residual, width), jnp.maximum(2 * width, 1)
                slopes, columns, variance = jax.tree.map(lambda x: x[level], template.blurred)
            sums = motion.normal_equations(
                _combine(extended, slopes),
                jnp.concatenate([columns[:-1], residual[None]]),
                seen / jnp.maximum(variance, template.noise_var),
            )
            factor, _ = inverse_cholesky(sums[:-1, :-1] + prior)
            move = matmul(matmul(factor, sums[:-1, -1] - matmul(prior, state)), factor)
            move /= jnp.maximum(motion.reach(move[:size]) / trusted, 1)
            return state + move, factor[:, :size]

        state = jnp.zeros(size + count, dtype)
        if motion.bends:
            state = self._on_path(template, image, member, prior)
        elif not motion.rigid:
            levels = np.arange(len(_widths(motion, dtype)))
            state, _ = scan(improve, state, np.repeat(levels, 2))
        # Until the factors have been fitted, what they explain would be taken for outliers.
        later = np.arange(_SHARP_ROUNDS * (1 + motion.bends)) > 0
        state, roots = scan(lambda now, weigh: improve(now, None, weigh), state, later)
        theta, volume = state[:size], jnp.log(jnp.diagonal(roots[-1])).sum()
        cost = matmul(theta, matmul(prior[:size, :size], theta))
        return theta, matmul(roots[-1].T, roots[-1]), state[size:], volume + (log_det - cost) / 2

    def _on_path(self, template: Template, trace: Array, member: Array, prior: Array) -> Array:
        """Return the warp that comes nearest to a trace's best path, where the mean has slopes."""
        (slopes, columns, variance), size = template.sharp, len(trace)
        margin, own = (len(variance) - size) // 2, len(self.motion.prior())
        reach = margin + math.ceil(_WIDEST * size)
        nodes, inner = node_count(size, reach), np.arange(-margin, size + margin)
        shift = self.motion.to_sensor(member, jnp.zeros(own, trace.dtype))[0][margin]
        back = trace[(jnp.arange(size) + shift.round().astype(int)).clip(0, size - 1)]
        pair = jax.lax.stop_gradient((back[None], columns[-1:, margin : margin + size]))
        path = best_path(*pair, reach, nodes)
        warp = jnp.interp(
            inner.astype(trace.dtype), jnp.linspace(0, size - 1, nodes, dtype=trace.dtype), path
        )
        sums = self.motion.normal_equations(slopes[-1], -slopes[-1] * warp[None], 1 / variance)
        theta = solve_spd(sums[:-1, :-1] + prior[:own, :own], sums[:-1, -1])
        return jnp.pad(theta, (0, len(prior) - own))

    def _assess(
        self,
        template: Template,
        image: Float[Array, " p"],
        cluster: Array,
        member: Array,
        theta: Array,
        motion_covariance: Array,
        rough: Array,
        log: Array,
    ) -> Fits:
        """Weigh the residual on the sensor, carry it back, and correct the factors by it."""
        motion, searcher, extended = self.motion, self.searcher, jnp.append(rough, 1)
        wrap, usable = motion.wraps, searcher.poses.usable
        rendered = self.render(_combine(extended, template.spline), member, theta)
        predicted, sources = _combine(extended, template.basis), motion.to_latent(member, theta)
        variance = motion.shown(sources) * splines.linear(template.latent_var, sources, wrap)
        variance = variance.ravel() + template.noise_var

        measured, clipped = (usable > 0) & ~jnp.isnan(image), searcher.clipped(image[None])[0]
        count = measured.sum(dtype=image.dtype)
        errors = jnp.where(measured, clipped - rendered, 0)
        own = variance / image_precision((errors**2 / variance).sum(), count, template.dof)
        distance = (errors**2 / variance / outlying(errors, own, searcher.weighing_tail)).sum()
        own = variance / image_precision(distance, count, template.dof)
        image = jnp.where(searcher.weighs, image, clipped)
        pixels = Pixels.about(image, usable * rendered, own, searcher.weighing_tail)
        weights, residual = usable * pixels.weights, measured * (pixels.values - rendered)
        squares = residual * jnp.where(measured, image - rendered, 0)

        places = motion.to_sensor(member, theta)
        maps = jnp.stack([weights, measured, squares]).reshape(3, *motion.transforms.shape)
        maps = jax.vmap(lambda each: splines.linear(each, places, wrap))(maps)
        back = self.carry_back(residual, rendered, predicted, member, theta, maps[0])
        weights, seen, moved_squares = ((motion.on_sensor(places) * each).ravel() for each in maps)
        loadings = template.basis[:-1].reshape(len(rough), len(weights))
        scaled = loadings / (template.latent_var + template.noise_var).reshape(1, -1)
        gram = matmul(scaled * weights[None], loadings.T)
        whitener, log_det = inverse_cholesky(jnp.eye(len(rough), dtype=image.dtype) + gram)
        whitened = matmul(whitener, matmul(scaled, back) - rough)

        distance = (squares / variance).sum() + (rough**2).sum() - (whitened**2).sum()
        spread = jnp.log(2 * math.pi * variance).sum(where=measured) + log_det
        log += student(distance, count, template.dof) + self._tails(pixels) - spread / 2
        factors = rough + matmul(whitened, whitener)
        expected = distance + absorbed(searcher.mixture, cluster, factors)
        return Fits(
            cluster=cluster,
            member=member,
            motion=theta,
            motion_covariance=motion_covariance,
            factors=factors,
            covariance=matmul(whitener.T, whitener),
            log_joint=(template.log_prior[member] + log).astype(image.dtype),
            distance=distance,
            precision=image_precision(expected, count, template.dof),
            pixels=pixels.replace(entropy=jnp.zeros_like(distance)),  # they were left out exactly
            variance=own,
            gradient=residual / variance,
            seen=seen,
            weights=weights,
            predicted=predicted.ravel(),
            residual=back,
            squares=moved_squares,
        )


def _widths(motion: Motion, dtype: Any) -> np.ndarray:
    """Return the blurs of the first rounds, in pixels."""
    widest = max(_WIDEST * max(motion.transforms.shape), 1)
    return (widest / 2 ** np.arange(math.floor(math.log2(widest)) + 1)).astype(dtype)


def _combine(amounts: Float[Array, " k"], images: Float[Array, "k ..."]) -> Array:
    return einsum("k,k...->...", amounts, images)
