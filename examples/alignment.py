"""Align noisy images whose appearance varies: TCA against phase correlation to an iterated mean."""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from jcomp import tca, transforms

SHAPE = (24, 24)


def simulate(noise: float, seed: int, n: int = 200) -> tuple[np.ndarray, np.ndarray]:
    """Return cyclic shifts of a texture with three modes of variation, and the offsets."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(4, *SHAPE)), (0, 1.5, 1.5), mode="wrap")
    fields /= fields.std()
    latent = fields[0] + np.einsum("nk,kij->nij", rng.normal(0, 0.8, (n, 3)), fields[1:])
    offsets = rng.integers(-3, 4, (n, 2))
    images = np.stack([np.roll(z, o, (0, 1)) for z, o in zip(latent, offsets, strict=True)])
    return images + rng.normal(0, noise, images.shape), offsets


def by_correlation(images: np.ndarray, normalization: str | None) -> np.ndarray:
    """Register each image to the mean of the registered images, ten times over."""
    back = np.zeros((len(images), 2), int)
    for _ in range(10):
        mean = np.mean([np.roll(x, s, (0, 1)) for x, s in zip(images, back, strict=True)], axis=0)
        found = [phase_cross_correlation(mean, x, normalization=normalization)[0] for x in images]
        back = np.array(found, int)
    return -back


def by_tca(images: np.ndarray) -> np.ndarray:
    """Search the same shifts as correlation does, all of them, with default settings."""
    shifts = transforms.shifts(SHAPE, None, boundary="wrap")
    model, _ = tca.fit(images, shifts, rank=3)
    return np.asarray(shifts.offsets[tca.match(model, images).index])


def main(
    noises: tuple[float, ...] = (0.5, 1, 2, 3, 4, 6), seeds: int = 10, picture: Path | None = None
) -> pd.DataFrame:
    """Report the percentage of offsets that are exact, up to one common offset.

    Args:
        noises: Deviations of the noise, where the mean image has deviation 1.
        seeds: How many data sets to average.
        picture: Where to save the plot.
    """
    rows = []
    for noise in noises:
        for seed in range(seeds):
            images, truth = simulate(noise, seed)
            found = {
                "TCA": by_tca(images),
                "cross-correlation": by_correlation(images, None),
                "phase correlation": by_correlation(images, "phase"),
            }
            agree = {
                name: np.unique((offsets - truth) % SHAPE, axis=0, return_counts=True)[1].max()
                for name, offsets in found.items()
            }
            rows.append({"noise": noise} | {k: 100 * v / len(images) for k, v in agree.items()})
    table = pd.DataFrame(rows).groupby("noise").mean()
    if picture:
        figure = Figure(figsize=(5.5, 3.4), layout="constrained")
        ax = table.plot(ax=figure.subplots(), marker="o", ylim=(0, 103))
        ax.set(xlabel="deviation of the noise / of the mean image", ylabel="exact offsets, %")
        figure.savefig(picture, dpi=90)
    return table


if __name__ == "__main__":
    print(tyro.cli(main).round(1))
