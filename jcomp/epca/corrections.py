"""The whitened spectrum: the published one, or that of corrected data if the noise calls for it.

Each round weighs samples and features by their noise, marks outliers as missing, imputes the signal
in the gaps, and solves again. It takes all three from the round before.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base.compiling import compiled
from .._base.control import branch, if_needed, repeat, trimmed, updated_if, where
from .._base.pytree import PyTree
from .._counts import Counts
from .._counts.loading import measure
from .._counts.moments import FeatureMoments
from .._data import ByRow, Samples
from ..linalg import Eigenpairs
from .equalizing import NoiseEstimate, estimate_noise
from .gaps import edge_factor
from .imputation import Imputation
from .outliers import OutlierTest, excesses, without
from .spectrum import Solver

# Whether each round weighs samples and features by the fit before it, judges entries by that fit,
# and is the last. Entries cannot be judged until the outliers have been weighed down. The first row
# only repeats the published fit, so that all the pairs that the weights rest on have derivatives.
_ROUNDS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
_LISTED = 10  # samples whose worst outlier is named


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
    found = estimate_noise(residuals, moments, pairs, solver.kept, np.ones((), residuals.dtype))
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


def corrected(counts: Samples, residuals: Samples, first: Spectrum, solver: Solver) -> Spectrum:
    """Return the published spectrum if it needs no correction, or else correct it in rounds."""
    design, gaps = first.moments.design, first.noise.gaps
    raised: Any = np.ones((), counts.dtype)
    raised = updated_if(gaps, lambda _: edge_factor(residuals, first.moments), raised)

    def one_round(before: Spectrum, plan: Any) -> Spectrum:
        weighted, tested, last = plan
        weights, inflation, test = _corrections(before.noise, weighted, tested)
        # With gaps, the cost goes as the square of the number of components.
        test = if_needed(gaps, lambda: test.replace(vectors=trimmed(test.vectors)), lambda: test)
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
        residuals, moments = _imputed(residuals, moments, before, solver, gaps & weighted)
        pairs = solver.widened.loosened(last).solve(residuals, moments)
        return Spectrum(
            moments=moments,
            pairs=pairs.replace(passes=before.pairs.passes + pairs.passes),
            noise=estimate_noise(residuals, moments, pairs, solver.kept, raised**weighted),
            sample_weights=weights,
            outlier_test=test,
            equalized=before.noise.uneven,
            **dict(zip(("outlier_limit", "outliers", "outlier_places"), found, strict=True)),
        )

    rounds = partial(repeat, one_round, plans=_ROUNDS, for_derivatives=1)
    return updated_if(first.noise.uneven | gaps, rounds, first)


def _imputed(
    residuals: Samples, moments: FeatureMoments, before: Spectrum, solver: Solver, needed: Any
) -> tuple[Samples, FeatureMoments]:
    """Impute the signal if that is needed, starting from the components that were found before."""

    def impute() -> tuple[Samples, FeatureMoments]:
        values = before.pairs.values[: solver.kept]
        values = trimmed(values * (values > before.noise.threshold))
        vectors = before.pairs.vectors[:, : len(values)]
        start = Imputation.of(values, vectors, before.moments, moments)
        nothing = start.replace(weights=0 * start.weights)
        model = updated_if(needed, lambda _: start.fitted(residuals, moments), nothing)
        imputed, completed = model.applied(residuals, moments)
        return imputed, where(needed, completed, moments)

    return if_needed(needed, impute, lambda: (residuals, moments))


def corrected_residuals(
    counts: Samples, spectrum: Spectrum, solver: Solver
) -> tuple[Samples, FeatureMoments]:
    """Return the data whose spectrum this is, and its moments."""
    weights, test = ByRow(rows=spectrum.sample_weights), spectrum.outlier_test
    counts = counts.map(_corrected, weights, test, keep=True)
    residuals, moments = measure(counts, spectrum.moments.design)
    moments = moments.replace(inflation=spectrum.moments.inflation)
    return _imputed(residuals, moments, spectrum, solver, spectrum.moments.imputed)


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
