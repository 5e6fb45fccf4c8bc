"""The M-steps: the paper's (§3.2), and a faster one with the latent image integrated out."""

from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._base.control import where
from .._base.types import Scalar
from .._poses import Resampled
from ..linalg import inverse_cholesky, matmul, safe_divide
from ..transforms.chains import FAINT, Chain
from .background import with_background
from .centering import recenter
from .coordinates import flat_images, with_flat_images
from .deconvolution import deconvolved
from .expansion import expanded, with_usual_split
from .likelihood import View, over_clusters
from .model import (
    DROPPED,
    Either,
    Mixture,
    Standard,
    alive,
    as_mixture,
    check_model,
    learned,
    like,
    resamples,
    restore,
    stage_of,
    standardize,
)
from .priors import Settings
from .robust import best_dof, best_tail
from .schedule import Stage
from .smoothness import degrees_of_freedom, smoothed
from .statistics import Spectral, Statistics, Sums

_LEAST_KEPT = 1e-5  # of a pixel's weight; less is lost in the rounding of its sums
_WHOLE = 0.999  # a pixel's shares of the latent image, allowing for their rounding
_SMALLEST_COUNT = 1e-12  # keeps log priors finite


def m_step(
    model: Either,
    stats: Statistics,
    *,
    method: str = "fast",
    min_var: Scalar | None = None,
    learn_prior: bool = False,
    regularization: Scalar | None = None,
    prior_count: Scalar | None = None,
) -> Either:
    """Return a better model, given `e_step`'s statistics under this one. Options are `fit`'s.

    Examples:
        >>> import jax
        >>> from jcomp import tca, transforms
        >>> images = jax.random.normal(jax.random.key(0), (20, 6, 6))
        >>> model = tca.init(images, transforms.shifts((6, 6), 1), rank=2, method="paper")
        >>> better = tca.m_step(model, tca.e_step(model, images), method="paper")
        >>> bool(tca.log_prob(better, images).sum() > tca.log_prob(model, images).sum())
        True
    """
    check_model(model)
    settings = Settings.of(method, learn_prior, min_var, regularization, prior_count)
    return maximize(model, stats, settings)


def maximize(model: Either, stats: Statistics, settings: Settings) -> Either:
    """Take one M-step for every cluster. The set's tables are not copied."""
    return cast(Either, model.replace(**_changes(model, stats, settings)))


@compiled
@seldom
def _changes(model: Any, stats: Sums, settings: Settings) -> dict[str, Any]:
    mixture = as_mixture(model)
    if isinstance(stats, Spectral):
        better = deconvolved(mixture, stats, settings)
    else:
        better = _by_pixel(mixture, cast(Statistics, stats), settings)
    if settings.learn_prior:
        log_prior = jax.vmap(_log_shares)(stats.counts + settings.prior_count)
        better = better.replace(log_prior=log_prior.astype(better.log_prior.dtype))
    log_weights = jnp.where(alive(mixture), _log_shares(stats.counts.sum(1)), DROPPED)
    better = _with_nuisance(better.replace(log_weights=log_weights), stats)
    if mixture.schedule is not None:
        better = recenter(better, stage_of(mixture), stats.counts, stats.precisions, stats.expected)
        if mixture.schedule.history is not None:
            better = _extrapolated(better, stats.log_likelihood - settings.penalty(mixture))
        better = better.replace(schedule=better.schedule and better.schedule.advanced())
    result = like(model, better)
    return {name: getattr(result, name) for name in learned(better).keys() & vars(result).keys()}


def _by_pixel(mixture: Mixture, stats: Statistics, settings: Settings) -> Mixture:
    """Improve the images, the variances and the background, under independent noise."""
    view, stage = View.of(mixture), stage_of(mixture)
    # A pixel that shows none of the latent image has the sensor's noise alone.
    ones = jnp.ones((view.averaging.latent_size, 1), mixture.mean.dtype)
    told_apart = (view.averaging.gather(ones) < _WHOLE).any()
    if resamples(mixture):
        resampled = Resampled.of(len(ones))
        view = view.replace(poses=resampled, averaging=resampled.frames)
    if settings.method == "paper" and not view.poses.frames.copies:
        raise ValueError(
            "method='paper' needs transformations that copy each latent pixel at most once, "
            "such as whole-pixel shifts, shears and flips. Use method='fast'."
        )
    floor = settings.floor(jnp.asarray(mixture.scale, mixture.mean.dtype), _moving_share(mixture))

    def one(old: Standard, stats: Statistics) -> tuple[Standard, Array | None, Array]:
        moments = stats.moments.reshape(len(stats.cross), -1, *stats.moments.shape[1:])
        residuals = _Residuals(view, old, stats.replace(moments=moments))
        if settings.method == "paper":
            new, smoothness = residuals.paper_update(), None
        else:
            shape = mixture.transforms.latent_shape
            new, smoothness = residuals.fast_update(settings, stage, floor, shape)
        new = new.replace(
            latent_var=jnp.maximum(new.latent_var, floor),
            noise_var=jnp.maximum(new.noise_var, floor),
        )
        if settings.method != "paper":
            new = where(told_apart | (stage.leave_one_out > 0), new, with_usual_split(new, floor))
        return new, smoothness, residuals.on_latent

    each = stats.replace(totals=None, log_likelihood=None, background=None, expected=None)
    standard, smoothness, on_latent = over_clusters(one, standardize(mixture), each)
    better = restore(mixture, standard).replace(smoothness=smoothness)
    if stats.background is None:
        return better
    return with_background(mixture, better, stats.precisions, stats.background, on_latent)


