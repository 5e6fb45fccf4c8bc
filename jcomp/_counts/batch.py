"""One batch of counts."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._base.pytree import PyTree
from .._data import Batch
from ..linalg import Matrix, safe_divide

_DOMINANT_SHARE = 0.25  # from which a feature is left out of the totals
_FEWEST_COUNTS = 20  # that the others need, to tell a sample's size
_MOST_DOMINANT = 128


class Counts(PyTree):
    """A batch with its missing entries set apart, and its size factors."""

    values: Matrix  # 0 where missing
    missing: Matrix | None  # 1 where missing
    sizes: Float[Array, " n"]  # 0 for padding and for empty samples, which do not count
    weights: Float[Array, " n"]  # how many samples each stands for; 0 if it does not count
    precisions: Float[Array, " n"]  # of each sample, for its size: less, if it is noisier
    index: Int[Array, " n"]  # as in the batch
    covariates: Float[Array, "n c"] | None = None

    @property
    def counted(self) -> Float[Array, " n"]:
        """1 for each sample that counts."""
        return (self.sizes > 0).astype(self.sizes.dtype)

    @property
    def unweighted(self) -> "Counts":
        """The same samples, each for itself and as precise as the family says."""
        return self.replace(weights=self.counted, precisions=jnp.ones_like(self.sizes))

    def observed_dot(self, block: Float[Array, "p k"]) -> Float[Array, "n k"]:
        """Sum the block's rows over each sample's observed features."""
        everything = jnp.broadcast_to(block.sum(0), (len(self.sizes), block.shape[1]))
        return everything if self.missing is None else everything - self.missing.dot(block)

    def observed_transpose_dot(self, block: Float[Array, "n k"]) -> Float[Array, "p k"]:
        """Sum the block's rows over the samples in which each feature is observed."""
        everything = jnp.broadcast_to(block.sum(0), (self.values.shape[1], block.shape[1]))
        return (
            everything if self.missing is None else everything - self.missing.transpose_dot(block)
        )


def separate(batch: Batch, mask: Bool[Array, "..."] | None) -> Counts:
    """Split off the missing entries. Whatever a masked feature holds becomes 0."""
    values = batch.values if mask is None else batch.values.keep_columns(mask.ravel())
    missing = None if values.complete else values.flags(jnp.isnan)
    if missing is not None:
        values = values.map(lambda x: jnp.where(jnp.isnan(x), 0, x))
    sizes = batch.extras["size_factors"]
    sizes = batch.present.astype(values.entries.dtype) if sizes is None else sizes
    weights = 1 if batch.extras["weights"] is None else batch.extras["weights"]
    return Counts(
        values=values,
        missing=missing,
        sizes=sizes * (weights != 0),
        weights=(weights * (sizes > 0)).astype(sizes.dtype),
        precisions=jnp.ones_like(sizes),
        index=batch.index,
        covariates=batch.extras["covariates"],
    )


def sized_by_total(counts: Counts, mean: Float[Array, " p"]) -> Counts:
    """Set each size factor to the sample's total over the mean's total on the same features."""
    ordinary = in_totals(mean).astype(mean.dtype)[:, None]
    totals = counts.values.dot(ordinary)[:, 0]
    expected = counts.observed_dot(ordinary * mean[:, None])[:, 0]
    sizes = counts.counted * safe_divide(totals, expected)
    return counts.replace(sizes=sizes, weights=counts.weights * (sizes > 0))


def in_totals(mean: Float[Array, " p"]) -> Bool[Array, " p"]:
    """Return the features that count toward a size factor: all but the dominant ones."""
    found = dominant(mean, _DOMINANT_SHARE)
    return ~found | (jnp.where(found, 0, mean).sum() <= _FEWEST_COUNTS)


def dominant(levels: Float[Array, " p"], share: float) -> Bool[Array, " p"]:
    """Find the few features, such as hot pixels, that are far brighter than the rest.

    Beside all those under half its level, such a feature has this `share` of their total, and 30
    times their average. Any that is higher still is dominant too.
    """
    top, _ = jax.lax.top_k(levels, max(1, min(_MOST_DOMINANT, len(levels) // 4)))
    lower = (levels[None] > 0) & (levels[None] < top[:, None] / 2)
    rest, number = (levels[None] * lower).sum(1), lower.sum(1)
    towers = (top > share * rest) & (top * number > 30 * rest) & (number > len(top))
    return levels >= jnp.where(towers, top, jnp.inf).min()


def sized_relative(counts: Counts, reference: Any) -> Counts:
    """Divide the size factors by their mean in the fit."""
    return counts.replace(sizes=counts.sizes / reference)
