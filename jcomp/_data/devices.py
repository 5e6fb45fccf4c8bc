"""Running a function of one batch on a mesh, and adding its results across processes."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from .._base.compiling import compiled
from .._base.pytree import is_traced, under_jit

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_own_mesh(fit: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a fit's `mesh` argument overrule `jax.set_mesh`: each process computes by itself."""

    @wraps(fit)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        mesh: Any = options.get("mesh")
        if mesh is None or is_traced(args, options) or under_jit():
            return fit(*args, **options)
        with jax.set_mesh(None):
            return fit(*args, **options)

    return call


def check_mesh(mesh: Mesh | None) -> None:
    """Refuse a mesh that holds some of the other processes' devices, but not all of them."""
    owners = set() if mesh is None else {device.process_index for device in mesh.devices.flat}
    if 1 < len(owners) < jax.process_count():
        raise ValueError("mesh must hold devices of this process alone, or of every process.")


def local_mesh(mesh: Mesh | None) -> Mesh | None:
    """Return this process's part of a mesh. Samples are split over all of its axes."""
    if mesh is None or not mesh.is_multi_process:
        return mesh
    return Mesh(mesh.local_devices, "samples")


def run(
    how: Callable, function: Callable, mesh: Mesh | None, batch: Any, args: tuple, often: bool
) -> tuple[Any, Any, Any]:
    """Call `how(batch, function, *args)` for a new batch, rows to join and terms to sum."""
    return _program(function, often)(how, local_mesh(mesh), batch, args)


@cache
def _program(function: Callable, often: bool) -> Callable:
    return compiled(partial(_run, function), (0, 1), like=function, often=often)


def _run(function: Callable, how: Callable, mesh: Mesh | None, batch: Any, args: tuple) -> Any:
    if mesh is None:
        return how(batch, function, *args)

    def on_device(shard: Any, args: tuple) -> tuple:
        new, rows, terms = how(jax.tree.map(lambda leaf: leaf[0], shard), function, *args)
        return (
            jax.tree.map(lambda leaf: leaf[None], new),
            jax.lax.all_gather(rows, mesh.axis_names, tiled=True),
            jax.lax.psum(terms, mesh.axis_names),
        )

    split, whole = jax.P(mesh.axis_names), jax.P()
    return jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(split, whole),
        out_specs=(split, whole, whole),
        check_vma=False,
    )(batch, args)


def across_processes(total: Any, mesh: Mesh | None) -> Any:
    """Add up a pytree that each process holds, and give each the result."""
    if mesh is None or not mesh.is_multi_process:
        return total
    hosts = Mesh([jax.local_devices(i)[0] for i in range(jax.process_count())], "processes")
    split, whole = (jax.NamedSharding(hosts, spec) for spec in (jax.P("processes"), jax.P()))
    stacked = jax.tree.map(
        lambda leaf: jax.make_array_from_process_local_data(split, np.asarray(leaf)[None]), total
    )
    summed = jax.jit(_sum_first_axis, out_shardings=whole)(stacked)
    return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)), summed)


def _sum_first_axis(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sum(0, dtype=leaf.dtype), tree)
