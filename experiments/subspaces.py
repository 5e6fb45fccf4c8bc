"""PCA, factor analysis and TCA in one form, so that they can be drawn and measured alike."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from sklearn.decomposition import PCA

from jcomp import tca


@dataclass(frozen=True)
class Subspace:
    """Images of the form mean + factors · loadings, with standard normal factors."""

    mean: Float[np.ndarray, "h w"]
    loadings: Float[np.ndarray, "k h w"]

    @classmethod
    def of(cls, model: tca.Model, margin: int = 0) -> "Subspace":
        """Take a model's latent subspace, without a margin on every side."""
        height, width = model.mean.shape
        window = np.s_[..., margin : height - margin, margin : width - margin]
        return cls(np.asarray(model.mean)[window], np.asarray(model.loadings)[window])

    def images(self, factors: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n h w"]:
        """Return the images that these factors stand for."""
        return self.mean + np.tensordot(factors, self.loadings, 1)

    def samples(self, n: int, seed: int) -> Float[np.ndarray, "n h w"]:
        """Draw images with no noise and no transformation, as the paper does."""
        return self.images(np.random.default_rng(seed).normal(size=(n, len(self.loadings))))


def principal_components(images: Float[np.ndarray, "n h w"], rank: int) -> tuple[Subspace, PCA]:
    """Fit PCA. Its components are scaled by the standard deviation of the projected data."""
    pca = PCA(rank, svd_solver="full").fit(images.reshape(len(images), -1))
    loadings = pca.components_ * np.sqrt(pca.explained_variance_)[:, None]
    shape = images.shape[1:]
    return Subspace(pca.mean_.reshape(shape), loadings.reshape(rank, *shape)), pca
