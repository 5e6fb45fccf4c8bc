"""One trial of the sweep: every estimator and denoiser, on nested prefixes of one data set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float

from jcomp import epca

from . import covariances, denoisers
from .config import TOP, XfelConfig
from .covariances import LowRank, RunningCovariance, Truth
from .simulator import Population


@dataclass(frozen=True)
class Sample:
    """Counts, and the first few of them densely with their clean patterns, for scoring."""

    counts: scipy.sparse.csr_array
    noisy: Float[np.ndarray, "scored p"]
    clean: Float[np.ndarray, "scored p"]

    @classmethod
    def draw(
        cls, population: Population, n: int, scored: int, rng: np.random.Generator
    ) -> "Sample":
        """Draw n patterns."""
        chosen, counts = population.draw(n, rng)
        return cls(counts, counts[:scored].toarray(), population.patterns[chosen[:scored]])

    def first(self, n: int) -> "Sample":
        """Keep the first n patterns."""
        return Sample(self.counts[:n], self.noisy, self.clean)

    def error(self, denoised: Any) -> float:
        """Return the mean squared error of a pixel."""
        return float(np.mean((np.asarray(denoised) - self.clean) ** 2, dtype=np.float64))


@dataclass(frozen=True)
class Analysis:
    """Every method's results on one sample, by the method's name."""

    errors: dict[str, dict[str, float]]
    spectra: dict[str, LowRank]
    denoised: dict[str, Float[np.ndarray, "scored p"]]


def analyse(
    sample: Sample, running: RunningCovariance, truth: Truth, config: XfelConfig
) -> Analysis:
    """Estimate the covariance and denoise, by every method."""
    model = denoisers.fit_epca(sample.counts, config.rank)
    mean, noisy = np.asarray(model.mean), sample.noisy
    matrix = running.extend_to(sample.counts)
    dense = {"sample": matrix, "debiased": covariances.debiased(matrix, mean)}
    low_rank = {
        "heterogenized": covariances.heterogenized(model),
        "scaled": covariances.scaled(model),
    }
    errors = {name: truth.dense_errors(estimate) for name, estimate in dense.items()}
    errors |= {name: truth.low_rank_errors(estimate) for name, estimate in low_rank.items()}
    spectra = {
        "sample": LowRank.of_matrix(dense["sample"], config.rank),
        "debiased": LowRank.of_matrix(dense["debiased"], TOP),
        **low_rank,
    }
    denoised = {
        "pca": denoisers.project(noisy, mean, spectra["sample"]),
        "anscombe": denoisers.anscombe_pca(sample.counts, noisy, config.rank),
        "projection": denoisers.project(noisy, mean, spectra["scaled"]),
        "eblp_plain": np.asarray(epca.denoise(model, noisy, ridge=0.0, clip=False)),
        "eblp": np.asarray(epca.denoise(model, noisy)),
        "mean": np.broadcast_to(mean, noisy.shape),
        "best_linear": denoisers.best_linear(noisy, truth),
    }
    return Analysis(errors, spectra, denoised)


def denoise_steerable(sample: Sample, config: XfelConfig) -> Float[np.ndarray, "scored p"]:
    """Denoise with the rotation-invariant fit."""
    shape = (-1, config.detector.pixels, config.detector.pixels)
    images = sample.counts.toarray().reshape(shape)
    model = denoisers.fit_epca(images, config.rank, epca.fit_steerable)
    denoised = epca.denoise(model, sample.noisy.reshape(shape))
    return np.asarray(denoised).reshape(sample.noisy.shape)


def steerable_sizes(config: XfelConfig) -> list[int]:
    """Return the sizes at which the rotation-invariant fit runs: it needs few patterns."""
    return sorted({config.steerable_size, config.sizes[0], config.steerable_rival})


def run_trial(
    population: Population, truth: Truth, config: XfelConfig, rng: np.random.Generator
) -> dict[str, Any]:
    """Return one trial's measurements, each as a list over the sizes."""
    everything = Sample.draw(population, config.sizes[-1], config.scored, rng)
    running = RunningCovariance(len(truth.mean))
    found = [analyse(everything.first(n), running, truth, config) for n in config.sizes]
    steerable = [denoise_steerable(everything.first(n), config) for n in steerable_sizes(config)]
    estimators = found[0].errors
    return {
        **{
            norm: {name: [a.errors[name][norm] for a in found] for name in estimators}
            for norm in ("spectral", "frobenius")
        },
        "eigenvalues": {
            name: [a.spectra[name].variances[:TOP].tolist() for a in found] for name in estimators
        },
        "overlap": {
            name: [truth.overlap(a.spectra[name], TOP) for a in found] for name in estimators
        },
        "denoising": {
            name: [everything.error(a.denoised[name]) for a in found] for name in found[0].denoised
        },
        "steerable": [everything.error(denoised) for denoised in steerable],
    }
