"""Default fits of large data, on this machine's default device: `python -m benchmarks.large`.

Run it again with `JAX_PLATFORMS=cpu` to compare an accelerator with its host.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import tyro

from jcomp import epca, families, glm, tca, transforms

from .measure import seconds

Case = tuple[Callable[[], Any], Callable[[Any], str]]  # a fit, and a check of its model
_SCORED = 512  # samples


def _denoising(method: Any, rank: int, rates: np.ndarray, rng: np.random.Generator) -> Case:
    counts = jax.device_put(rng.poisson(rates).astype("f4"))

    def check(model: Any) -> str:
        errors = method.denoise(model, counts[:_SCORED]) - rates[:_SCORED]
        return f"squared error {(errors**2).mean():.3g}"

    return partial(method.fit, counts, families.Poisson(), rank), check


def photons(rng: np.random.Generator) -> Case:
    """ePCA of 65536 × 4096 counts with 0.04 photons a pixel, at rank 10."""
    patterns = np.sin(np.outer(np.arange(1, 11), np.linspace(0, 20, 4096)), dtype="f4")
    factors = rng.uniform(-1, 1, (65536, 10)) * np.geomspace(0.4, 0.2, 10)
    return _denoising(epca, 10, 0.04 * (1 + factors.astype("f4") @ patterns).clip(0), rng)


def cells(rng: np.random.Generator) -> Case:
    """glm of 30000 × 2000 counts whose log rates have rank 20."""
    loadings = rng.normal(size=(20, 2000)) * np.geomspace(0.35, 0.08, 20)[:, None]
    logs = rng.normal(size=(30000, 20)) @ loadings + rng.normal(-1, 1, 2000)
    return _denoising(glm, 20, np.exp(logs, dtype="f4"), rng)


def textures(
    n: int, side: int, radius: int | None, rank: int, rng: np.random.Generator
) -> tuple[jax.Array, transforms.Transforms, np.ndarray]:
    """Return noisy, cyclically shifted textures, the set of shifts, and each image's offset."""
    factors = np.c_[np.ones(n), rng.normal(0, 0.3, (n, rank))].astype("f4")
    latent = (factors @ rng.standard_normal((rank + 1, side**2), "f4")).reshape(n, side, side)
    shifts = transforms.shifts((side, side), radius, "wrap")
    offsets = np.asarray(shifts.offsets)[rng.integers(len(shifts), size=n)]
    moved = np.stack([np.roll(*pair, (0, 1)) for pair in zip(latent, offsets, strict=True)])
    return jax.device_put(moved + rng.standard_normal(moved.shape, "f4")), shifts, offsets


def shifted(n: int, side: int, radius: int | None, rank: int, rng: np.random.Generator) -> Case:
    """TCA of those textures."""
    images, shifts, offsets = textures(n, side, radius, rank, rng)

    def check(model: tca.Model) -> str:
        errors = (tca.match(model, images[:_SCORED]).offsets - offsets[:_SCORED]) % side
        return f"{np.unique(errors, axis=0, return_counts=True)[1].max() / _SCORED:.1%} exact"

    return partial(tca.fit, images, shifts, rank), check


CASES: dict[str, Callable[[np.random.Generator], Case]] = {
    "epca": photons,
    "glm": cells,
    "tca": partial(shifted, 16384, 32, 3, 10),
    "tca-fft": partial(shifted, 1000, 128, None, 4),
}


def main(names: tuple[str, ...] = tuple(CASES)) -> None:
    """Fit each case twice. The data is already on the device, and the first fit compiles."""
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in names:
        fit, check = CASES[name](np.random.default_rng(0))
        (first, _), (second, (model, _)) = seconds(fit), seconds(fit)
        print(f"{name:10}{first:8.1f} s, then{second:8.2f} s   {check(model)}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
