"""Samples whose poses are known, whether a registration or a model found them."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from .. import tca
from ._data import Input
from ._progress import announce
from ._result import blanked


@dataclass(frozen=True)
class Posed:
    """A model, and what it makes of each sample of a file.

    Attributes:
        displacements: What `tca.resample` takes, where the poses are no more than that.
    """

    model: tca.Model | tca.Mixture
    match: Any
    log_likelihood: Float[np.ndarray, " n"]
    displacements: Float[np.ndarray, "n axes ..."] | None
    registration: tca.Registration | None = None

    @classmethod
    def of(cls, found: tca.Registration) -> Self:
        """Take a registration's results."""
        return cls(
            found.model,
            jax.device_get(found.match),
            found.log_likelihood,
            found.displacements,
            found,
        )

    @classmethod
    def by(
        cls, model: tca.Model | tca.Mixture, data: Input, found: tca.Match | None = None
    ) -> Self:
        """Match the samples, unless the fit has."""
        announce("Scoring")
        poses, match = model.transforms, jax.device_get(found or tca.match(model, data.source))
        shifts = poses.parameters.keys() == {"offsets"} and poses.boundary == "pad"
        displacements = np.asarray(match.offsets) if shifts and model.knots is None else None
        return cls(model, match, np.asarray(tca.log_prob(model, data.source)), displacements)

    @property
    def margins(self) -> tuple[int, ...] | None:
        """How far the latent image reaches beyond a sample; None if it does not cover one."""
        shape, latent = self.model.transforms.shape, self.model.transforms.latent_shape
        if len(latent) != len(shape) or min(spare := np.subtract(latent, shape)) < 0:
            return None
        return tuple((spare // 2).tolist())

    def aligned(self, images: np.ndarray, rows: Int[np.ndarray, " k"], crop: bool = True) -> Any:
        """Return these rows of the file, moved back. The model fills masked and missing pixels."""
        model, crop = self.model, crop and self.margins is not None
        if self.displacements is None:
            aligned = np.asarray(tca.align(model, images, crop=crop))
            negative = (images < 0).any() or self.removed_pattern is not None
            return aligned if negative else aligned.clip(0)
        images = blanked(images.astype(np.float32), model.mask)
        if self.removed_pattern is not None:
            images = images - self.removed_pattern
        margins = None if crop else self.margins
        aligned = np.asarray(tca.resample(images, self.displacements[rows], margins=margins))
        gaps = np.isnan(aligned)
        return np.where(gaps, self.expected(rows, crop), aligned) if gaps.any() else aligned

    @property
    def removed_pattern(self) -> np.ndarray | None:
        """The sensor's pattern, if the fit was to take it away."""
        model = self.model
        kept = model.background is None or model.background_var is not None
        return None if kept else np.asarray(model.background)

    def expected(self, rows: Int[np.ndarray, " k"], crop: bool = True) -> np.ndarray:
        """Return what the model expects of them once they are aligned."""
        model, match, shape = self.model, self.match, self.model.transforms.latent_shape
        means = np.asarray(model.mean).reshape(-1, 1, *shape)
        loadings = np.asarray(model.loadings).reshape(len(means), model.rank, *shape)
        basis, amounts = np.concatenate([loadings, means], 1), np.c_[match.factors, match.gain]
        images = np.array(
            [np.tensordot(amounts[k], basis[match.cluster[k]], 1) + match.level[k] for k in rows]
        )
        if not crop or self.margins is None:
            return images
        ends = np.add(self.margins, model.transforms.shape)
        return images[:, *map(slice, self.margins, ends)]
