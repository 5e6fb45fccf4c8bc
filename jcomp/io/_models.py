"""Model files: a `.npz` of arrays, with a JSON header that says how they fit together.

Nothing is pickled, and only the classes of the schema are ever built.
"""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .. import epca, glm, tca
from ..transforms.functions import Function, MissingFunction, with_function
from ._atomic import replacing
from ._schema import DROPPED, FORMAT, SCHEMA

_HEADER = "jcomp"
_NAMES = {entry.kind: name for name, entry in SCHEMA.items()}

Saved: TypeAlias = epca.Model | glm.Model | tca.Model | tca.Mixture | tca.Progress


def save(path: str | os.PathLike, model: Saved, *, metadata: dict[str, Any] | None = None) -> None:
    """Write a model exactly. An earlier file is replaced only once the new one is complete.

    Args:
        path: The file to write; by convention it ends in `.npz`.
        model: Any method's model, a TCA mixture or classifier, or a `Progress`.
        metadata: Anything that JSON can hold, to be read back by `jcomp.io.read_metadata`.
    """
    if not isinstance(model, Saved):
        raise ValueError(f"save takes the path and then a model, not {type(model).__name__}.")
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "model": _encode(model, "model", arrays),
        "metadata": metadata or {},
    }
    arrays[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with replacing(Path(path)) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load(path: str | os.PathLike, apply: Callable | Sequence[Callable] = ()) -> Any:
    """Read a model that this or any earlier version of jcomp saved.

    Without x64 enabled, JAX holds a float64 model in float32.

    Args:
        path: The file to read.
        apply: The function of `transforms.from_function`, or a list of them, if the model has any.
            A file holds no code, but it holds enough results to tell whether this is the same one.

    Examples:
        >>> import tempfile
        >>> import jcomp
        >>> model, _ = jcomp.epca.fit([[0, 1], [2, 1]], jcomp.families.Poisson(), rank=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jcomp.save(f"{folder}/model.npz", model)
        ...     jcomp.load(f"{folder}/model.npz").mean.tolist()
        [1.0, 1.0]
    """
    functions = [apply] if callable(apply) else list(apply or ())
    return read_model_file(
        path, lambda header, arrays: _decode(header["model"], arrays, header["format"], functions)
    )


def read_model_file(path: str | os.PathLike, extract: Callable[[dict, Any], Any]) -> Any:
    """Return `extract(header, arrays)`, if the file is a model that this version can read."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            header = json.loads(arrays[_HEADER].tobytes())
            if header["format"] <= FORMAT:
                return extract(header, arrays)
    except (FileNotFoundError, PermissionError, MemoryError, MissingFunction):
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have their own for a damaged file
        raise ValueError(f"{path} is not a jcomp model, or is damaged ({error}).") from error
    raise ValueError(
        f"{path} has format {header['format']}, from a newer jcomp; this one reads up to format "
        f"{FORMAT}. Upgrade jcomp."
    )


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    def fields(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _encode(item, f"{name}.{key}", arrays) for key, item in items.items()}

    if isinstance(value, jax.Array | np.ndarray | np.generic):
        arrays[name] = np.asarray(value)
        return {"array": name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is tuple:
        return [_encode(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {"fields": fields(value)}
    if type(value) in _NAMES:
        stored = SCHEMA[kind := _NAMES[type(value)]].stored()
        return {"class": kind, "fields": fields({k: getattr(value, v) for k, v in stored.items()})}
    hint = " Save model.replace(family=None), and put yours back after loading." * (
        name == "model.family"
    )
    raise ValueError(
        f"{name} is a {type(value).__name__}, which is not built in and cannot be saved.{hint}"
    )


def _decode(node: Any, arrays: Any, version: int, functions: list[Callable]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, arrays, version, functions) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return jnp.asarray(arrays[node["array"]])
    fields = {
        key: _decode(item, arrays, version, functions) for key, item in node["fields"].items()
    }
    if "class" not in node or node["class"] in DROPPED:
        return fields
    entry = SCHEMA[node["class"]]
    fields = entry.upgrade(fields, version)
    return (
        with_function(fields, functions) if entry.kind is Function else entry.kind._assemble(fields)
    )
