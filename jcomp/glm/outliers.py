"""Features that would bend the components, or hold the poses in place."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.compiling import compiled
from .._counts import Counts, in_totals
from .._counts.moments import FeatureMoments
from .._data import Samples
from ..linalg import safe_divide

_FEWEST = 16  # samples that must agree before a feature is taken for stuck
_STUCK, _UNSTEADY = 0.01, 2  # times the family's variance
_ODD = 3  # times as bright as all of a pixel's neighbours
_MARGIN = 20  # counts, which a dead pixel's neighbours all have, and a hot one has to spare


def faulty_features(samples: Samples, moments: FeatureMoments, moving: bool) -> Bool[Array, " p"]:
    """Return those that are stuck, or bright and unsteady; if the scene moves, hot or dead too."""
    totals, seen, _ = samples.sum(_sums, moments.mean)
    squares = samples.sum(_sums, _mean(totals, seen))[2]
    return _faulty(moments, totals, seen, squares, moving)


@compiled
def _mean(totals: Float[Array, " p"], seen: Float[Array, " p"]) -> Float[Array, " p"]:
    return safe_divide(totals, seen)


def _sums(counts: Counts, mean: Float[Array, " p"]) -> tuple[Array, Array, Array]:
    """Return each feature's total, its number of entries, and their squares about a mean."""
    counted, values = counts.weights[:, None], counts.values
    stored = values.map_at(lambda x, _, columns: (x != 0) * (x - mean[columns]) ** 2)
    held = values.map(lambda x: (x != 0).astype(x.dtype)).transpose_dot(counted)[:, 0]
    seen = counts.observed_transpose_dot(counted)[:, 0]
    squares = stored.transpose_dot(counted)[:, 0] + (seen - held) * mean**2
    return values.transpose_dot(counted)[:, 0], seen, squares


@partial(compiled, static=4)
def _faulty(
    moments: FeatureMoments, totals: Array, seen: Array, squares: Array, moving: bool
) -> Array:
    shape, mean = moments.design.shape, safe_divide(totals, seen)
    noise = moments.design.noise.variance(mean.reshape(shape)).ravel()
    faulty = (seen >= _FEWEST) & (squares < _STUCK * seen * jnp.minimum(noise, mean))
    faulty |= ~in_totals(moments.mean) & (moments.variance > _UNSTEADY * moments.noise)
    usable = moments.observed > 0
    if moving:
        low, high = _neighbors(jnp.where(usable, totals, jnp.nan).reshape(shape))
        faulty |= (totals > _ODD * high + _MARGIN) | (totals == 0) & (low > _MARGIN)
    faulty &= usable
    return faulty & (moments.live & ~faulty).any()


def _neighbors(image: Array) -> tuple[Any, Any]:
    """Return the least and the most of each pixel's nearest neighbours; NaN if it has none."""
    padded, inside = jnp.pad(image, 1, constant_values=jnp.nan), (slice(1, -1),) * image.ndim
    near = [jnp.roll(padded, step, axis)[inside] for axis in range(image.ndim) for step in (-1, 1)]
    return jnp.nanmin(jnp.stack(near), 0).ravel(), jnp.nanmax(jnp.stack(near), 0).ravel()
