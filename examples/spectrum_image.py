"""An EDS spectrum image: split its counts at random, and predict one half from the other.

Binomial thinning makes two independent Poisson images with one mean, so the error on the second
half measures denoising without a ground truth. Data: the RosettaSciIO contributors.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import jcomp
from jcomp import epca, families


def weighted_pca(counts: np.ndarray, rank: int) -> np.ndarray:
    """Denoise by PCA after Keenan and Kotula's scaling by the roots of row and column means."""
    weights = np.sqrt(np.outer(counts.mean(1), counts.mean(0)))
    scaled = np.divide(counts, weights, out=np.zeros_like(counts), where=weights > 0)
    pca = PCA(rank, svd_solver="arpack", random_state=0)
    return weights * pca.inverse_transform(pca.fit_transform(scaled))


def predict(seen: np.ndarray, model: epca.Model) -> dict[str, np.ndarray]:
    """Denoise by each method at the model's rank."""
    pca = PCA(model.rank, svd_solver="arpack", random_state=0)
    return {
        "PCA": pca.inverse_transform(pca.fit_transform(seen)).clip(0),
        "weighted PCA": weighted_pca(seen, model.rank).clip(0),
        "ePCA": np.asarray(epca.denoise(model, seen)),
    }


def main(path: Path, /, picture: Path | None = None) -> pd.DataFrame:
    """Report each method's squared error on the other half, less that half's own noise, ×1000.

    Args:
        path: A spectrum image, rows × columns × channels.
        picture: Where to save a plot of one channel.
    """
    data = jcomp.io.read(path, pixels_as_samples=True)
    seen = np.random.default_rng(0).binomial(data.values, 0.5).astype(float)
    unseen, rows = data.values - seen, {}
    for rank in 1, 10, None:
        model, _ = epca.fit(seen, families.Poisson(), rank)
        predictions = predict(seen, model)
        rows[f"rank {model.rank}" + ", automatic" * (rank is None)] = {
            name: 1e3 * (np.mean((prediction - unseen) ** 2) - unseen.mean())
            for name, prediction in predictions.items()
        }

    if picture:  # at the automatic rank, on the flank of the line that varies most
        channel = np.argsort(-np.abs(model.components[0]))[20]
        panels, top = {"half the counts": seen} | predictions, np.quantile(seen[:, channel], 0.99)
        figure = Figure(figsize=(8, 2.5), layout="constrained")
        for ax, (name, values) in zip(figure.subplots(1, 4), panels.items(), strict=True):
            ax.imshow(values[:, channel].reshape(data.grid), cmap="magma", vmin=0, vmax=top)
            ax.set(title=name, xticks=[], yticks=[])
        figure.suptitle(f"Channel {channel}, rank {model.rank}")
        figure.savefig(picture, dpi=90)
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(tyro.cli(main).round(2))
