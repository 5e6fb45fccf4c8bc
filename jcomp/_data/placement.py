"""The boundary of every public function that takes samples: its work follows their sharding.

Inside, a mesh's axes are automatic, so that no stage has to say how its arrays are split. The
results go back to the user's own mesh: whole, or if they have a row for each sample, split as the
samples were.
"""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import Mesh, NamedSharding

from .._base.pytree import is_traced, under_jit
from .devices import Split, automatic
from .symbolic import in_fixed_batches

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_HOLD_ROWS = {"survey", "noise", "rows"}  # the fields of a fit's results with a row a sample

split_of_input: ContextVar[Split | None] = ContextVar("split_of_input", default=None)


def over_samples(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a fit or a step, which sums over the samples."""
    return _placed(function, by_row=False)


def for_each_sample(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark inference, whose results have a row for each sample. Their number may be symbolic."""
    return _placed(in_fixed_batches(function), by_row=True)


def _placed(function: Callable[Arguments, Result], by_row: bool) -> Callable[Arguments, Result]:
    names = list(inspect.signature(function).parameters)

    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        given: dict[str, Any] = dict(zip(names, args, strict=False)) | options
        data, mesh = given.get("images", given.get("counts")), given.get("mesh")
        split = _split_of(data) if mesh is None else Split.over(mesh)
        if mesh is None:
            meshes = map(_mesh_of, [data, *jax.tree.leaves(given)])
            mesh = next((each for each in meshes if each is not None), None)
        token = split_of_input.set(split)
        try:
            if mesh is None:
                return function(*args, **options)
            spec_of = partial(_result_spec, split, getattr(data, "shape", ())[:1], by_row)
            if under_jit() or is_traced(given):
                return _traced(function, args, options, mesh, spec_of)
            with jax.set_mesh(None):
                args, options = _moved((args, options), automatic(mesh))
                results = function(*args, **options)
                return results if split and split.by_process else _moved(results, mesh, spec_of)
        finally:
            split_of_input.reset(token)

    return call


def _sharding_of(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return None
    sharding = jax.typeof(leaf).sharding if is_traced(leaf) else leaf.sharding
    return sharding if isinstance(sharding, NamedSharding) else None


def _mesh_of(leaf: Any) -> Any:
    """Return an array's mesh, unless it has none or the user's `shard_map` has taken all of it."""
    if (sharding := _sharding_of(leaf)) is None:
        return None
    mesh = sharding.mesh.abstract_mesh
    return sharding.mesh if mesh.auto_axes or mesh.explicit_axes else None


def _split_of(data: Any) -> Split | None:
    """Split the samples over the axes that the data is split over."""
    if (mesh := _mesh_of(data)) is None:
        return None
    axes = tuple(jax.tree.leaves(tuple(_sharding_of(data).spec)))
    if is_traced(data) and not axes:  # a type does not say how automatic axes are used
        axes = mesh.auto_axes
    return Split(automatic(mesh), axes) if axes else None


def _result_spec(split: Split | None, count: tuple, by_row: bool, path: tuple, leaf: Any) -> Any:
    if split is None or not count or leaf.shape[:1] != count or count[0] % split.size:
        return jax.P()
    # Every process has to read a fit's diagnostics, to issue its warnings.
    local = not (isinstance(split.mesh, Mesh) and split.mesh.is_multi_process)
    held = local and any(getattr(key, "name", None) in _HOLD_ROWS for key in path)
    return jax.P(split.axes) if by_row or held else jax.P()


def _moved(tree: Any, mesh: Any, spec_of: Callable | None = None) -> Any:
    """Put concrete arrays on a mesh: as `spec_of` says, or else those that are on its devices."""

    def move(path: tuple, leaf: Any) -> Any:
        if spec_of is not None and isinstance(leaf, jax.Array):
            return jax.device_put(leaf, NamedSharding(mesh, spec_of(path, leaf)))
        if (own := _mesh_of(leaf)) is None:
            return leaf
        return jax.device_put(leaf, NamedSharding(automatic(own), leaf.sharding.spec))

    return jax.tree.map_with_path(move, tree)


def _traced(function: Callable, args: tuple, options: dict, mesh: Any, spec_of: Callable) -> Any:
    """Call a function under a transformation, with any explicit axes made automatic."""
    outer = mesh.abstract_mesh
    if not outer.explicit_axes:
        return function(*args, **options)
    leaves, tree = jax.tree.flatten((args, options))
    arrays = {place: leaf for place, leaf in enumerate(leaves) if _mesh_of(leaf) is not None}

    def typed(path: tuple, leaf: Any) -> Any:
        axes = [x for x in jax.tree.leaves(tuple(spec_of(path, leaf))) if x in outer.explicit_axes]
        return jax.sharding.reshard(leaf, NamedSharding(mesh, jax.P(*[tuple(axes)] * bool(axes))))

    def staged(arrays: dict[int, Any]) -> Any:
        with jax.sharding.use_abstract_mesh(inner := automatic(outer)):
            arrays = jax.sharding.reshard(arrays, NamedSharding(inner, jax.P()))
            args, options = jax.tree.unflatten(
                tree, (arrays.get(k, x) for k, x in enumerate(leaves))
            )
            results = function(*args, **options)
        with jax.sharding.use_abstract_mesh(outer):
            return jax.tree.map_with_path(typed, results)

    return staged(arrays) if under_jit() else jax.jit(staged)(arrays)
