"""Stuck, hot and dead features, which would bias the components or the poses."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._counts import in_totals
from .._counts.moments import FeatureMoments
from .logarithms import LogMoments
from .model import Model

_FEWEST = 16  # samples that must agree before a feature is taken for stuck
_STUCK, _UNSTEADY = 0.01, 2  # times the family's variance
_ODD = 3  # times as bright as all of a pixel's neighbours
_MARGIN = 20  # counts, which a dead pixel's neighbours all have, and a hot one has to spare


def faulty_features(
    model: Model, moments: FeatureMoments, raw: LogMoments, sized: LogMoments
) -> Bool[Array, " p"]:
    """Return those that are stuck, or bright and unsteady; if the scene moves, hot or dead too.

    The logarithms are those of the counts as they are, and over their sizes.
    """
    seen, typical = moments.observed * moments.count, sized.typical(model.average)
    steady = (raw.dispersion(model) < _STUCK) & (raw.variance < _STUCK * jnp.exp(-raw.mean))
    ordinary = in_totals(typical)
    size_variance = (model.size_factors == "auto") / (1 + (typical * ordinary).sum())
    unsteady = (sized.dispersion(model) > _UNSTEADY) & (sized.variance > _UNSTEADY * size_variance)
    faulty = (seen >= _FEWEST) & steady & (raw.mean > 0) | ~ordinary & unsteady
    usable = moments.observed > 0
    if model.transforms is not None and len(model.transforms) > 1:
        totals: Float[Array, " p"] = typical * seen
        low, high = _neighbors(jnp.where(usable, totals, jnp.nan).reshape(model.used.shape))
        faulty |= (totals > _ODD * high + _MARGIN) | (totals == 0) & (low > _MARGIN)
    faulty &= usable & (moments.live | (model.transforms is not None))
    return faulty & (moments.live & ~faulty).any()


def _neighbors(image: Array) -> tuple[Any, Any]:
    """Return the least and the most of each pixel's nearest neighbours; NaN if it has none."""
    padded, inside = jnp.pad(image, 1, constant_values=jnp.nan), (slice(1, -1),) * image.ndim
    near = [jnp.roll(padded, step, axis)[inside] for axis in range(image.ndim) for step in (-1, 1)]
    return jnp.nanmin(jnp.stack(near), 0).ravel(), jnp.nanmax(jnp.stack(near), 0).ravel()
