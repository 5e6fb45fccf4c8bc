"""Beyond the slides: `glm` denoises patterns by finding each one's orientation.

One model has 2-D classes, each at any rotation about the beam. The other has one 3-D intensity.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import softmax
from sklearn.decomposition import PCA

from jcomp import epca, families, glm, transforms

from ..drawing import Mosaic, mosaics
from ..results import Claim, Picture, Spread
from .config import XfelConfig
from .covariances import Truth
from .denoisers import Images, best_linear
from .figures import middle, pattern_row
from .simulator import Population, sparse_poisson
from .volume import sections

_SHOWN, _CLASSES, _SECTIONS = 3, 8, 6


def compare(
    population: Population, truth: Truth, config: XfelConfig, rng: np.random.Generator
) -> dict[str, Any]:
    """Return each denoiser's error on patterns outside the fit, and a few of its results."""
    joint, shape = config.joint, population.shape
    unseen, seen = np.split(population.patterns, [len(population.patterns) // 4])
    _, counts = replace(population, patterns=seen).draw(joint.size, rng)
    clean = unseen[rng.integers(len(unseen), size=joint.held_out)]
    noisy = sparse_poisson(clean, rng).toarray()

    turns = transforms.rotations(shape, np.linspace(0, 180, joint.angles, endpoint=False))
    model, _ = glm.fit(counts, families.Poisson(), 0, transforms=turns, clusters=joint.clusters)
    planes = transforms.slices(shape, joint.rotations)
    solid, _ = glm.fit(counts, families.Poisson(), 0, transforms=planes)
    linear, _ = epca.fit(counts, families.Poisson(), config.rank)
    pca = PCA(config.rank, random_state=0).fit(counts)
    denoised = {
        "pca": pca.inverse_transform(pca.transform(noisy)),
        "eblp": np.asarray(epca.denoise(linear, noisy)),
        "best_linear": best_linear(noisy, truth),
        "glm": np.asarray(glm.denoise(model, noisy)).reshape(clean.shape),
        "volume": np.asarray(glm.denoise(solid, noisy)).reshape(clean.shape),
        "bayes": bayes(noisy, seen),
    }
    largest = np.argsort(-np.asarray(model.log_weights))[:_CLASSES]
    classes = [turns.apply(np.exp(model.intercept[k]), 0).ravel() for k in largest]
    shown = {"clean": clean, "noisy": noisy} | denoised
    return {
        "errors": {k: float(np.mean((v - clean) ** 2, dtype=float)) for k, v in denoised.items()},
        "patterns": {name: patterns[:_SHOWN].tolist() for name, patterns in shown.items()},
        "classes": np.array(classes).tolist(),
        "sections": [unseen[:_SECTIONS].tolist(), sections(solid, population, _SECTIONS).tolist()],
    }


def bayes(counts: Images, patterns: Float[np.ndarray, "m p"]) -> Images:
    """Return the posterior mean under the true intensity, given at many other orientations."""
    log_likelihoods = counts @ np.log(patterns + 1e-12).T - patterns.sum(1)
    return softmax(log_likelihoods, 1) @ patterns


def question(errors: dict[str, Spread], config: XfelConfig) -> Claim:
    """Ask whether the poses are worth more than knowing the covariance."""
    ours = {name: Spread(1e3 * error.values) for name, error in errors.items()}
    return Claim(
        "Does a model with poses beat the best linear denoiser, on patterns outside its fit?",
        "",
        f"Error ×10³: glm in 3-D {ours['volume']:.3f}; in 2-D {ours['glm']:.3f}; EBLP "
        f"{ours['eblp']:.3f}; PCA {ours['pca']:.3f}; best linear {ours['best_linear']:.3f}; Bayes "
        f"with the true intensity {ours['bayes']:.3f}",
        f"its mean squared error is the lower, from {config.joint.size} patterns",
        max(errors["glm"].mean, errors["volume"].mean) < errors["best_linear"].mean,
        further=True,
    )


def pictures(trial: dict[str, Any], config: XfelConfig) -> list[Picture]:
    """Show held-out patterns under each denoiser, and the latent patterns."""
    joint, patterns = config.joint, {k: np.array(v) for k, v in trial["patterns"].items()}
    classes = np.sqrt(middle(np.array(trial["classes"]), config))
    row = [Mosaic("latent patterns", classes, limits=(0, float(classes.max())))]
    true, learned = (np.sqrt(middle(np.array(each), config)) for each in trial["sections"])
    limits = 0, float(true.max())
    where = "the middle half of the detector, on a square-root scale."
    return [
        Picture(
            "joint",
            f"Beyond the slides: patterns outside a fit to {joint.size}, denoised by PCA, ePCA, "
            f"the best linear predictor, glm and Bayes' rule with the true intensity: {where}",
            mosaics(pattern_row(patterns, config, _SHOWN)),
        ),
        Picture(
            "joint_classes",
            f"The {len(classes)} commonest of the {joint.clusters} patterns that glm learns, each "
            f"of which it tries at {joint.angles} angles: {where}",
            mosaics(row),
        ),
        Picture(
            "joint_sections",
            f"Central sections of the true intensity, and of the one that glm learns from "
            f"{joint.size} patterns at {joint.rotations} rotations. One rotation of the whole "
            f"volume relates them. They show {where}",
            mosaics(
                [Mosaic("true intensity", true, limits=limits)],
                [Mosaic("learned intensity", learned, limits=limits)],
            ),
        ),
    ]
