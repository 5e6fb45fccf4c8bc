"""TCA as a transformer and as a classifier."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import tca, transforms
from .._base.types import Block
from ..transforms import Transforms
from ._base import Transformer, key_of, mask_of, rows_of, shape_of


class _TCAParameters(BaseEstimator):
    def __init__(
        self,
        n_components: int | None = 2,
        *,
        image_shape: tuple[int, ...] | None = None,
        transforms: int | Transforms = 1,
        refine: bool = False,
        knots: int | tuple[int, ...] | None = None,
        background: bool | None = None,
        mask: ArrayLike | None = None,
        regularization: float | None = None,
        max_iter: int | None = None,
        tol: float = 1e-5,
        n_init: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.image_shape = image_shape
        self.transforms = transforms
        self.refine = refine
        self.knots = knots
        self.background = background
        self.mask = mask
        self.regularization = regularization
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _finite(self) -> bool | str:
        """What scikit-learn is to check: NaN is missing, and masked pixels may hold anything."""
        return "allow-nan" if self.mask is None else False

    def _arguments(self, X: np.ndarray) -> dict[str, Any]:
        """Translate the parameters into the arguments of `tca.fit`."""
        if isinstance(self.transforms, Transforms):
            poses = self.transforms
            shape = shape_of(X, poses.shape if self.image_shape is None else self.image_shape)
        else:
            shape = shape_of(X, self.image_shape)
            poses = transforms.shifts(shape, self.transforms)
        return {
            "images": X.reshape(-1, *shape),
            "transforms": poses,
            "rank": self.n_components,
            "refine": self.refine,
            "knots": self.knots,
            "background": self.background,
            "mask": mask_of(self.mask, shape),
            "regularization": self.regularization,
            "steps": self.max_iter,
            "tol": self.tol,
            "restarts": self.n_init,
            "key": key_of(self.random_state),
        }

    def _images(self, X: Block) -> Shaped[np.ndarray, "n ..."]:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, ensure_all_finite=self._finite)
        return X.reshape(-1, *self.model_.transforms.shape)


class TCA(Transformer, _TCAParameters):
    """Transformed component analysis of images that are flattened into rows.

    Args:
        n_components: The rank; None chooses it on held-out rows.
        image_shape: The shape of one row as an image. By default that of a set in `transforms`;
            with a radius, None makes each row a one-dimensional signal.
        transforms: The largest shift in pixels, or any set from `jcomp.transforms`.
        refine: Refine the poses to a fraction of a pixel.
        knots: Add a smooth warp, as in `tca.fit`.
        background: As in `tca.fit`.
        mask: One boolean per pixel: False at those to ignore.
        regularization: As in `tca.fit`.
        max_iter: `steps` in `tca.fit`.
        tol: As in `tca.fit`.
        n_init: How many starts to try.
        random_state: Randomizes the starts.

    Attributes:
        mean_: The latent image, flattened. Padding makes it larger than a row.
        components_: `(rank, latent pixels)`: the loadings, which are the change for a unit of each
            factor.
        n_iter_: The steps taken.
    """

    def fit(self, X: Block, y: object = None) -> Self:
        """Fit the rows of `X`; `y` is ignored."""
        X = validate_data(self, X, ensure_all_finite=self._finite)
        self.model_, self.info_ = tca.fit(**self._arguments(X))
        self.mean_ = np.array(self.model_.mean).ravel()
        self.components_ = rows_of(self.model_.loadings)
        self.n_iter_ = int(self.info_.steps)
        return self

    def fit_transform(self, X: Block, y: object = None) -> Float[np.ndarray, "n rank"]:
        """Fit the rows of `X`, and return their factors on the scale of new rows'."""
        return np.array(tca.scores(self.fit(X).model_, self._images(X), in_sample=True))

    def transform(self, X: Block) -> Float[np.ndarray, "n rank"]:
        """Return each image's factors under its most likely transformation."""
        return np.array(tca.scores(images=self._images(X), model=self.model_))

    def align(self, X: Block, *, crop: bool = False) -> Float[np.ndarray, "n latent_pixels"]:
        """Return the registered images; with `crop`, in their own shape."""
        return rows_of(tca.align(images=self._images(X), model=self.model_, crop=crop))

    def denoise(self, X: Block) -> Float[np.ndarray, "n features"]:
        """Return each image's low-rank part, in its own pose."""
        return rows_of(tca.denoise(images=self._images(X), model=self.model_))

    def score_samples(self, X: Block) -> Float[np.ndarray, " n"]:
        """Return `tca.log_prob`: each image's ELBO."""
        return np.array(tca.log_prob(images=self._images(X), model=self.model_))

    def score(self, X: Block, y: object = None) -> float:
        """Return the mean ELBO, by which `GridSearchCV` chooses parameters."""
        return float(self.score_samples(X).mean())


class TCAClassifier(ClassifierMixin, _TCAParameters):
    """One TCA for each class, combined by Bayes' rule.

    The parameters are those of `TCA`, but the rank must be given, and there is no background.

    Attributes:
        classes_: The labels, sorted.
        n_iter_: The steps taken for each class.
    """

    def fit(self, X: Block, y: ArrayLike) -> Self:
        """Fit the rows of `X`, labelled by `y`."""
        X, y = validate_data(self, X, y, ensure_all_finite=self._finite)
        check_classification_targets(y)
        self.model_, self.info_ = tca.fit_classifier(labels=y, **self._arguments(X))
        self.classes_ = np.unique(y)
        self.n_iter_ = np.array(self.info_.steps)
        return self

    def predict_log_proba(self, X: Block) -> Float[np.ndarray, "n classes"]:
        """Return the logarithm of each class's probability."""
        images = self._images(X)
        return np.array(tca.class_probabilities(self.model_, images, log=True))

    def predict_proba(self, X: Block) -> Float[np.ndarray, "n classes"]:
        """Return each class's probability."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Block) -> Shaped[np.ndarray, " n"]:
        """Return the most probable labels."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]
