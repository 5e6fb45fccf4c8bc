"""The noise that the components leave, and the factors that would make it even.

If it would raise the largest eigenvalue of noise by much, the data is whitened again, by a factor
for each sample and each feature. Otherwise the fit stays the published one.

Landa and Kluger, in "The Dyson Equalizer: Adaptive Noise Stabilization for Low-Rank Signal
Detection and Recovery", also scale rows and columns until the noise is even. Here the factors come
from what the top components leave, so that no p×p matrix is needed.
"""

from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.compiling import compiled, seldom
from .._base.control import scan
from .._base.pytree import PyTree
from .._counts.moments import FeatureMoments
from .._counts.residuals import Squares
from .._data import Samples
from ..linalg import Eigenpairs, safe_divide, safe_sqrt
from .noise import NoiseProfile, ResidualSquares, RowSums, residual_squares
from .outliers import OutlierTest, limit_for
from .shrinkage import edge, finite_edge

# The rise in the noise's edge that is left alone. Signal alone gives some, since the noise grows
# with it. Less is tolerated if missing entries or sizes are known to make the noise uneven.
_TOLERATED, _TOLERATED_IF_EXPECTED = 1.1, 1.02
_FEWEST_LINES = 16  # with fewer samples or features, noise cannot be told from signal
_RARE = 5  # deviations of its own feature that an outlier must pass too: flicker is noise


class NoiseEstimate(PyTree):
    """What one pass found. Factors are relative to the family's noise."""

    uneven: Bool[Array, ""]  # whether the noise calls for the factors
    sample_weights: Float[Array, " n"]
    feature_noise: Float[Array, " p"]
    level: Float[Array, ""]  # of the features' noise, without outlying ones
    theta: Float[Array, ""]  # of the negative binomial that would give it; 0 if none
    threshold: Float[Array, ""]  # the largest eigenvalue that this noise gives, as now whitened
    understated: Float[Array, " k"]  # by what factor the weights lower each component's variance
    gaps: Bool[Array, ""]  # whether missing entries call for imputation
    outlier_test: OutlierTest


def estimate_noise(
    residuals: Samples, moments: FeatureMoments, pairs: Eigenpairs, kept: int, gaps: Any
) -> NoiseEstimate:
    """Measure the noise around the first `kept` eigenpairs. `gaps` is their `edge_factor`."""
    return _conclude(moments, gaps, *residual_squares(residuals, moments, pairs, kept))


@compiled
@seldom
def _conclude(
    moments: FeatureMoments,
    gaps: Any,
    values: Array,
    vectors: Array,
    rows: RowSums,
    columns: Squares,
) -> NoiseEstimate:
    left = ResidualSquares.of(moments, values, vectors, rows, columns)
    across, down, design = left.across, left.down, moments.design
    usual = gaps * finite_edge(jnp.maximum(moments.live.sum(), 1), moments.count) + moments.rounding
    measured, factors = _settled(left, usual)
    possible = (jnp.minimum(moments.count, moments.live.sum()) >= _FEWEST_LINES) & moments.valid
    sized = design.sizing != "none" and not design.noise._proportional
    expected = sized | (down.mean(moments.observed) < 0.95)
    tolerated = jnp.where(expected, _TOLERATED_IF_EXPECTED, _TOLERATED)

    level = down.mean(measured.expected)
    declared = safe_divide(down.mean(moments.terms[2]), down.mean(moments.mean**2))
    inverse_theta = declared + safe_divide(level - 1, down.mean(left.brightness))
    uneven = measured.rise > tolerated
    by_gaps = down.mean(safe_divide(moments.effective_noise, moments.noise))
    # The samples' weights make up for gaps that all features have alike, and hide less signal.
    by_gaps *= jnp.where(uneven, down.mean(moments.observed), 1)
    by_gaps += across.mean(rows.displaced).clip(0) / usual
    return NoiseEstimate(
        uneven=possible & uneven,
        sample_weights=_weights(left, factors.sample_noise),
        feature_noise=_feature_factors(factors, moments),
        level=level,
        theta=safe_divide(1, jax.lax.stop_gradient(inverse_theta) * design.noise._discrete),
        threshold=jax.lax.stop_gradient(usual) * jnp.maximum(possible * measured.measured_rise, 1),
        understated=_understated(left),
        gaps=possible & (across.total(1 - rows.shown) > 0) & (by_gaps > _TOLERATED),
        outlier_test=_outlier_test(*jax.lax.stop_gradient((left, vectors)), measured),
    )


