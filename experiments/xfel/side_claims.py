"""The metrics, claims and figures on homogenization and shrinkage."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from jcomp import epca

from ..drawing import charts, curve
from ..results import Claim, Picture, Spread
from .config import SpikedConfig
from .spiked import (
    AMPLITUDES,
    RATES,
    STRONG,
    WEAK,
    SpikedTrial,
    distance_from_law,
    marchenko_pastur,
)

_DATA = "spiked Poisson model"
_NORMALIZATIONS = {
    "raw": "Before homogenization",
    "homogenized": "After homogenization",
    "standardized": "Standardized",
}


def measure(trials: list[SpikedTrial], config: SpikedConfig) -> dict[str, Any]:
    """Return the metrics."""
    gamma, spikes = config.features / config.samples, np.array([t.spikes for t in trials])
    top = np.array([t.spiked[: len(WEAK)] for t in trials])
    shrunk = np.asarray(epca.shrink_eigenvalues(top, gamma))
    return {
        "gamma": gamma,
        "distance_noise": {
            name: Spread([distance_from_law(t.noise[name], gamma) for t in trials])
            for name in _NORMALIZATIONS
        },
        "distance_signal": {
            name: Spread([distance_from_law(t.signal[name][len(STRONG) :], gamma) for t in trials])
            for name in _NORMALIZATIONS
        },
        "spike_bias": {
            "unshrunk": Spread(((top - 1) / spikes - 1).mean(1)),
            "shrunk": Spread((shrunk / spikes - 1).mean(1)),
        },
        "amplitudes": AMPLITUDES,
        "recovery": {
            name: Spread([[found[name] for found in t.recovery] for t in trials])
            for name in trials[0].recovery[0]
        },
        "hardy_weinberg_gap": Spread([t.hardy_weinberg for t in trials]),
    }


def claims(metrics: dict[str, Any]) -> list[Claim]:
    """Test the claims."""
    noise, signal = metrics["distance_noise"], metrics["distance_signal"]
    recovery = {name: Spread(s.values.mean(1)) for name, s in metrics["recovery"].items()}
    gap, bias = metrics["hardy_weinberg_gap"].values.max(), metrics["spike_bias"]
    return [
        Claim(
            "Homogenized noise follows the Marchenko–Pastur law.",
            "Theorem",
            f"Distance {noise['homogenized']:.3f}; before homogenization {noise['raw']:.3f}",
            "the Kolmogorov–Smirnov distance is under 0.05 after homogenization, and not before",
            noise["homogenized"].mean < 0.05 < noise["raw"].mean,
        ),
        Claim(
            "Homogenization differs from standardization.",
            "“Different from Standardization”",
            f"Distance {signal['homogenized']:.3f}; standardized {signal['standardized']:.3f}",
            "with a signal present, the standardized bulk is over twice as far from the law",
            signal["standardized"].mean > 2 * signal["homogenized"].mean,
        ),
        Claim(
            "The top eigenvalues are too large, and shrinkage corrects them.",
            "“Need to Shrink!”",
            f"Bias {bias['unshrunk']:.0%}; after shrinkage {bias['shrunk']:.0%}",
            "shrinkage at least halves the spikes' mean relative bias",
            2 * abs(bias["shrunk"].mean) < bias["unshrunk"].mean,
        ),
        Claim(
            "Homogenization improves the recovery of a spike.",
            "“Improves signal strength”",
            f"Squared cosine {recovery['homogenized']:.2f}; debiased {recovery['debiased']:.2f}; "
            f"sample {recovery['sample']:.2f}",
            "over all amplitudes, its first PC is the nearest of the three to the true one",
            recovery["homogenized"].mean > max(recovery["debiased"].mean, recovery["sample"].mean),
        ),
        Claim(
            "For genotypes, homogenization is Hardy–Weinberg normalization.",
            "Equal",
            f"Largest difference {gap:.0e}",
            "no entry of the two covariances differs by 1e-4",
            gap < 1e-4,
        ),
    ]


def pictures(trial: SpikedTrial, metrics: dict[str, Any]) -> list[Picture]:
    """Draw the figures, from one trial's spectra and all trials' metrics."""
    gamma = metrics["gamma"]
    laws, axes = charts(2, 3, 4.6, sharex=True)
    for column, (name, title) in zip(axes.T, _NORMALIZATIONS.items(), strict=True):
        _histogram(column[0], trial.noise[name], gamma)
        _histogram(column[1], trial.signal[name][len(STRONG) :], gamma)
        column[0].set_title(title, size=10)
        column[1].set_xlabel("eigenvalue")
    axes[0, 0].set_ylabel("noise alone")
    axes[1, 0].set_ylabel("with a signal")
    axes[0, 2].legend(frameon=False)

    shrinkage, (spectrum, shrinker, recovery) = charts(1, 3)
    _spiked_spectrum(spectrum, trial, gamma)
    _shrinkers(shrinker, gamma)
    for name, cosines in metrics["recovery"].items():
        curve(recovery, AMPLITUDES, cosines, name)
    recovery.set(xlabel="amplitude of the spike, in counts", ylabel="squared cosine with the truth")
    recovery.legend(frameon=False, fontsize=8)
    return [
        Picture(
            "homogenization",
            f"The density of the bulk's eigenvalues at γ = {gamma:.3g}, for rates from "
            f"{RATES[0]:g} to {RATES[1]:g}. The raw covariance is divided by the mean count. "
            "Standardizing divides by the signal's variance too, so a signal moves its bulk.",
            laws,
            _DATA,
        ),
        Picture(
            "shrinkage",
            "Left: a spiked spectrum after homogenization. Middle: the shrinkers, which undo the "
            "upward bias and give 0 under the bulk's edge. Right: how well each estimator's first "
            "PC finds a weak spike.",
            shrinkage,
            _DATA,
        ),
    ]


def _histogram(ax: Axes, eigenvalues: Float[np.ndarray, " p"], gamma: float) -> None:
    ax.hist(
        eigenvalues, np.arange(0, eigenvalues.max() + 0.1, 0.1).tolist(), density=True, color="0.7"
    )
    ax.plot(*marchenko_pastur(gamma), color="C3", label="Marchenko–Pastur")
    ax.set(xlim=(0, 5), ylim=(0, 1.6), yticks=[0, 0.5, 1, 1.5])


def _spiked_spectrum(ax: Axes, trial: SpikedTrial, gamma: float) -> None:
    values = trial.spiked[:20]
    order, count = np.arange(1, len(values) + 1), len(trial.spikes)
    shrunk = 1 + np.asarray(epca.shrink_eigenvalues(values, gamma))
    ax.plot(order, values, "o", color="0.6", label="sample")
    ax.plot(order, shrunk, ".", color="C0", label="shrunk, plus 1")
    truth = 1 + np.pad(trial.spikes, (0, len(values) - count))
    ax.plot(order, truth, "_", color="C3", ms=10, label="truth, plus 1")
    ax.set(xlabel="order", ylabel="eigenvalue", xticks=order[4::5])
    ax.legend(frameon=False, fontsize=8)


def _shrinkers(ax: Axes, gamma: float) -> None:
    values = np.linspace(1, 8, 300)
    ax.plot(values, values - 1, ":", color="0.4", label="no shrinkage")
    for loss in ("operator", "frobenius", "stein"):
        ax.plot(values, epca.shrink_eigenvalues(values, gamma, loss), label=f"{loss.title()} loss")
    ax.set(xlabel="sample eigenvalue", ylabel="signal variance")
    ax.legend(frameon=False, fontsize=8)
