"""From shrunk spikes to a model and its diagnostics: the end of either fit."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._counts.moments import FeatureMoments
from ..families import NegativeBinomial, Poisson
from ..linalg import matmul, safe_divide, safe_sqrt
from .bright import dimmed, find_bright, ordinary_level
from .diagnostics import Info
from .model import Model
from .spikes import Spikes
from .stages import from_spikes, heterogenize, scale


def summarize(
    moments: FeatureMoments, spikes: Spikes, rank: int, chosen: Any, **record: Any
) -> tuple[Model, Info]:
    """Take the last two stages, and keep `rank` components: all of them, or for rank 0 none.

    If the rank was `chosen` from the data, every component is known to be real.
    """
    design, noise = moments.design, moments.effective_noise
    final: Any = scale(heterogenize(from_spikes(*dimmed(moments, spikes, chosen))))
    found = final.components, final.variances, final._cosines
    components, variances, cosines = (part[:rank] for part in found)
    model = Model(
        mean=moments.mean.reshape(design.shape),
        components=components.reshape(rank, *design.shape),
        variances=variances,
        noise_var=moments.noise_var.reshape(design.shape),
        inflation=moments.inflation.reshape(design.shape),
        family=design.family,
        mask=design.mask,
        directions=(safe_sqrt(noise)[None] * spikes.vectors.T[:rank]).reshape(rank, *design.shape),
        spikes=spikes.sizes[:rank],
        gamma=spikes.gamma[:rank],
        count=moments.count,
        size_factors=design.sizing,
        size_reference=moments.size_reference,
        noise_level=ordinary_level(moments, moments.noise_var * moments.inflation),
        outlier_limit=record.pop("outlier_limit", jnp.zeros((), noise.dtype)),
    )
    unbounded = isinstance(design.family, Poisson | NegativeBinomial)
    mean = safe_divide(moments.mean, safe_sqrt(noise)) * ~find_bright(noise)
    along = safe_divide(matmul(mean, spikes.vectors) ** 2, (mean**2).sum()) * (spikes.sizes > 0)
    info = Info(
        along_mean=along[:rank] if unbounded and design.sizing == "none" else None,
        rank=(variances > 0).sum(),
        explained=safe_divide(variances, jnp.maximum(_signal(moments), variances.sum())),
        squared_cosines=cosines,
        fractional=moments.fractional * design.noise._discrete,
        valid=moments.valid,
        _unbounded=unbounded,
        bright=find_bright(noise).reshape(design.shape),
        **record,
    )
    return model, info


def _signal(moments: FeatureMoments) -> Float[Array, ""]:
    """Estimate the signal's total variance without bias.

    If V has the term c x², the data's variance exceeds V(mean) by 1 + c times the signal's.
    """
    slope = 1 + safe_divide(moments.terms[2], moments.mean**2)
    variance = safe_divide(moments.variance, moments.observed)
    excess = safe_divide(variance - moments.effective_noise, slope)
    return (moments.live * (excess + variance / moments.count)).sum()


def dispersion(
    moments: FeatureMoments, signal: Float[Array, " k"], counted: Float[Array, " k"]
) -> dict[str, Float[Array, ""]]:
    """Return the mean whitened variance outside the components, and its standard error.

    `signal` holds the components' whitened eigenvalues, and `counted` is 1 for those that are used.
    """
    diagonal = moments.variance * moments.observed * moments.count * moments.whitener**2
    rank = counted.sum()
    freedom = (moments.live.sum() - rank) * (moments.count - 1 - rank)
    # Missing entries add noise of their own, which says nothing about the family.
    shares = safe_divide(moments.noise, moments.observed * moments.effective_noise)
    share = safe_divide(shares.sum(), 1.0 * moments.live.sum().astype(shares.dtype))
    inflation = safe_divide((shares * moments.inflation).sum(), shares.sum())
    left = safe_divide((diagonal.sum() - (signal * counted).sum()) * moments.count, freedom)
    rounding = 8 * jnp.finfo(left.dtype).eps * safe_divide(diagonal.sum() * moments.count, freedom)
    left = jnp.where(rounding > 0.01, jnp.clip(1, left - rounding, left + rounding), left)
    found = jnp.maximum(inflation + safe_divide(left - 1, share), 0)
    return {
        "dispersion": jnp.where(freedom > 0, found, 1),
        "dispersion_error": jnp.sqrt(2 / jnp.maximum(freedom, 1)) + rounding,
    }
