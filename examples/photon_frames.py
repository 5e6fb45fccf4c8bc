"""Drifting frames of a few dozen photons: glm against TCA, and against knowing the scene."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tyro

from jcomp import families, glm, plot, tca, transforms

SHIFTS = transforms.shifts((32, 32), 3)


class Frames(NamedTuple):
    """Counts, and the truth about them."""

    counts: np.ndarray
    members: np.ndarray
    views: np.ndarray  # the scene under each shift


def simulate(seed: int, photons: float, n: int = 1000) -> Frames:
    """Shift eight spots on a faint background, under a flux that varies by a third."""
    rng, pixels = np.random.default_rng(seed), np.indices(SHIFTS.latent_shape)
    centers, widths = rng.uniform(6, 32, (8, 2, 1, 1)), rng.uniform(1, 1.6, (8, 1, 1))
    spots = np.exp(-((pixels - centers) ** 2).sum(1) / (2 * widths**2))
    views = np.asarray(SHIFTS.apply(0.02 + np.tensordot(rng.uniform(0.5, 1.5, 8), spots, 1)))
    views = views * photons / views.sum((1, 2)).mean()
    members = rng.integers(len(SHIFTS), size=n)
    return Frames(rng.poisson(views[members] * rng.gamma(9, 1 / 9, (n, 1, 1))), members, views)


def by_template(frames: Frames) -> np.ndarray:
    """Return the likeliest shifts given the scene."""
    shares = frames.views / frames.views.sum((1, 2), keepdims=True)
    return np.tensordot(frames.counts, np.log(shares), ((1, 2), (1, 2))).argmax(1)


def share_right(found: np.ndarray, frames: Frames) -> float:
    """Return the percentage of exact shifts, after any offset that all the frames have."""
    errors = np.asarray(SHIFTS.offsets)[found] - np.asarray(SHIFTS.offsets)[frames.members]
    return 100 * np.unique(errors, axis=0, return_counts=True)[1].max() / len(errors)


def main(
    photons: tuple[int, ...] = (50, 20), seeds: int = 3, picture: Path | None = None
) -> pd.DataFrame:
    """Return the percentage of 1000 frames whose shift, of 49, each method finds.

    Args:
        photons: In an average frame.
        seeds: How many scenes to average over.
        picture: Where to save the first scene, with glm's estimate.
    """
    rows = []
    for count in photons:
        for seed in range(1, seeds + 1):
            frames = simulate(seed, count)
            model, info = glm.fit(frames.counts, families.Poisson(), 0, transforms=SHIFTS)
            found = {
                "glm": info.survey.match.index,
                "TCA": tca.fit(frames.counts, SHIFTS, 0)[1].survey.match.index,
                "true template": by_template(frames),
            }
            rows.append({"photons": count} | {k: share_right(v, frames) for k, v in found.items()})
            if picture and len(rows) == 1:
                middle = len(SHIFTS) // 2
                learned = SHIFTS.apply(np.exp(model.intercept), middle)
                images = [
                    frames.counts[0] / 2,
                    frames.counts.mean(0),
                    learned,
                    frames.views[middle],
                ]
                titles = ["one frame", "their mean", "learned", "the scene"]
                plot.images(images, columns=4, titles=titles).figure.savefig(picture, dpi=90)
    return pd.DataFrame(rows).groupby("photons").mean()


if __name__ == "__main__":
    print(tyro.cli(main).round(1).to_string())
