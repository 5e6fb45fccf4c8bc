"""A user's own object as a key to JAX's cache of compiled programs.

JAX compares static values by `==`. By default that is identity, so a changed object would find the
old program; and for one that holds an array it is an error.
"""

import copy
import inspect
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np


class Snapshot:
    """A copy of an object, equal to any other whose class and contents are the same."""

    def __init__(self, value: object) -> None:
        self._contents = _contents(value, set())
        try:
            self.value = copy.deepcopy(value)
        except TypeError:  # it holds a module or an open file
            self.value = copy.copy(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._contents == other._contents

    def __hash__(self) -> int:
        return hash(self._contents)


def _contents(value: Any, above: set[int]) -> object:
    if isinstance(value, jax.core.Tracer):
        raise ValueError(
            "A family of your own holds a traced value, so it must be a pytree: register its "
            "class with jax.tree_util.register_dataclass."
        )
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    if id(value) in above:
        return None
    above = above | {id(value)}
    if isinstance(value, Mapping):
        return tuple((key, _contents(item, above)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(_contents(item, above) for item in value)
    if (
        value is None
        or inspect.isroutine(value)
        or inspect.isclass(value)
        or inspect.ismodule(value)
    ):
        return value
    if (state := object.__getstate__(value)) is None and type(value).__eq__ is not object.__eq__:
        return value if isinstance(value, Hashable) else repr(value)  # a number, text and the like
    shared = {k: v for k, v in vars(type(value)).items() if isinstance(v, float | int | np.ndarray)}
    return type(value), _contents(state, above), _contents(shared, above)
