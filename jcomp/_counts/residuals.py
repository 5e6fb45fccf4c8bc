"""The centered data Z = observed ∘ (Y − s Ȳ) √(weight · precision / s), kept sparse."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import seldom
from .._base.control import branch, scan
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
    offset: tuple[Array, Array] | None  # left and right: left @ rightᵀ has still to be subtracted

    @classmethod
    def of(cls, counts: Counts, mean: Float[Array, " p"], large: Any = None) -> "Residuals":
        """Center a batch. Passing `large=False` avoids compiling the case of large means."""
        if isinstance(counts.values, Sparse):
            values, mean = branch(
                mean.max() > LARGE if large is None else large,
                lambda: _full_columns_centered(counts, mean),
                lambda: (counts.values, mean),
            )
            offset = counts.sizes[:, None], mean[:, None]
            return cls(counts=_in_gaps(counts.replace(values=values), *offset), offset=offset)
        centered = counts.values.array - counts.sizes[:, None] * mean[None]
        if counts.missing is not None:
            centered = jnp.where(counts.missing.entries, 0, centered)
        return cls(counts=counts.replace(values=Dense(array=centered)), offset=None)

    def filled(self, left: Float[Array, "n r"], gaps: Array, less: Array) -> "Residuals":
        """Add left @ gapsᵀ to the missing entries, and subtract left @ lessᵀ from all."""
        counts = self.counts
        if self.offset is not None:
            offset = jnp.c_[self.offset[0], left], jnp.c_[self.offset[1], less]
            return self.replace(counts=_in_gaps(counts, left, gaps), offset=offset)
        values = counts.values.entries
        if counts.missing is not None:
            values = jnp.where(counts.missing.entries, matmul(left, gaps.T), values)
        return self.replace(
            counts=counts.replace(values=Dense(array=values - matmul(left, less.T)))
        )

    @property
    def _row_scale(self) -> Float[Array, "n 1"]:
        counts = self.counts
        return safe_sqrt(safe_divide(counts.weights * counts.precisions, counts.sizes))[:, None]

    def dot(self, block: Float[Array, "p k"]) -> Float[Array, "n k"]:
        """Return Z @ block."""
        product = self.counts.values.dot(block)
        if self.offset is not None:
            product -= matmul(self.offset[0], matmul(self.offset[1].T, block))
        return self._row_scale * product

    def transpose_dot(self, block: Float[Array, "n k"]) -> Float[Array, "p k"]:
        """Return Zᵀ @ block."""
        block = self._row_scale * block
        product = self.counts.values.transpose_dot(block)
        if self.offset is not None:
            product -= matmul(self.offset[1], matmul(self.offset[0].T, block))
        return product

    def gram(self, block: Float[Array, "p k"]) -> Float[Array, "p k"]:
        """Return ZᵀZ @ block."""
        return self.transpose_dot(self.dot(block))

    @seldom
    def column_squares(self) -> Squares:
        """Return the diagonal of ZᵀZ."""
        values, weights = self.counts.values, self._row_scale**2
        squares = values.map(jnp.square).transpose_dot(weights)[:, 0]
        if self.offset is None:
            return _rounded(squares, squares)
        left, right = self.offset
        cross = 2 * values.transpose_dot(weights * left)
        cross -= matmul(right, matmul(left.T, weights * left))
        return _rounded(jnp.maximum(squares - (right * cross).sum(1), 0), squares)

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
        values, scale = self.counts.values, self._row_scale
        if self.offset is None:
            left = (scale * values.entries * whitener[None] - matmul(scores, vectors.T)) ** 2
            by_row, by_column = matmul(left, emphasis), left.sum(0)
            return _rounded(by_row, by_row), _rounded(by_column, by_column)
        (left, right), block = self.offset, whitener[:, None] ** 2 * emphasis
        squares = scale**2 * values.map(jnp.square).dot(block)
        cross = values.dot(jax.lax.collapse(block[:, :, None] * right[:, None], 1))
        cross = einsum("ner,nr->ne", cross.reshape(*squares.shape, -1), left)
        centered = squares + scale**2 * (_squares_of(left, right, block) - 2 * cross)
        whole = jax.tree.map(lambda x: x * whitener**2, self.column_squares())
        return (
            _rounded(centered - _squares_of(scores, vectors, emphasis), squares),
            whole.replace(sums=whole.sums - matmul(vectors**2, (scores**2).sum(0))),
        )


def _squares_of(left: Array, right: Array, emphasis: Float[Array, "p e"]) -> Float[Array, "n e"]:
    """Add up the squares of left @ rightᵀ along its rows, under each emphasis."""
    return einsum("nj,ejk,nk->ne", left, einsum("pj,pe,pk->ejk", right, emphasis, right), left)


def _in_gaps(counts: Counts, left: Float[Array, "n r"], right: Float[Array, "p r"]) -> Counts:
    """Add left @ rightᵀ to a sparse batch's missing entries, a term at a time."""

    def product(gaps: Array, rows: Array, columns: Array) -> Array:
        def add(total: Array, term: tuple) -> tuple[Array, None]:
            return total + term[0][rows] * term[1][columns], None

        return gaps * scan(add, jnp.zeros(gaps.shape, left.dtype), (left.T, right.T))[0]

    if counts.missing is None:
        return counts
    return counts.replace(values=counts.values.combine(counts.missing.map_at(product), jnp.add))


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
