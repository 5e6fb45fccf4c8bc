"""Cluster and align unlabelled images at once, with a mixture of TCAs."""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import confusion_matrix

from jcomp import tca, transforms

SHAPE = (16, 16)


def simulate(seed: int, n: int = 300) -> tuple[np.ndarray, np.ndarray]:
    """Return a noisy L, T or ring, rotated by a multiple of 45° and shifted, and which it is."""
    rng = np.random.default_rng(seed)
    shapes = np.zeros((3, *SHAPE))
    shapes[0, 4:12, 5:7] = shapes[0, 10:12, 5:11] = 1
    shapes[1, 4:6, 4:12] = shapes[1, 4:12, 7:9] = 1
    shapes[2] = np.abs(np.hypot(*(np.indices(SHAPE) - 7.5)) - 3) < 0.8
    labels = rng.integers(3, size=n)
    turned = (
        ndimage.rotate(shapes[k], 45 * rng.integers(8), reshape=False, order=1) for k in labels
    )
    images = np.stack([np.roll(x, rng.integers(-1, 2, 2), (0, 1)) for x in turned])
    return (images + rng.normal(0, 0.25, images.shape)).astype(np.float32), labels


def accuracy(labels: np.ndarray, clusters: np.ndarray) -> float:
    """Return the percentage of images in the right cluster, under the best naming of clusters."""
    table = confusion_matrix(labels, clusters)
    return 100 * table[linear_sum_assignment(-table)].sum() / len(labels)


def main(seeds: int = 10, rank: int = 0, picture: Path | None = None) -> pd.DataFrame:
    """Report the accuracy of the mixture, with default settings, and of k-means.

    Args:
        seeds: How many data sets to draw.
        rank: Components in each cluster.
        picture: Where to save the last data set's first images, and each method's means.
    """
    turns = transforms.rotations(SHAPE, np.arange(0, 360, 45))
    poses, rows = transforms.product(turns, transforms.shifts(SHAPE, 1)), []
    for seed in range(seeds):
        images, labels = simulate(seed)
        mixture, _ = tca.fit(images, poses, rank, clusters=3)
        means = KMeans(3, n_init=10, random_state=0).fit(images.reshape(len(images), -1))
        found = {"k-means": means.labels_, "TCA": tca.predict(mixture, images)}
        rows.append({name: accuracy(labels, clusters) for name, clusters in found.items()})

    if picture:
        centres = means.cluster_centers_.reshape(3, *SHAPE)
        panels = {"images": images[:3], "k-means": centres, "TCA": np.asarray(mixture.mean)}
        figure = Figure(figsize=(8, 1.3), layout="constrained")
        for ax, (name, stack) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            ax.imshow(np.hstack(stack), cmap="gray", vmin=-0.2, vmax=1.1)
            ax.set(title=name, xticks=[], yticks=[])
        figure.savefig(picture, dpi=90)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(tyro.cli(main).round(1))
