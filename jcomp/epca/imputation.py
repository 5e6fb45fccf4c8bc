"""Imputation of the signal in blocks of missing entries.

A few steps of EM fit probabilistic PCA to the observed entries alone, and predict each sample's
signal x̂. The data Z / δ is then replaced by x̂ + observed · (Z − x̂) / δ, as in augmented inverse
probability weighting. Every sample shows its whole signal, so the gaps make no components. The
noise is that of the observed entries, so a false component of the prediction does not persist.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._base.control import repeat
from .._base.pytree import PyTree
from .._counts.loading import EACH_ALONE
from .._counts.moments import FeatureMoments, with_variance
from .._counts.residuals import Residuals
from .._data import ByRow, Samples
from ..linalg import eigh, einsum, inverse_cholesky, matmul, safe_divide, safe_sqrt, solve_spd
from .shrinkage import spike, squared_cosine

_STEPS = 4


class Imputation(PyTree):
    """A model of the residuals of a sample of size 1: loadings · factors + intercept + noise."""

    weights: Float[Array, "p k1"]  # the loadings, and last the intercept
    noise: Float[Array, " p"]

    @classmethod
    def of(
        cls, values: Array, vectors: Array, before: FeatureMoments, moments: FeatureMoments
    ) -> Self:
        """Start from whitened eigenpairs, which were found with the moments from `before`."""
        spikes = spike(values, before.gamma)
        sizes = safe_sqrt(spikes * squared_cosine(spikes, before.gamma))
        loadings = safe_sqrt(before.effective_noise)[:, None] * vectors * sizes[None]
        return cls(
            weights=jnp.c_[loadings, before.mean - moments.mean],
            noise=moments.noise * moments.inflation,
        )

    def fitted(self, residuals: Samples, moments: FeatureMoments) -> "Imputation":
        """Improve it by EM."""

        def step(model: Imputation, _: Any) -> Imputation:
            return _m_step(model, moments, *residuals.sum(_e_step, model))

        return repeat(step, self, np.arange(_STEPS))

    def applied(
        self, residuals: Samples, moments: FeatureMoments
    ) -> tuple[Samples, FeatureMoments]:
        """Return the data with its signal imputed, and the moments of all the samples."""
        factors = ByRow(rows=residuals.collect(_factors, self, padded=True))
        residuals = residuals.map(_imputed, factors, self.weights, moments.observed)
        moments = moments.replace(mean=moments.mean + self.weights[:, -1], imputed=jnp.array(True))
        return residuals, with_variance(residuals, moments, EACH_ALONE)


def _outer(left: Array, right: Array) -> Array:
    return jax.lax.collapse(left[:, :, None] * right[:, None], 1)


def _posterior(plain: Residuals, model: Imputation) -> tuple[Array, Float[Array, "n k k"]]:
    """Return the factors' means, followed by a 1, and their covariances."""
    sizes, (_, columns) = plain.counts.sizes, model.weights.shape
    filters = safe_divide(model.weights[:, :-1], model.noise[:, None])
    gram = sizes[:, None] * plain.counts.observed_dot(_outer(filters, model.weights))
    gram = gram.reshape(-1, columns - 1, columns)
    evidence = safe_sqrt(sizes)[:, None] * plain.dot(filters) - gram[..., -1]
    root = inverse_cholesky(jnp.eye(columns - 1, dtype=gram.dtype)[None] + gram[..., :-1])[0]
    covariances = einsum("nij,nik->njk", root, root)
    return jnp.c_[einsum("njk,nk->nj", covariances, evidence), jnp.ones_like(sizes)], covariances


def _unweighted(residuals: Residuals) -> Residuals:
    return residuals.replace(counts=residuals.counts.unweighted)


def _e_step(residuals: Residuals, model: Imputation) -> tuple[Array, Array, Array]:
    """Return each feature's normal equations, and the factors' second moments over all samples."""
    counts, plain = residuals.counts, _unweighted(residuals)
    factors, covariances = _posterior(plain, model)
    covariances = jax.lax.collapse(jnp.pad(covariances, [(0, 0), (0, 1), (0, 1)]), 1)
    weights, sizes = (counts.weights * counts.precisions)[:, None], counts.sizes[:, None]
    seconds = weights * sizes * (_outer(factors, factors) + covariances)
    cross = plain.transpose_dot(weights * safe_sqrt(sizes) * factors)
    return counts.observed_transpose_dot(seconds), cross, seconds.sum(0)


@compiled
@seldom
def _m_step(
    model: Imputation, moments: FeatureMoments, grams: Array, cross: Array, total: Array
) -> Imputation:
    """Regress each feature on the factors, and then standardize them, by parameter expansion.

    A Gaussian prior, of each component's own variance, decides what the observed samples cannot.
    """
    columns, deviations = cross.shape[1], safe_sqrt(model.noise)[:, None]
    spread = (safe_divide(model.weights, deviations) ** 2).sum(0) / moments.live.sum()
    prior = jnp.diag(safe_divide(1, spread).at[-1].set(0))
    grams = grams.reshape(-1, columns, columns) + prior[None]
    live = moments.live[:, None]
    weights = solve_spd(
        jnp.where(live[..., None], grams, jnp.eye(columns, dtype=grams.dtype)[None]), live * cross
    )

    total = total.reshape(columns, columns) / total[-1]
    covariance = total[:-1, :-1] - jnp.outer(total[-1, :-1], total[-1, :-1])
    loadings = matmul(weights[:, :-1], matmul(covariance, inverse_cholesky(covariance)[0].T))
    white = safe_divide(loadings, deviations)
    used = jnp.sort(spread[:-1] > 0)[::-1]
    loadings = matmul(loadings, eigh(matmul(white.T, white))[1]) * used[None]
    return model.replace(weights=jnp.c_[loadings, matmul(weights, total[-1])])


def _factors(residuals: Residuals, model: Imputation) -> Float[Array, "n k1"]:
    return residuals.counts.sizes[:, None] * _posterior(_unweighted(residuals), model)[0]


def _imputed(residuals: Residuals, factors: Array, weights: Array, observed: Array) -> Residuals:
    """Return δ x̂ + observed · (Z − x̂), centered: Z with its gaps filled, less (1 − δ) x̂."""
    return residuals.filled(factors, weights, weights.at[:, :-1].multiply(1 - observed[:, None]))
