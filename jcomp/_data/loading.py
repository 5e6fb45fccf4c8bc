"""From an array, a memory map, a dataset on disk or a function of batches, to `Samples`."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from .._base import checks
from .._base.compiling import compiled
from .._base.pytree import is_traced, off_host, under_jit
from .._base.sizes import chunk_entries, rounded_up
from .._base.types import Chunked
from .batches import Batch, as_block, pack, working_dtype
from .devices import Split, across_processes
from .order import Order
from .passes import Part
from .placement import split_of_input
from .samples import Samples

_BATCH_ENTRIES = 2**24  # the default size of a batch read from a memory map or an HDF5 dataset
_PART_ENTRIES = 2**21  # non-zeros

Cleaner = Callable[[Any, int], Any]  # (block, number of its first row) -> the checked block


def is_stream(data: object) -> bool:
    """Tell a function, a memory map or a chunked dataset from an array in memory."""
    return callable(data) or isinstance(data, np.memmap | Chunked)


def per_sample(name: str, values: Any) -> Any:
    """Return a non-negative number for each sample as an array; None stays None."""
    if values is None:
        return None
    checks.in_range(name, values, 0)
    values = jnp.asarray(values) if is_traced(values) or off_host(values) else np.asarray(values)
    checks.shaped(values, (None,), f"{name} must hold one number per sample, with shape (n,)")
    return values


def load(
    data: Any,
    clean: Cleaner,
    extras: dict[str, Any] | None = None,
    *,
    dtype: Any = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    positional: str | None = None,
) -> Samples:
    """Wrap data, whose blocks `clean` checks as they are read.

    `extras` holds any pytrees of arrays with one row a sample, under names that messages use.
    Each batch carries its own rows of them. `positional` names anything else that is kept by
    position, for which a stream must keep its order too.
    """
    if isinstance(data, Iterator):
        raise ValueError(
            "An iterator can be read only once, and a fit needs several passes. "
            "Pass a function that returns a fresh iterator."
        )
    split = split_of_input.get() if mesh is None else Split.over(mesh)
    clean = partial(_checked, clean)
    if batch_size is not None:
        batch_size = checks.whole("batch_size", batch_size, 1)
    extras = extras or {}

    if resident := not is_stream(data):
        data = as_block(data)
        whole = batch_size is None or data.shape[0] <= batch_size
        resident = whole or is_traced(data) or under_jit() or (off_host(data) and bool(split))
    count = None if callable(data) else data.shape[0]
    if count is not None:
        _check_count(count, extras)
    positional = next((name for name, _ in _lengths(extras)), positional)
    order = Order(positional) if callable(data) else None
    if not callable(data) and not resident:
        rows = batch_size or max(1, _BATCH_ENTRIES // max(1, math.prod(data.shape[1:])))
        data = partial(_slices, data, rows)
    block = data if resident else next(map(as_block, data()), None)
    if block is None:
        raise ValueError("The stream holds no samples. It must yield at least one batch.")
    shape, dtype = tuple(block.shape[1:]), np.dtype(dtype or working_dtype(block))

    before, own = 0, None if count is None else range(count)
    if split is not None and split.by_process:
        count = sum(as_block(b).shape[0] for b in data()) if count is None else count
        mine = np.int32(count) * (np.arange(jax.process_count()) == jax.process_index())
        counts = np.asarray(across_processes(mine))
        before, count = int(counts[: jax.process_index()].sum()), int(counts.sum())
        own = range(before, before + int(mine.sum()))
    packer = partial(pack, dtype=dtype, split=split)
    known: dict[str, Any] = {"shape": shape, "dtype": dtype, "count": count, "own": own}
    if not resident:
        reader = _Reader(data, clean, packer, extras, shape, before, order or Order(None))
        return Samples(source=reader, lengths=(), split=split, order=order, **known)
    block = clean(block, 0)
    edges = [0, block.shape[0]] if split is not None or under_jit() else _edges(block)
    parts = tuple(_packed(block, extras, edges, packer, before, exact=split is not None))
    return Samples(
        source=parts, lengths=tuple(np.diff(edges).tolist()), split=split, order=None, **known
    )


def _checked(clean: Cleaner, block: Any, first: int) -> Any:
    """Clean a block. One that is off the host is fetched only to name an entry that is bad."""
    if not off_host(block):
        return clean(block, first)
    try:
        clean(np.asarray(_extremes(block)), first)
        return block
    except ValueError:
        pass
    return clean(multihost_utils.process_allgather(block, tiled=True), first)


@compiled
def _extremes(block: Any) -> Any:
    return jnp.stack([jnp.nanmin(block, 0), jnp.nanmax(block, 0)])


def _edges(block: Any) -> list[int]:
    """Return where to cut. Work on sparse entries takes several arrays of their number."""
    cuts = []
    if scipy.sparse.issparse(block):
        shares = np.linspace(0, block.nnz, math.ceil(block.nnz / chunk_entries(_PART_ENTRIES)) + 1)
        cuts = np.searchsorted(block.indptr, shares[1:-1]).tolist()
    return sorted({0, *cuts, block.shape[0]})


def _packed(
    block: Any,
    extras: Any,
    edges: list[int],
    packer: Callable[..., Batch],
    before: int,
    exact: bool,
) -> Iterator[Part]:
    """Pad the parts to one size, so that they share their programs, unless it is to be `exact`."""
    rows, numbers = int(np.diff(edges).max()), before + np.arange(edges[-1])
    rows = rows if exact or is_traced(block) or under_jit() else rounded_up(rows)
    if len(edges) == 2:
        yield _part(packer(block, extras, rows=rows, numbers=numbers))
        return
    entries = int(np.diff(block.indptr[edges]).max())
    for part in map(slice, edges, edges[1:]):
        own = jax.tree.map(itemgetter(part), extras)
        batch = packer(block[part], own, rows=rows, numbers=numbers[part], entries=entries)
        yield _part(jax.block_until_ready(batch))


@dataclasses.dataclass
class _Reader:
    """Reads a stream once a call, and checks that every pass holds as many samples."""

    blocks: Callable[[], Iterable]
    clean: Cleaner
    packer: Callable[..., Batch]
    extras: dict[str, Any]
    shape: tuple[int, ...]
    before: int  # how many samples the processes before this one hold
    order: Order
    rows: int = 0  # the largest batch so far: smaller ones are padded, and not compiled anew

    def __call__(self) -> Iterator[tuple[Part, int]]:
        start = 0
        self.order.begin_pass()
        for block in map(as_block, self.blocks()):
            if block.shape[1:] != self.shape:
                raise ValueError(
                    f"Sample {start} has shape {block.shape[1:]}, but the first has {self.shape}. "
                    "Crop or pad the samples to one shape."
                )
            if (rows := block.shape[0]) == 0:
                continue
            self.rows = max(self.rows, rows)
            extras = self._extras(start, start + rows)
            numbers = self.before + self.order.numbers(block, start)
            block = self.clean(block, start)
            yield _part(self.packer(block, extras, rows=self.rows, numbers=numbers)), rows
            start += rows
        if self.order.count not in (None, start):
            raise ValueError(
                f"The stream gave {self.order.count} samples and then {start}. "
                "Each call must return a fresh iterator over the same samples."
            )
        _check_count(start, self.extras)
        self.order.count = start
        self.order.end_pass()

    def _extras(self, start: int, stop: int) -> dict[str, Any]:
        for name, length in _lengths(self.extras):
            if length < stop:
                raise ValueError(f"The stream has more samples than {name}. Give one for each.")
        return jax.tree.map(lambda leaf: leaf[start:stop], self.extras)


def _part(batch: Batch) -> Part:
    return Part(batch, batch.index)


def _slices(array: Any, rows: int) -> Iterator[Any]:
    return (array[start : start + rows] for start in range(0, array.shape[0], rows))


def _lengths(extras: dict[str, Any]) -> Iterator[tuple[str, int]]:
    for name, tree in extras.items():
        yield from ((name.replace("_", " "), len(leaf)) for leaf in jax.tree.leaves(tree))


def _check_count(count: int, extras: dict[str, Any]) -> None:
    if count == 0:
        raise ValueError("The data holds no samples. Its first axis must have at least one.")
    for name, length in _lengths(extras):
        if length != count:
            raise ValueError(f"There are {count} samples but {length} {name}. Give one for each.")
