"""The figures of the digits experiment."""

import numpy as np
from jaxtyping import Float, Int
from matplotlib.colors import LogNorm

from jcomp import tca

from ..drawing import Mosaic, charts, mosaics
from ..results import Picture, Spread
from ..subspaces import Subspace
from .data import CLASSES, SHAPE

UNUSED = 1e-4  # the average responsibility under which a transformation is faded
_ACROSS, _SAMPLES = 23, 12


def training_set(train: Float[np.ndarray, "10 k 8 8"]) -> Picture:
    """Show some training images of each class."""
    shown = train[:, :_ACROSS]
    figure = mosaics([Mosaic("training images", shown.reshape(-1, *SHAPE), shown.shape[1])])
    return Picture("training_set", "Figure 7: examples from the training set.", figure)


def models(subspaces: dict[str, list[Subspace]], seed: int) -> list[Picture]:
    """Show each method's means and components, and its samples."""
    parameters, samples = [], []
    for name, classes in subspaces.items():
        loadings = np.concatenate([subspace.loadings for subspace in classes])
        parameters += [
            Mosaic(name, np.stack([subspace.mean for subspace in classes]), 1),
            Mosaic(f"{name} components", loadings, len(loadings) // CLASSES, signed=True),
        ]
        draws = np.concatenate([each.samples(_SAMPLES, seed + k) for k, each in enumerate(classes)])
        samples.append(Mosaic(f"samples from {name}", draws, _SAMPLES))
    return [
        Picture("models", "Figure 8: each class's mean and components.", mosaics(parameters)),
        Picture("samples", "Figures 9 and 10: samples without noise or shears.", mosaics(samples)),
    ]


def transformations(classifier: tca.Classifier, usage: Float[np.ndarray, "10 l"]) -> Picture:
    """Show every transformation of a test pattern and of each class's mean."""
    pattern = np.full(SHAPE, 0.3, np.float32)
    pattern[:, 3:5] = pattern[3:5] = 0.8
    sources = np.concatenate([pattern[None], classifier.mean])
    moved = np.stack([classifier.transforms.apply(source) for source in sources])
    faded = np.vstack([np.zeros(usage.shape[1], bool), usage < UNUSED])
    moved = np.where(faded[..., None, None], 0.6 + 0.3 * moved, moved)
    row = [Mosaic("", sources, 1), Mosaic("transformed", np.concatenate(moved), usage.shape[1])]
    caption = (
        f"Figure 11, transposed: a test pattern and each class's mean, under the "
        f"{usage.shape[1]} transformations. Those whose average responsibility in the training set "
        f"is under {UNUSED:g} are faded."
    )
    return Picture("transformations", caption, mosaics(row))


def recognition(
    errors: dict[str, Spread],
    paper: dict[str, float],
    confusion: Int[np.ndarray, "10 10"],
    scored_on: str = "test",
) -> Picture:
    """Plot each method's error beside the paper's, and TCA's confusion matrix."""
    figure, (bars, matrix) = charts(1, 2, 4.0)
    bars.barh(list(errors), [error.mean for error in errors.values()], color="0.8", label="ours")
    for name, error in errors.items():
        bars.plot(error.values, [name] * len(error.values), ".", color="C0")
    bars.plot(list(paper.values()), list(paper), "D", color="C3", label="paper")
    bars.set(xlabel=f"{scored_on} error, %")
    bars.invert_yaxis()
    bars.legend(frameon=False, loc="lower right")

    matrix.imshow(confusion, cmap="Blues", norm=LogNorm(1, confusion.max()))
    for (true, said), count in np.ndenumerate(confusion):
        colour = "white" if count > confusion.max() ** 0.6 else "black"
        matrix.text(said, true, count or "", ha="center", va="center", size=7, color=colour)
    digits = range(CLASSES)
    matrix.set(xticks=digits, yticks=digits, xlabel="TCA's prediction", ylabel="true digit")
    caption = (
        "Table 1, with a dot for each draw of the training set; and TCA's confusion matrix, summed "
        "over the draws."
    )
    return Picture("recognition", caption, figure)
