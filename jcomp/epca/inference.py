"""Scores and denoising. A sample's result does not depend on the other samples."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base import checks
from .._base.compiling import compiled
from .._base.control import branch, if_needed, unless_idle
from .._base.types import Data, Scalar, Sizes
from .._counts import (
    Counts,
    load_counts,
    separate,
    sized_by_total,
    sized_relative,
    sizes_as_fitted,
    sizing_of,
)
from .._counts.residuals import Residuals
from .._data import Batch, for_each_sample
from ..families import declared
from ..linalg import Matrix, matmul, orthonormalize, safe_divide, safe_sqrt, solve_spd
from .gaps import gram_in_gaps
from .model import Model
from .outliers import OutlierTest, excesses, without
from .shrinkage import squared_cosine

_BATCH_ENTRIES = 2**23  # samples × rank², the size of the systems solved at a time
_SAMPLES_AT_ONCE = 16  # each takes an array of features × rank


def covariance(model: Model) -> Float[Array, "p p"]:
    """Return the signal's covariance as a p×p matrix, with the features flattened."""
    _check(model)
    rows = _flat(model, model.components)
    return matmul(rows.T * model.variances[None], rows)


@for_each_sample
def scores(
    model: Model, counts: Data, *, size_factors: Sizes = None, in_sample: bool = False
) -> Float[Array, "n rank"]:
    """Return each sample's coordinates along the whitened directions, in units of the noise.

    These suit clustering and nearest neighbours better than projections on `components`. Each is
    the best linear predictor of the signal, so weak directions and shallow samples are shrunk.

    Args:
        model: A fitted model.
        counts: `(n, *shape)`, in any form that `fit` takes.
        size_factors: On the scale of the fitted ones, or `"auto"`, the default if the fit used it.
        in_sample: Whether these samples were in the fit. Overfitting inflates their scores by
            1 + γ/ℓ. That factor is then removed, so fitted and new samples share one scale.
    """
    return _over_counts(_scores, model, counts, size_factors, in_sample)


def _scores(counts: Counts, model: Model, in_sample: Any) -> Float[Array, "n k"]:
    deviations = safe_sqrt(model.spikes * squared_cosine(model.spikes, model.gamma))
    loadings = _flat(model, model.directions).T * deviations[None]
    lean = 1 + in_sample * safe_divide(model.gamma, model.spikes)
    return factors(counts, model, loadings, model.noise.ravel()) * (deviations / lean)[None]


@for_each_sample
def denoise(
    model: Model,
    counts: Data,
    *,
    size_factors: Sizes = None,
    ridge: Scalar = 0.1,
    clip: bool = True,
    normalize: bool = False,
) -> Float[Array, "n ..."]:
    """Return the empirical best linear predictor (EBLP) of the signal, which also imputes NaNs.

        X̂ = mean + Σ (Σ + noise / s)⁻¹ (Y / s − mean)
        noise = (1 − ridge) · model.noise + ridge · model.noise_level

    Here s is the size factor. If the family's variance V is not proportional to the mean, noise / s
    is replaced by noise · V(s mean) / (s² V(mean)).

    `ridge=0, clip=False` is the published formula.

    Args:
        model: A fitted model.
        counts: `(n, *shape)`, in any form that `fit` takes. The result is dense.
        size_factors: On the scale of the fitted ones, or `"auto"`, the default if the fit used it.
        ridge: From 0 to 1. It limits the weight of dim features, whose means are uncertain.
        clip: Keep the result within the family's bounds.
        normalize: Return X̂, for a sample of average size. Otherwise it is s X̂, the expected counts.
    """
    checks.in_range("ridge", ridge, 0, 1)
    return _over_counts(_denoise, model, counts, size_factors, ridge, clip, normalize)


def _denoise(
    counts: Counts, model: Model, ridge: Any, clip: Any, normalize: Any
) -> Float[Array, "n ..."]:
    noise, level = model.noise.ravel(), model.noise_level
    if level is None:
        level = noise.sum() / jnp.maximum((noise > 0).sum(), 1)
    noise = (noise > 0) * ((1 - ridge) * noise + ridge * level).astype(noise.dtype)
    loadings = _flat(model, model.components).T * safe_sqrt(model.variances)[None]
    # The mean is one more loading, so that a single product writes the large result.
    amounts = jnp.pad(factors(counts, model, loadings, noise), [(0, 0), (0, 1)], constant_values=1)
    amounts *= jnp.where(normalize, 1, counts.sizes[:, None])
    basis = jnp.concatenate([loadings.T, model.mean.reshape(1, -1)])
    signal = matmul(amounts, basis).reshape(-1, *model.mean.shape)
    low, high = (
        jnp.broadcast_to(jnp.asarray(limit, signal.dtype), signal.shape)
        for limit in declared(model.family).bounds
    )
    return jnp.where(clip, jnp.clip(signal, low, high), signal)


def _prepared(batch: Batch, model: Model, test: OutlierTest | None, automatic: Any) -> Counts:
    """Mark outliers as missing, and attach size factors: the totals, if `automatic` is not None."""
    counts = separate(batch, model.mask)
    if test is not None:
        nothing = counts.values.map(jnp.zeros_like)
        found = branch(test.limit < jnp.inf, lambda: excesses(counts, test), lambda: nothing)
        counts = without(counts, found)
    if automatic is None:
        return sized_relative(counts, model.size_reference)
    return sized_by_total(
        counts, model.mean.ravel() * (1 if model.mask is None else model.mask.ravel())
    )


