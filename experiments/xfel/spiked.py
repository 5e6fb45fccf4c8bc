"""The slides' side claims, tested on small spiked models through ePCA's separate stages."""

from dataclasses import dataclass

import numpy as np
import scipy.integrate
import scipy.stats
from jaxtyping import Float

from jcomp import epca, families

from .config import SpikedConfig

RATES = 0.5, 8.0  # of the dimmest and the brightest feature
AMPLITUDES = np.linspace(0.05, 0.4, 8)  # of a single spike, in counts
STRONG = np.array([0.45, 0.3, 0.2])  # relative amplitudes, at which standardizing goes wrong
WEAK = np.array([0.16, 0.12, 0.09])  # amplitudes in counts, at which shrinking matters

Spectra = dict[str, Float[np.ndarray, " p"]]


def marchenko_pastur(gamma: float) -> tuple[Float[np.ndarray, " g"], Float[np.ndarray, " g"]]:
    """Return points across the law's support, and its density at them, for γ < 1."""
    low, high = (1 - gamma**0.5) ** 2, (1 + gamma**0.5) ** 2
    x = np.linspace(low, high, 2001)
    return x, np.sqrt((high - x) * (x - low)) / (2 * np.pi * gamma * x)


def distance_from_law(eigenvalues: Float[np.ndarray, " p"], gamma: float) -> float:
    """Return the Kolmogorov–Smirnov distance from the Marchenko–Pastur law."""
    x, density = marchenko_pastur(gamma)
    cumulative = scipy.integrate.cumulative_trapezoid(density, x, initial=0)
    return float(scipy.stats.kstest(eigenvalues, lambda v: np.interp(v, x, cumulative)).statistic)


@dataclass(frozen=True)
class SpikedCounts:
    """Poisson counts whose rates are mean + factors · patterns, with factors of ±1."""

    counts: Float[np.ndarray, "n p"]
    mean: Float[np.ndarray, " p"]
    patterns: Float[np.ndarray, "k p"]

    @classmethod
    def draw(
        cls,
        config: SpikedConfig,
        amplitudes: Float[np.ndarray, " k"],
        rng: np.random.Generator,
        *,
        relative: bool,
    ) -> "SpikedCounts":
        """Use random signs at each amplitude, which is in counts or relative to the mean."""
        mean = np.geomspace(*RATES, config.features)
        signs = rng.choice([-1, 1], (len(amplitudes), config.features))
        patterns = amplitudes[:, None] * signs * (mean if relative else 1)
        factors = rng.choice([-1, 1], (config.samples, len(amplitudes)))
        return cls(rng.poisson(mean + factors @ patterns).astype(np.float32), mean, patterns)

    @property
    def spikes(self) -> Float[np.ndarray, " k"]:
        """The signal's eigenvalues, in units of the noise."""
        return np.linalg.svd(self.patterns / np.sqrt(self.mean), compute_uv=False) ** 2


def spectra(counts: Float[np.ndarray, "n p"]) -> Spectra:
    """Return the eigenvalues, descending, of the covariance under three normalizations."""
    sample = epca.sample_covariance(counts, families.Poisson())
    homogenized = np.asarray(epca.homogenize(epca.debias(sample)).matrix)
    matrices = {
        "raw": np.asarray(sample.matrix) / counts.mean(),
        "homogenized": homogenized + np.eye(len(homogenized)),
        "standardized": np.corrcoef(counts.T),
    }
    return {name: np.linalg.eigvalsh(matrix)[::-1] for name, matrix in matrices.items()}


def spike_recovery(data: SpikedCounts) -> dict[str, float]:
    """Return the squared cosine between the true pattern and each estimator's first PC."""
    sample = epca.sample_covariance(data.counts, families.Poisson())
    debiased = epca.debias(sample)
    stages = {"sample": sample, "debiased": debiased, "homogenized": epca.homogenize(debiased)}
    found = {name: np.linalg.eigh(stage.matrix)[1][:, -1] for name, stage in stages.items()}
    found["homogenized"] = found["homogenized"] * np.sqrt(np.asarray(sample.noise_var))
    truth = data.patterns[0] / np.linalg.norm(data.patterns[0])
    return {name: float((v @ truth) ** 2 / (v @ v)) for name, v in found.items()}


def hardy_weinberg_gap(config: SpikedConfig, rng: np.random.Generator) -> float:
    """Return the largest gap between S_h + I and the covariance of (g − 2f) / √(2f(1 − f))."""
    frequencies = rng.uniform(0.2, 0.8, (2, config.features))  # of two populations
    genotypes = rng.binomial(2, frequencies[rng.integers(2, size=config.samples)])
    sample = epca.sample_covariance(genotypes, families.Binomial(2))
    ours = np.asarray(epca.homogenize(epca.debias(sample)).matrix) + np.eye(config.features)
    f = genotypes.mean(0) / 2
    normalized = (genotypes - 2 * f) / np.sqrt(2 * f * (1 - f))
    return float(np.abs(ours - normalized.T @ normalized / config.samples).max())


@dataclass(frozen=True)
class SpikedTrial:
    """One trial of every side claim.

    Attributes:
        noise: The spectra of counts with no signal.
        signal: The spectra of counts with the `STRONG` spikes.
        spiked: The homogenized spectrum of counts with the `WEAK` spikes.
        spikes: The true sizes of those.
        recovery: `spike_recovery` at each of `AMPLITUDES`.
        hardy_weinberg: `hardy_weinberg_gap`.
    """

    noise: Spectra
    signal: Spectra
    spiked: Float[np.ndarray, " p"]
    spikes: Float[np.ndarray, " k"]
    recovery: list[dict[str, float]]
    hardy_weinberg: float

    @classmethod
    def run(cls, config: SpikedConfig, rng: np.random.Generator) -> "SpikedTrial":
        """Draw the data and measure it."""
        strong = SpikedCounts.draw(config, STRONG, rng, relative=True)
        weak = SpikedCounts.draw(config, WEAK, rng, relative=False)
        single = (SpikedCounts.draw(config, a, rng, relative=False) for a in AMPLITUDES[:, None])
        return cls(
            noise=spectra(SpikedCounts.draw(config, np.zeros(0), rng, relative=False).counts),
            signal=spectra(strong.counts),
            spiked=spectra(weak.counts)["homogenized"],
            spikes=weak.spikes,
            recovery=[spike_recovery(data) for data in single],
            hardy_weinberg=hardy_weinberg_gap(config, rng),
        )
