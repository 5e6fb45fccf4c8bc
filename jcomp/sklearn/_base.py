"""What the estimators share."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from .. import families
from .._base.types import Block


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer that returns a model's scores."""

    @property
    def _n_features_out(self) -> int:
        return self.model_.rank

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]  # float64 needs JAX's x64
        return tags


class CountTransformer(Transformer):
    """A transformer of dense or sparse counts, with a `family`, a `mask` and `size_factors`."""

    def _first_counts(self, X: Block) -> Any:
        if not isinstance(self.size_factors, str | None):
            raise ValueError(
                "size_factors must be 'auto' or None, since an array would not be split with the "
                "rows. To pass your own factors, use epca.fit or glm.fit."
            )
        return self._counts(X, reset=True, ensure_min_samples=2)

    @property
    def _family(self) -> families.Family:
        return families.Poisson() if self.family is None else self.family

    @property
    def _positive(self) -> bool:
        return self.mask is None and bool(np.min(families.declared(self._family).bounds[0]) >= 0)

    def _counts(self, X: Block, **options: Any) -> Any:
        return validate_data(
            self,
            X,
            accept_sparse="csr",
            ensure_all_finite="allow-nan" if self.mask is None else False,
            ensure_non_negative=self._positive,
            **options,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.input_tags.positive_only = self._positive
        return tags


def shape_of(X: Any, image_shape: tuple[int, ...] | None) -> tuple[int, ...]:
    """Return the shape of one row as an image."""
    if image_shape is not None and math.prod(image_shape) != X.shape[1]:
        raise ValueError(
            f"Images of shape {image_shape} have {math.prod(image_shape)} pixels, but X has "
            f"{X.shape[1]} features. Correct image_shape or transforms."
        )
    return X.shape[1:] if image_shape is None else tuple(image_shape)


def mask_of(mask: Any, shape: tuple[int, ...]) -> Any:
    """Reshape a flat mask."""
    return np.reshape(mask, shape) if np.shape(mask) == (math.prod(shape),) else mask


def key_of(random_state: Any) -> Array | None:
    """Draw a key as scikit-learn draws its seeds."""
    if random_state is None:
        return None
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def rows_of(stack: Float[Array, "n ..."]) -> Float[np.ndarray, "n flat"]:
    """Flatten each sample."""
    return np.array(stack).reshape(len(stack), math.prod(stack.shape[1:]))
