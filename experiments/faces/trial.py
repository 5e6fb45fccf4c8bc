"""One draw of the faces, with the three models fitted to it."""

import warnings
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from sklearn.decomposition import PCA

from jcomp import tca, transforms

from ..subspaces import Subspace, principal_components
from .config import FacesConfig
from .data import Faces, jittered_crops
from .measures import footprint, sharpness, shift_share

ANNEALING = 21  # steps of the default method, which make an annealed initialization
SAMPLES = 100
LEADING = 5  # the principal components that the paper attributes to shifts
Measurements = dict[str, dict[str, Any]]  # by quantity, and then by method


@dataclass(frozen=True)
class Trial:
    """The models of one training set, and how they do on held-out faces.

    Attributes:
        images: The training set.
        subspaces: Each method's, in the images' own window.
        models: Those of FA and TCA, each from its best initialization.
        localized: The TCA, with its components rotated.
        residual_var: What PCA leaves unexplained at each pixel.
        measurements: Those of these models.
        paper_start: The same, for the models from the paper's random initialization.
        by_start: TCA's log-likelihood on the training set, from each initialization.
    """

    images: Float[np.ndarray, "n h w"]
    subspaces: dict[str, Subspace]
    models: dict[str, tca.Model]
    localized: tca.Model
    residual_var: Float[np.ndarray, "h w"]
    measurements: Measurements
    paper_start: Measurements
    by_start: list[float]


def run_trial(faces: Faces, config: FacesConfig, number: int) -> Trial:
    """Draw the images, fit the models and measure them."""
    rng = np.random.default_rng([config.seed, number])
    train, _ = jittered_crops(faces.train, config.train, config.radius, rng)
    test, offsets = jittered_crops(faces.test, config.test, config.radius, rng)
    keys = [jax.random.key(rng.integers(2**31)) for _ in range(2)]
    fits, likelihoods = {}, {}
    for name, radius, key in zip(("FA", "TCA"), (0, config.radius), keys, strict=True):
        fits[name], likelihoods[name] = _fit_each_start(train, radius, config, key)
    models = {name: fits[name][np.argmax(likelihoods[name])] for name in fits}
    first = {name: fits[name][0] for name in fits}
    principal, pca = principal_components(train, config.rank)
    return Trial(
        images=train,
        subspaces=_subspaces(principal, models),
        models=models,
        localized=tca.localize(models["TCA"]),
        residual_var=(train.var(0, ddof=1) - (principal.loadings**2).sum(0)).clip(0),
        measurements=_measure(principal, pca, models, train, test, offsets, config.seed),
        paper_start=_measure(principal, pca, first, train, test, offsets, config.seed),
        by_start=likelihoods["TCA"],
    )


def _fit_each_start(
    train: Float[np.ndarray, "n h w"], radius: int, config: FacesConfig, key: jax.Array
) -> tuple[list[tca.Model], list[float]]:
    """Run the paper's EM from a random initialization and from annealed ones, with likelihoods."""
    problem = train, transforms.shifts(train.shape[1:], radius), config.rank
    annealing: dict[str, Any] = {"steps": ANNEALING, "tol": 0, "background": False}
    em: dict[str, Any] = {"method": "paper", "steps": config.steps, "tol": 0}
    # A random start can end off center. The protocol is fixed, so the fit's advice does not apply.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        keys = [jax.random.fold_in(key, k) for k in range(1, config.restarts)]
        annealed = [tca.fit(*problem, key=k, min_var=config.min_var, **annealing)[0] for k in keys]
        fits = [
            tca.fit(*problem, key=key, start=start, min_var=config.min_var, **em)
            for start in (None, *annealed)
        ]
    return [model for model, _ in fits], [float(info.log_likelihood[-1]) for _, info in fits]


def _subspaces(principal: Subspace, models: dict[str, tca.Model]) -> dict[str, Subspace]:
    height = len(principal.mean)
    return {"PCA": principal} | {
        name: Subspace.of(model, margin=(len(model.mean) - height) // 2)
        for name, model in models.items()
    }


def _measure(
    principal: Subspace,
    pca: PCA,
    models: dict[str, tca.Model],
    train: Float[np.ndarray, "n h w"],
    test: Float[np.ndarray, "m h w"],
    offsets: Int[np.ndarray, "m 2"],
    seed: int,
) -> Measurements:
    subspaces, localized = _subspaces(principal, models), tca.localize(models["TCA"])
    flat = test.reshape(len(test), -1)
    factors = {"PCA": pca.transform(flat) / np.sqrt(pca.explained_variance_)}
    factors |= {name: np.asarray(tca.scores(model, test)) for name, model in models.items()}
    likelihood = {"PCA": pca.score(flat)} | {
        name: np.mean(np.asarray(tca.log_prob(model, test)))
        for name, model in (models | {"localized": localized}).items()
    }
    shown = {name: subspace.images(factors[name]) for name, subspace in subspaces.items()}
    return {
        "log_likelihood": likelihood,
        "sharpness": {name: sharpness(images) / sharpness(test) for name, images in shown.items()},
        "sample_sharpness": {
            name: sharpness(subspace.samples(SAMPLES, seed)) / sharpness(train)
            for name, subspace in subspaces.items()
        },
        "shift_share": {
            "leading_pcs": shift_share(principal.images(_leading(factors["PCA"])), offsets),
            **{name: shift_share(images, offsets) for name, images in shown.items()},
        },
        "footprint": {
            "TCA": footprint(np.asarray(models["TCA"].loadings)),
            "localized": footprint(np.asarray(localized.loadings)),
        },
    }


def _leading(factors: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
    return factors * (np.arange(factors.shape[1]) < LEADING)
