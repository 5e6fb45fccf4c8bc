"""Checks of arguments and values, worded alike across the library."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Collection
from numbers import Integral
from operator import itemgetter
from pathlib import Path
from typing import Any, overload

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from .advice import Advice
from .pytree import is_traced, off_host
from .types import Key

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def whole(name: str, value: Any, minimum: int = 0) -> int:
    """Return `value` as an int, if it is a whole number of at least `minimum`."""
    if is_traced(value):
        raise ValueError(f"{name} sets array shapes, so it cannot be traced: mark it static.")
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection) -> None:
    """Refuse a value that is not among the choices."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def in_range(
    name: str, value: Any, low: float = -np.inf, high: float = np.inf, *, strict: bool = False
) -> None:
    """Refuse concrete entries that are not finite or lie outside [low, high].

    With `strict`, `low` itself is refused too.
    """
    if is_traced(value):
        return

    def allowed(x: np.ndarray) -> np.ndarray:
        return np.isfinite(x) & (x > low if strict else x >= low) & (x <= high)

    by_extremes = off_host(value) and not jnp.isnan(value).any()
    if by_extremes and allowed(np.array([value.min(), value.max()], float)).all():
        return
    if (good := allowed(array := np.asarray(value, dtype=float))).all():
        return
    needs = ["finite"]
    if low > -np.inf:
        needs.append(f"above {low:g}" if strict else f"at least {low:g}")
    if high < np.inf:
        needs.append(f"at most {high:g}")
    index = np.argwhere(~good)[0].tolist()
    found = f"{name}{index} is" if index else "it is"
    raise ValueError(f"{name} must be {' and '.join(needs)}, but {found} {array[tuple(index)]:g}.")


def positive(name: str, value: Any) -> Any:
    """Return a positive parameter as a float or an array of floats. JAX's own stay as they are."""
    in_range(name, value, 0, strict=True)
    if is_traced(value) or isinstance(value, jax.Array):
        return value
    return np.asarray(value, float) if np.ndim(value) else float(value)


def shaped(array: Any, expected: tuple, message: str) -> None:
    """Refuse an array of another shape. In `expected`, None is any size and ... any axes.

    `message` says what the shape must be.
    """
    try:
        chex.assert_shape(jax.ShapeDtypeStruct(np.shape(array), bool), expected)
    except AssertionError:
        raise ValueError(f"{message}, not {np.shape(array)}.") from None


def one_model(model: object, kinds: Any, method: str, unbatched: Callable[[Any], bool]) -> None:
    """Refuse anything but a single model of these kinds."""
    if not isinstance(model, kinds):
        raise ValueError(
            f"Expected {method} model, not {type(model).__name__}. Unpack the result of a fit as "
            "model, info = fit(...)."
        )
    if not unbatched(model):
        raise ValueError(
            "This is a batch of models, as vmap returns. Call the function under jax.vmap too, or "
            "take one model with jax.tree.map(lambda leaf: leaf[0], models)."
        )


@overload
def random_key(key: Key) -> Array: ...


@overload
def random_key(key: None) -> None: ...


def random_key(key: Key | None) -> Array | None:
    """Return one JAX key, given one or a seed; None stays None."""
    if key is None:
        return None
    if isinstance(key, Integral):
        return jax.random.key(int(key) % 2**32)
    if isinstance(key, jax.Array | np.ndarray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            if key.shape == ():
                return jnp.asarray(key)
        elif key.shape == (2,) and key.dtype == np.uint32:
            return jax.random.wrap_key_data(key)
        elif key.shape == () and jnp.issubdtype(key.dtype, jnp.integer):
            return jax.random.key(key)
    raise ValueError(
        f"key must be one JAX random key or a whole number, not {key!r}. For several, use jax.vmap."
    )


def feature_mask(mask: Any, shape: tuple[int, ...]) -> Bool[Array, "..."] | None:
    """Return `mask` as a boolean array of one sample's shape; None stays None."""
    if mask is None:
        return None
    shaped(mask, shape, f"mask must have one sample's shape, {shape}")
    if not is_traced(mask):
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("mask must hold True where a feature is usable and False elsewhere.")
        if not np.any(mask):
            raise ValueError("mask leaves nothing to fit. True marks the features to keep.")
    return jnp.array(mask, bool)


def announce(info: Any) -> None:
    """Issue a concrete fit's warnings."""
    if not is_traced(info):
        issue(jax.tree.map(_readable, info).warnings)


def issue(messages: list[Advice]) -> None:
    """Issue warnings at the user's line that led here."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    level = max(i for i, name in enumerate(files, 2) if name.startswith(_PACKAGE))
    for message in messages:
        warnings.warn(message, stacklevel=level)


def _readable(leaf: Any) -> Any:
    """Give every process the whole of an array that lies with several."""
    if getattr(leaf, "is_fully_addressable", True):
        return leaf
    return jax.device_put(leaf, jax.NamedSharding(leaf.sharding.mesh, jax.P()))


def of_each_fit(infos: Any) -> list[Advice]:
    """Return the warnings of a batch of fits, as a classifier or `vmap` makes."""
    infos = jax.device_get(infos)
    return [
        Advice(f"In fit {k}, counting from 0: {advice.cause}", *advice.remedies, code=advice.code)
        for k in range(len(infos.valid))
        for advice in jax.tree.map(itemgetter(k), infos).warnings
    ]
