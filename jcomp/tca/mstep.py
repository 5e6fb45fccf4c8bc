"""The M-steps: the paper's (§3.2), and a faster one with the latent image integrated out."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._base.types import Scalar
from .._poses import Resampled
from ..linalg import eigh, inverse_cholesky, matmul, safe_divide, safe_sqrt, solve_spd
from . import priors
from .background import with_background
from .estep import Statistics
from .likelihood import View, over_clusters
from .model import (
    DROPPED,
    Either,
    Standard,
    alive,
    as_mixture,
    check_model,
    like,
    restore,
    standardize,
)
from .priors import Settings

_DAMPING = 1e-6  # keeps a pixel that nothing observes where it is
_VARIANCE_ROUNDS = 24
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


@compiled
def maximize(model: Either, stats: Statistics, settings: Settings) -> Either:
    """Take one M-step for every cluster."""
    mixture = as_mixture(model)
    view = View.of(mixture)
    filled = view.poses.frames.shares.sum(-1).min() > 1 - 1e-6
    if mixture.refine:
        view = view.replace(poses=Resampled.of(view.poses.frames.latent_size))
    if settings.method == "paper" and not view.poses.frames.copies:
        raise ValueError(
            "method='paper' needs transformations that copy each latent pixel at most once, "
            "such as whole-pixel shifts, shears and flips. Use method='fast'."
        )
    floor = settings.floor(jnp.asarray(mixture.scale, mixture.mean.dtype))
    # The variances creep. Where an E-step is dear, they take many turns on its statistics.
    rounds = _VARIANCE_ROUNDS if mixture.refine or mixture.transforms.layout == "bank" else 1

    def bound(model: Standard) -> Standard:
        model = _floored(model, floor)
        return settings.balanced(model, floor, filled) if mixture.noise_var.ndim == 1 else model

    def one(old: Standard, stats: Statistics) -> tuple[Standard, Array]:
        moments = stats.moments.reshape(len(stats.cross), -1, *stats.moments.shape[1:])
        stats = stats.replace(moments=moments)
        if settings.method == "paper":
            new = _floored(_paper_update(view, old, stats), floor)
        else:
            new = _fast_update(view, old, stats, settings, bound, rounds)
        total = view.poses.total(moments)
        usual = matmul(old.basis, safe_divide(total[-1], total[-1, -1])).astype(floor.dtype)
        better = new.replace(
            log_prior=_log_shares(stats.counts + settings.prior_count).astype(floor.dtype)
            if settings.learn_prior
            else old.log_prior,
        )
        return better, new.basis[:, -1] - usual

    each = stats.replace(log_likelihood=None, background=None)
    standard, moved = over_clusters(one, standardize(mixture), each)
    log_weights = jnp.where(alive(mixture), _log_shares(stats.counts.sum(1)), DROPPED)
    better = restore(mixture, standard).replace(log_weights=log_weights)
    if stats.background is not None:
        better = with_background(mixture, better, stats.counts, stats.background, moved)
    return like(model, better)


def _floored(model: Standard, floor: Float[Array, ""]) -> Standard:
    latent, noise = (jnp.maximum(each, floor) for each in (model.latent_var, model.noise_var))
    return model.replace(latent_var=latent, noise_var=noise)


def _log_shares(counts: Float[Array, " l"]) -> Float[Array, " l"]:
    return jax.nn.log_softmax(jnp.log(jnp.maximum(counts, _SMALLEST_COUNT)))


def _residuals(
    view: View, basis: Float[Array, "m k1"], stats: Statistics
) -> tuple[Float[Array, "f q k1"], Float[Array, "f q"]]:
    """Return Σ r E[(x − W_l ỹ) ỹᵀ] and Σ r E[(x − W_l ỹ)²]."""
    moved = view.basis(basis)
    errors = stats.cross - view.poses.weigh(moved, stats.moments)
    squares = stats.squares - (moved * (stats.cross + errors)).sum(-1)
    return errors, jnp.maximum(squares, 0)


def _sightings(view: View, stats: Statistics) -> Float[Array, "f q"]:
    """Return how many images show each pixel of each frame."""
    return jnp.maximum(view.poses.spread(stats.moments[:, None, :, -1, -1])[:, 0], 0)


def _over_sensor(values: Float[Array, "f q"], model: Standard) -> Float[Array, " pixels_or_1"]:
    """Sum over the frames, and over the pixels too if they share one sensor variance."""
    return values.sum(0).reshape(len(model.noise_var), -1).sum(1)


def _paper_update(view: View, model: Standard, stats: Statistics) -> Standard:
    """Equations 20–23, maximized jointly, which is what guarantees a rise."""
    frames, counts, total = view.poses.frames, _sightings(view, stats), stats.moments.sum((0, 1))
    moved, precision = view.variances(model)
    gain = moved * precision  # the share of a residual that the latent noise explains
    errors, squares = _residuals(view, model.basis, stats)

    pull = frames.scatter(gain[..., None] * errors)
    whitener, _log_det = inverse_cholesky(total)
    change = matmul(matmul(pull, whitener.T), whitener)

    spread = frames.scatter((gain**2 * squares - counts * gain * moved)[..., None])[:, 0]
    noise = model.noise_var[None]
    sensor = _over_sensor((noise * precision) ** 2 * squares + counts * noise * gain, model)
    seen = _over_sensor(counts, model)
    return model.replace(
        basis=model.basis + change,
        latent_var=model.latent_var + (spread - (change * pull).sum(1)) / total[-1, -1],
        noise_var=jnp.where(seen > 0, safe_divide(sensor, seen), model.noise_var),
    )


def _fast_update(
    view: View,
    model: Standard,
    stats: Statistics,
    settings: Settings,
    bound: Callable[[Standard], Standard],
    rounds: int,
) -> Standard:
    """Solve for W pixel by pixel, rescale the variances, then renormalize the factors."""
    poses, (size, columns) = view.poses, model.basis.shape
    _, precision = view.variances(model)
    errors, _ = _residuals(view, model.basis, stats)
    curvature = poses.exposure(precision, jax.lax.collapse(stats.moments, 2))
    curvature = curvature.reshape(size, columns, columns)
    pull = poses.frames.scatter(precision[..., None] * errors)
    basis = _newton(model.basis, pull, curvature, settings)
    squares, counts = _residuals(view, basis, stats)[1], _sightings(view, stats)

    def rescale(model: Standard, _: None) -> tuple[Standard, None]:
        precision = view.variances(model)[1]
        both = precision**2 * squares, precision * counts  # found, and expected
        on_latent = poses.frames.scatter(jnp.stack(both, -1)).T
        found, expected = (_over_sensor(each, model) for each in both)
        better = model.replace(
            latent_var=_rescale(model.latent_var, on_latent[0], on_latent[1], settings),
            noise_var=_rescale(model.noise_var, found, expected, settings),
        )
        return bound(better), None

    return jax.lax.scan(rescale, model, length=rounds)[0].replace(
        basis=_renormalize(basis, poses.total(stats.moments), settings.ridge(basis)[0])
    )


def _newton(
    basis: Float[Array, "m k1"],
    pull: Float[Array, "m k1"],
    curvature: Float[Array, "m k1 k1"],
    settings: Settings,
) -> Float[Array, "m k1"]:
    """Take a Newton step for each latent pixel; under interpolation, on a separable bound."""
    ridge = settings.ridge(basis)
    diagonal = jnp.eye(basis.shape[1], dtype=basis.dtype)[None]
    rounding = 10 * jnp.finfo(jnp.float32).eps * curvature.max(0, keepdims=True)  # of an FFT
    curvature += diagonal * (ridge[None, None] + _DAMPING + rounding)
    return basis + solve_spd(curvature, pull - ridge[None] * basis)


def _rescale(
    variance: Float[Array, " m"],
    found: Float[Array, " m"],
    expected: Float[Array, " m"],
    settings: Settings,
) -> Float[Array, " m"]:
    """Multiply a variance by the root of the squared residual found over that expected."""
    pseudo = (settings.regularization * priors.VARIANCE / variance).astype(variance.dtype)
    found += pseudo * priors.TYPICAL / variance + _DAMPING
    return variance * safe_sqrt(found / (expected + pseudo + _DAMPING))


def _renormalize(
    basis: Float[Array, "m k1"], moments: Float[Array, "k1 k1"], ridge: Float[Array, ""]
) -> Float[Array, "m k1"]:
    """Fold the factors' fitted mean and covariance into W (parameter expansion).

    The regularizer resists: for a fitted covariance S, the best one solves C + C R C = S, where R
    is the ridge times ΛᵀΛ over the count.
    """
    loadings, mean, rank = basis[:, :-1], basis[:, -1], basis.shape[1] - 1
    if rank == 0:
        return basis
    count = jnp.maximum(moments[-1, -1], _DAMPING)
    first, second = moments[:-1, -1] / count, moments[:-1, :-1] / count
    spread = second - jnp.outer(first, first)
    spread += jnp.eye(rank, dtype=basis.dtype) * (moments[-1, -1] < _DAMPING)  # an empty cluster
    folded = matmul(loadings, matmul(spread, inverse_cholesky(spread)[0].T))
    resistance, axes = eigh(ridge * matmul(folded.T, folded) / count)
    shares = 2 / (1 + jnp.sqrt(1 + 4 * jnp.maximum(resistance, 0)))
    kept = matmul(axes * shares[None], axes.T)
    folded = matmul(folded, matmul(kept, inverse_cholesky(kept)[0].T))
    return jnp.concatenate([folded, (mean + matmul(loadings, first))[:, None]], axis=1)
