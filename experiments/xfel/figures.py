"""The figures on diffraction patterns."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from ..drawing import Mosaic, charts, curve, mosaics
from ..results import Picture, Spread
from .config import TOP, XfelConfig
from .covariances import LowRank
from .denoisers import anscombe_moments

_DENOISERS: dict[str, tuple[str, dict[str, Any]]] = {
    "pca": ("PCA", {"color": "C4"}),
    "anscombe": ("Anscombe + PCA", {"color": "C1", "ls": "--"}),
    "projection": ("ePCA projection", {"color": "C7"}),
    "eblp_plain": ("EBLP, no ridge", {"color": "C2", "ls": "--"}),
    "eblp": ("EBLP", {"color": "C2"}),
    "mean": ("mean alone", {"color": "k", "ls": ":", "marker": "", "lw": 1}),
    "best_linear": ("best linear", {"color": "k", "ls": "-.", "marker": "", "lw": 1}),
}
_PATTERNS = {"clean": "clean", "noisy": "photons", "collins": "likelihood PCA"}
_PATTERNS |= {"glm": "glm, 2-D", "volume": "glm, 3-D", "bayes": "Bayes"} | {
    name: label for name, (label, _) in _DENOISERS.items()
}


def covariance_error(metrics: dict[str, Any]) -> Picture:
    """Plot each estimator's error against n."""
    figure, axes = charts(1, 2, 3.6)
    sizes = np.array(metrics["sizes"])
    for ax, norm in zip(axes, ("spectral", "Frobenius"), strict=True):
        for name, error in metrics[norm.lower()].items():
            curve(ax, sizes, error, name)
        ax.set(ylabel=f"error in {norm} norm", yscale="log")
        _size_axis(ax, sizes)
    guide = 1.3 * metrics["frobenius"]["debiased"].mean[0] * np.sqrt(sizes[0] / sizes)
    axes[1].plot(sizes, guide, "k:", lw=1, label="slope of 1/√n")
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside right center", frameon=False)
    caption = "The error of each successive covariance estimator. Bars are one standard deviation."
    return Picture("covariance_error", caption, figure)


def eigenvalue_error(metrics: dict[str, Any]) -> Picture:
    """Plot the percentage error of each top eigenvalue against n."""
    figure, axes = charts(1, TOP, 3.6, sharey=True)
    for k, ax in enumerate(axes):
        for name, error in metrics["eigenvalue_error"].items():
            curve(ax, metrics["sizes"], Spread(100 * error.values[:, :, k]), name)
        ax.axhspan(-10, 10, color="0.92")
        ax.set_yscale("symlog", linthresh=10)
        ax.set_title(f"λ{k + 1} = {metrics['true_eigenvalues'][k]:.3g}", size=10)
        _size_axis(ax, metrics["sizes"])
        ax.tick_params(axis="x", labelrotation=90)
    axes[0].set_ylabel("error, % of the truth")
    entries = axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=4, frameon=False)
    caption = (
        "The error of the top five eigenvalues; “scaled” is ePCA's result. The scale is linear "
        "within the grey band of ±10%, and logarithmic beyond it."
    )
    return Picture("eigenvalues", caption, figure)


def eigenimages(truth: LowRank, spectra: dict[str, LowRank], config: XfelConfig) -> Picture:
    """Show the top eigenvectors of the truth and of three estimators."""
    shown = {"true": truth, "ePCA": spectra["scaled"]}
    shown |= {name: spectra[name] for name in ("debiased", "sample")}
    rows = []
    for name, covariance in shown.items():
        images = middle(covariance.components[:TOP], config)
        images = images / np.abs(images).max((1, 2), keepdims=True)
        values = ", ".join(f"{value:.2f}" for value in covariance.variances[:TOP])
        rows.append([Mosaic(f"{name}: eigenvalues {values}", images, signed=True)])
    caption = (
        f"Eigenimages at γ = {config.detector.pixels**2 / config.headline_size:.3g}, in order of "
        "eigenvalue: the central half of the detector, each on its own scale. Where two "
        "eigenvalues are equal, their eigenimages are defined only up to a rotation."
    )
    return Picture("eigenimages", caption, mosaics(*rows, width=6))


