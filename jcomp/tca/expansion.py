"""Parameter expansion, and the conventions that settle what no likelihood can.

Plain EM creeps along the directions in which the factors' prior trades against the basis. And where
the likelihood is flat, it would drift for ever, and a fit would have no fixed point.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..linalg import eigh, inverse_cholesky, largest, matmul, positive_peak, safe_divide
from .model import SENSOR_SHARE, Standard

FIRST_GAIN = 0.05  # its deviation. A bolder one would let an image match the mean's negative.
_TINY = 1e-12


def expanded(
    model: Standard,
    moments: Float[Array, "j1 j1"],
    uncertainty: Float[Array, "j1 j1"],
    count: Float[Array, ""],
    unit: Any,
    offset: Any,
) -> Standard:
    """Fold the factors' fitted mean and covariance into the model, given `Statistics`' sums.

    In the latent image, a level of 1 is worth `unit`, and a gain of 1 adds `offset` to the mean.
    """
    size, rank = len(moments) - 1, model.basis.shape[1] - 1
    if size == 0:
        return model
    total = moments[-1, -1] + _TINY
    moments = (moments + _TINY * jnp.eye(size + 1, dtype=moments.dtype)) / total
    first = moments[:-1, -1]
    spread = moments[:-1, :-1] - jnp.outer(first, first)
    spread += jnp.finfo(first.dtype).eps * jnp.diag(jnp.diagonal(moments)[:-1])  # for rounding
    gain, level = model.brightness
    latent = model.replace(brightness=jnp.stack([gain, unit * level + offset * gain]))
    extended = latent.extend(model.basis)
    loadings = matmul(extended[:, :-1], _cholesky(spread)[:, :rank]) * model.active[None]
    mean = extended[:, -1] + matmul(extended[:, :-1], first)
    model = model.replace(basis=jnp.concatenate([_principal(loadings), mean[:, None]], axis=1))
    if size == rank:
        return model
    unsure = uncertainty[rank:-1, rank:-1]
    found = spread[rank:, rank:] - unsure / total, safe_divide(unsure, count)
    return model.replace(brightness=_brightness(model.brightness, *found, count + 1))


def _brightness(
    root: Float[Array, "2 2"],
    fitted: Float[Array, "2 2"],
    unsure: Float[Array, "2 2"],
    count: Array,
) -> Float[Array, "2 2"]:
    """Learn the covariance of the gain and the level by MacKay's rule, from their factors'.

    EM would take ever smaller steps toward a variance of 0. One more image, of the first gain's
    deviation, keeps it just above that.
    """
    identity = jnp.eye(2, dtype=root.dtype)
    scaled = matmul(root, inverse_cholesky((1 + 1 / count) * identity - unsure)[0])
    covariance = matmul(scaled, matmul(fitted, scaled.T))
    rounding = 16 * jnp.finfo(root.dtype).eps * (scaled**2).sum(1)
    return _cholesky(covariance + jnp.diag(FIRST_GAIN**2 / count + rounding))


def _cholesky(matrix: Float[Array, "j j"]) -> Float[Array, "j j"]:
    return matmul(matrix, inverse_cholesky(matrix)[0].T)


def with_usual_split(model: Standard, floor: Float[Array, ""]) -> Standard:
    """Give the sensor its usual share of the noise that all pixels have in common."""
    latent, sensor = (-largest(-each) - floor for each in (model.latent_var, model.noise_var))
    moved = SENSOR_SHARE * (latent + sensor) - sensor
    return model.replace(latent_var=model.latent_var - moved, noise_var=model.noise_var + moved)


def _principal(loadings: Float[Array, "m k"]) -> Float[Array, "m k"]:
    """Rotate loadings to their principal axes, which no likelihood changes, keeping their signs.

    Those of 0 stay so, and come last.
    """
    if loadings.shape[1] < 2:
        return loadings
    axes = eigh(matmul(loadings.T, loadings))[1]
    return matmul(loadings, positive_peak(axes.T).T) * jnp.sort((loadings != 0).any(0))[None, ::-1]
