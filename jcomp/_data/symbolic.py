"""Inference on a number of samples that `jax.export` has left open."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BATCH = 128


def in_fixed_batches(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a function that treats each sample by itself take arrays of a symbolic length."""

    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        given: dict[Any, Any] = dict(enumerate(args)) | options
        rows = {name: value for name, value in given.items() if _is_open(value)}
        if not rows:
            return function(*args, **options)
        count = next(iter(rows.values())).shape[0]
        places = jnp.arange(_BATCH)

        def one(first: jax.Array) -> Any:
            at = jnp.minimum(_BATCH * first + places, count - 1)
            own = given | {name: value[at] for name, value in rows.items()}
            return function(*[own.pop(place) for place in range(len(args))], **own)

        results = jax.lax.map(one, jnp.arange((count + _BATCH - 1) // _BATCH))
        return jax.tree.map(lambda leaf: leaf[*jnp.divmod(jnp.arange(count), _BATCH)], results)

    return call


def _is_open(value: Any) -> bool:
    return isinstance(value, jax.Array) and any(map(jax.export.is_symbolic_dim, value.shape[:1]))
