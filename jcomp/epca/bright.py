"""Features far brighter than the rest: a hot pixel, a dominant gene.

An eigenvector's error is spread evenly over the whitened features. In the data's units, the error
on a bright feature swamps all the rest, and the published scaling then finds no signal. So such a
feature is scaled down to the others' level for the stages, and keeps its loading only if that is
significant, as in Leeb, "Matrix Denoising for Weighted Loss Functions and
Heterogeneous Signals".
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._counts import dominant
from .._counts.moments import FeatureMoments
from ..linalg import matmul, safe_divide
from .spikes import Spikes

_BRIGHT = 0.05  # of the noise of all the dimmer features together
_SIGNIFICANT = 12  # times the error's variance, for a bright feature's squared loading to count


def dimmed(
    moments: FeatureMoments, spikes: Spikes, real: Any = False
) -> tuple[FeatureMoments, Spikes, Float[Array, " p"]]:
    """Return both with the bright features dimmed, and each variance's factor.

    Components that are known to be `real` keep a minimum variance.
    """
    live, noise = moments.live, moments.effective_noise
    bright = find_bright(noise)
    dimming = jnp.where(bright, safe_divide(ordinary_level(moments, noise), noise), 1)
    spikes = spikes.replace(
        vectors=_localized(spikes, bright, jnp.maximum(live.sum(), 1)),
        noise=spikes.noise * safe_divide((noise * dimming).sum(), noise.sum()),
        least=real * spikes.shrunk * spikes.cosines * _noise_at_signal(spikes, noise * dimming),
    )
    even = moments.replace(noise=moments.noise * dimming, variance=moments.variance * dimming)
    return even, spikes, dimming


def ordinary_level(moments: FeatureMoments, variances: Float[Array, " p"]) -> Float[Array, ""]:
    """Average over the live features that are not bright."""
    ordinary = moments.live & ~find_bright(moments.effective_noise)
    return (variances * ordinary).sum() / jnp.maximum(ordinary.sum(), 1)


def _noise_at_signal(spikes: Spikes, noise: Float[Array, " p"]) -> Float[Array, " k"]:
    """Return the geometric mean of the noise over each spike's signal, its error taken out."""
    error = (1 - spikes.cosines) / jnp.maximum((noise > 0).sum(), 1)
    signal = jnp.maximum(spikes.vectors**2 - 2 * error[None], 0)
    logs = jnp.log(jnp.where(noise > 0, noise, 1))
    return jnp.exp(safe_divide(matmul(logs, signal), signal.sum(0)))


def find_bright(noise: Float[Array, " p"]) -> Bool[Array, " p"]:
    """Return the bright features."""
    return dominant(noise, _BRIGHT)


def _localized(spikes: Spikes, bright: Bool[Array, " p"], features: Array) -> Float[Array, "p k"]:
    """Return the vectors with the error taken off the bright features."""
    error = _SIGNIFICANT * (1 - spikes.cosines)[None] / features
    kept = 1 - safe_divide(error, jnp.maximum(spikes.vectors**2, error)) ** 2
    return spikes.vectors * jnp.where(bright[:, None], kept, 1)
