"""Continuous poses: from an image's best member of the set, by Gauss–Newton.

Each round resamples the image onto the latent one, and regresses what the model leaves there on
the model's own slopes, its loadings, a gain and an offset. A turn or a warp can be several pixels
out, so their first rounds see only blurred images. The likelihood is then taken on the sensor,
where the noise has not been resampled, with the motion integrated out by Laplace's method.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.pytree import PyTree, static
from .._poses import Motion, Poses
from ..linalg import einsum, inverse_cholesky, matmul, solve_spd
from ..transforms import splines
from ..transforms.maps import Affine
from ..transforms.splines import Places
from .chunks import map_where, rivals
from .guide import guided
from .likelihood import IMPOSSIBLE, Filters, View, infer, over_clusters, prepare
from .model import Classifier, Mixture, Standard, standardize

_SHARP_ROUNDS = 3
_WIDEST = 1 / 32  # of the image's size: the first blur
_CLOSE = 5  # nats, within which a runner-up might always win
_NUISANCE = 1.0  # the prior precision of the gain and of the offset
# How far the model is fitted to the resampled image, and not to the sensor's. With none, it could
# grow without bound in ways that resampling hides, as where few images reach.
_RESAMPLED = 0.25


class Fits(PyTree):
    """Images in their best pose under a cluster, in standard units.

    `seen`, `predicted`, `residual` and `squares` are latent images; the last two fade with `seen`.
    """

    cluster: Int[Array, "*b"]
    member: Int[Array, "*b"]
    motion: Float[Array, "*b t"]
    factors: Float[Array, "*b k"]
    covariance: Float[Array, "*b k k"]
    log_joint: Float[Array, "*b"]  # of the image and the cluster
    distance: Float[Array, "*b"]  # Mahalanobis', squared
    seen: Float[Array, "*b m"]
    predicted: Float[Array, "*b m"]
    residual: Float[Array, "*b m"]
    squares: Float[Array, "*b m"]
    pull: Float[Array, "*b p"]  # the residual on the sensor, times its precision


class Template(PyTree):
    """One cluster's images, or each one's along a leading axis. The mean follows the loadings."""

    basis: Float[Array, "..."]
    spline: Float[Array, "..."]  # the basis' coefficients
    guide: Float[Array, "..."]  # the basis without its own noise
    sharp: tuple[Array, ...]  # the guide's slopes; itself and a constant; the variance
    blurred: tuple[Array, ...] | None  # the same for each width
    latent_var: Float[Array, "..."]
    noise_var: Float[Array, "..."]
    log_prior: Float[Array, "..."]  # of the cluster and each member, and in the data's units


class Refiner(PyTree):
    """All that does not depend on the image."""

    poses: Poses
    filters: Filters  # the guide's, for the search
    motion: Motion
    templates: Template
    blank: Float[Array, ""]
    mask: Any
    rivals: int = static()
    prunes: bool = static()  # those that the grid puts far behind

    @classmethod
    def of(cls, mixture: Mixture) -> Self:
        """Prepare a model."""
        shape, wrap = mixture.transforms.latent_shape, mixture.transforms.boundary == "wrap"
        guide, view = guided(mixture), View.of(mixture)
        motion = Motion(transforms=mixture.transforms, knots=mixture.knots)
        core = _core(motion)[1]
        units = view.poses.usable.sum() * jnp.log(mixture.scale)

        def template(model: Standard, guide: Standard, log_weight: Array) -> Template:
            basis, smooth = (each.basis.T.reshape(-1, *shape) for each in (model, guide))
            sharp = (
                jax.vmap(lambda image: splines.slopes(image, wrap))(smooth),
                jnp.concatenate([smooth, jnp.ones_like(smooth[:1])]),
                (model.latent_var + model.noise_var[0]).reshape(shape),
            )

            def blurred(width: Any) -> Any:
                return tuple(motion.blur(each, width)[..., *core] for each in sharp)

            return Template(
                basis=basis,
                spline=jax.vmap(lambda image: splines.coefficients(image, wrap))(basis),
                guide=smooth[..., *core],
                sharp=tuple(each[..., *core] for each in sharp),
                blurred=None if motion.rigid else jax.vmap(blurred)(_widths(motion, basis.dtype)),
                latent_var=model.latent_var.reshape(shape),
                noise_var=model.noise_var[0],
                log_prior=model.log_prior + log_weight - units,
            )

        poses, filters = prepare(guide)
        log_weights = jax.nn.log_softmax(mixture.log_weights)
        return cls(
            poses=poses.coarse(),
            filters=filters,
            motion=motion,
            templates=over_clusters(
                template, standardize(mixture), standardize(guide), log_weights
            ),
            blank=view.blank,
            mask=mixture.mask,
            rivals=rivals(mixture),
            prunes=not isinstance(mixture, Classifier),
        )

    def fit(self, images: Float[Array, "n p"]) -> Fits:
        """Fit standard images in their likeliest clusters, which are the first axis of the result.

        A runner-up that is too far behind to win is not refined, and has an impossible likelihood.
        """
        slots = infer(self.poses, self.filters, jax.lax.stop_gradient(images))[0].swapaxes(1, 2)
        peaks, members = self.poses.best(slots)
        images, n = images.reshape(-1, *self.motion.transforms.shape), len(images)

        def one(cluster: Array, image: Array, member: Array) -> Fits:
            template = jax.tree.map(lambda leaf: leaf[cluster], self.templates)
            found = self._find_motion(template, image, member)
            return self._assess(template, image, cluster, member, *found)

        if len(members) == 1:
            fits = jax.vmap(one, (None, 0, 0))(jnp.int32(0), images, members[0])
            return jax.tree.map(lambda leaf: leaf[None], fits)
        peaks, order = (each.T for each in jax.lax.top_k(peaks.T, self.rivals))
        leading = self.poses.by_member(slots[order[0], jnp.arange(n)])
        members = members[order, np.arange(n)[None]]
        around = leading.mean(1, where=jax.vmap(self.covers)(members[0]))
        slack = _CLOSE + (peaks[0] - around) / 2  # more than refining can gain
        needed = (peaks >= (peaks[0] - slack)[None]).at[0].set(True) | (not self.prunes)
        pairs = order.ravel(), jnp.concatenate([images] * self.rivals), members.ravel()
        fits = map_where(one, needed.ravel(), pairs)
        fits = fits.replace(
            cluster=order.ravel(), log_joint=jnp.where(needed.ravel(), fits.log_joint, IMPOSSIBLE)
        )
        return jax.tree.map(lambda leaf: leaf.reshape(self.rivals, n, *leaf.shape[1:]), fits)

    def covers(self, member: Int[Array, ""]) -> Bool[Array, " l"]:
        """Tell which members lie within the reach of one that is refined."""
        maps, size = self.motion.transforms.maps, max(self.motion.transforms.shape)
        assert isinstance(maps, Affine)
        turned = ((maps.matrices - maps.matrices[member][None]) ** 2).sum((1, 2)) * size**2 / 12
        moved = ((maps.translations - maps.translations[member][None]) ** 2).sum(1)
        return turned + moved <= (2 + 2 * _WIDEST * size * (not self.motion.rigid)) ** 2

    def render(self, spline: Array, member: Array, motion: Array) -> Float[Array, "..."]:
        """Return a latent image, given by its spline's coefficients, as the sensor sees it."""
        places = self.motion.to_latent(member, motion)
        return self.blank + self._shown(places) * (
            splines.cubic(spline, places, self._wrap) - self.blank
        )

    def _find_motion(
        self, template: Template, image: Array, member: Array
    ) -> tuple[Array, Array, Array]:
        """Return the motion, the factors, and the log of the motion's share of the evidence."""
        rank, dtype, motion = len(template.guide) - 1, image.dtype, _core(self.motion)[0]
        own = motion.prior()
        size, log_det = len(own), np.linalg.slogdet(own)[1].item()
        prior = np.pad(own, (0, rank + 2)) + np.diag([0] * size + [1] * rank + [_NUISANCE] * 2)
        prior = jnp.asarray(prior, dtype)
        if self.mask is not None:  # a spline would ring around the gaps
            filling = self.render(template.spline[-1], member, jnp.zeros(size, dtype))
            image = jnp.where(self.mask, image, filling)
        spline = splines.coefficients(image, self._wrap)
        # The image's outermost pixels are read with neighbours that it does not have.
        margins = motion.moving * (jnp.array(image.shape) >= 8).astype(dtype)

        def improve(state: Array, level: Any) -> tuple[Array, Array]:
            extended = jnp.append(state[size:], 1)
            places = motion.to_sensor(member, state[:size])
            seen = self._seen(places, margins) * self._unmasked(places) ** 2
            residual = splines.cubic(spline, places, self._wrap)
            residual -= _combine(extended, template.guide)
            shared, trusted = template.sharp, jnp.ones((), dtype)
            if level is not None:
                width = jnp.asarray(_widths(motion, dtype))[level]
                residual, trusted = motion.blur(seen * residual, width), jnp.maximum(2 * width, 1)
                shared = jax.tree.map(lambda leaf: leaf[level], template.blurred)
            slopes, columns, variance = shared
            sums = motion.normal_equations(
                _combine(extended, slopes),
                jnp.concatenate([columns, residual[None]]),
                seen / jnp.maximum(variance, template.noise_var),
            )
            curvature = sums[:-1, :-1] + prior
            factor, _ = inverse_cholesky(curvature)
            pull = sums[:-1, -1] - matmul(prior[:, :-2], state)
            move = matmul(matmul(factor, pull), factor)[:size]
            move /= jnp.maximum(motion.reach(move) / trusted, 1)
            # The gain and the offset only steady the motion. The factors must do without them.
            rest = curvature[size:-2]
            change = solve_spd(rest[:, size:-2], pull[size:-2] - matmul(rest[:, :size], move))
            return state + jnp.append(move, change), jnp.log(jnp.diagonal(factor)[:size]).sum()

        state = jnp.zeros(size + rank, dtype)
        if not motion.rigid:
            levels = np.arange(len(_widths(motion, dtype)))
            state, _ = jax.lax.scan(improve, state, np.repeat(levels, 2))
        state, volumes = jax.lax.scan(improve, state, length=_SHARP_ROUNDS)
        theta = state[:size]
        cost = matmul(theta, matmul(prior[:size, :size], theta))
        return theta, state[size:], volumes[-1] + (log_det - cost) / 2

    def _assess(
        self,
        template: Template,
        image: Array,
        cluster: Array,
        member: Array,
        theta: Array,
        rough: Array,
        log: Array,
    ) -> Fits:
        """Measure the residual on the sensor, carry it back, and correct the factors by it."""
        wrap, extended = self._wrap, jnp.append(rough, 1)
        usable = self.poses.usable.reshape(image.shape)
        rendered = self.render(_combine(extended, template.spline), member, theta)
        residual, predicted = usable * (image - rendered), _combine(extended, template.basis)
        sources = self.motion.to_latent(member, theta)
        variance = self._shown(sources) * splines.linear(template.latent_var, sources, wrap)
        variance += template.noise_var

        places = self.motion.to_sensor(member, theta)
        edge = 1 if wrap else self._seen(places, (0,) * image.ndim)
        seen = jnp.broadcast_to(edge * self._unmasked(places), template.latent_var.shape).ravel()
        spline = splines.coefficients(residual + _RESAMPLED * rendered, wrap)
        back = splines.cubic(spline, places, wrap) - _RESAMPLED * predicted
        beyond = splines.linear(residual + rendered, places, wrap) - predicted
        back = (edge * (edge * back + (1 - edge) * beyond)).ravel()
        loadings = template.basis[:-1].reshape(len(rough), len(seen))
        weighted = loadings / (template.latent_var + template.noise_var).reshape(1, -1)
        precision = jnp.eye(len(rough), dtype=image.dtype) + matmul(
            weighted * seen[None], loadings.T
        )
        whitener, log_det = inverse_cholesky(precision)
        whitened = matmul(whitener, matmul(weighted, back) - rough)

        distance = (residual**2 / variance).sum() + (rough**2).sum() - (whitened**2).sum()
        spread = (usable * jnp.log(2 * math.pi * variance)).sum() + log_det
        return Fits(
            cluster=cluster,
            member=member,
            motion=theta,
            factors=rough + matmul(whitened, whitener),
            covariance=matmul(whitener.T, whitener),
            log_joint=(template.log_prior[member] + log - (distance + spread) / 2).astype(
                log.dtype
            ),
            distance=distance,
            seen=seen,
            predicted=predicted.ravel(),
            residual=back,
            squares=(edge * splines.linear(residual**2, places, wrap)).ravel(),
            pull=(residual / variance).ravel(),
        )

    @property
    def _wrap(self) -> bool:
        return self.motion.transforms.boundary == "wrap"

    def _seen(self, places: Places, margins: Any) -> Array:
        shape = self.motion.transforms.shape
        if self._wrap:
            places = [(place + 0.5) % n - 0.5 for place, n in zip(places, shape, strict=True)]
        return splines.inside(places, shape, margins)

    def _unmasked(self, places: Places) -> Any:
        if self.mask is None:
            return 1
        return splines.linear(self.poses.usable.reshape(self.mask.shape), places, self._wrap)

    def _shown(self, sources: Places) -> Any:
        """Return 0 where the boundary fills the sensor with zeros."""
        if self.motion.transforms.boundary != "zero":
            return 1
        return splines.inside(sources, self.motion.transforms.latent_shape, (0,) * len(sources))


def _core(motion: Motion) -> tuple[Motion, list[slice]]:
    """Return the part of the latent image from which a motion is found, and the motion on it.

    Turning takes a wide margin, most of which any one image does not show.
    """
    transforms = motion.transforms
    latent, spare = transforms.latent_shape, np.subtract(transforms.latent_shape, transforms.shape)
    margins = (spare.clip(0) // 2 * (motion.knots is None and not motion.rigid)).tolist()
    core = [slice(margin, size - margin) for size, margin in zip(latent, margins, strict=True)]
    shape = tuple(part.stop - part.start for part in core)
    return motion.replace(transforms=transforms.replace(latent_shape=shape)), core


def _widths(motion: Motion, dtype: Any) -> np.ndarray:
    """Return the blurs of the first rounds, in pixels."""
    widest = max(_WIDEST * max(motion.transforms.shape), 1)
    return (widest / 2 ** np.arange(math.floor(math.log2(widest)) + 1)).astype(dtype)


def _combine(amounts: Float[Array, " k"], images: Float[Array, "k ..."]) -> Array:
    return einsum("k,k...->...", amounts, images)
