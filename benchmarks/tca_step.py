"""One TCA step, against the machine and the paper's equations: `python -m benchmarks.tca_step`."""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro

from jcomp import tca, transforms

from . import transcription
from .large import textures
from .measure import compare

SIDE = 4096  # of the large product
STEP_FLOPS = 4 * 4096 * 1024 * 49 * (15 + 2)


def entrant(
    shape: tuple[int, ...], radius: int | None, rank: int, way: str, **options: Any
) -> tuple:
    """Take a step on shifted textures. The error is against float64."""
    images = textures(shape[0], shape[1], radius, rank, np.random.default_rng(0))[0]
    shifts = transforms.shifts(shape[1:], radius, "wrap" if radius is None else "pad")
    if way == "fast":
        with warnings.catch_warnings(action="ignore"):  # that two steps are too few
            model, _ = tca.fit(images[:256], shifts, rank, steps=2, tol=0, restarts=1, **options)
    else:
        model = tca.init(images, shifts, rank, method="paper", **options)

    def step(model: tca.Model, method: str) -> dict:
        return tca.m_step(model, tca.e_step(model, images), method=method).params

    def error(found: dict) -> float:
        with jax.enable_x64():
            wide = jax.tree.map(lambda x: x.astype(float) if x.dtype == "f4" else x, model)
            exact = jax.device_get(step(wide, "fast" if way == "fast" else "paper"))
        sizes = {name: np.abs(exact[name]).max() for name in found if exact[name].any()}
        return max(np.abs(found[name] - exact[name]).max() / size for name, size in sizes.items())

    if way == "direct":
        tables = transcription.index_tables(shifts)
        return partial(transcription.step, model.params, images, *tables), error
    return partial(step, model, way), error


def product() -> tuple:
    """Multiply two large float32 matrices."""
    square = jnp.ones((SIDE, SIDE))
    return lambda: square @ square, lambda found: np.abs(found / SIDE - 1).max()


def main(rounds: int = 5) -> None:
    """Time an E-step and an M-step together.

    Args:
        rounds: How many fresh processes each method gets.
    """
    small = partial(entrant, (4096, 32, 32), 3, 15)
    entrants = {way: partial(small, way) for way in ("fast", "paper", "direct")}
    results = compare("4096 × 32×32, 49 shifts, rank 15", entrants | {"matmul": product}, rounds)
    peak = 2 * SIDE**3 / results["matmul"].later
    for way in "fast", "paper":
        rate, gain = STEP_FLOPS / results[way].later, results["direct"].later / results[way].later
        print(
            f"{way}: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the product's "
            f"{peak / 1e9:.0f}; {gain:.0f} times as fast as the transcription"
        )

    cyclic = partial(entrant, (1000, 64, 64), None, 4, "fast", sensor_noise="scalar")
    entrants = {backend: partial(cyclic, backend=backend) for backend in ("fft", "table")}
    results = compare("1000 × 64×64, 4096 shifts, rank 4", entrants, rounds)
    print(f"FFT: {results['table'].later / results['fft'].later:.1f} times as fast")


if __name__ == "__main__":
    tyro.cli(main)
