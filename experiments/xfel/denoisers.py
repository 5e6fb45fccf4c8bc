"""ePCA's fit, and the denoisers that it is compared with."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.stats
from jaxtyping import Float
from sklearn.decomposition import PCA

from jcomp import epca, families

from .covariances import LowRank, Truth

Images = Float[np.ndarray, "n p"]


def fit_epca(counts: Any, rank: int, fit: Callable = epca.fit) -> epca.Model:
    """Fit ePCA. The simulated pulses have one fluence, so what varies in the totals is signal."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model, info = fit(counts, families.Poisson(), rank)
    for warning in info.warnings:
        if warning.code != "uneven_totals":
            warnings.warn(warning, stacklevel=2)
    return model


def project(counts: Images, mean: Float[np.ndarray, " p"], covariance: LowRank) -> Images:
    """Project onto the components that have any variance."""
    components = covariance.components[covariance.variances > 0]
    return mean + (counts - mean) @ components.T @ components


def best_linear(counts: Images, truth: Truth) -> Images:
    """Return mean + Σ (Σ + diag(mean))⁻¹ (counts − mean), with the true mean and covariance."""
    factors = truth.covariance.factors
    filters = factors / truth.mean
    system = np.eye(len(factors), dtype=factors.dtype) + filters @ factors.T
    return truth.mean + np.linalg.solve(system, filters @ (counts - truth.mean).T).T @ factors


def anscombe(counts: Float[np.ndarray, "*s"]) -> Float[np.ndarray, "*s"]:
    """Return 2 √(counts + 3/8), minus its value at 0, so that sparse counts stay sparse."""
    return 2 * (np.sqrt(counts + 3 / 8) - (3 / 8) ** 0.5)


def anscombe_moments(
    rates: Float[np.ndarray, " r"],
) -> tuple[Float[np.ndarray, " r"], Float[np.ndarray, " r"]]:
    """Return the mean and the variance of the transform of Poisson counts at these rates."""
    counts = np.arange(scipy.stats.poisson.isf(1e-12, rates.max()) + 1)
    probabilities = scipy.stats.poisson.pmf(counts, rates[:, None])
    mean = probabilities @ anscombe(counts)
    return mean, probabilities @ anscombe(counts) ** 2 - mean**2


def anscombe_pca(training: scipy.sparse.csr_array, counts: Images, rank: int) -> Images:
    """Project the transformed counts onto their PCs, and undo the transform without bias."""
    transformed = training.copy()
    transformed.data = anscombe(transformed.data)
    pca = PCA(rank, svd_solver="arpack", tol=1e-2, random_state=0).fit(transformed)
    projected = pca.inverse_transform(pca.transform(anscombe(counts)))
    rates = np.linspace(0, np.sqrt(2.0 * training.max() + 1), 200) ** 2
    return np.interp(projected, anscombe_moments(rates)[0], rates)
