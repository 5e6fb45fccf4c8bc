"""Pruning the seeds of a mixture, of which there are twice as many as are wanted."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.control import iterate


def most_missed(
    losses: Callable[[Bool[Array, " c"]], Float[Array, " c"]], count: int
) -> Bool[Array, " c"]:
    """Keep half of the seeds, given what it would cost to drop each of those that are left.

    They go one at a time, since either of two duplicates looks useless while the other is there.
    """

    def drop(kept: Bool[Array, " c"]) -> Bool[Array, " c"]:
        return kept.at[jnp.where(kept, losses(kept), jnp.inf).argmin()].set(False)

    return iterate(drop, jnp.ones(count, bool), count - count // 2)
