"""What `grad`, `vmap` and sharding cost, for this checkout and for any other in the same run."""

import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import tyro

from jcomp import families, glm, tca, transforms

from .checkouts import side_by_side


def _problem(method: str) -> tuple[np.ndarray, Callable[[jax.Array], jax.Array]]:
    """Return 200 samples, and a loss of their default fit."""
    rng = np.random.default_rng(0)
    if method == "glm":
        logs = rng.normal(0.5, 0.7, 50) + rng.normal(size=(200, 2)) @ rng.normal(0, 0.5, (2, 50))
        counts = rng.poisson(np.exp(logs)).astype("f4")
        return counts, lambda x: glm.fit(x, families.Poisson(), 2)[0].variances.sum()
    mean, *modes = rng.normal(size=(3, 10, 10))
    latent = mean + np.tensordot(rng.normal(0, 0.4, (200, 2)), modes, 1)
    images = np.stack([np.roll(z, rng.integers(-1, 2, 2), (0, 1)) for z in latent])
    shifts = transforms.shifts((10, 10), 1, "wrap")
    images = (images + rng.normal(0, 0.3, images.shape)).astype("f4")
    return images, lambda x: (tca.fit(x, shifts, 2)[0].loadings ** 2).sum()


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    jax.block_until_ready(work())
    return time.process_time() - start


def gradient(method: str) -> dict[str, float]:
    """Compile a gradient, and run it."""
    data, loss = _problem(method)
    slope = jax.jit(jax.grad(loss))
    first, later = (_cpu_seconds(lambda: slope(data)) for _ in range(2))
    return {f"{method}: compiling a gradient, CPU s": first - later, f"{method}: a run": later}


def batched(method: str) -> dict[str, float]:
    """Fit 50 bootstrap samples at once, and in turn."""
    data, loss = _problem(method)
    stack = data[np.random.default_rng(0).integers(len(data), size=(50, len(data)))]

    def cost(function: Callable) -> float:
        program = jax.jit(function).lower(stack).compile()
        return min(_cpu_seconds(lambda: program(stack)) for _ in range(2))

    return {
        f"{method}: vmap over lax.map": cost(jax.vmap(loss)) / cost(lambda x: jax.lax.map(loss, x))
    }


def sharded() -> dict[str, float]:
    """Read the memory of an E-step on each of four devices, and on one."""
    images = np.random.default_rng(0).normal(size=(4096, 12, 12)).astype("f4")
    model = tca.init(images[:50], transforms.shifts((12, 12), 2), 2, method="paper")
    mesh = jax.make_mesh((4,), ("samples",))
    step = jax.jit(lambda x: tca.e_step(model, x))
    whole = step.lower(images).compile().memory_analysis()
    with jax.set_mesh(mesh):
        each = step.lower(jax.device_put(images, jax.P("samples"))).compile().memory_analysis()
    assert whole is not None
    assert each is not None
    return {
        "e_step: temporaries on 4 devices over 1": each.temp_size_in_bytes
        / whole.temp_size_in_bytes
    }


def main(others: tuple[Path, ...] = (), methods: tuple[str, ...] = ("tca", "glm")) -> pd.DataFrame:
    """Report the costs.

    Args:
        others: Checkouts to compare with, such as a `git worktree` of the last release.
        methods: Whose fits to differentiate and to batch.
    """
    tables = [
        side_by_side(measure, others, arguments=(method,))
        for measure in (gradient, batched)
        for method in methods
    ]
    return pd.concat(
        [*tables, side_by_side(sharded, others, settings={"JAX_NUM_CPU_DEVICES": "4"})]
    )


if __name__ == "__main__":
    print(tyro.cli(main).round(2))
