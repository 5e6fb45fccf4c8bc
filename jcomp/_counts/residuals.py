"""The centered data Z = observed ∘ (Y − s Ȳ) √(weight · precision / s), kept sparse."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import seldom
from .._base.control import branch
from .._base.pytree import PyTree
from ..linalg import Dense, Matrix, Sparse, einsum, matmul, safe_divide, safe_sqrt
from .batch import Counts

LARGE = 1e3  # the mean from which centering inside a product would cancel too many digits
_ROUNDING = 64  # epsilons, in a long sum


class Squares(PyTree):
    """Sums of squares, and the most that rounding may have done to them."""

    sums: Float[Array, "..."]
    rounding: Float[Array, "..."]


class Residuals(PyTree):
    """Z for one batch. Dense values are centered here, and sparse ones inside each product."""

    counts: Counts
    mean: Float[Array, " p"] | None  # what has still to be subtracted

    @classmethod
    def of(cls, counts: Counts, mean: Float[Array, " p"], large: Any = None) -> "Residuals":
        """Center a batch. Passing `large=False` avoids compiling the case of large means."""
        if isinstance(counts.values, Sparse):
            values, mean = branch(
                mean.max() > LARGE if large is None else large,
                lambda: _full_columns_centered(counts, mean),
                lambda: (counts.values, mean),
            )
            return cls(counts=counts.replace(values=values), mean=mean)
        centered = counts.values.array - counts.sizes[:, None] * mean[None]
        if counts.missing is not None:
            centered = jnp.where(counts.missing.entries, 0, centered)
        return cls(counts=counts.replace(values=Dense(array=centered)), mean=None)

    @property
    def _row_scale(self) -> Float[Array, "n 1"]:
        counts = self.counts
        return safe_sqrt(safe_divide(counts.weights * counts.precisions, counts.sizes))[:, None]

    def dot(self, block: Float[Array, "p k"]) -> Float[Array, "n k"]:
        """Return Z @ block."""
        counts, product = self.counts, self.counts.values.dot(block)
        if self.mean is not None:
            product -= counts.sizes[:, None] * counts.observed_dot(self.mean[:, None] * block)
        return self._row_scale * product

    def transpose_dot(self, block: Float[Array, "n k"]) -> Float[Array, "p k"]:
        """Return Zᵀ @ block."""
        counts, block = self.counts, self._row_scale * block
        product = counts.values.transpose_dot(block)
        if self.mean is not None:
            product -= self.mean[:, None] * counts.observed_transpose_dot(
                counts.sizes[:, None] * block
            )
        return product

    def gram(self, block: Float[Array, "p k"]) -> Float[Array, "p k"]:
        """Return ZᵀZ @ block."""
        return self.transpose_dot(self.dot(block))

    @seldom
    def column_squares(self) -> Squares:
        """Return the diagonal of ZᵀZ."""
        counts = self.counts
        squares = counts.values.map(jnp.square).transpose_dot(self._row_scale**2)[:, 0]
        if self.mean is None:
            return _rounded(squares, squares)
        weights = (counts.weights * counts.precisions)[:, None]
        totals = counts.values.transpose_dot(weights)[:, 0]
        exposure = counts.observed_transpose_dot(weights * counts.sizes[:, None])[:, 0]
        centered = squares - self.mean * (2 * totals - self.mean * exposure)
        return _rounded(jnp.maximum(centered, 0), squares)

    def squares_outside(
        self,
        whitener: Float[Array, " p"],
        scores: Float[Array, "n k"],
        vectors: Float[Array, "p k"],
        emphasis: Float[Array, "p e"],
    ) -> tuple[Squares, Squares]:
        """Add up the squares of Z · whitener − scores · vectorsᵀ, along rows and along columns.

        The rows' sums weigh the features by each `emphasis`. Sparse counts expand the square.
        """
        counts, scale = self.counts, self._row_scale
        if self.mean is None:
            left = (scale * counts.values.entries * whitener[None] - matmul(scores, vectors.T)) ** 2
            by_row, by_column = matmul(left, emphasis), left.sum(0)
            return _rounded(by_row, by_row), _rounded(by_column, by_column)
        block, mean = whitener[:, None] ** 2 * emphasis, self.mean[:, None]
        sizes = counts.sizes[:, None]
        squares = scale**2 * counts.values.map(jnp.square).dot(block)
        linear = sizes * counts.observed_dot(mean**2 * block) - 2 * counts.values.dot(mean * block)
        metric = einsum("pj,pe,pk->ejk", vectors, emphasis, vectors)
        inside = einsum("nj,ejk,nk->ne", scores, metric, scores)
        whole = jax.tree.map(lambda x: x * whitener**2, self.column_squares())
        return (
            _rounded(squares + scale**2 * sizes * linear - inside, squares),
            whole.replace(sums=whole.sums - matmul(vectors**2, (scores**2).sum(0))),
        )


def _rounded(sums: Float[Array, "..."], largest_term: Float[Array, "..."]) -> Squares:
    return Squares(sums=sums, rounding=_ROUNDING * jnp.finfo(sums.dtype).eps * largest_term)


def _full_columns_centered(counts: Counts, mean: Float[Array, " p"]) -> tuple[Matrix, Array]:
    """Center the sparse columns that hold no zero. Return them, and the means of the others."""
    counted = counts.counted[:, None]
    held = counts.values.map(lambda y: (y != 0).astype(y.dtype)).transpose_dot(counted)
    taken = jnp.where((held == counts.observed_transpose_dot(counted))[:, 0], mean, 0)
    values = counts.values.map_at(
        lambda y, rows, columns: y - (y != 0) * counts.sizes[rows] * taken[columns]
    )
    return values, mean - taken