def _settled(left: ResidualSquares, usual: Float[Array, ""]) -> tuple[NoiseProfile, NoiseProfile]:
    """Return the profile to judge by, and that to weigh by, which alone has derivatives.

    Taking noise for signal makes the noise look less than it is. So the components that the noise
    found so far can account for are given back to it, and it is measured again.
    """

    def again(bulk: Float[Array, ""], last: Bool[Array, ""]) -> tuple[Array, tuple]:
        used = fixed.down.values > usual * jnp.maximum(bulk, 1)
        return (found := fixed.profile(used, conservative=last)).bulk, (used, found)

    fixed, usual = jax.lax.stop_gradient((left, usual))
    _, (used, trail) = scan(again, jnp.zeros_like(usual), jnp.arange(4) == 3)
    measured, factors = (jax.tree.map(itemgetter(i), trail) for i in (-2, -1))
    return measured, _derived(left, used[-1], factors)


@jax.custom_jvp
def _derived(left: ResidualSquares, used: Bool[Array, " k"], found: NoiseProfile) -> NoiseProfile:
    """Return the conservative profile with its derivative, which only `grad` has to compile."""
    return found


@_derived.defjvp
def _derived_jvp(primals: tuple, tangents: tuple) -> tuple:
    left, used, _ = primals
    return jax.jvp(lambda left: left.profile(used, conservative=True), (left,), tangents[:1])


def _feature_factors(found: NoiseProfile, moments: FeatureMoments) -> Float[Array, " p"]:
    """Return the trend, or more for a feature that would still come near to making a component.

    What a feature has above the trend is in part signal too weak to be found, such as a marker
    gene's. It makes a component from 1 + √γ times the others' noise, and is left half that excess.
    """
    capped = found.feature_noise / (1 + jnp.sqrt(moments.gamma) / 2)
    return jnp.maximum(found.expected, capped)


def _weights(left: ResidualSquares, noise: Float[Array, " n"]) -> Float[Array, " n"]:
    """Return the noise's inverse, scaled so that the signal's covariance comes out as it is."""
    across, rows = left.across, left.rows
    weights = 1 / jnp.where(across.live & (noise > 0), noise, 1)
    kept = across.mean(weights * rows.sizes * rows.shown**2)
    return weights * safe_divide(across.mean(rows.shown) ** 2, kept)


def _understated(left: ResidualSquares) -> Float[Array, " k"]:
    """Return each component's variance if the samples counted alike, over that with their weights.

    It is 1 unless clearly more, as for a rare population that is noisy because it is bright.
    """
    rows, moments = left.rows, left.moments
    exposure = rows.sizes * rows.shown**2
    across, counts = left.across, left.across.counts[:, None]
    usual = safe_divide(across.total(rows.precisions * exposure), across.total(exposure))
    lost = (usual / rows.precisions - 1)[:, None]
    noise = edge(moments.gamma) / moments.count  # the most that it adds to a squared score
    error = 2 * safe_sqrt((counts * lost**2 * rows.squares * noise).sum(0))
    share = safe_divide(
        (counts * lost * (rows.squares - noise)).sum(0) - 3 * error, left.down.values
    )
    return 1 + jnp.maximum(share - 0.25, 0)


def _outlier_test(
    left: ResidualSquares, vectors: Float[Array, "p k"], found: NoiseProfile
) -> OutlierTest:
    moments, limit = left.moments, limit_for(left.moments.count, left.moments.live.sum())
    noise = jnp.maximum(found.expected, found.feature_noise * (_RARE / limit) ** 2)
    return OutlierTest(
        mean=moments.mean,
        vectors=vectors * left.across.shared[None],
        whitening_var=moments.effective_noise,
        terms=moments.terms * jnp.maximum(noise, 1)[None],
        limit=limit,
        size_reference=moments.size_reference,
        automatic=moments.design.sizing == "auto",
        discrete=moments.design.noise._discrete,
    )
