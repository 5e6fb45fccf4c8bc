"""The slides' covariance estimators and their errors, with no p×p eigendecomposition."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy.sparse.linalg import eigsh
from sklearn.utils.extmath import randomized_svd

from jcomp import epca

from .simulator import Population

_TRUE_RANK = 128
_TOLERANCE = 1e-4
_BRIGHT = 0.03  # photons a pattern


@dataclass(frozen=True)
class LowRank:
    """The covariance Σ_k variances[k] · components[k] ⊗ components[k], largest first."""

    variances: Float[np.ndarray, " k"]
    components: Float[np.ndarray, "k p"]

    @classmethod
    def of_factors(cls, rows: Float[np.ndarray, "k p"]) -> Self:
        """Return the eigenpairs of rowsᵀ rows."""
        vectors, singular_values, _ = np.linalg.svd(rows.T, full_matrices=False)
        return cls(singular_values**2, vectors.T)

    @classmethod
    def of_matrix(cls, matrix: Float[np.ndarray, "p p"], rank: int) -> Self:
        """Return the top eigenpairs of a symmetric matrix."""
        values, vectors = eigsh(matrix, rank, which="LA", v0=_start(matrix), tol=_TOLERANCE)
        return cls(values[::-1], vectors.T[::-1])

    @property
    def factors(self) -> Float[np.ndarray, "k p"]:
        """The components, each times its standard deviation."""
        return self.components * np.sqrt(self.variances)[:, None]


@dataclass(frozen=True)
class Truth:
    """A population's mean, and its covariance as leading eigenpairs and as their matrix.

    Attributes:
        retained: The fraction of the population's variance that those eigenpairs hold.
    """

    mean: Float[np.ndarray, " p"]
    covariance: LowRank
    matrix: Float[np.ndarray, "p p"]
    retained: float

    @classmethod
    def of(cls, population: Population) -> Self:
        """Measure a population."""
        mean = population.patterns.mean(0, dtype=np.float64).astype(np.float32)
        centred = population.patterns - mean
        rank = min(_TRUE_RANK, *centred.shape)
        _, singular_values, components = randomized_svd(centred, rank, n_iter=1, random_state=0)
        covariance = LowRank(singular_values**2 / len(centred), components)
        retained = (singular_values**2).sum() / _squared_norm(centred)
        return cls(mean, covariance, covariance.factors.T @ covariance.factors, float(retained))

    def dense_errors(self, estimate: Float[np.ndarray, "p p"]) -> dict[str, float]:
        """Return the spectral and the Frobenius norm of an estimate's error."""
        error = estimate - self.matrix
        extreme = eigsh(error, 1, v0=_start(error), ncv=10, tol=10 * _TOLERANCE)[0]
        return {"spectral": float(abs(extreme[0])), "frobenius": _squared_norm(error) ** 0.5}

    def low_rank_errors(self, estimate: LowRank) -> dict[str, float]:
        """Return the same, from the span of both sets of components, in which the error lies."""
        both = np.vstack([estimate.components, self.covariance.components])
        signed = np.append(estimate.variances, -self.covariance.variances)
        triangle = np.asarray(np.linalg.qr(both.T, mode="r"))
        values = np.linalg.eigvalsh((triangle * signed) @ triangle.T)
        return {"spectral": float(abs(values).max()), "frobenius": float(np.linalg.norm(values))}

    def overlap(self, estimate: LowRank, rank: int) -> float:
        """Return the mean squared cosine of the angles between the two top subspaces."""
        cosines = estimate.components[:rank] @ self.covariance.components[:rank].T
        return float((cosines**2).sum() / rank)


class RunningCovariance:
    """The sample covariance of a growing set of sparse counts: each row is multiplied once."""

    def __init__(self, features: int) -> None:
        self._count = 0
        self._total = np.zeros(features)
        self._products = np.zeros((features, features), np.float32)

    def extend_to(self, counts: scipy.sparse.csr_array) -> Float[np.ndarray, "p p"]:
        """Return the covariance of `counts`, whose first rows are those of the last call."""
        new, self._count = counts[self._count :], counts.shape[0]
        self._total += new.sum(0)
        self._add_products(new)
        mean = (self._total / self._count).astype(np.float32)
        return self._products / self._count - np.outer(mean, mean)

    def _add_products(self, counts: scipy.sparse.csr_array) -> None:
        """Add countsᵀ counts. The few bright pixels hold most photons, and are quicker dense."""
        bright = counts.mean(0) > _BRIGHT
        dim = counts @ scipy.sparse.diags_array((~bright).astype(np.float32))
        cross = (counts + dim).T @ counts[:, bright].toarray() / 2
        self._products += (dim.T.tocsr() @ dim).toarray()
        self._products[:, bright] += cross
        self._products[bright] += cross.T


def debiased(
    sample: Float[np.ndarray, "p p"], mean: Float[np.ndarray, " p"]
) -> Float[np.ndarray, "p p"]:
    """Return S − diag(mean): Poisson noise adds the mean to the diagonal."""
    matrix = sample.copy()
    matrix[np.diag_indices_from(matrix)] -= mean
    return matrix


def heterogenized(model: epca.Model) -> LowRank:
    """Return the estimator before scaling, which is Σ_k spikes[k] · directions[k]²."""
    directions = np.asarray(model.directions).reshape(model.rank, -1)
    return LowRank.of_factors(directions * np.sqrt(np.asarray(model.spikes))[:, None])


def scaled(model: epca.Model) -> LowRank:
    """Return the final estimator."""
    components = np.asarray(model.components).reshape(model.rank, -1)
    return LowRank(np.asarray(model.variances), components)


def _start(matrix: Float[np.ndarray, "p p"]) -> Float[np.ndarray, " p"]:
    return np.random.default_rng(0).standard_normal(len(matrix), np.float32)


def _squared_norm(matrix: Float[np.ndarray, "m p"]) -> float:
    return float(np.einsum("ij,ij->i", matrix, matrix).sum(dtype=np.float64))
