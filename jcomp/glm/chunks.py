"""A batch, a few dense rows at a time: the rates are dense even where the counts are not."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.control import join_and_sum
from .._base.pytree import PyTree, static
from .._base.sizes import chunk_entries
from .._counts import Counts

# A chunk's largest array should stay in the cache, but matrix products want many rows.
_CACHED, _ROWS, _MOST = 2**18, 128, 2**23


class Chunk(PyTree):
    """Some samples."""

    counts: Float[Array, "n p"]  # 0 where missing
    observed: Bool[Array, "#n p"]
    sizes: Float[Array, " n"]  # 0 for a sample that does not count
    weights: Float[Array, " n"]  # likewise
    known: Float[Array, "n i"]  # 1 and the covariates
    complete: bool = static()  # known to have nothing missing

    @property
    def counted(self) -> Bool[Array, " n"]:
        """False for padding and for samples of size 0."""
        return self.sizes > 0

    @property
    def log_sizes(self) -> Float[Array, " n"]:
        """The sizes' logarithm; 0 for a sample that does not count."""
        return jnp.log(jnp.where(self.counted, self.sizes, 1))


def known_of(counts: Counts) -> Float[Array, "n i"]:
    """Return the columns of the design that are not learned."""
    ones = jnp.ones_like(counts.sizes)[:, None]
    return ones if counts.covariates is None else jnp.concatenate([ones, counts.covariates], 1)


def over_chunks(
    function: Callable[[Chunk, Any], tuple[Any, Any]],
    counts: Counts,
    rows: Any,
    width: int,
    shared: int = 0,
) -> tuple[Any, Any]:
    """Join the first results of `function(chunk, its part of rows)`, and add up the second.

    `width` is the size of the function's largest array for one sample, and `shared` that of one
    which it reads for every chunk.
    """
    (n, p), known = counts.values.shape, known_of(counts)
    wanted = min(max(_ROWS * width, shared), _MOST)
    parts = math.ceil(n / max(1, max(chunk_entries(_CACHED), wanted) // width))
    places = jnp.arange(parts * math.ceil(n / parts)).reshape(parts, -1)

    def one(places: Array) -> tuple[Any, Any]:
        at, missing = jnp.minimum(places, n - 1), counts.missing
        chunk = Chunk(
            counts=counts.values.rows(at),
            observed=jnp.ones((1, p), bool) if missing is None else missing.rows(at) == 0,
            sizes=jnp.where(places < n, counts.sizes[at], 0),
            weights=jnp.where(places < n, counts.weights[at], 0),
            known=known[at],
            complete=missing is None,
        )
        return function(chunk, jax.tree.map(lambda leaf: leaf[at], rows))

    each, total = join_and_sum(one, places)
    return jax.tree.map(lambda leaf: leaf[:n], each), total
