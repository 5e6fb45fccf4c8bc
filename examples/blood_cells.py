"""Single-cell RNA-seq: do a cell's neighbours in the scores share its sorted type?

Data: Zheng et al., "Massively parallel digital transcriptional profiling of single cells"; the
types come from their experimental sorting.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import jcomp
from jcomp import epca, families, glm


def main(folder: Path, /, picture: Path | None = None, all_genes: bool = True) -> dict[str, float]:
    """Compare ePCA and PCA of log-normalized counts, at rank 30, with glm at its defaults.

    Args:
        folder: A 10x folder that also holds cell_types.tsv, with a column `celltype`.
        picture: Where to save a plot of the first scores.
        all_genes: Give glm all the genes too, which takes two minutes.
    """
    counts = jcomp.io.read(folder).values
    types = pd.read_csv(folder / "cell_types.tsv", sep="\t")["celltype"].to_numpy()

    common = (counts > 0).mean(axis=0) >= 0.1  # genes seen in a tenth of the cells
    embeddings = {}
    for genes, mask in ("all genes", np.ones_like(common)), ("common genes", common):
        model, _ = epca.fit(counts, families.Poisson(), 30, size_factors="auto", mask=mask)
        embeddings[f"{genes}: ePCA"] = np.asarray(epca.scores(model, counts, in_sample=True))
        if all_genes or genes != "all genes":
            _, info = glm.fit(counts[:, mask], families.Poisson())
            embeddings[f"{genes}: glm"] = np.asarray(info.survey.match.factors)
        depth = counts.sum(axis=1)
        for name, target in ("10,000", 1e4), ("median depth", np.median(depth)):
            logs = (counts[:, mask] * (target / depth)[:, None]).log1p().tocsr()
            embeddings[f"{genes}: log1p PCA, {name}"] = PCA(30, random_state=0).fit_transform(logs)

    if picture:
        figure = Figure(figsize=(7, 3.8), layout="constrained")
        ax = figure.subplots()
        for kind in np.unique(types):
            ax.scatter(*embeddings["common genes: glm"][types == kind, :2].T, s=4, label=kind)
        ax.set(xlabel="score 1", ylabel="score 2", title="Sorted blood cells: glm scores")
        figure.legend(loc="outside right center", markerscale=3, fontsize=8, frameon=False)
        figure.savefig(picture, dpi=90)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return {
        name: 100 * cross_val_score(KNeighborsClassifier(15), scores, types, cv=folds).mean()
        for name, scores in embeddings.items()
    }


if __name__ == "__main__":
    print(pd.Series(tyro.cli(main)).round(2).to_string())
