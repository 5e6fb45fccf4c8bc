"""Running a function of one batch on a mesh, and adding its results across processes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh


@dataclass(frozen=True)
class Split:
    """How samples are divided between devices.

    Attributes:
        mesh: A `Mesh`, or under a transformation an abstract one. Its axes are automatic.
        axes: Those along which the samples lie.
        by_process: Whether each process has samples of its own, for which this is its own mesh.
    """

    mesh: Any
    axes: tuple[str, ...]
    by_process: bool = False

    @classmethod
    def over(cls, mesh: Mesh) -> Self:
        """Use all of a mesh's axes."""
        owners = {device.process_index for device in mesh.devices.flat}
        if 1 < len(owners) < jax.process_count():
            raise ValueError("mesh must hold devices of this process alone, or of every process.")
        own = Mesh(mesh.local_devices, "samples") if len(owners) > 1 else mesh
        return cls(automatic(own), own.axis_names, len(owners) > 1)

    @property
    def size(self) -> int:
        """The number of shards."""
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    def run(self, function: Callable, shards: Any, shared: Any) -> tuple[Any, Any, Any]:
        """Call `function(shard, shared)` on each device, for a new shard, rows, and terms to sum.

        The shards lie along a leading axis. The rows stay on their devices.
        """

        def on_device(shard: Any, shared: Any) -> tuple:
            new, rows, terms = function(jax.tree.map(lambda leaf: leaf[0], shard), shared)
            return jax.tree.map(lambda leaf: leaf[None], new), rows, jax.lax.psum(terms, self.axes)

        split, whole = jax.P(self.axes), jax.P()
        return jax.shard_map(
            on_device,
            mesh=self.mesh,
            in_specs=(split, whole),
            out_specs=(split, split, whole),
            axis_names=set(self.mesh.abstract_mesh.auto_axes),
            check_vma=False,
        )(shards, shared)


def automatic(mesh: Any) -> Any:
    """Return a mesh with automatic axes in the place of its explicit ones."""
    kinds = (AxisType.Auto if kind == AxisType.Explicit else kind for kind in mesh.axis_types)
    return mesh.update(axis_types=tuple(kinds))


def across_processes(total: Any) -> Any:
    """Add up a pytree that each process holds, and give each the result."""
    hosts = Mesh([jax.local_devices(i)[0] for i in range(jax.process_count())], "processes")
    split, whole = (jax.NamedSharding(hosts, spec) for spec in (jax.P("processes"), jax.P()))
    stacked = jax.tree.map(
        lambda leaf: jax.make_array_from_process_local_data(split, np.asarray(leaf)[None]), total
    )
    summed = jax.jit(_sum_first_axis, out_shardings=whole)(stacked)
    return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)), summed)


def _sum_first_axis(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sum(0, dtype=leaf.dtype), tree)
