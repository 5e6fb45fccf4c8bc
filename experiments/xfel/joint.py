"""Beyond the slides: `glm` denoises patterns by inferring each one's orientation.

This file has the data split, the 2-D classification and the report. `volume` has the 3-D fit.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy.special import softmax
from sklearn.decomposition import PCA

from jcomp import epca, families, glm, transforms

from ..drawing import Mosaic, mosaics
from ..results import Claim, Picture, Spread
from .config import JointConfig, XfelConfig
from .covariances import Truth
from .denoisers import Images, best_linear, fit_epca
from .figures import middle, pattern_row
from .simulator import Population, sparse_poisson

_SHOWN, _CLASSES = 3, 8
_COLUMNS = "clean", "noisy", "pca", "eblp", "best_linear", "glm", "volume", "bayes"


@dataclass(frozen=True)
class Split:
    """Training counts, and test patterns at other orientations.

    Attributes:
        config: The settings of the fits.
        source: The clean patterns from which the training counts are drawn.
        counts: The training counts.
        clean: The test patterns.
        noisy: Their counts.
    """

    config: JointConfig
    source: Population
    counts: scipy.sparse.csr_array
    clean: Images
    noisy: Images

    @classmethod
    def draw(cls, population: Population, config: JointConfig, rng: np.random.Generator) -> Self:
        """Hold out the first quarter of the orientations."""
        held = len(population.patterns) // 4
        source = Population(
            population.patterns[held:], population.rotations[held:], population.shape
        )
        _, counts = source.draw(config.size, rng)
        clean = population.patterns[rng.integers(held, size=config.held_out)]
        return cls(config, source, counts, clean, sparse_poisson(clean, rng).toarray())

    @property
    def window(self) -> tuple[int, ...]:
        """The shape of the detector's central region, which `glm` fits."""
        return self.cropped(self.clean).shape[1:]

    def cropped(self, patterns: Images) -> Float[np.ndarray, "n h h"]:
        """Return a view of the central region."""
        side = self.source.shape[0]
        margin = int(side * (1 - self.config.crop) / 2)
        return patterns.reshape(-1, side, side)[:, margin : side - margin, margin : side - margin]

    def uncropped(self, centres: Any) -> Images:
        """Return whole patterns, with the mean training count outside the central region."""
        patterns = np.tile(self.counts.mean(0), (len(centres), 1))
        self.cropped(patterns)[:] = centres
        return patterns

    def fit(self, rotations: transforms.Transforms, **options: Any) -> tuple[glm.Model, Images]:
        """Fit `glm` at rank 0. Return the model and the denoised test patterns."""
        if self.config.steps != "auto":
            options |= {"steps": self.config.steps, "tol": 0}
        counts = self.cropped(self.counts.toarray())
        model, _ = glm.fit(counts, families.Poisson(), 0, transforms=rotations, **options)
        return model, self.uncropped(glm.denoise(model, self.cropped(self.noisy)))

    def scored(self, denoised: dict[str, Images]) -> dict[str, Any]:
        """Return each method's mean squared error over the whole detector, and a few patterns."""
        errors = {
            k: float(np.mean((v - self.clean) ** 2, dtype=float)) for k, v in denoised.items()
        }
        shown = {"clean": self.clean, "noisy": self.noisy} | denoised
        return {"errors": errors, "patterns": {k: v[:_SHOWN].tolist() for k, v in shown.items()}}


def compare(split: Split, truth: Truth, config: XfelConfig) -> dict[str, Any]:
    """Score the 2-D classification, the linear denoisers and the Bayes estimator."""
    angles = np.linspace(0, 180, config.joint.angles, endpoint=False)
    rotations, noisy = transforms.rotations(split.window, angles), split.noisy
    with warnings.catch_warnings():  # by Friedel's law, half a turn holds every orientation
        warnings.filterwarnings("ignore", ".* with the largest angle allowed")
        model, classified = split.fit(rotations, clusters=config.joint.clusters)
    pca = PCA(config.rank, random_state=0).fit(split.counts)
    denoised = {
        "pca": pca.inverse_transform(pca.transform(noisy)),
        "eblp": np.asarray(epca.denoise(fit_epca(split.counts, config.rank), noisy)),
        "best_linear": best_linear(noisy, truth),
        "glm": classified,
        "bayes": bayes(noisy, split.source.patterns),
    }
    largest = np.argsort(-np.asarray(model.log_weights))[:_CLASSES]
    classes = split.uncropped([rotations.apply(np.exp(model.intercept[k]), 0) for k in largest])
    return split.scored(denoised) | {"classes": classes.tolist()}


def bayes(counts: Images, patterns: Float[np.ndarray, "m p"]) -> Images:
    """Return the posterior mean under the true intensity, given at many other orientations."""
    log_likelihoods = counts @ np.log(patterns + 1e-12).T - patterns.sum(1)
    return softmax(log_likelihoods, 1) @ patterns


def question(errors: dict[str, Spread], config: XfelConfig) -> Claim:
    """Ask whether inferring orientations gains more than knowing the covariance."""
    ours = {name: Spread(1e3 * error.values) for name, error in errors.items()}
    return Claim(
        "Does inferring the orientations beat the best linear denoiser, on held-out patterns?",
        "",
        f"MSE ×10³: glm in 3-D {ours['volume']:.3f}; in 2-D {ours['glm']:.3f}; EBLP "
        f"{ours['eblp']:.3f}; PCA {ours['pca']:.3f}; best linear {ours['best_linear']:.3f}; Bayes "
        f"with the true intensity {ours['bayes']:.3f}",
        f"both of glm's fits to {config.joint.size} patterns have a lower mean squared error",
        max(errors["glm"].mean, errors["volume"].mean) < errors["best_linear"].mean,
        further=True,
    )


def pictures(trial: dict[str, Any], volume: dict[str, Any], config: XfelConfig) -> list[Picture]:
    """Show held-out patterns under each denoiser, the 2-D classes and the 3-D sections."""
    joint, patterns = config.joint, trial["patterns"] | volume["patterns"]
    patterns = {name: patterns[name] for name in _COLUMNS}
    classes = np.sqrt(middle(np.array(trial["classes"]), config))
    row = [Mosaic("2-D classes", classes, limits=(0, float(classes.max())))]
    true, learned = (np.sqrt(middle(np.array(each), config)) for each in volume["sections"])
    limits = 0, float(true.max())
    where = "the central half of the detector, on a square-root scale."
    return [
        Picture(
            "joint",
            f"Beyond the slides: held-out patterns, denoised by models fitted to {joint.size} "
            f"others. “Best linear” and “Bayes” are given the truth. The images show {where}",
            mosaics(pattern_row(patterns, config, _SHOWN)),
        ),
        Picture(
            "joint_classes",
            f"The {len(classes)} largest of the {joint.clusters} 2-D classes that glm learns, with "
            f"{joint.angles} in-plane rotations. The images show {where}",
            mosaics(row),
        ),
        Picture(
            "joint_sections",
            f"Central sections of the true intensity, and of the one that glm learns from "
            f"{joint.size} patterns at {joint.rotations} orientations. The learned volume is "
            f"registered to the true one by other sections. The images show {where}",
            mosaics(
                [Mosaic("true intensity", true, limits=limits)],
                [Mosaic("learned intensity", learned, limits=limits)],
            ),
        ),
    ]
