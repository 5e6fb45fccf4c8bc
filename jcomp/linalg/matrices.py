"""Dense and sparse data matrices behind one interface. NaN entries are missing."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCSR
from jaxtyping import Array, Bool, Float, Int, Shaped

from .._base.control import rematerialized, scan
from .._base.pytree import PyTree, static
from .._base.sizes import chunk_entries, in_chunks
from .elementary import matmul

_CACHED, _GATHERED = 2**16, 2**22  # entries that are gathered at a time: for speed, and at most
_LANES = 8  # of a vector register: on a CPU, so many columns take a quarter of the time of one
_ROW_ENTRIES = 64  # of each row, made dense at a time


class Dense(PyTree):
    """An n × p array."""

    array: Any
    complete: bool = static(default=False)  # known to hold no NaN

    @property
    def entries(self) -> Array:
        """The stored values."""
        return self.array

    @property
    def shape(self) -> tuple[int, int]:
        """(n, p)."""
        return self.array.shape

    def keep_columns(self, keep: Bool[Array, " p"]) -> Self:
        """Set the other columns to 0, whatever they hold."""
        return self.replace(array=jnp.where(keep[None], self.array, 0))

    def map(self, function: Callable) -> Self:
        """Apply an elementwise function that maps 0 to 0."""
        return self.replace(array=function(self.array))

    def flags(self, test: Callable) -> Self:
        """Return 1 where an elementwise test holds, which it does not for 0. Booleans are small."""
        return self.map(test)

    def combine(self, other: Any, function: Callable) -> Self:
        """Apply a function to the entries of this matrix, and of one that was mapped from it."""
        return self.replace(array=function(self.array, other.array))

    def map_at(self, function: Callable) -> Self:
        """Apply `function(values, rows, columns)`, which maps 0 to 0, to arrays that broadcast."""
        rows, columns = jnp.ogrid[: self.shape[0], : self.shape[1]]
        return self.replace(array=function(self.array, rows, columns))

    def map_product(
        self, function: Callable, left: Float[Array, "n k"], right: Float[Array, "p k"], where: Any
    ) -> Self:
        """Do as `map_at` does, with the entries of left @ rightᵀ as a fourth argument.

        The result is 0 wherever `where(values, rows, columns)` is False.
        """
        product = matmul(left, right.T)
        return self.map_at(lambda *at: jnp.where(where(*at), function(*at, product), 0))

    def rows(self, numbers: Int[Array, " r"]) -> Shaped[Array, "r p"]:
        """Return some rows."""
        return self.array[numbers]

    def row_max(self) -> Float[Array, " n"]:
        """Return the largest entry of each row, or 0 if that is larger."""
        return self.array.max(1, initial=0)

    def dot(self, block: Float[Array, "p k"]) -> Float[Array, "n k"]:
        """Return Y @ block."""
        return matmul(self.array, block)

    def transpose_dot(self, block: Float[Array, "n k"]) -> Float[Array, "p k"]:
        """Return Yᵀ @ block."""
        return matmul(block.T, self.array).T


class Sparse(PyTree):
    """An n × p matrix, held by rows and by columns, since only row-major products are fast."""

    by_row: tuple  # (values, indices, pointers)
    by_column: tuple
    shape: tuple[int, int] = static()
    complete: bool = static(default=False)

    @classmethod
    def from_scipy(cls, matrix: scipy.sparse.csr_array, capacity: int, complete: bool) -> Self:
        """Convert, padding with zeros to `capacity` entries so that batches share one program."""
        spare = (0, capacity - matrix.nnz)
        by_row = (
            np.pad(matrix.data, spare),
            np.pad(matrix.indices.astype(np.int32, copy=False), spare),
            np.append(matrix.indptr[:-1], capacity).astype(np.int32),
        )
        transposed = scipy.sparse.csr_array(by_row, shape=matrix.shape).tocsc()
        return cls(
            by_row=by_row,
            by_column=(transposed.data, transposed.indices, transposed.indptr),
            shape=matrix.shape,
            complete=complete,
        )

    @classmethod
    def from_bcsr(cls, matrix: BCSR, dtype: Any) -> Self:
        """Convert with array operations alone, so that the matrix may be traced."""
        n, p = matrix.shape
        positions = jnp.arange(matrix.nse)
        rows = jnp.searchsorted(matrix.indptr, positions, side="right") - 1
        stored = (rows < n) & (matrix.indices < p)  # BCSR pads with entries out of bounds
        values = jnp.where(stored, matrix.data, 0).astype(dtype)
        columns = jnp.where(stored, matrix.indices, 0)
        order = jnp.argsort(columns)
        pointers = jnp.searchsorted(columns[order], jnp.arange(p + 1)).astype(columns.dtype)
        return cls(
            by_row=(values, columns, matrix.indptr),
            by_column=(
                values[order],
                jnp.minimum(rows, n - 1)[order].astype(columns.dtype),
                pointers,
            ),
            shape=(n, p),
        )

    @property
    def entries(self) -> Array:
        """The stored values."""
        return self.by_row[0]

    def keep_columns(self, keep: Bool[Array, " p"]) -> Self:
        """Set the other columns to 0, whatever they hold."""
        return self.map_at(lambda values, _, columns: jnp.where(keep[columns], values, 0))

    def map(self, function: Callable) -> Self:
        """Apply an elementwise function that maps 0 to 0."""
        return self.replace(
            by_row=(function(self.by_row[0]), *self.by_row[1:]),
            by_column=(function(self.by_column[0]), *self.by_column[1:]),
        )

    def flags(self, test: Callable) -> Self:
        """Do as a dense matrix does, in the values' own type, which sparse products need."""
        return self.map(lambda values: test(values).astype(values.dtype))

    def combine(self, other: Any, function: Callable) -> Self:
        """Apply a function to the entries of this matrix, and of one that was mapped from it."""
        return self.replace(
            by_row=(function(self.by_row[0], other.by_row[0]), *self.by_row[1:]),
            by_column=(function(self.by_column[0], other.by_column[0]), *self.by_column[1:]),
        )

    def map_at(self, function: Callable) -> Self:
        """Apply `function(values, rows, columns)`, which maps 0 to 0, to arrays that broadcast."""
        (values, columns, _), (transposed, rows, _) = self.by_row, self.by_column
        return self.replace(
            by_row=(function(values, _owners(self.by_row), columns), *self.by_row[1:]),
            by_column=(function(transposed, rows, _owners(self.by_column)), *self.by_column[1:]),
        )

    def map_product(
        self, function: Callable, left: Float[Array, "n k"], right: Float[Array, "p k"], where: Any
    ) -> Self:
        """Do as a dense matrix does, at the cost of the chosen entries, with no derivative."""
        size = max(1, min(chunk_entries(_CACHED) // max(left.shape[1], 1), len(self.entries)))

        def with_product(values: Array, rows: Array, columns: Array) -> Array:
            chosen = jnp.cumsum(where(values, rows, columns), dtype=jnp.int32)

            def fill(piece: Array, result: Array) -> Array:
                at = jnp.searchsorted(chosen, piece * size + jnp.arange(size), side="right")
                product = (left[rows[at]] * right[columns[at]]).sum(1)
                found = function(values[at], rows[at], columns[at], product)
                return result.at[at].set(found, mode="drop")

            return jax.lax.fori_loop(0, -(-chosen[-1] // size), fill, jnp.zeros_like(values))

        return self.map_at(with_product)

    def rows(self, numbers: Int[Array, " r"]) -> Float[Array, "r p"]:
        """Return some rows, dense. It has no reverse-mode derivative in the stored values."""
        (values, columns, pointers), (r, p) = self.by_row, (len(numbers), self.shape[1])
        starts = pointers[numbers][:, None]
        lengths = jnp.minimum(pointers[numbers + 1][:, None] - starts, p)  # the last has padding

        def add(piece: Array, dense: Array) -> Array:
            places = piece * _ROW_ENTRIES + jnp.arange(_ROW_ENTRIES)[None]
            at = jnp.minimum(starts + places, len(values) - 1)
            targets = jnp.arange(r)[:, None] * p + columns[at]
            return dense.at[targets].add(jnp.where(places < lengths, values[at], 0))

        pieces = -(-lengths.max() // _ROW_ENTRIES)
        return jax.lax.fori_loop(0, pieces, add, jnp.zeros(r * p, values.dtype)).reshape(r, p)

    def row_max(self) -> Float[Array, " n"]:
        """Return the largest entry of each row, or 0 if that is larger."""
        zeros = jnp.zeros(self.shape[0], self.entries.dtype)
        return zeros.at[_owners(self.by_row)].max(self.entries, indices_are_sorted=True)

    def dot(self, block: Float[Array, "p k"]) -> Float[Array, "n k"]:
        """Return Y @ block."""
        return _multiply(self.by_row, block)

    def transpose_dot(self, block: Float[Array, "n k"]) -> Float[Array, "p k"]:
        """Return Yᵀ @ block."""
        return _multiply(self.by_column, block)


def _owners(compressed: tuple) -> Int[Array, " entries"]:
    """Return the row of each entry, or for a matrix held by columns, its column."""
    values, _, pointers = compressed
    lines = jnp.arange(len(pointers) - 1, dtype=jnp.int32)
    return jnp.repeat(lines, jnp.diff(pointers), total_repeat_length=len(values))


@jax.jit
def _multiply(compressed: tuple, block: Float[Array, "m k"]) -> Float[Array, "n k"]:
    """Multiply. Off a CPU, JAX's own product would gather entries × columns all at once."""
    if len(compressed[0]) * max(block.shape[1], _LANES) <= chunk_entries(_GATHERED):
        return _at_once(compressed, block)
    return jax.lax.platform_dependent(compressed, block, cpu=_at_once, default=_in_pieces)


def _at_once(compressed: tuple, block: Float[Array, "m k"]) -> Float[Array, "n k"]:
    matrix, columns = BCSR(compressed, shape=(len(compressed[2]) - 1, len(block))), block.shape[1]
    return (matrix @ jnp.pad(block, [(0, 0), (0, -columns % _LANES)]))[:, :columns]


def _in_pieces(compressed: tuple, block: Float[Array, "m k"]) -> Float[Array, "n k"]:
    (values, columns, pointers), k = compressed, block.shape[1]

    @rematerialized
    def add(total: Array, piece: list) -> tuple[Array, None]:
        values, rows, columns = piece
        return total.at[rows].add(values[:, None] * block[columns]), None

    most = chunk_entries(_GATHERED) // max(k, 1)
    pieces = [in_chunks(each, most) for each in (values, _owners(compressed), columns)]
    zeros = jnp.zeros((len(pointers) - 1, k), jnp.result_type(values, block))
    return scan(add, zeros, pieces)[0]


Matrix = Dense | Sparse
