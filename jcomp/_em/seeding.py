"""Thinning out the seeds of a mixture, of which there are twice as many as are wanted."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def most_missed(
    losses: Callable[[Bool[Array, " c"]], Float[Array, " c"]], count: int
) -> Bool[Array, " c"]:
    """Keep half of the seeds, given what it would cost to drop each of those that are left.

    They go one at a time, since of two twins neither is missed until the other has gone.
    """

    def drop(_: int, kept: Bool[Array, " c"]) -> Bool[Array, " c"]:
        return kept.at[jnp.where(kept, losses(kept), jnp.inf).argmin()].set(False)

    return jax.lax.fori_loop(0, count - count // 2, drop, jnp.ones(count, bool))
