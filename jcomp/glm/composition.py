"""Whether labelled groups differ by an effect of the label, or in the classes of sample they hold.

The fit gives every group the same mean score. If one batch is mostly T cells and the other mostly
B cells, that puts the two types on top of each other. An effect of the label seldom lies along the
components, while a difference in composition always does. So the part of the effects that lies
along them goes back into the scores, as far as that clearly brings each sample nearer other groups.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..linalg import matmul, safe_divide

_JUDGES = 1024  # samples, at most
_SHARES = 11  # from none of it to all
_LEAST_FALL = 0.05  # the fall in the mean logarithm of the squared distance
_BEYOND_CHANCE = 5**2
_SLIGHT = 0.01  # of the largest variance


def share_to_restore(
    scores: Float[Array, "n k"],
    removed: Float[Array, "n k"],
    indicators: Float[Array, "n levels"],
    weights: Float[Array, " n"],
    center: Float[Array, " levels"],
) -> Float[Array, ""]:
    """Return the share of what was `removed` from the scores that is composition."""
    count = min(len(scores), _JUDGES)
    luck = jax.random.uniform(jax.random.key(0), weights.shape, jnp.float32)
    some = jnp.argsort(jnp.where(weights > 0, luck, 1))[:count]
    scores, removed, weights = (jax.lax.stop_gradient(x[some]) for x in (scores, removed, weights))
    labels = (indicators[some] + center[None]).argmax(1)
    others = (labels[:, None] != labels[None]) & (
        weights[None] > 0.5 * weights.mean(where=weights > 0)
    )
    weights *= others.any(1)

    level = safe_divide(matmul(weights, (scores**2).sum(1)), weights.sum())

    def apart(share: Float[Array, ""]) -> Float[Array, ""]:
        points = scores + share * removed
        lengths = (points**2).sum(1)
        squares = lengths[:, None] + lengths[None] - 2 * matmul(points, points.T)
        nearest = squares.min(1, where=others, initial=4 * lengths.max())
        return matmul(weights, jnp.log(nearest + 1e-3 * level + 1e-30))

    shares = jnp.linspace(0, 1, _SHARES, dtype=scores.dtype)
    costs = jax.lax.map(apart, shares) + _LEAST_FALL * weights.sum() * (shares > 0)
    return shares[costs.argmin()]


def confounding(
    effects: Float[Array, "levels m"],
    kept: Float[Array, "levels k"],
    shares: Float[Array, " levels"],
    components: Float[Array, "k m"],
    variances: Float[Array, " k"],
    weights: Float[Array, " m"],
) -> Float[Array, ""]:
    """Return the largest variance between the groups that a score has lost, over the score's own.

    `kept` is what the scores hold of the effects. A loss counts only if it is far more than the
    rest of the effects would leave along that component by chance.
    """
    effects, kept = (each - matmul(shares, each)[None] for each in (effects, kept))
    effects -= safe_divide(matmul(effects, weights), weights.sum())[:, None]
    filters = (components * weights[None]).T
    along = matmul(effects, filters)
    chance = matmul(shares, matmul((effects - matmul(along, components)) ** 2, filters**2))
    lost = matmul(shares, (along - kept) ** 2)
    counts = (lost > _BEYOND_CHANCE * chance) & (variances > _SLIGHT * variances.max())
    return (safe_divide(lost, variances) * counts).max()
