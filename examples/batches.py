"""Batch correction where batches hold different cell types: do they mix, and the types stay apart?

Data: Tian et al., "Benchmarking single cell RNA-sequencing analysis pipelines using mixture control
experiments", whose cell lines come from their genotyping; and the sorted cells of
`examples.blood_cells`. Harmony runs if `harmonypy` is installed.
"""

import importlib.util
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import jcomp
from jcomp import families, glm, plot

RANK, NEIGHBORS, GENES = 10, 15, 2000
ALL = 1000  # cells of a type: more than a batch has
LINES = {  # how many cells of each line each protocol keeps
    "one line shared, one private to each": [[ALL, ALL, 0], [0, ALL, ALL]],
    "unequal shares": [[110, 12, 12], [10, 10, 70]],
    "one line absent from a batch": [[ALL, ALL, ALL], [ALL, ALL, 0]],
}


class Cells(NamedTuple):
    """Counts, with each cell's batch and type."""

    counts: np.ndarray
    batch: np.ndarray
    kind: np.ndarray


def two_protocols(folder: Path) -> Cells:
    """Read three cell lines, sequenced by CEL-seq2 and by Drop-seq, on the genes that both have."""
    counts, kinds = {}, []
    for name in "celseq2", "dropseq":
        counts[name] = pd.read_csv(folder / f"sc_{name}.count.csv.gz", index_col=0).T
        known = pd.read_csv(folder / f"sc_{name}.metadata.csv.gz", index_col=0)
        kinds += list(known.loc[counts[name].index, "cell_line_demuxlet"])
    both = pd.concat(counts, join="inner")
    return Cells(both.to_numpy(), both.index.get_level_values(0).to_numpy(), np.array(kinds))


def uneven_blood(folder: Path, rng: np.random.Generator) -> Cells:
    """Split the sorted cells at random, and thin one half by a factor for each gene."""
    counts = jcomp.io.read(folder).values.astype(np.int32).toarray()
    kind = pd.read_csv(folder / "cell_types.tsv", sep="\t")["celltype"].to_numpy(str)
    second = rng.random(len(kind)) < 0.5
    counts[second] = rng.binomial(counts[second], rng.uniform(0.2, 1, counts.shape[1]))
    uneven = {"CD19+ B": (300, 0), "CD56+ NK": (30, 300)}
    numbers = np.transpose([uneven.get(name, (100, 100)) for name in np.unique(kind)])
    return subset(Cells(counts, np.where(second, "thinned", "as measured"), kind), numbers, rng)


def subset(cells: Cells, numbers: np.ndarray, rng: np.random.Generator) -> Cells:
    """Draw so many cells of each batch and type, and keep the genes that vary most in a batch."""
    kept = np.concatenate(
        [
            rng.permutation(np.flatnonzero((cells.batch == batch) & (cells.kind == kind)))[:number]
            for batch, row in zip(np.unique(cells.batch), numbers, strict=True)
            for kind, number in zip(np.unique(cells.kind), row, strict=True)
        ]
    )
    counts, batch, kind = (each[kept] for each in cells)
    variances = sum(_logarithms(counts)[batch == each].var(0) for each in np.unique(batch))
    return Cells(counts[:, np.argsort(-variances)[:GENES]], batch, kind)


def designs(folder: Path, seed: int) -> dict[str, Cells]:
    """Return the four designs. The seed also decides which line has which part."""
    rng, lines = np.random.default_rng(seed), two_protocols(folder / "mixology")
    found = {name: subset(lines, np.roll(kept, seed, 1), rng) for name, kept in LINES.items()}
    return found | {"blood cells, two types uneven": uneven_blood(folder / "pbmc_facs", rng)}


def _logarithms(counts: np.ndarray) -> np.ndarray:
    depth = counts.sum(1, keepdims=True)
    return np.log1p(counts * np.median(depth) / depth)


def embeddings(cells: Cells) -> dict[str, np.ndarray]:
    """Return each method's scores."""
    _, info = glm.fit(cells.counts, families.Poisson(), RANK, covariates=cells.batch)
    assert info.survey is not None
    found = {"glm": np.asarray(info.survey.match.factors)}
    found["log1p PCA"] = PCA(RANK, random_state=0).fit_transform(_logarithms(cells.counts))
    if importlib.util.find_spec("harmonypy"):
        table, run = pd.DataFrame({"batch": cells.batch}), importlib.import_module("harmonypy")
        for theta in 1, 2, 4, 8:
            harmony = run.run_harmony(
                found["log1p PCA"], table, "batch", theta=theta, verbose=False
            )
            found[f"Harmony, theta={theta}"] = np.asarray(harmony.Z_corr)
    return found


def judge(scores: np.ndarray, cells: Cells) -> dict[str, float]:
    """Cluster the scores, and look at the neighbours of the cells whose type both batches have.

    Mixing is the share of them from the other batch, over that among all cells of the same type.
    """
    means = KMeans(len(set(cells.kind)), n_init=10, random_state=0)
    near = NearestNeighbors(n_neighbors=NEIGHBORS).fit(scores).kneighbors()[1]
    across, alike = cells.batch[:, None] != cells.batch, cells.kind[:, None] == cells.kind
    ideal = (across & alike).sum(1) / alike.sum(1)
    return {
        "ARI": adjusted_rand_score(cells.kind, means.fit_predict(scores)),
        "mixing": np.take_along_axis(across, near, 1)[ideal > 0].mean() / ideal[ideal > 0].mean(),
    }


def main(folder: Path, /, picture: Path | None = None, seeds: int = 3) -> pd.DataFrame:
    """Compare the methods at rank 10, as a mean over seeds.

    Args:
        folder: With CellBench's counts and metadata in `mixology`, and the blood in `pbmc_facs`.
        picture: Where to save a plot of the first design's scores.
        seeds: How many draws of each design.
    """
    figure, rows = Figure(figsize=(11, 3.8), layout="constrained"), {}
    for seed in range(seeds):
        for design, cells in designs(folder, seed).items():
            found = embeddings(cells)
            rows |= {(design, name, seed): judge(scores, cells) for name, scores in found.items()}
            if not figure.axes:
                groups = [f"{k}, {b}" for k, b in zip(cells.kind, cells.batch, strict=True)]
                for ax, name in zip(figure.subplots(1, 2), ("log1p PCA", "glm"), strict=True):
                    plot.scores(found[name], groups=groups, ax=ax).set_title(name)
    if picture:
        figure.savefig(picture, dpi=80)
    return pd.DataFrame(rows).T.groupby(level=[0, 1], sort=False).mean()


if __name__ == "__main__":
    print(tyro.cli(main).round(2).to_string())