def _of_batch(
    batch: Batch, function: Callable, model: Model, test: Any, automatic: Any, *args: Any
) -> Array:
    return function(_prepared(batch, model, test, automatic), model, *args)


@partial(compiled, static=1)
def _outlier_test(model: Model, automatic: bool) -> OutlierTest:
    """Return the fit's outlier test, for new entries."""
    model = jax.lax.stop_gradient(model)
    noise, family = model.noise.ravel(), declared(model.family)
    terms = family._variance_terms(model.mean).reshape(3, -1)
    vectors = safe_divide(_flat(model, model.directions), safe_sqrt(noise)[None]).T
    return OutlierTest(
        mean=model.mean.ravel(),
        vectors=orthonormalize(vectors * (model.spikes > 0)[None]),
        whitening_var=noise,
        terms=terms * safe_divide(noise, terms.sum(0))[None],
        limit=jnp.where(model.outlier_limit > 0, model.outlier_limit, jnp.inf).astype(noise.dtype),
        size_reference=model.size_reference,
        automatic=automatic,
        discrete=family._discrete,
    )


def _over_counts(function: Any, model: Model, counts: Any, size_factors: Any, *args: Any) -> Array:
    _check(model)
    size_factors = sizes_as_fitted(size_factors, model.size_factors)
    samples = load_counts(
        counts,
        model.family,
        model.mask,
        size_factors,
        shape=model.mean.shape,
        dtype=model.mean.dtype,
        batch_size=max(1, _BATCH_ENTRIES // max(model.rank, 1) ** 2),
    )
    automatic = isinstance(size_factors, str)
    test = if_needed(model.outlier_limit, lambda: _outlier_test(model, automatic), lambda: None)
    # The family's own law is followed only where there are sizes for it to act on.
    model = model.replace(size_factors=sizing_of(size_factors))
    function = jax.tree_util.Partial(function)
    return samples.collect(_of_batch, function, model, test, automatic or None, *args)


def _check(model: Model) -> None:
    checks.one_model(model, Model, "an ePCA", lambda model: jnp.ndim(model.variances) == 1)


def _flat(model: Model, rows: Float[Array, "k ..."]) -> Float[Array, "k p"]:
    return rows.reshape(len(rows), math.prod(model.mean.shape))


def factors(
    counts: Counts, model: Model, loadings: Float[Array, "p k"], noise: Float[Array, " p"]
) -> Float[Array, "n k"]:
    """Predict z, if Y / s = mean + loadings z + an error that has this variance at s = 1."""
    n, rank = len(counts.sizes), loadings.shape[1]
    if rank == 0:
        return jnp.zeros((n, 0), loadings.dtype)
    filters = loadings * safe_divide(1, noise)[:, None]
    alike = model.size_factors == "none" or declared(model.family)._proportional
    evidence, gram, missing = (_alike if alike else _unlike)(counts, model, loadings, filters)

    def less_the_missing(missing: Matrix) -> Float[Array, "n k k"]:
        return gram - gram_in_gaps(missing, loadings, filters)

    if missing is not None:
        gram = unless_idle(missing.entries.any(), partial(less_the_missing, missing), lambda: gram)
    identity = jnp.eye(rank, dtype=gram.dtype)[None]
    return solve_spd(identity + counts.sizes[:, None, None] * gram, evidence)


def _alike(
    counts: Counts, model: Model, loadings: Float[Array, "p k"], filters: Float[Array, "p k"]
) -> tuple[Array, Array, Matrix | None]:
    """Weigh the features alike in every sample: the error's variance falls as 1 / s for all."""
    residuals = Residuals.of(counts, model.mean.ravel())
    gram = matmul(loadings.T, filters)
    return (
        safe_sqrt(counts.sizes)[:, None] * residuals.dot(filters),
        jnp.broadcast_to(gram, (len(counts.sizes), *gram.shape)),
        counts.missing,
    )


def _unlike(
    counts: Counts, model: Model, loadings: Float[Array, "p k"], filters: Float[Array, "p k"]
) -> tuple[Array, Array, Matrix | None]:
    """Weigh each feature of each sample by s V(mean) / V(s mean) besides."""
    mean, sizes = model.mean.ravel(), counts.sizes
    terms = declared(model.family)._variance_terms(model.mean).reshape(3, -1)

    def relative(s: Array, terms: Array) -> Array:
        usual = s * terms.sum(0)
        return safe_divide(
            usual, jnp.maximum(terms[0] + s * (terms[1] + s * terms[2]), 1e-3 * usual)
        )

    def weighed(matrix: Matrix) -> Matrix:
        return matrix.map_at(lambda y, rows, columns: y * relative(sizes[rows], terms[:, columns]))

    def if_complete(s: Array) -> tuple[Array, Array]:
        own = filters * relative(s, terms)[:, None]
        return matmul(mean, own), matmul(loadings.T, own)

    expected, gram = jax.lax.map(if_complete, sizes, batch_size=_SAMPLES_AT_ONCE)
    missing = None if counts.missing is None else weighed(counts.missing)
    if missing is not None:
        expected -= missing.dot(mean[:, None] * filters)
    return weighed(counts.values).dot(filters) - sizes[:, None] * expected, gram, missing
