"""The whitened spectrum: the published one, or if the noise is uneven, that of equalized data.

If the noise that the components leave would raise the largest eigenvalue of noise by much, the data
is whitened again, by a factor for each sample and each feature. Otherwise the fit stays the
published one.

Landa and Kluger, in "The Dyson Equalizer: Adaptive Noise Stabilization for Low-Rank Signal
Detection and Recovery", also scale rows and columns until the noise is even. Here the factors come
from what the top components leave, so that no p×p matrix is needed.
"""

from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.compiling import compiled, seldom
from .._base.control import branch, if_needed, repeat, scan, updated_if
from .._base.pytree import PyTree
from .._counts import Counts
from .._counts.loading import measure
from .._counts.moments import Design, FeatureMoments
from .._counts.residuals import Squares
from .._data import ByRow, Samples
from ..linalg import Eigenpairs, safe_divide, safe_sqrt
from .noise import NoiseProfile, ResidualSquares, RowSums, residual_squares
from .outliers import OutlierTest, excesses, limit_for, without
from .shrinkage import edge, finite_edge
from .spectrum import Solver

# The rise in the noise's edge that is left alone. Signal alone gives some, since the noise grows
# with it. Less is tolerated if missing entries or sizes are known to make the noise uneven.
_TOLERATED, _TOLERATED_IF_EXPECTED = 1.1, 1.02
_FEWEST_LINES = 16  # with fewer samples or features, noise cannot be told from signal
_RARE = 5  # deviations of its own feature that an outlier must pass too: flicker is noise
# Whether each round weighs samples and features by the fit before it, judges entries by that fit,
# and is the last. Entries cannot be judged until the outliers have been weighed down. The first row
# only repeats the published fit, so that all the pairs that the weights rest on have derivatives.
_ROUNDS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
_LISTED = 10  # samples whose worst outlier is named


class NoiseEstimate(PyTree):
    """What one pass found. Factors are relative to the family's noise."""

    uneven: Bool[Array, ""]  # whether the noise calls for the factors
    sample_weights: Float[Array, " n"]
    feature_noise: Float[Array, " p"]
    level: Float[Array, ""]  # of the features' noise, without outlying ones
    theta: Float[Array, ""]  # of the negative binomial that would give it; 0 if none
    threshold: Float[Array, ""]  # the largest eigenvalue that this noise gives, as now whitened
    understated: Float[Array, " k"]  # by what factor the weights lower each component's variance
    displaced: Float[Array, ""]  # the whitened variance that gaps move out of the first component
    outlier_test: OutlierTest


def estimate_noise(
    residuals: Samples, moments: FeatureMoments, pairs: Eigenpairs, kept: int
) -> NoiseEstimate:
    """Measure the noise around the first `kept` eigenpairs."""
    return _conclude(moments, *residual_squares(residuals, moments, pairs, kept))


