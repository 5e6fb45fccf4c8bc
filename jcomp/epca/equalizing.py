"""The whitened spectrum: the published one, or if the noise is uneven, that of equalized data.

Landa and Kluger, in "The Dyson Equalizer: Adaptive Noise Stabilization for Low-Rank Signal
Detection and Recovery", also scale rows and columns until the noise is even. Here the factors come
from what the top components leave, so that no p×p matrix is needed.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base.compiling import compiled
from .._base.control import branch, repeat
from .._base.pytree import PyTree, is_traced
from .._counts import Counts
from .._counts.moments import Design, Moments, measure
from .._data import Samples, padded_rows
from ..linalg import Eigenpairs
from .outliers import Screen, excesses, without
from .spectrum import Solver
from .survey import Survey, survey

# Whether each round weighs samples and features by the fit before it, judges entries by that fit,
# and is the last. Entries cannot be judged until the outliers have been weighed down. The first row
# only repeats the published fit, so that all the pairs that the weights rest on have derivatives.
_ROUNDS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
_LISTED = 10  # samples whose worst outlier is named


class Spectrum(PyTree):
    """The top eigenpairs, and what was done to the data to find them."""

    moments: Moments
    pairs: Eigenpairs
    survey: Survey  # of the noise around these pairs
    sample_weights: Float[Array, " n"]
    equalized: Array
    outlier_limit: Float[Array, ""]  # 0 if no entry was set aside
    outliers: Int[Array, ""]
    outlier_places: Int[Array, "listed 2"]  # (sample, feature), worst first; -1 for none


def published(residuals: Samples, moments: Moments, pairs: Eigenpairs, solver: Solver) -> Spectrum:
    """Survey the pairs that whitening by the family's noise alone gives."""
    found = survey(residuals, moments, pairs, solver.surveyed)
    untouched = {
        "sample_weights": np.ones(len(found.sample_weights), residuals.dtype),
        "equalized": np.False_,
        "outlier_limit": np.zeros((), residuals.dtype),
        "outliers": np.int32(0),
        "outlier_places": np.full((_LISTED, 2), -1, np.int32),
    }
    return Spectrum(moments=moments, pairs=pairs, survey=found, **jax.device_put(untouched))


def equalized(counts: Samples, design: Design, first: Spectrum, solver: Solver) -> Spectrum:
    """Return the published spectrum if its noise is even, and otherwise mend the data in rounds."""

    def one_round(before: Spectrum, plan: Any) -> Spectrum:
        weighted, screened, last = plan
        weights, inflation, screen = _corrections(before.survey, weighted, screened)
        found = branch(
            last if is_traced(before) else screened,  # in Python, a count of 0 spares the mending
            lambda: _list(padded_rows(counts.collect(_worst, screen)), screen),
            lambda: (before.outlier_limit, before.outliers, before.outlier_places),
        )
        needed = screen if is_traced(found) or int(found[1]) > 0 else None
        residuals, moments = measure(counts.map(_mended, weights, needed), design)
        moments = moments.replace(inflation=inflation)
        pairs = solver.widened.loosened(last).solve(residuals, moments)
        return Spectrum(
            moments=moments,
            pairs=pairs.replace(passes=before.pairs.passes + pairs.passes),
            survey=survey(residuals, moments, pairs, solver.surveyed),
            sample_weights=weights,
            equalized=before.survey.uneven,
            **dict(zip(("outlier_limit", "outliers", "outlier_places"), found, strict=True)),
        )

    plans = _ROUNDS if is_traced(first) else _ROUNDS[1:]
    return branch(first.survey.uneven, lambda: repeat(one_round, first, plans), lambda: first)


@compiled
def _corrections(found: Survey, weighted: Any, screened: Any) -> tuple[Array, Array, Screen]:
    limit = jnp.where(screened, found.screen.limit, jnp.inf)
    weights, inflation = (
        jnp.where(found.uneven & weighted, factors, 1)
        for factors in (found.sample_weights, found.feature_noise)
    )
    return weights, inflation, found.screen.replace(limit=limit)


def _mended(counts: Counts, weights: Float[Array, " all"], screen: Screen | None) -> Counts:
    counts = counts if screen is None else without(counts, excesses(counts, screen))
    return counts.replace(weights=weights[counts.index])


def _worst(counts: Counts, screen: Screen) -> Float[Array, "n 3"]:
    """Return each sample's number of outliers, and the size and the feature of its worst."""
    found = excesses(counts, screen)
    worst = found.row_max()
    number = found.map(jnp.sign).dot(jnp.ones_like(screen.mean)[:, None])[:, 0]
    at_worst = found.map_at(lambda z, rows, columns: jnp.sign(z) * (z == worst[rows]) * columns)
    return jnp.stack([number, worst, at_worst.row_max()], 1)


@compiled
def _list(rows: Float[Array, "n 3"], screen: Screen) -> tuple[Array, Array, Array]:
    rows = jnp.pad(rows, [(0, _LISTED), (0, 0)])
    worst, samples = jax.lax.top_k(rows[:, 1], _LISTED)
    places = jnp.stack([samples, rows[samples, 2].astype(jnp.int32)], 1)
    total = rows[:, 0].astype(jnp.int32).sum(dtype=jnp.int32)
    return (
        jnp.where(total > 0, screen.limit, 0),
        total,
        jnp.where(worst[:, None] > 0, places, -1),
    )
