"""Compile the main programs for an H100, with no card, and read their memory and kernels.

Nothing runs, so there are no times. `make cuda` installs XLA's CUDA compiler for it.
"""

import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import pandas as pd
import tyro
from jax.experimental.topologies import get_topology_desc

from jcomp import epca, families, glm, tca, transforms

from .checkouts import HERE, side_by_side

COMPILER = HERE / ".venv/cuda"
_MEMORY = 79 * 2**30
_CARD = {  # from NVIDIA's data sheet for the SXM card, and its limits for compute capability 9.0
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": _MEMORY,
    "memory_bandwidth": 3_350_000_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9}",
}


def _tca(images: jax.Array) -> tuple:
    return tca.fit(images, transforms.shifts((32, 32), 3), 10)


PROGRAMS: dict[str, tuple[tuple[int, ...], Any]] = {
    "ePCA": ((65536, 4096), lambda counts: epca.fit(counts, families.Poisson(), 10)),
    "glm": ((30000, 2000), lambda counts: glm.fit(counts, families.Poisson(), 20)),
    "TCA": ((16384, 32, 32), _tca),
    "TCA's gradient": ((16384, 32, 32), jax.grad(lambda x: (_tca(x)[0].loadings ** 2).sum())),
}


def measure(*names: str) -> dict[str, float]:
    """Compile with whichever jcomp this process has imported."""
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    versions = "runtime_version {major: 12 minor: 8} dnn_version_info {major: 9 minor: 7}"
    target = f'gpu_device_info {{{card}}} {versions} platform_name: "CUDA"'
    (device,) = get_topology_desc("h100", "cuda", topology="1x1x1", target_config=target).devices
    sharding, found = jax.sharding.SingleDeviceSharding(device), {}
    # jcomp sizes its chunks by the device at hand, of which JAX takes three quarters.
    at_hand = SimpleNamespace(memory_stats=lambda: {"bytes_limit": _MEMORY * 3 // 4})
    for name in names:
        shape, function = PROGRAMS[name]
        with mock.patch.multiple(
            jax, local_devices=lambda: [at_hand], default_backend=lambda: "gpu"
        ):
            traced = jax.jit(function).trace(jax.ShapeDtypeStruct(shape, "f4", sharding=sharding))
        program = traced.lower().compile()
        text, memory = program.as_text(), program.memory_analysis()
        assert text is not None
        assert memory is not None
        found[f"{name}: temporaries over the data"] = (
            memory.temp_size_in_bytes / 4 / math.prod(shape)
        )
        found[f"{name}: fused kernels"] = text.count(" fusion(")
    return found


def main(names: tuple[str, ...] = tuple(PROGRAMS), others: tuple[Path, ...] = ()) -> pd.DataFrame:
    """Report each program's temporary memory and its kernels.

    Args:
        names: The programs.
        others: Checkouts to compare with, such as a `git worktree` of the last release.
    """
    settings = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "XLA_FLAGS": ""}
    settings |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    settings["PYTHONPATH"] = str(COMPILER)
    return side_by_side(measure, others, arguments=names, settings=settings)


if __name__ == "__main__":
    print(tyro.cli(main).round(2))