@compiled
@seldom
def _conclude(
    moments: FeatureMoments, values: Array, vectors: Array, rows: RowSums, columns: Squares
) -> NoiseEstimate:
    left = ResidualSquares.of(moments, values, vectors, rows, columns)
    down, design = left.down, moments.design
    usual = finite_edge(jnp.maximum(moments.live.sum(), 1), moments.count) + moments.rounding
    measured, factors = _settled(left, usual)
    possible = (jnp.minimum(moments.count, moments.live.sum()) >= _FEWEST_LINES) & moments.valid
    sized = design.sizing != "none" and not design.noise._proportional
    expected = sized | (down.mean(moments.observed) < 0.95)
    tolerated = jnp.where(expected, _TOLERATED_IF_EXPECTED, _TOLERATED)

    level = down.mean(measured.expected)
    declared = safe_divide(down.mean(moments.terms[2]), down.mean(moments.mean**2))
    inverse_theta = declared + safe_divide(level - 1, down.mean(left.brightness))
    return NoiseEstimate(
        uneven=possible & (measured.rise > tolerated),
        sample_weights=_weights(left, factors.sample_noise),
        feature_noise=_feature_factors(factors, moments),
        level=level,
        theta=safe_divide(1, jax.lax.stop_gradient(inverse_theta) * design.noise._discrete),
        threshold=jax.lax.stop_gradient(usual) * jnp.maximum(possible * measured.measured_rise, 1),
        understated=_understated(left),
        displaced=values[0] * left.across.mean(rows.displaced).clip(0),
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
    kept = across.mean(weights * rows.sizes * rows.observed**2)
    return weights * safe_divide(across.mean(rows.observed) ** 2, kept)


def _understated(left: ResidualSquares) -> Float[Array, " k"]:
    """Return each component's variance if the samples counted alike, over that with their weights.

    It is 1 unless clearly more, as for a rare population that is noisy because it is bright.
    """
    rows, moments = left.rows, left.moments
    exposure = rows.sizes * rows.observed**2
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


class Spectrum(PyTree):
    """The top eigenpairs, and what was done to the data to find them."""

    moments: FeatureMoments
    pairs: Eigenpairs
    noise: NoiseEstimate  # around these pairs
    sample_weights: Float[Array, " n"]
    outlier_test: OutlierTest  # by which entries were marked as missing
    equalized: Array
    outlier_limit: Float[Array, ""]  # 0 if there was no outlier
    outliers: Int[Array, ""]
    outlier_places: Int[Array, "listed 2"]  # (sample, feature), worst first; -1 for none


def published(
    residuals: Samples, moments: FeatureMoments, pairs: Eigenpairs, solver: Solver
) -> Spectrum:
    """Estimate the noise around the pairs that whitening by the family's noise alone gives."""
    found = estimate_noise(residuals, moments, pairs, solver.kept)
    untouched = {
        "sample_weights": np.ones(len(found.sample_weights), residuals.dtype),
        "equalized": np.False_,
        "outlier_limit": np.zeros((), residuals.dtype),
        "outliers": np.int32(0),
        "outlier_places": np.full((_LISTED, 2), -1, np.int32),
    }
    test = found.outlier_test.replace(limit=jax.device_put(np.array(np.inf, residuals.dtype)))
    return Spectrum(
        moments=moments, pairs=pairs, noise=found, outlier_test=test, **jax.device_put(untouched)
    )


def equalized(counts: Samples, design: Design, first: Spectrum, solver: Solver) -> Spectrum:
    """Return the published spectrum if its noise is even, and otherwise correct it in rounds."""

    def one_round(before: Spectrum, plan: Any) -> Spectrum:
        weighted, tested, last = plan
        weights, inflation, test = _corrections(before.noise, weighted, tested)
        found = branch(
            tested,
            lambda: _list(counts.collect(_worst, test, padded=True), test),
            lambda: (before.outlier_limit, before.outliers, before.outlier_places),
        )
        needed = if_needed(found[1], lambda: test, lambda: None)
        residuals, moments = measure(
            counts.map(_corrected, ByRow(rows=weights), needed, keep=True), design
        )
        moments = moments.replace(inflation=inflation)
        pairs = solver.widened.loosened(last).solve(residuals, moments)
        return Spectrum(
            moments=moments,
            pairs=pairs.replace(passes=before.pairs.passes + pairs.passes),
            noise=estimate_noise(residuals, moments, pairs, solver.kept),
            sample_weights=weights,
            outlier_test=test,
            equalized=before.noise.uneven,
            **dict(zip(("outlier_limit", "outliers", "outlier_places"), found, strict=True)),
        )

    rounds = partial(repeat, one_round, plans=_ROUNDS, for_derivatives=1)
    return updated_if(first.noise.uneven, rounds, first)


def corrected_residuals(counts: Samples, spectrum: Spectrum) -> Samples:
    """Return the data whose spectrum this is."""
    corrected = counts.map(
        _corrected, ByRow(rows=spectrum.sample_weights), spectrum.outlier_test, keep=True
    )
    return measure(corrected, spectrum.moments.design)[0]


@compiled
def _corrections(
    found: NoiseEstimate, weighted: Any, tested: Any
) -> tuple[Array, Array, OutlierTest]:
    limit = jnp.where(tested, found.outlier_test.limit, jnp.inf)
    weights, inflation = (
        jnp.where(found.uneven & weighted, factors, 1)
        for factors in (found.sample_weights, found.feature_noise)
    )
    return weights, inflation, found.outlier_test.replace(limit=limit)


def _corrected(counts: Counts, weights: Float[Array, " n"], test: OutlierTest | None) -> Counts:
    counts = counts if test is None else without(counts, excesses(counts, test))
    return counts.replace(precisions=weights)


def _worst(counts: Counts, test: OutlierTest) -> Float[Array, "n 3"]:
    """Return each sample's number of outliers, and the size and the feature of its worst."""
    found = excesses(counts, test)
    worst = found.row_max()
    number = found.map(jnp.sign).dot(jnp.ones_like(test.mean)[:, None])[:, 0]
    at_worst = found.map_at(lambda z, rows, columns: jnp.sign(z) * (z == worst[rows]) * columns)
    return jnp.stack([number, worst, at_worst.row_max()], 1)


@compiled
def _list(rows: Float[Array, "n 3"], test: OutlierTest) -> tuple[Array, Array, Array]:
    rows = jnp.pad(rows, [(0, _LISTED), (0, 0)])
    worst, samples = jax.lax.top_k(rows[:, 1], _LISTED)
    places = jnp.stack([samples, rows[samples, 2].astype(jnp.int32)], 1)
    total = rows[:, 0].astype(jnp.int32).sum(dtype=jnp.int32)
    return (
        jnp.where(total > 0, test.limit, 0),
        total,
        jnp.where(worst[:, None] > 0, places, -1),
    )
