"""The base class of every model and result: a frozen dataclass that is a JAX pytree."""

import ast
import dataclasses
from functools import cache
from typing import Any, Self, cast, dataclass_transform

import jax

from .snapshot import Snapshot


def static(**options: Any) -> Any:
    """Declare a field that belongs to the tree's structure, and so is never traced."""
    return dataclasses.field(metadata={"static": True}, **options)


def foreign() -> Any:
    """Declare a field for a user's object: traced if it is a pytree, and else static by value."""
    return dataclasses.field(metadata={"foreign": True})


def is_traced(*trees: Any) -> bool:
    """Tell whether a JAX transformation hides the value of any leaf."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def off_host(array: Any) -> bool:
    """Tell a concrete array that lies on an accelerator or on several devices, and should stay."""
    if not isinstance(array, jax.Array) or is_traced(array):
        return False
    devices: set[Any] = array.sharding.device_set
    return len(devices) > 1 or any(device.platform != "cpu" for device in devices)


def under_jit() -> bool:
    """Tell whether work is being staged, even on arrays that were closed over."""
    return is_traced(jax.device_put(0))


@cache
def _layout(kind: Any) -> list[tuple[str, Any, set[str]]]:
    """Return each field's name, its key in a path, and how it was declared."""
    fields = dataclasses.fields(kind)
    return [(f.name, jax.tree_util.GetAttrKey(f.name), set(f.metadata)) for f in fields]


def _serialized(structure: tuple) -> bytes:
    """Spell a tree's static fields, for `jax.export`."""
    if any(isinstance(value, Snapshot) for _, value in structure[1]):
        raise ValueError(
            "A model with a family of your own can be serialized only if the family is a pytree "
            "that jax.export knows. Register it, or close over the model."
        )
    return repr(structure).encode()


@dataclass_transform(
    frozen_default=True, kw_only_default=True, field_specifiers=(static, foreign, dataclasses.field)
)
class PyTree:
    """Subclasses become frozen dataclasses that pass through `jit`, `vmap` and `grad`."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, kw_only=True)(cls)
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)
        if cls.__module__.startswith("jcomp."):
            jax.export.register_pytree_node_serialization(
                cls,
                serialized_name=f"{cls.__module__}.{cls.__qualname__}",
                serialize_auxdata=_serialized,
                deserialize_auxdata=lambda text: ast.literal_eval(text.decode()),
            )

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed."""
        if unknown := changes.keys() - vars(self).keys():
            raise ValueError(f"{type(self).__name__} has no field {min(unknown)!r}.")
        return self._assemble(vars(self) | changes)

    def _flatten(self) -> tuple[list[tuple[Any, Any]], tuple]:
        children, names, fixed = [], [], []
        for name, key, kind in _layout(cast(Any, type(self))):
            value = getattr(self, name)
            if "static" in kind:
                fixed.append((name, value))
            elif "foreign" in kind and jax.tree_util.all_leaves([value]):
                fixed.append((name, Snapshot(value)))
            else:
                children.append((key, value))
                names.append(name)
        return children, (tuple(names), tuple(fixed))

    @classmethod
    def _unflatten(cls, structure: tuple, children: Any) -> Self:
        names, fixed = structure
        values = {name: v.value if isinstance(v, Snapshot) else v for name, v in fixed}
        return cls._assemble(dict(zip(names, children, strict=True)) | values)

    @classmethod
    def _assemble(cls, values: dict[str, Any]) -> Self:
        # JAX rebuilds trees around placeholders and batched leaves, which __init__ would refuse.
        tree = object.__new__(cls)
        vars(tree).update(values)
        return tree
