"""`glm` as an estimator."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .. import families, glm
from .._base.types import Block
from ..transforms import Transforms
from ._base import CountTransformer, key_of, mask_of, rows_of, shape_of


class GLM(CountTransformer):
    """Components of the log rates of dense or sparse counts, with NaN for a missing one.

    Its methods take `covariates`, as `glm.fit` does. In a pipeline they go by metadata routing.
    `fit_transform` puts the fitted rows on the scale of new ones, as `EPCA`'s does.

    Args:
        n_components: The rank. None keeps the components that raise the ELBO.
        family: `Poisson()`, `Binomial(trials)` or `NegativeBinomial()`. None is Poisson.
        size_factors: `"auto"` infers each sample's size, unless the family has an upper bound.
        transforms: A set from `jcomp.transforms`, if the rows are images in unknown poses.
        n_clusters: Fit a mixture of this many models. `predict` then gives each row's.
        mask: One boolean per feature: False at those to ignore.
        max_rank: The most components that `n_components=None` keeps.
        max_iter: `steps` in `glm.fit`.
        tol: As in `glm.fit`.
        random_state: Randomizes the start.

    Attributes:
        n_components_: The rank.
        intercept_: The log rates of an average sample, flattened.
        components_: `(rank, features)`: their change for a unit of each score. With clusters, each
            has its own, in turn.
        explained_variance_: The variances of the scores.
        n_iter_: The steps taken.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        family: families.Family | None = None,
        size_factors: str | None = "auto",
        transforms: Transforms | None = None,
        n_clusters: int | None = None,
        mask: ArrayLike | None = None,
        max_rank: int | None = None,
        max_iter: int | None = None,
        tol: float = 1e-5,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.size_factors = size_factors
        self.transforms = transforms
        self.n_clusters = n_clusters
        self.mask = mask
        self.max_rank = max_rank
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Block, y: object = None, covariates: Any = None) -> Self:
        """Fit the rows of `X`; `y` is ignored."""
        self._fit_transform(X, covariates)
        return self

    def fit_transform(
        self, X: Block, y: object = None, covariates: Any = None
    ) -> Float[np.ndarray, "n rank"]:
        """Fit the rows of `X`, and return their scores."""
        return self._fit_transform(X, covariates)

    def _fit_transform(self, X: Block, covariates: Any) -> Float[np.ndarray, "n rank"]:
        X = self._first_counts(X)
        shape = shape_of(X, getattr(self.transforms, "shape", None))
        self.model_, self.info_ = glm.fit(
            X,
            self._family,
            self.n_components,
            transforms=self.transforms,
            clusters=self.n_clusters,
            size_factors=self.size_factors,
            covariates=covariates,
            mask=mask_of(self.mask, shape),
            key=key_of(self.random_state),
            max_rank=self.max_rank,
            steps=self.max_iter,
            tol=self.tol,
        )
        self.n_components_, self.n_iter_ = self.model_.rank, int(self.info_.steps)
        self.intercept_ = np.array(self.model_.intercept).ravel()
        size = len(self.intercept_) // (self.n_clusters or 1)
        self.components_ = np.array(self.model_.components).reshape(-1, size)
        scores = np.array(glm.scores(self.model_, X, covariates=covariates, in_sample=True))
        each_cluster = np.array(self.model_.variances).ravel()
        self.explained_variance_ = each_cluster if self.n_clusters else scores.var(0, ddof=1)
        return scores

    def transform(self, X: Block, covariates: Any = None) -> Float[np.ndarray, "n rank"]:
        """Return `glm.scores`."""
        return self._applied(glm.scores, X, covariates)

    def denoise(self, X: Block, covariates: Any = None) -> Float[np.ndarray, "n features"]:
        """Return `glm.denoise`: the expected counts, missing ones included."""
        return rows_of(self._applied(glm.denoise, X, covariates))

    @available_if(lambda self: self.n_clusters is not None)
    def predict(self, X: Block, covariates: Any = None) -> Shaped[np.ndarray, " n"]:
        """Return each row's most probable cluster."""
        return self._applied(glm.predict, X, covariates)

    def score_samples(self, X: Block, covariates: Any = None) -> Float[np.ndarray, " n"]:
        """Return `glm.log_prob`: each row's ELBO."""
        return self._applied(glm.log_prob, X, covariates)

    def score(self, X: Block, y: object = None, covariates: Any = None) -> float:
        """Return the mean ELBO, by which `GridSearchCV` chooses parameters."""
        return float(self.score_samples(X, covariates).mean())

    def _applied(self, function: Any, X: Block, covariates: Any) -> Any:
        check_is_fitted(self)
        return np.array(function(self.model_, self._counts(X, reset=False), covariates=covariates))
