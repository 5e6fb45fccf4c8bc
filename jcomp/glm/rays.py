"""Cosmic rays in frames with poses: counts that no pose and no cluster could have given.

A frame's weights cannot depend on its pose, since all poses share one correlation. So the model has
a ceiling, the largest share of a frame's total that one pixel can expect, and a count far beyond it
is missing. It is learned during the start and then held, so that EM has one objective.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.compiling import compiled
from .._counts import Counts
from ..linalg import safe_divide
from .chunks import Chunk, over_chunks
from .elbo_posed import PosedElbo, filters_of
from .model import Model
from .state import State
from .tails import LIMIT

_MARGIN = 2.0  # so that a peak which the prior holds down can still grow
_DEVIATIONS = 4  # of the factors and the covariates
_SEEN = 0.25  # of an average cluster's frames
_FALSE_ALARMS = 0.01
_ROUNDS = 3  # each leaves the rays that it has found out of the total


def peaks_of(counts: Counts, model: Model) -> tuple[Float[Array, " n"], Int[Array, " n"]]:
    """Return each frame's brightest pixel: its share of the total or NaN, and its place."""

    def one(chunk: Chunk, _: None) -> tuple[tuple[Array, Array], None]:
        values = jax.lax.stop_gradient(chunk.counts) * model.used.reshape(1, -1)
        total = values.sum(1) * chunk.counted
        share = jnp.where(total > 0, safe_divide(values.max(1), total), jnp.nan)
        return (share, values.argmax(1)), None

    return over_chunks(one, counts, None, model.used.size)[0]


@partial(compiled, static=2)
def first_and_least(
    shares: Float[Array, " n"], places: Int[Array, " n"], pixels: int
) -> tuple[Array, Array]:
    """Return the ceiling from which a fit starts, and the least that it may learn.

    The first keeps what most frames show. Both keep peaks that come back to one place more often
    than rays would, as those of a rare class or a blinking emitter do.
    """
    ranks = jnp.argsort(-shares)
    grouped = jnp.argsort(places[ranks], stable=True)  # by place, and then from the highest down
    places, shares = places[ranks][grouped], shares[ranks][grouped]
    hits = (jnp.arange(len(places)) - jnp.searchsorted(places, places) + 1).astype(shares.dtype)
    chance = (grouped + 1).astype(shares.dtype) / pixels
    recur = hits * (jnp.log(hits / chance) - 1) > math.log(pixels / _FALSE_ALARMS)
    least = jnp.where(recur, jnp.nan_to_num(shares), 0).max()
    usual = jnp.nan_to_num(jnp.nanmedian(shares), nan=1)
    return jnp.maximum(_MARGIN * usual, least), least


def learned_ceiling(model: Model, state: State) -> Float[Array, ""]:
    """Return the ceiling of the latent images, where enough frames show them.

    A ray could else raise it from a margin, or a cluster, that no other frame sees.
    """
    params, usage = jax.lax.stop_gradient((state.params, state.usage))
    elbo, (clusters, _, width) = PosedElbo.of(model, params), params.basis.shape
    seen = elbo.exposure(usage.shape[1], usage)
    trust = jnp.clip(seen * clusters / (_SEEN * seen.sum(0).max()), 1e-6, 1)
    filters = filters_of(params.basis.at[..., 0].add(jnp.log(trust)), elbo.poses)
    filters = filters.reshape(len(filters), clusters, width, -1)
    highest = filters[:, :, 0] + _DEVIATIONS * jnp.linalg.norm(filters[:, :, 1:], axis=2)
    return _MARGIN * safe_divide(jnp.exp(highest.max(2)), elbo.shown.mean(2)).max().clip(max=1)


def without_rays(counts: Counts, model: Model, ceiling: Float[Array, ""] | None) -> Counts:
    """Make the counts missing whose deviance from the ceiling is beyond the limit of the tails."""
    if ceiling is None:
        return counts
    used = model.used.reshape(-1, 1).astype(counts.sizes.dtype)
    kept = values = counts.values
    share = safe_divide(ceiling * used.sum(), counts.observed_dot(used)[:, 0])  # of what is seen
    for _ in range(_ROUNDS):
        highest = jax.lax.stop_gradient(share * kept.dot(used)[:, 0])
        most = (jnp.sqrt(highest.clip(0)) + (LIMIT / 2) ** 0.5) ** 2  # Poisson roots have sd 1/2
        kept = values.map_at(lambda x, rows, _, most=most: jnp.where(x > most[rows], 0, x))
    rays = values.combine(kept, jnp.subtract).flags(lambda lost: lost > 0)
    missing = rays if counts.missing is None else counts.missing.combine(rays, jnp.maximum)
    return counts.replace(values=kept, missing=missing)
