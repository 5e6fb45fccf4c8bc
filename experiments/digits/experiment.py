"""The digits experiment, from config to result."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.metrics import confusion_matrix

from jcomp import tca

from ..context import Context
from ..results import Picture, Result, Spread
from ..subspaces import Subspace
from . import figures
from .claims import PAPER, claims
from .classifiers import FROM_FA, classify, fit_generative
from .config import DigitsConfig
from .data import CLASSES, Digits, labelled, load_digits


class _Draw(NamedTuple):
    train: Float[np.ndarray, "10 k 8 8"]
    scored: Float[np.ndarray, "10 m 8 8"]
    seed: int


def run(config: DigitsConfig, context: Context) -> Result:
    """Reproduce Figures 7 to 11 and Table 1 of the TCA paper."""
    digits = load_digits(context.data)
    draws = [_draw(digits, config, trial) for trial in range(config.trials)]
    truth = labelled(draws[0].scored)[1]
    unused = "trials", "figure_rank", "figure_steps"
    inputs = {key: value for key, value in vars(config).items() if key not in unused}
    found = [
        context.remember(
            f"digits-{trial}",
            inputs | {"data": digits.provenance.name},
            partial(classify, draw.train, labelled(draw.scored)[0], config, draw.seed),
        )
        for trial, draw in enumerate(context.track(draws, "digits trials"))
    ]
    predictions, neighbours = zip(*found, strict=True)
    errors = {
        method: Spread([100 * np.mean(labels[method] != truth) for labels in predictions])
        for method in predictions[0]
    }
    confusion = np.array([confusion_matrix(truth, labels["TCA"]) for labels in predictions])
    metrics = {
        "error_percent": errors,
        "neighbours": Spread(neighbours),
        "confusion": Spread(confusion),
    }
    scored = (
        f"tested on the same {len(truth)} others"
        if config.scored_on == "test"
        else f"scored on the {len(truth)} that it leaves out, not on the test set"
    )
    shown, pictures = _inspect(draws[0].train, draws[0].seed, config)
    return Result(
        title="Digits: recognition with shears (TCA paper, §6)",
        config=config,
        data=digits.provenance,
        metrics=metrics | shown,
        claims=claims(metrics | shown, config),
        pictures=[
            *pictures,
            figures.recognition(errors, PAPER, confusion.sum(0), config.scored_on),
        ],
        notes=[
            f"The paper's split is unknown. Each trial draws {draws[0].train.shape[1]} images a "
            f"class from {digits.train.shape[1]}, and is {scored}. "
            "The paper has one training set of 200 a class, and 1000 test images, on which an "
            "error of 3% is uncertain by half a point.",
            "The paper does not list its 29 transformations. In ours the top row moves a pixels "
            "and the bottom row b, with |a|, |b| ≤ 3 and |a + b| ≤ 2, and zeros fill the gaps.",
            "The likelihood has the exact determinant, which the paper approximates.",
            "The paper leaves the regularized prior and the SVM open. Our prior gives each "
            f"transformation a pseudo-count of {config.prior_count:g}. The SVM has a Gaussian "
            "kernel, whose width is cross-validated on the training set.",
            f"“{FROM_FA}” departs from the paper's protocol. It was chosen on CEDAR training "
            "images outside the fit, as --digits.scored-on validation scores them.",
        ],
    )


def _draw(digits: Digits, config: DigitsConfig, trial: int) -> _Draw:
    rng = np.random.default_rng([config.seed, trial])
    train, rest = digits.split(config.per_class, rng)
    scored = digits.test if config.scored_on == "test" else rest
    rule = f"be under {digits.train.shape[1]}, to leave images for validation"
    config.require(scored.size > 0, "per_class", rule)
    return _Draw(train, scored, int(rng.integers(2**31)))


def shear_share(subspace: Subspace) -> float:
    """Return the fraction of the components' variance that moves the mean sideways or shears it."""
    shift = np.gradient(subspace.mean, axis=1)
    shear = shift * np.linspace(-1, 1, len(shift))[:, None]
    basis = np.linalg.qr(np.column_stack([shift.ravel(), shear.ravel()]))[0]
    loadings = subspace.loadings.reshape(len(subspace.loadings), -1)
    return float(((loadings @ basis) ** 2).sum() / (loadings**2).sum())


def _inspect(
    train: Float[np.ndarray, "10 k 8 8"], seed: int, config: DigitsConfig
) -> tuple[dict[str, Any], list[Picture]]:
    """Fit the smaller models that the paper shows, and measure and draw them."""
    smaller = dataclasses.replace(config, rank=config.figure_rank, steps=config.figure_steps)
    fitted = {method: fit_generative(train, method, smaller, seed) for method in ("FA", "TCA")}
    subspaces = {name: [Subspace.of(c[k]) for k in range(CLASSES)] for name, c in fitted.items()}
    posteriors = [tca.posterior(fitted["TCA"][k], train[k]) for k in range(CLASSES)]
    usage = np.mean([posterior.responsibilities for posterior in posteriors], axis=1)
    metrics = {
        "shear_share": {k: Spread([shear_share(s) for s in each]) for k, each in subspaces.items()},
        "unused_transformations": np.mean(usage < figures.UNUSED),
    }
    pictures = [
        figures.training_set(train),
        *figures.models(subspaces, config.seed),
        figures.transformations(fitted["TCA"], usage),
    ]
    return metrics, pictures
