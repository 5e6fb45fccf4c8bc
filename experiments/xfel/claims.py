"""The slides' claims on diffraction patterns, tested against the metrics."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..results import Claim, Spread
from .config import XfelConfig

_NORMS = {"spectral": "spectral", "frobenius": "Frobenius"}
_BIASED = "Heterogenizing leaves the top eigenvalues biased, until the next stage scales them."


def covariance(metrics: dict[str, Any], config: XfelConfig) -> list[Claim]:
    """Test the claims on the covariance, its eigenvalues and its eigenvectors."""
    at, where = config.sizes.index(config.headline_size), f"at n = {config.headline_size}"
    errors, overlap, rate = metrics["eigenvalue_error"], metrics["overlap"], metrics["rate"]
    top_three = errors["scaled"][at, :3]
    five = {name: Spread(abs(errors[name][at].values).mean(1)) for name in ("scaled", "sample")}
    return [
        *(_stages(metrics[key], norm, config) for key, norm in _NORMS.items()),
        Claim(
            "The debiased estimator converges as 1/√n.",
            "Theorem: exponent −0.5",
            f"Exponent {rate:.3f}",
            "the slope of log Frobenius error against log n is within 0.05 of −0.5",
            abs(rate.mean + 0.5) < 0.05,
        ),
        Claim(
            "ePCA estimates the top five eigenvalues better than the sample covariance.",
            "Shown in a plot",
            f"Error {five['scaled']:.0%} against {five['sample']:.0%}",
            f"its mean absolute percentage error is lower {where}",
            five["scaled"].mean < five["sample"].mean,
        ),
        Claim(
            "Are the top three eigenvalues within 10% of the truth?",
            "",
            "Errors " + ", ".join(f"{top_three[k]:.1%}" for k in range(3)),
            f"each one's mean absolute error is under 10% {where}",
            (abs(top_three.values).mean(0) < 0.1).all(),
            further=True,
        ),
        Claim(
            "ePCA's eigenimages are the nearest to the truth.",
            "Shown as images",
            f"Overlap {overlap['scaled'][at]:.2f}; debiased {overlap['debiased'][at]:.2f}; "
            f"sample {overlap['sample'][at]:.2f}",
            f"its top five have the largest mean squared cosine with the true five {where}",
            overlap["scaled"].mean[at] > max(overlap[k].mean[at] for k in ("debiased", "sample")),
        ),
    ]


def _stages(errors: dict[str, Spread], norm: str, config: XfelConfig) -> Claim:
    at = config.sizes.index(config.headline_size)
    worse = [
        f"{later} at n = {', '.join(map(str, np.array(config.sizes)[rises]))}"
        for earlier, later in pairwise(errors)
        if (rises := errors[later].mean >= errors[earlier].mean).any()
    ]
    values = "; ".join(f"{name} {error[at]:.2f}" for name, error in errors.items())
    exceptions = f". No better than the stage before: {'; '.join(worse)}" if worse else ""
    return Claim(
        f"Each stage lowers the covariance's error in {norm} norm.",
        "“A sequence of improved covariance estimators”",
        f"At n = {config.headline_size}: {values}{exceptions}",
        "at every n, each estimator's mean error is below that of the one before",
        not worse,
        why=_BIASED if worse and all(w.startswith("heterogenized") for w in worse) else "",
    )


def denoising(metrics: dict[str, Any], config: XfelConfig) -> list[Claim]:
    """Test the claims on denoising. Errors are shown times 1000."""
    at, where = config.sizes.index(config.headline_size), f"at n = {config.headline_size}"
    error = {name: Spread(1e3 * s.values) for name, s in metrics["denoising"].items()}
    pca, projection, eblp = error["pca"], error["projection"], error["eblp"]
    gain = metrics["gain_over_pca"][at]
    few = Spread(1e3 * metrics["steerable"].values[:, 0])
    many = eblp[config.sizes.index(config.steerable_rival)]
    return [
        Claim(
            "ePCA's projection denoises better than PCA's, and the EBLP better still.",
            "MSE ×10³ about 3.5, 1.7 and 0.47 at n = 16384, read from a plot",
            f"MSE ×10³ {where}: PCA {pca[at]:.2f}; projection {projection[at]:.2f}; "
            f"EBLP {eblp[at]:.3f} (without the ridge, {error['eblp_plain'][at]:.3f})",
            "the mean errors are in this order at every n",
            ((pca.mean > projection.mean) & (projection.mean > eblp.mean)).all(),
        ),
        Claim(
            "Is the EBLP's error at least 8 times below PCA's?",
            "About 7 times, read from a plot",
            f"{gain:.1f} times",
            f"the mean ratio is at least 8 {where}",
            gain.mean >= 8,
            further=True,
        ),
        Claim(
            "The Anscombe transform with PCA fails at low counts.",
            "“Unsuitable for low-intensity”",
            f"MSE ×10³ {error['anscombe'][at]:.2f}; the mean image alone {error['mean'][at]:.2f}",
            f"it denoises worse than the mean image does {where}",
            error["anscombe"].mean[at] > error["mean"].mean[at],
        ),
        Claim(
            f"Does fit_steerable on {config.steerable_size} images denoise better than fit on "
            f"{config.steerable_rival}?",
            "",
            f"MSE ×10³ {few:.3f} against {many:.3f}",
            "its mean error on the same patterns is lower",
            few.mean < many.mean,
            further=True,
        ),
    ]


def baseline(metrics: dict[str, Any], timings: dict[str, Any], config: XfelConfig) -> list[Claim]:
    """Test the claims on likelihood-based PCA, and on time."""
    error = {name: Spread(1e3 * s.values) for name, s in metrics["collins"].items()}
    ours, published, penalized = error["epca"], error["published"], error["penalized"]
    last, settled = error["final"][0], Spread(error["final"].values[:, 1:].min(1))
    slow, fast, fit = timings["collins_seconds"], timings["epca_seconds"], timings["fit_seconds"]
    where = f"at n = {config.collins.size}"
    return [
        Claim(
            "ePCA denoises better than the likelihood-based PCA of Collins et al.",
            "Shown as images",
            f"MSE ×10³ {ours:.2f} against {published:.2f} (last step: {last:.2f})",
            f"the EBLP's error {where} is below the baseline's at its best step",
            ours.mean < published.mean,
        ),
        Claim(
            "Does ePCA still beat Collins et al. when that is penalized, and tuned on the truth?",
            "",
            f"MSE ×10³ {ours:.2f} against {penalized:.2f} (last step: {settled:.2f})",
            f"the EBLP's error {where} is below the baseline's at its best penalty and step",
            ours.mean < penalized.mean,
            further=True,
            why="The penalty reduces the baseline's overfitting, and its strength and the step are "
            "chosen by the clean patterns, which no user has.",
        ),
        Claim(
            "ePCA is far faster than the likelihood-based PCA.",
            "13.9 s against 10900 s",
            f"{fast:.2f} s against {slow:.1f} s for {config.collins.steps} steps",
            f"{where}, once compiled, it is at least 10 times faster than one fit of the baseline",
            10 * fast.mean <= slow.mean,
            timed=True,
            why=f"Our baseline is {config.collins.steps} compiled steps of Adam on "
            f"{config.collins.size} patterns, where the slides' took three hours.",
        ),
        Claim(
            "Does the fit take under a second, once compiled?",
            "13.9 s",
            f"{fit:.2f} s",
            f"a repeated call on {config.headline_size} patterns, given densely, takes under 1 s",
            fit.mean < 1,
            timed=True,
            further=True,
            why="The time depends on the machine and its load. When several experiments run, this "
            "one has half of the cores.",
        ),
    ]
