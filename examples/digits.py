"""Classify 8×8 digits with sub-pixel shears, and fine-tune the classifier discriminatively.

The rank and the poses were chosen on training images that were left out of the fit, and all else is
at its default. The test images are only ever scored.
Data: the CEDAR digits (Hull 1994), from JCOMP_DATA or the download cache.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import tyro
from jaxtyping import Array

from jcomp import tca, transforms
from jcomp_experiments.datasets import DataSource
from jcomp_experiments.digits.data import labelled, load_digits

TEMPERATURE = 4  # of the fine-tuning loss: at 1, the training images are certain already


def fit(images: np.ndarray, labels: np.ndarray, refine: bool = False) -> tca.Classifier:
    """Fit 20 components a class, under 9 shears and half-pixel shifts: 5 across, 3 down."""
    amounts, offsets = np.meshgrid(np.arange(-4, 5), np.arange(-2, 3) / 2)
    shears = transforms.shears(
        (8, 8), amounts.ravel(), offsets=offsets.ravel(), interpolation="linear"
    )
    poses = transforms.product(shears, transforms.shifts((8, 8), (0.5, 0), step=0.5))
    with warnings.catch_warnings(action="ignore"):  # many digits take the largest shift allowed
        return tca.fit_classifier(images, labels, poses, 20, refine=refine)[0]


def fine_tune(model: tca.Classifier, images: np.ndarray, labels: np.ndarray) -> tca.Classifier:
    """Lower the cross-entropy of the labels by moving the means and the loadings."""
    batches = np.random.default_rng(0).integers(len(images), size=(200, 100))
    optimizer = optax.adam(optax.cosine_decay_schedule(2e-3, len(batches)))

    @jax.jit
    def step(
        params: dict, state: optax.OptState, model: tca.Classifier, x: Array, y: Array
    ) -> tuple:
        def loss(params: dict) -> Array:
            logits = tca.class_probabilities(model.replace(**params), x, log=True) / TEMPERATURE
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

        updates, state = optimizer.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    params = {name: model.params[name] for name in ("mean", "loadings")}
    state = optimizer.init(params)
    for rows in batches:
        params, state = step(params, state, model, images[rows], jnp.asarray(labels[rows]))
    return model.replace(**params)


def main(
    per_class: int = 200, draws: int = 5, tune: bool = True, refine: bool = False
) -> pd.DataFrame:
    """Report the test error in percent, for each random draw of the training set.

    Args:
        per_class: Training images of each digit, up to 700.
        draws: How many training sets to draw.
        tune: Also report the error after fine-tuning.
        refine: Make the poses continuous.
    """
    digits = load_digits(DataSource())
    print(f"Data: {digits.provenance}")
    test, truth = labelled(digits.test)
    rows = []
    for draw in range(draws):
        train = labelled(digits.draw(per_class, np.random.default_rng(draw)))
        models = {"generative": fit(*train, refine)}
        if tune:
            models["fine-tuned"] = fine_tune(models["generative"], *train)
        rows.append({k: 100 * np.mean(tca.predict(m, test) != truth) for k, m in models.items()})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    errors = tyro.cli(main)
    print(pd.concat([errors, errors.agg(["mean", "std"])]).round(2))
