"""One function of one batch, as a program: on a device or a mesh, whole or a chunk at a time."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from .._base.compiling import compiled
from .._base.control import join_and_sum
from .._base.pytree import PyTree, static
from .devices import Split


class Part(NamedTuple):
    """A batch, or what `Samples.map` has made of one, with its samples' numbers."""

    batch: Any
    numbers: Int[Array, "..."]


class ByRow(PyTree):
    """An argument with a row for each sample, of which a function is given its batch's own."""

    rows: Any


class Deferred(PyTree):
    """A map that each pass applies anew to each chunk, so that its result is never held whole."""

    function: Callable = static()
    args: tuple


class Plan(NamedTuple):
    """How a pass goes through a part."""

    how: Callable  # (part, function, *args) -> a new batch, rows to join, and terms to sum
    split: Split | None
    in_order: bool  # whether the part holds all the samples, so that row i is sample i
    chunk: int | None  # the most rows to work on at a time


@cache
def program(function: Callable, often: bool) -> Callable:
    """Return `run(plan, part, deferred maps, args)` for a function."""
    return compiled(partial(_on_part, function), 0, like=function, often=often)


def _on_part(function: Callable, plan: Plan, part: Part, maps: tuple, args: tuple) -> tuple:
    def own(leaf: Array) -> Array:
        if plan.in_order and len(leaf) == part.numbers.size:  # so no row leaves its device
            return leaf.reshape(*part.numbers.shape, *leaf.shape[1:])
        return leaf[part.numbers]

    def on_rows(divided: tuple[Part, dict], shared: dict) -> tuple:
        (batch, numbers), given = divided[0], divided[1] | shared
        maps, args = jax.tree.unflatten(tree, map(given.get, range(len(leaves))))
        for each in maps:
            batch = each.function(batch, *each.args)
        return plan.how(Part(batch, numbers), function, *args)

    leaves, tree = jax.tree.flatten((maps, args), lambda node: isinstance(node, ByRow))
    rows = {k: jax.tree.map(own, x.rows) for k, x in enumerate(leaves) if isinstance(x, ByRow)}
    shared = {k: leaf for k, leaf in enumerate(leaves) if k not in rows}
    call = on_rows if plan.chunk is None else partial(_in_chunks, on_rows, plan.chunk)
    return (
        call((part, rows), shared)
        if plan.split is None
        else plan.split.run(call, (part, rows), shared)
    )


def _in_chunks(function: Callable, most: int, divided: tuple[Part, dict], shared: Any) -> tuple:
    """Gather each chunk from the whole, which padding would copy. Past the end lies padding."""
    count = len(divided[0].numbers)
    chunks = math.ceil(count / most)

    def one(places: Int[Array, " rows"]) -> tuple[tuple, Any]:
        def gathered(leaf: Array) -> Array:
            fill = -1 if jnp.issubdtype(leaf.dtype, jnp.integer) else 0
            return leaf.at[places].get(mode="fill", fill_value=fill, unique_indices=True)

        new, rows, terms = function(jax.tree.map(gathered, divided), shared)
        return (new, rows), terms

    joined, total = join_and_sum(
        one, jnp.arange(chunks * math.ceil(count / chunks)).reshape(chunks, -1)
    )
    return *jax.tree.map(lambda leaf: leaf[:count], joined), total


class Kept(PyTree):
    """Stands for an array that a function passed on as it was, and that a program would copy."""

    place: int = static()  # among the batch's leaves


def mapped(part: Part, function: Callable, *args: Any) -> tuple:
    """Make a new batch, in which what is unchanged is `Kept`."""
    kept = {id(leaf): Kept(place=place) for place, leaf in enumerate(jax.tree.leaves(part.batch))}
    new = function(part.batch, *args)
    return jax.tree.map(lambda leaf: kept.get(id(leaf), leaf), new), None, None


def stored(part: Part, function: Callable, *args: Any) -> tuple:
    """Make a new batch in full."""
    return function(part.batch, *args), None, None


def summed(part: Part, function: Callable, *args: Any) -> tuple:
    """Return terms to sum."""
    return None, None, function(part.batch, *args)


def collected(part: Part, function: Callable, *args: Any) -> tuple:
    """Return rows to join."""
    return None, function(part.batch, *args), None


def both(part: Part, function: Callable, *args: Any) -> tuple:
    """Return rows and terms."""
    return None, *function(part.batch, *args)


def taken(part: Part, function: Callable, numbers: Int[Array, " k"], *args: Any) -> tuple:
    """Return the rows with these numbers as terms, which are 0 for those that lie elsewhere."""
    rows = (part.numbers[None] == numbers[:, None]).argmax(1)
    here = (part.numbers[rows] == numbers) & (numbers >= 0)

    def pick(leaf: Array) -> Array:
        return jnp.where(here.reshape(-1, *[1] * (leaf.ndim - 1)), leaf[rows], 0)

    return None, None, jax.tree.map(pick, function(part.batch, *args))
