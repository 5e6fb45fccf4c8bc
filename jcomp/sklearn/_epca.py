"""ePCA as an estimator."""

from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .. import epca, families
from .._base.types import Block
from ._base import CountTransformer, key_of, mask_of, rows_of, shape_of


class EPCA(CountTransformer):
    """Exponential family PCA of dense or sparse counts, with NaN for a missing one.

    Args:
        n_components: The rank. None keeps the components that stand above the noise.
        family: The noise model, from `jcomp.families`. None is Poisson.
        size_factors: `"auto"` uses each sample's total count.
        image_shape: `(rows, columns)`, if the rows are images of randomly oriented objects: the
            fit is then `epca.fit_steerable`.
        mask: One boolean per feature: False at those to ignore.
        max_rank: The most components that `n_components=None` keeps.
        in_sample: Let `fit_transform` put the fitted rows on the scale of new ones, as the next
            step of a pipeline needs. So, as with scikit-learn's `TargetEncoder`, it differs from
            `fit(X).transform(X)`: most where the features outnumber the samples.
        random_state: Seeds the eigensolver.

    Attributes:
        n_components_: The rank.
        mean_: `(features,)`.
        components_: `(rank, features)`: the change in the counts for a unit of each score. The
            eigenvectors of the signal's covariance are `model_.components`.
        explained_variance_: The variance of each score, in units of the noise.
        explained_variance_ratio_: The same, divided by the total whitened variance.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        family: families.Family | None = None,
        size_factors: str | None = None,
        image_shape: tuple[int, int] | None = None,
        mask: ArrayLike | None = None,
        max_rank: int = 50,
        in_sample: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.size_factors = size_factors
        self.image_shape = image_shape
        self.mask = mask
        self.max_rank = max_rank
        self.in_sample = in_sample
        self.random_state = random_state

    def fit(self, X: Block, y: object = None) -> Self:
        """Fit the rows of `X`; `y` is ignored."""
        self._fit_transform(X)
        return self

    def fit_transform(self, X: Block, y: object = None) -> Float[np.ndarray, "n rank"]:
        """Fit the rows of `X`, and return their scores."""
        return self._fit_transform(X)

    def _fit_transform(self, X: Block) -> Float[np.ndarray, "n rank"]:
        X = self._first_counts(X)
        shape = shape_of(X, self.image_shape)
        options = {
            "size_factors": self.size_factors,
            "mask": mask_of(self.mask, shape),
            "max_rank": self.max_rank,
        }
        if self.image_shape is None:
            key = key_of(self.random_state)
            fitted = epca.fit(X, self._family, self.n_components, key=key, **options)
        else:
            images = (X if isinstance(X, np.ndarray) else X.toarray()).reshape(-1, *shape)
            fitted = epca.fit_steerable(images, self._family, self.n_components, **options)
        self.model_, self.info_ = fitted
        self.n_components_ = self.model_.rank
        self.mean_ = np.array(self.model_.mean).ravel()
        scores = np.array(epca.scores(self.model_, X, in_sample=self.in_sample))
        noise = float(self.info_.dispersion) * np.count_nonzero(self.model_.noise_var)
        self.components_ = rows_of(self.model_.directions)
        self.explained_variance_ = scores.var(0, ddof=1)
        total = np.sum(np.asarray(self.model_.spikes)) + noise
        self.explained_variance_ratio_ = self.explained_variance_ / (total or 1)
        return scores

    def transform(self, X: Block) -> Float[np.ndarray, "n rank"]:
        """Return `epca.scores`, with every row taken as a new sample."""
        check_is_fitted(self)
        return np.array(epca.scores(self.model_, self._counts(X, reset=False)))

    def denoise(self, X: Block) -> Float[np.ndarray, "n features"]:
        """Return `epca.denoise`: the expected counts, missing ones included."""
        check_is_fitted(self)
        return rows_of(epca.denoise(self.model_, self._counts(X, reset=False)))
