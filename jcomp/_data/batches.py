"""Rows of data as the estimators see them: flat, of one type, padded to a fixed size."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from jaxtyping import Array, Bool, Int

from .._base.advice import Advice
from .._base.compiling import compiled
from .._base.pytree import PyTree, is_traced, off_host, under_jit
from .._base.sizes import rounded_up
from ..linalg import Dense, Matrix, Sparse
from .devices import Split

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
    """Return a NumPy or CSR array; or, for data that is traced or off the host, a JAX one."""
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
    elif is_traced(data) or off_host(data):
        block = jnp.asarray(data)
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
    split: Split | None,
    entries: int = 0,
) -> Batch:
    """Put a block on the device, padded to at least `rows` rows and, if sparse, `entries`.

    With a split, every array gains a leading axis that holds one equal shard a device.
    """
    shards = 1 if split is None else split.size
    each = math.ceil(rows / shards)

    def padded(array: Any, kind: Any = dtype, fill: int = 0) -> Any:
        lead = (each,) if split is None else (shards, each)
        return _padded(array, lead + array.shape[1:], kind, fill)

    values: Matrix
    if isinstance(block, BCSR):
        if split is not None:
            raise ValueError("A traced BCSR matrix cannot be sharded: call fit outside jit.")
        values = Sparse.from_bcsr(block, dtype)
    elif scipy.sparse.issparse(block):
        values = _pack_sparse(block, dtype, each, shards, entries, stack=split is not None)
    else:
        shape = (shards,) * (split is not None) + (each, math.prod(block.shape[1:]))
        values = Dense(array=_padded(block, shape, dtype, 0), complete=_complete(block))

    index = padded(numbers, np.int32, -1)
    batch = Batch._assemble(
        {"values": values, "extras": jax.tree.map(padded, extras), "index": index}
    )
    if split is None or under_jit() or is_traced(batch):
        return jax.tree.map(jax.device_put, batch)
    return jax.device_put(batch, jax.NamedSharding(split.mesh, jax.P(split.axes)))


def padded_rows(rows: Any) -> Any:
    """Add zeros to arrays with one row a sample, so that a few samples more compile nothing."""
    if is_traced(rows):
        return rows
    return jax.tree.map(lambda x: _padded(x, (rounded_up(len(x)), *x.shape[1:]), x.dtype, 0), rows)


def _padded(array: Any, shape: tuple[int, ...], dtype: Any, fill: int) -> Any:
    """Return the entries in this shape, with `fill` after them.

    It is a copy: the device may read it long after the caller has refilled the original.
    """
    if is_traced(array) or off_host(array):
        same = (array.shape, array.dtype) == (shape, dtype)
        return array if same else _padded_on_device(array, shape, np.dtype(dtype), fill)
    array, size = np.asarray(array), math.prod(shape)
    if (array.size, array.dtype) == (size, dtype) and _from_jax(array):
        return array.reshape(shape)
    length = size * np.dtype(dtype).itemsize
    raw = np.empty(length + _ALIGNMENT, np.uint8)
    copy = raw[-raw.ctypes.data % _ALIGNMENT :][:length].view(dtype)
    copy[: array.size].reshape(array.shape)[:], copy[array.size :] = array, fill
    return copy.reshape(shape)


@partial(compiled, static=(1, 2, 3))
def _padded_on_device(array: Array, shape: tuple[int, ...], dtype: np.dtype, fill: int) -> Array:
    if array.size == 0:
        return jnp.full(shape, fill, dtype)
    spare = (math.prod(shape) - array.size) // math.prod(array.shape[1:])
    widths = [(0, spare)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array.astype(dtype), widths, constant_values=fill).reshape(shape)


def _from_jax(array: Any) -> bool:
    """Tell a view of a JAX array, which nothing can change."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, jax.Array)


def _complete(entries: Any) -> bool:
    if is_traced(entries):
        return False
    if off_host(entries):  # a minimum over devices can lose a NaN
        return not jnp.isnan(entries).any()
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