def pattern_row(patterns: dict[str, Any], config: XfelConfig, count: int) -> list[Mosaic]:
    """Return a column of patterns for each method, on one square-root scale."""
    limits = 0.0, float(np.sqrt(np.max(patterns["clean"])))
    return [
        Mosaic(
            _PATTERNS[name],
            np.sqrt(middle(np.asarray(rates)[:count], config).clip(0)),
            columns=1,
            limits=limits,
        )
        for name, rates in patterns.items()
    ]


def reconstructions(patterns: dict[str, Any], config: XfelConfig) -> Picture:
    """Show clean, noisy and denoised patterns."""
    caption = (
        f"Clean, noisy and reconstructed patterns, from a fit to {config.headline_size}: the "
        "middle half of the detector, on a square-root scale."
    )
    return Picture("reconstructions", caption, mosaics(pattern_row(patterns, config, 3)))


def denoising_error(metrics: dict[str, Any], config: XfelConfig) -> Picture:
    """Plot each denoiser's error against n, and why the Anscombe transform does not help."""
    figure, (ax, stabilized) = charts(1, 2, 4.2, width_ratios=[2, 1])
    for name, (label, style) in _DENOISERS.items():
        curve(ax, metrics["sizes"], metrics["denoising"][name], label, **style)
    curve(ax, metrics["steerable_sizes"], metrics["steerable"], "EBLP, fit_steerable", color="C0")
    ax.set(ylabel="mean squared error", yscale="log")
    _size_axis(ax, sorted({*metrics["sizes"], *metrics["steerable_sizes"]}))
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    rates = np.geomspace(1e-3, 30, 100)
    stabilized.semilogx(rates, anscombe_moments(rates)[1], color="C1")
    stabilized.axvline(config.detector.photons, color="k", ls=":", lw=1)
    stabilized.set(xlabel="mean count", ylabel="variance after the Anscombe transform")
    caption = (
        "Left: denoising error against n. “Best linear” knows the true mean and covariance. Right: "
        "the Anscombe transform makes the variance 1 only above a few counts; the dotted line is "
        "these patterns' mean."
    )
    return Picture("denoising_error", caption, figure)


def baseline(trial: dict[str, Any], config: XfelConfig) -> list[Picture]:
    """Show the learning curves and the reconstructions of one trial of the baseline."""
    figure, ax = charts(1, 1)
    for penalty, errors in zip((0, *config.collins.penalties), trial["errors"], strict=True):
        ax.semilogy(np.arange(1, len(errors) + 1), errors, label=f"penalty {penalty:g}")
    ax.axhline(trial["epca_error"], color="k", ls="--", label="ePCA's EBLP")
    ax.set(xlabel="steps of Adam", ylabel="mean squared error")
    figure.legend(loc="outside right center", frameon=False)
    return [
        Picture(
            "collins_error",
            f"The denoising error of likelihood-based PCA as it is fitted to {config.collins.size} "
            "patterns. Penalty 0 is the method of Collins et al.",
            figure,
        ),
        Picture(
            "collins_reconstructions",
            "Its reconstructions at its best penalty and step, beside ePCA's from the same counts.",
            mosaics(pattern_row(trial["examples"], config, 2), width=6),
        ),
    ]


def middle(flat: Float[np.ndarray, "n p"], config: XfelConfig) -> Float[np.ndarray, "n h h"]:
    """Return the central half of each pattern."""
    side = config.detector.pixels
    middle = slice(side // 4, side - side // 4)
    return flat.reshape(-1, side, side)[:, middle, middle]


def _size_axis(ax: Axes, sizes: Any) -> None:
    ax.set(xscale="log", xlabel="patterns, n")
    ax.set_xticks(sizes, [str(n) for n in sizes])
    ax.set_xticks([], minor=True)
