"""Rows of data as the estimators see them: flat, of one type, padded to a fixed size."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from jaxtyping import Array, Bool, Int

from .._base.advice import Advice
from .._base.pytree import PyTree, is_traced, replicated
from .._base.sizes import rounded_up
from ..linalg import Dense, Matrix, Sparse

_ALIGNMENT = 64  # bytes: a CPU device then adopts the buffer, and does not copy it again


class Batch(PyTree):
    """Some samples, one a row, with whatever else is known of each."""

    values: Matrix
    extras: Any  # any pytree of arrays with one row a sample; 0 for padding
    index: Int[Array, " n"]  # each sample's number among those of all processes; -1 for padding

    @property
    def present(self) -> Bool[Array, " n"]:
        """False for padding."""
        return self.index >= 0


def as_block(data: Any) -> Any:
    """Return a NumPy or CSR array; or, for traced data, a JAX array or BCSR."""
    if isinstance(data, BCOO):
        data = BCSR.from_bcoo(data.sum_duplicates(nse=data.nse))
    if isinstance(data, BCSR):
        if is_traced(data):
            return data
        used = int(np.asarray(data.indptr)[-1])
        parts = np.asarray(data.data)[:used], np.asarray(data.indices)[:used], data.indptr
        data = scipy.sparse.csr_array(tuple(map(np.array, parts)), shape=data.shape)
    if scipy.sparse.issparse(data):
        block = scipy.sparse.csr_array(data)
        if not block.has_canonical_format:
            block = block.astype(np.result_type(block.dtype, np.float32))  # sums could wrap
            block.sum_duplicates()
    elif is_traced(data):
        block = replicated(jnp.asarray(data))
    elif isinstance(data, np.ma.MaskedArray):
        block = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    else:
        block = np.asarray(data)
    if not any(jnp.issubdtype(block.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise ValueError(f"The data must be real numbers, not {block.dtype}.")
    if not 2 <= block.ndim <= 4 or 0 in block.shape[1:]:
        raise ValueError(
            "The data must have shape (n, *shape), with one to three axes in a sample, "
            f"not {block.shape}. For a single sample, pass sample[None]."
        )
    return block


def working_dtype(block: Any) -> np.dtype:
    """Return float64 for float64 data with x64 enabled, and float32 for all else."""
    wide = block.dtype == np.float64
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32))


def pack(
    block: Any,
    extras: Any,
    *,
    dtype: np.dtype,
    rows: int,
    numbers: Int[np.ndarray, " n"],
    mesh: jax.sharding.Mesh | None,
    entries: int = 0,
) -> Batch:
    """Put a block on the device, padded to at least `rows` rows and, if sparse, `entries`.

    With a mesh, every array gains a leading axis that holds one equal shard a device.
    """
    n, shards = block.shape[0], 1 if mesh is None else mesh.size
    each = math.ceil(rows / shards)

    def padded(array: Any, kind: Any = dtype, fill: int = 0) -> Any:
        array = _padded(array, each * shards, kind, fill)
        return array if mesh is None else array.reshape(shards, each, *array.shape[1:])

    values: Matrix
    if isinstance(block, BCSR):
        if mesh is not None:
            raise ValueError("A traced BCSR matrix cannot be sharded: call fit outside jit.")
        values = Sparse.from_bcsr(block, dtype)
    elif scipy.sparse.issparse(block):
        values = _pack_sparse(block, dtype, each, shards, entries, stack=mesh is not None)
    else:
        flat = block.reshape(n, math.prod(block.shape[1:]))
        values = Dense(array=padded(flat), complete=_complete(block))

    index = padded(numbers, np.int32, -1)
    batch = Batch._assemble(
        {"values": values, "extras": jax.tree.map(padded, extras), "index": index}
    )
    if mesh is None:
        return jax.tree.map(jax.device_put, batch)
    sharding = jax.NamedSharding(mesh, jax.P(mesh.axis_names))
    return jax.tree.map(lambda leaf: jax.device_put(leaf, sharding), batch)


def padded_rows(rows: Any) -> Any:
    """Add zeros to arrays with one row a sample, so that a few samples more compile nothing."""
    if is_traced(rows):
        return rows
    return jax.tree.map(lambda x: _padded(np.asarray(x), rounded_up(len(x)), x.dtype, 0), rows)


def _padded(array: Any, rows: int, dtype: Any, fill: int) -> Any:
    """Return a copy: the device may read it long after the caller has refilled the original."""
    if is_traced(array):
        widths = [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array.astype(dtype), widths, constant_values=fill)
    if (len(array), array.dtype) == (rows, dtype) and _from_jax(array):
        return array
    shape = (rows, *array.shape[1:])
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    copy = raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)
    copy[: len(array)], copy[len(array) :] = array, fill
    return copy


def _from_jax(array: Any) -> bool:
    """Tell a view of a JAX array, which nothing can change."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, jax.Array)


def _complete(entries: Any) -> bool:
    if is_traced(entries):
        return False
    return entries.dtype.kind in "biu" or not np.isnan(entries.min(initial=0))


def _pack_sparse(
    block: Any, dtype: np.dtype, each: int, shards: int, entries: int, *, stack: bool
) -> Sparse:
    pointers = np.pad(block.indptr, (0, each * shards - block.shape[0]), mode="edge")
    block = scipy.sparse.csr_array(
        (block.data.astype(dtype, copy=False), block.indices, pointers),
        shape=(each * shards, block.shape[1]),
    )
    parts = [block[i * each : (i + 1) * each] for i in range(shards)] if stack else [block]
    most = max(256, entries, *(part.nnz for part in parts))
    capacity = rounded_up(most)
    if capacity >= 2**31:
        cause = f"{most:,} non-zeros are too many for one batch."
        raise ValueError(Advice(cause, "{batch_size:pass batch_size}"))
    packed = [Sparse.from_scipy(part, capacity, _complete(block.data)) for part in parts]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *packed) if stack else packed[0]