def _moving_share(mixture: Mixture) -> Any:
    """Return the share of the data's variance that a learned background leaves."""
    if mixture.background is None or mixture.background_var is None:
        return 1
    model, pattern = standardize(mixture), (mixture.background / mixture.scale).var()
    moving = (model.basis**2).sum(2).mean() + model.latent_var.mean() + model.noise_var.mean()
    return moving / (moving + pattern)


def _extrapolated(mixture: Mixture, objective: Float[Array, ""]) -> Mixture:
    """Accelerate the step that has led to this mixture, from one with this objective."""
    assert mixture.schedule is not None
    schedule = mixture.schedule.accelerated(flat_images(mixture), objective)
    assert schedule.history is not None
    return with_flat_images(mixture, schedule.history.point).replace(schedule=schedule)


def _with_nuisance(mixture: Mixture, stats: Sums) -> Mixture:
    """Learn the spread of the noise scales, the tails and the share of junk."""
    if mixture.nuisance is None:
        return mixture
    (images, junk, pixels, excess), ones = stats.totals, jnp.ones_like(mixture.log_weights)
    return mixture.replace(
        nuisance=mixture.nuisance.replace(
            dof=None if mixture.nuisance.dof is None else over_clusters(best_dof, stats.scales),
            tail=ones * best_tail(excess, pixels),
            junk=ones * (junk + 0.5) / (images + 1),  # under Jeffreys' prior
        )
    )


def _log_shares(counts: Float[Array, " l"]) -> Float[Array, " l"]:
    return jax.nn.log_softmax(jnp.log(jnp.maximum(counts, _SMALLEST_COUNT)))


