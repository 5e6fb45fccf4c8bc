"""Inside a user's `shard_map`, a value's type says along which mesh axes it varies."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


def varying_as(tree: Tree, others: Any) -> Tree:
    """Type every leaf as varying along each axis along which any of the others varies."""
    return _cast(tree, map(jax.typeof, jax.tree.leaves(others))) if _checked() else tree


def varying_as_result(tree: Tree, function: Callable[[], Any]) -> Tree:
    """Do the same for the tree's own leaves and a function's result, which is traced to see."""
    if not _checked():
        return tree
    return _cast(tree, jax.make_jaxpr(lambda: (tree, function()))().out_avals)


def _checked() -> bool:
    """Tell whether this is inside a `shard_map` that checks the types."""
    axes = jax.sharding.get_abstract_mesh().manual_axes
    return bool(axes and _axes(jax.typeof(jax.lax.pcast(jnp.zeros(()), axes, to="varying"))))


def _axes(kind: Any) -> frozenset:
    return kind.manual_axis_type.varying


def _cast(tree: Tree, kinds: Any) -> Tree:
    axes = frozenset().union(*map(_axes, kinds))

    def cast(leaf: Any) -> Any:
        return jax.lax.pcast(leaf, tuple(sorted(axes - _axes(jax.typeof(leaf)))), to="varying")

    return jax.tree.map(cast, tree)
