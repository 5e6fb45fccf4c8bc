"""A data set as the estimators see it. They touch it in no other way, so each is written once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from .._base.compiling import compiled
from .._base.pytree import PyTree, is_traced, static
from .devices import across_processes, run
from .order import Order


class Part(NamedTuple):
    """A batch, or what `Samples.map` has made of one, with its samples' numbers."""

    batch: Any
    numbers: Int[Array, "..."]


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
    mesh: Mesh | None = static()
    order: Order | None = static()  # of a function's samples

    @property
    def _streamed(self) -> bool:
        return callable(self.source)

    @property
    def _several(self) -> bool:
        return len(self.lengths) != 1

    def follow_shuffles(self) -> bool:
        """From now on, keep each sample's number and row, whatever place a function gives it.

        That costs a checksum a pass. Return whether rows from before may be in another order.
        """
        if self.order is None or self.order.follows:
            return False
        self.order.follows = True
        return True

    def map(self, function: Callable[..., Any], *args: Any) -> Self:
        """Replace each batch by the function's result: now if resident, else as it is read."""

        def apply(part: Part) -> Part:
            new, _, _ = run(_mapped, function, self.mesh, part.batch, args, self._several)
            old = jax.tree.leaves(part.batch)
            new = jax.tree.map(lambda x: old[x.place] if _is_kept(x) else x, new, is_leaf=_is_kept)
            return part._replace(batch=new)

        if callable(source := self.source):
            return self.replace(source=lambda: ((apply(part), rows) for part, rows in source()))
        return self.replace(source=tuple(map(apply, source)))

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """Add up the function's results over all batches, devices and processes."""
        return self._reduce(_summed, function, args)[1]

    def collect(self, function: Callable[..., Any], *args: Any) -> Any:
        """Join the function's results, which have one row a sample."""
        return self._reduce(_collected, function, args)[0]

    def collect_and_sum(self, function: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
        """Do both in one pass, for a function that returns (rows to join, terms to sum)."""
        return self._reduce(_both, function, args)

    def take(self, numbers: Any, function: Callable[..., Any], *args: Any) -> Any:
        """Return the function's rows for the few samples with these numbers."""
        return self._reduce(_taken, function, (numbers, *args))[1]

    def _reduce(self, how: Callable, function: Callable, args: tuple) -> tuple[Any, Any]:
        pieces, total = [], None
        source = self.source
        for part, count in source() if callable(source) else zip(source, self.lengths, strict=True):
            _, rows, terms = run(how, function, self.mesh, part, args, self._several)
            if self._streamed and is_traced(terms):
                raise ValueError(
                    "A stream cannot be fitted under jit, vmap or grad: load it as an array."
                )
            pieces.append(jax.tree.map(lambda leaf, count=count: _first(leaf, count), rows))
            # Waiting for the batch before keeps at most two of them in memory.
            total = terms if total is None else _add(jax.block_until_ready(total), terms)
        rows = jax.tree.map(_joined, *pieces)
        if self.order is not None and self.order.follows:
            rows = jax.device_put(jax.tree.map(self.order.restored, rows))
        if self.own is not None and self.count != len(self.own):
            around = self.own.start, (self.count or 0) - self.own.stop
            rows = jax.tree.map(lambda x: np.pad(x, [around] + [(0, 0)] * (x.ndim - 1)), rows)
        return across_processes((rows, total), self.mesh)


def first_rows(rows: Any, count: int) -> Any:
    """Undo `padded_rows`."""
    return jax.tree.map(lambda leaf: _joined(_first(leaf, count)), rows)


def _first(leaf: Any, count: int) -> Any:
    """Drop the padding: on the host if possible, where that compiles nothing."""
    return leaf if len(leaf) == count else (leaf if is_traced(leaf) else np.asarray(leaf))[:count]


def _joined(*leaves: Any) -> Array:
    if len(leaves) == 1:
        return jax.device_put(leaves[0])
    return jnp.concatenate(leaves) if is_traced(leaves) else jax.device_put(np.concatenate(leaves))


@compiled
def _add(left: Any, right: Any) -> Any:
    return jax.tree.map(jnp.add, left, right)


class _Kept(PyTree):
    """Stands for an array that a function passed on as it was, and that a program would copy."""

    place: int = static()  # among the batch's leaves


def _is_kept(node: Any) -> bool:
    return isinstance(node, _Kept)


def _mapped(batch: Any, function: Callable, *args: Any) -> tuple:
    kept = {id(leaf): _Kept(place=place) for place, leaf in enumerate(jax.tree.leaves(batch))}
    return jax.tree.map(lambda leaf: kept.get(id(leaf), leaf), function(batch, *args)), None, None


def _summed(part: Part, function: Callable, *args: Any) -> tuple:
    return None, None, function(part.batch, *args)


def _collected(part: Part, function: Callable, *args: Any) -> tuple:
    return None, function(part.batch, *args), None


def _both(part: Part, function: Callable, *args: Any) -> tuple:
    return None, *function(part.batch, *args)


def _taken(part: Part, function: Callable, numbers: Int[Array, " k"], *args: Any) -> tuple:
    rows = (part.numbers[None] == numbers[:, None]).argmax(1)
    here = (part.numbers[rows] == numbers) & (numbers >= 0)

    def pick(leaf: Array) -> Array:
        return jnp.where(here.reshape(-1, *[1] * (leaf.ndim - 1)), leaf[rows], 0)

    return None, None, jax.tree.map(pick, function(part.batch, *args))