class _Residuals:
    """What one cluster leaves of the images, e = x − W_l ỹ, and the updates that follow from it.

    W multiplies u = [factors; gain].
    """

    def __init__(self, view: View, model: Standard, stats: Statistics) -> None:
        self.view, self.poses, self.model, self.stats = view, view.poses, model, stats
        self.moved, self.precision = view.variances(model)
        extended = model.extend(view.basis(model.basis))
        errors = stats.cross - self.poses.weigh(extended, stats.moments)
        columns = jnp.eye(model.basis.shape[1], dtype=errors.dtype)
        to_u = model.replace(brightness=model.brightness.at[1].set(0)).extend(columns)
        self.errors = matmul(errors, to_u.T)  # Σ r E[τ e uᵀ]
        self.moments = matmul(to_u, matmul(stats.moments, to_u.T))  # Σ r E[τ u uᵀ]
        self.squares = stats.squares - (extended * (stats.cross + errors)).sum(-1)  # Σ r E[τ e²]
        self.on_latent = self._to_latent(self.precision * errors[..., -1])[0]  # Σ r τ Γ_lᵀ p_l e

    def paper_update(self) -> Standard:
        """Equations 20–23, maximized jointly, which is what guarantees a rise."""
        model, seen, squares = self.model, self.stats.seen, jnp.maximum(self.squares, 0)
        gain = self.moved * self.precision  # the share of a residual that latent noise explains
        gradient = self.poses.frames.scatter(gain[..., None] * self.errors)
        whitener, _ = inverse_cholesky(self.poses.total(self.moments))
        change = matmul(matmul(gradient, whitener.T), whitener)

        spread = self._to_latent(gain**2 * squares - seen * gain * self.moved)[0]
        spread -= (change * gradient).sum(1)
        noise = model.noise_var[None]
        sensor, seen = self._to_sensor(
            (noise * self.precision) ** 2 * squares + seen * noise * gain, seen
        )
        return model.replace(
            basis=model.basis + change,
            latent_var=model.latent_var + spread / self.stats.counts.sum(),
            noise_var=jnp.where(seen > 0, safe_divide(sensor, seen), model.noise_var),
        )

    def fast_update(
        self,
        settings: Settings,
        stage: Stage,
        floor: Array,
        shape: tuple[int, ...],
    ) -> tuple[Standard, Float[Array, "2 b"]]:
        """Solve for W under its prior, rescale the variances, then expand the parameters."""
        poses, model, stats, precision = self.poses, self.model, self.stats, self.precision
        # The bound holds a pixel of low weight in place, which its weight does not call for.
        held = poses.spread(stats.moments[:, None, :, -1, -1])[:, 0]
        kept = jnp.clip(1 - safe_divide(stats.discarded, held), _LEAST_KEPT, 1)
        averaging, moments = self.view.averaging, jax.lax.collapse(self.moments, 2)
        curvature = poses.replace(frames=averaging).exposure(
            precision * kept * averaging.power, moments
        )
        curvature = curvature.reshape(*model.basis.shape, -1)
        gradient = poses.frames.scatter(precision[..., None] * self.errors)
        gradient += 0 if stats.gradient is None else stats.gradient

        def hessian(rows: Float[Array, "k1 m"]) -> Float[Array, "k1 m"]:
            """A table's is bounded by its diagonal. A chain's may be far from one."""
            if not isinstance(poses.frames, Chain):
                return (jnp.moveaxis(curvature, 0, -1) * rows[None]).sum(1)
            weighed = poses.weigh(poses.frames.gather(rows.T), self.moments)
            return poses.frames.scatter((precision * kept)[..., None] * weighed).T

        coverage = self._to_latent(stats.seen)[0]
        strength = jnp.asarray(settings.regularization, floor.dtype)
        total, count = poses.total(stats.moments), stats.counts.sum()
        rank = model.basis.shape[1] - 1
        unsure = safe_divide(jnp.diagonal(stats.uncertainty), jnp.diagonal(total))[:rank]
        reliability = jnp.append(1 - unsure, 1)
        diagonal = jnp.diagonal(curvature, axis1=1, axis2=2)
        basis, gains = smoothed(
            model.basis, gradient, hessian, diagonal, coverage, reliability, strength, shape
        )

        # The variances leave out the prior's bias of the mean. Or else a lone star that the prior
        # holds down would raise its pixel's variance, and so stay down.
        change = basis - model.basis
        left = gradient[:, -1] - hessian(change.T)[-1]
        bias = safe_divide(left, curvature[:, -1, -1]) * jnp.minimum(strength, 1)
        change = poses.frames.gather(change.at[:, -1].add(bias * (coverage > 1)))
        explained = change * (2 * self.errors - kept[..., None] * poses.weigh(change, self.moments))
        # Dividing by the mean of τ is parameter expansion too: it spares the slow drift of scale.
        scale = safe_divide(count, total[-1, -1])
        squares = scale * jnp.maximum(self.squares - explained.sum(-1), 0)
        # As in restricted maximum likelihood, the noise that W has taken up is put back.
        in_loadings, in_mean = degrees_of_freedom(gains[None], shape)[0, 0] / len(basis)
        second = safe_divide(jnp.diagonal(total), total[-1, -1])[:rank]
        taken = (in_mean + in_loadings * second.sum(where=model.active)) * jnp.minimum(strength, 1)
        expected = precision * stats.seen
        both = precision**2 * squares + safe_divide(taken, count) * expected, expected

        def rescaled(variance: Array, found: Array, expected: Array) -> Array:
            ratio = jnp.where(expected > 0, safe_divide(found, expected), 1)
            return settings.shrunk(jnp.maximum(variance * ratio, floor), variance * expected, stage)

        better = model.replace(
            basis=basis,
            latent_var=rescaled(model.latent_var, *self._to_latent(*both)),
            noise_var=rescaled(model.noise_var, *self._to_sensor(*both)),
        )
        return expanded(better, total, stats.uncertainty, count, *self._constant()), gains

    def _constant(self) -> tuple[Any, Any]:
        """Return the latent levels that best give the sensor a level of 1, and a gain's blank."""
        if not isinstance(self.poses.frames, Chain):
            return 1, 0
        totals, seen = self.poses.frames.totals(self.model.basis.dtype), self.stats.seen
        unit = safe_divide((seen * totals).sum(), (seen * (totals**2 + FAINT**2)).sum())
        return unit, self.view.blank * (unit - 1)

    def _to_latent(self, *maps: Float[Array, "f q"]) -> Array:
        return self.view.averaging.scatter(jnp.stack(maps, -1)).T

    def _to_sensor(self, *maps: Float[Array, "f q"]) -> list[Array]:
        """Sum over the frames, and over the pixels too if they share one sensor variance."""
        return [each.sum(0).reshape(len(self.model.noise_var), -1).sum(1) for each in maps]
