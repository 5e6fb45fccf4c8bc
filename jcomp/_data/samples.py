"""A data set as the estimators see it. They touch it in no other way, so each is written once."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._base.compiling import compiled
from .._base.pytree import PyTree, is_traced, off_host, static
from .._base.sizes import chunk_entries, rounded_up
from ..linalg import Dense
from . import passes
from .batches import padded_rows
from .devices import Split, across_processes
from .order import Order
from .passes import Deferred, Part, Plan

_CHUNK_ENTRIES = 2**22


class Samples(PyTree):
    """Parts that stay on the devices, or a function that reads them again.

    Each method takes a module-level `function(batch, *args)`, which is compiled once.
    """

    source: tuple[Part, ...] | Callable[[], Iterable[tuple[Part, int]]]
    lengths: tuple[int, ...] = static()  # of the parts, without padding; a stream gives its own
    shape: tuple[int, ...] = static()
    dtype: np.dtype = static()
    count: int | None = static()  # over all processes; a stream has to be read for it
    own: range | None = static()  # the numbers of this process's samples, likewise
    split: Split | None = static()
    order: Order | None = static()  # of a function's samples
    chunk: int | None = static(default=None)
    deferred: tuple[Deferred, ...] = ()

    @property
    def _several(self) -> bool:
        return len(self.lengths) != 1

    @property
    def _by_process(self) -> bool:
        return self.split is not None and self.split.by_process

    def counted(self) -> int:
        """Return the number of samples. A stream must have been read once."""
        return self.count or (self.order and self.order.count) or 0

    def padded_count(self) -> int:
        """Return how many rows a `padded` result has."""
        if isinstance(self.source, tuple) and not (self._several or self._by_process):
            return self.source[0].numbers.size
        return rounded_up(self.counted())

    def check_resident(self) -> None:
        """Refuse a stream, which a JAX transformation cannot read."""
        if callable(self.source):
            raise ValueError(
                "A stream cannot be fitted under jit, vmap or grad: load it as an array."
            )

    @property
    def may_shuffle(self) -> bool:
        """Whether a function gives the samples, here or perhaps in another process."""
        return self.order is not None or self._by_process

    def follow_shuffles(self) -> bool:
        """From now on, keep each sample's number and row, whatever place a function gives it.

        That costs a checksum a pass. Return whether rows from before may be in another order.
        """
        if self.order is None or self.order.follows:
            return self._by_process  # every process must take the same passes
        self.order.follows = True
        return True

    def in_chunks(self) -> Self:
        """From now on go through a large dense array a chunk at a time, and defer its maps.

        That is for one that is traced or on a device, where no stream can bound the memory.
        """
        rows = max(1, chunk_entries(_CHUNK_ENTRIES) // 2 // math.prod(self.shape))
        if callable(self.source) or self._several:
            return self
        ((batch, numbers),) = self.source
        held = is_traced(batch.values) or off_host(batch.values.entries)
        large = isinstance(batch.values, Dense) and numbers.shape[-1] > 2 * rows
        return self.replace(chunk=rows) if held and large else self

    def map(self, function: Callable[..., Any], *args: Any, keep: bool = False) -> Self:
        """Replace each batch by the function's result: now if resident, else as it is read.

        Samples that go `in_chunks` hold the result only if it is worth it to `keep`.
        """
        if self.chunk is not None and not keep:
            return self.replace(deferred=(*self.deferred, Deferred(function=function, args=args)))

        def apply(part: Part) -> Part:
            how = passes.mapped if self.chunk is None else passes.stored
            new, old = self._run(how, function, part, args)[0], jax.tree.leaves(part.batch)
            new = jax.tree.map(lambda x: old[x.place] if _is_kept(x) else x, new, is_leaf=_is_kept)
            return part._replace(batch=new)

        if callable(source := self.source):
            return self.replace(source=lambda: ((apply(part), rows) for part, rows in source()))
        return self.replace(source=tuple(map(apply, source)), deferred=())

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """Add up the function's results over all batches, devices and processes."""
        return self._reduce(passes.summed, function, args)[1]

    def collect(self, function: Callable[..., Any], *args: Any, padded: bool = False) -> Any:
        """Join the function's results, which have one row a sample.

        If `padded`, rows of no weight may follow them, so that a few samples more compile nothing.
        """
        return self._reduce(passes.collected, function, args, padded)[0]

    def collect_and_sum(
        self, function: Callable[..., Any], *args: Any, padded: bool = False
    ) -> tuple[Any, Any]:
        """Do both in one pass, for a function that returns (rows to join, terms to sum)."""
        return self._reduce(passes.both, function, args, padded)

    def take(self, numbers: Any, function: Callable[..., Any], *args: Any) -> Any:
        """Return the function's rows for the few samples with these numbers."""
        return self._reduce(passes.taken, function, (numbers, *args))[1]

    def _run(self, how: Callable, function: Callable, part: Part, args: tuple) -> tuple:
        plan = Plan(how, self.split, not (self._several or self._by_process), self.chunk)
        return passes.program(function, self._several)(plan, part, self.deferred, args)

    def _reduce(
        self, how: Callable, function: Callable, args: tuple, padded: bool = False
    ) -> tuple[Any, Any]:
        pieces, total, source = [], None, self.source
        if padded and isinstance(source, tuple) and not (self._several or self._by_process):
            return self._run(how, function, source[0], args)[1:]
        for part, count in source() if callable(source) else zip(source, self.lengths, strict=True):
            _, rows, terms = self._run(how, function, part, args)
            if is_traced(terms):
                self.check_resident()
            pieces.append(jax.tree.map(lambda leaf, count=count: _first(leaf, count), rows))
            # Waiting for the batch before keeps at most two of them in memory.
            total = terms if total is None else _add(jax.block_until_ready(total), terms)
        rows = jax.tree.map(_joined, *pieces)
        if self.order is not None and self.order.follows:
            rows = jax.device_put(jax.tree.map(self.order.restored, rows))
        if self.own is not None and self.count != len(self.own):
            around = self.own.start, (self.count or 0) - self.own.stop
            rows = jax.tree.map(lambda x: np.pad(x, [around] + [(0, 0)] * (x.ndim - 1)), rows)
        if self._by_process:
            rows, total = across_processes((rows, total))
        return jax.device_put(padded_rows(rows)) if padded else rows, total


def first_rows(rows: Any, count: int) -> Any:
    """Drop the rows that pad."""
    return jax.tree.map(lambda leaf: _joined(_first(leaf, count)), rows)


def _first(leaf: Any, count: int) -> Any:
    """Drop the padding: on the host if possible, where that compiles nothing."""
    return leaf if len(leaf) == count else (leaf if is_traced(leaf) else np.asarray(leaf))[:count]


def _joined(*leaves: Any) -> Array:
    if len(leaves) == 1:
        return leaves[0] if isinstance(leaves[0], jax.Array) else jax.device_put(leaves[0])
    return jnp.concatenate(leaves) if is_traced(leaves) else jax.device_put(np.concatenate(leaves))


@compiled
def _add(left: Any, right: Any) -> Any:
    return jax.tree.map(jnp.add, left, right)


def _is_kept(node: Any) -> bool:
    return isinstance(node, passes.Kept)
