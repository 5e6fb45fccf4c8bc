"""Six faults of real instruments, simulated: the published estimator beside `epca.fit`."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jcomp import epca, families

N, P, SHOWN = 800, 400, 12
POISSON = families.Poisson()


class Case(NamedTuple):
    """Faulty counts whose signal has rank 2."""

    name: str
    counts: np.ndarray
    family: Any = POISSON
    sizes: np.ndarray | None = None
    shown: slice | None = None  # the features on which to draw the components, not the spectrum


def cases(rng: np.random.Generator) -> Iterator[Case]:
    """Simulate two components, and corrupt the counts in each way."""
    signal = rng.uniform(-0.4, 0.4, (N, 2)) @ np.sin(np.outer([1, 2], np.linspace(0, 9, P)))
    rates = np.geomspace(0.5, 5, P) * (1 + signal)

    hot = rng.poisson(rates)
    hot[:, 0] = rng.poisson(1e6, N)
    yield Case("bright", hot, shown=slice(1, None))

    calls = rng.binomial(2, 0.4 * (1 + 0.6 * signal))
    calls[::2] = 2 * rng.binomial(1, 0.4 * (1 + 0.6 * signal[::2]))
    yield Case("samples", calls, families.Binomial(2))

    sizes = 10 ** (2 * rng.random(N))
    sizes /= sizes.mean()
    sized = rng.poisson(rng.gamma(3, sizes[:, None] * rates / 3))
    yield Case("sizes", sized, families.NegativeBinomial(3), sizes)

    yield Case("overdispersion", rng.poisson(rng.gamma(3, rates / 3)))

    struck = rng.poisson(rates)
    struck[rng.choice(N, 8), rng.choice(P, 8)] += 700
    yield Case("rays", struck, shown=slice(None))

    yield Case("huge", rng.poisson(1e8 * rates))


def draw_spectrum(ax: Axes, eigenvalues: Any, edge: float) -> None:
    """Draw a scree plot, with filled markers above the edge."""
    values = np.asarray(eigenvalues)[:SHOWN]
    fills = np.where(values > edge, "C0", "white")
    ax.scatter(np.arange(1, SHOWN + 1), values, fc=fills, ec="C0", zorder=3)
    ax.axhline(edge, color="C3", lw=1, label="edge of the noise")
    ax.set(yscale="log", xlabel="component", ylabel="whitened eigenvalue")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend(frameon=False)


def draw_components(ax: Axes, estimate: Any, features: slice) -> None:
    """Draw the first two components, scaled by their deviations."""
    loadings = np.sqrt(estimate.variances[:2, None]) * np.asarray(estimate.components[:2])
    ax.plot(np.arange(P)[features], loadings[:, features].T, lw=1)
    ax.set(xlabel="feature", ylabel="component × deviation")


def main(pictures: Path | None = None) -> pd.DataFrame:
    """Report the rank that each finds, up to 50.

    Args:
        pictures: A folder for one picture of each fault.
    """
    ranks = {}
    for case in cases(np.random.default_rng(0)):
        with warnings.catch_warnings(action="ignore"):
            model, info = epca.fit(case.counts, case.family, size_factors=case.sizes)
        sample = epca.sample_covariance(case.counts, case.family, size_factors=case.sizes)
        whitened = epca.homogenize(epca.debias(sample))
        published = epca.scale(epca.heterogenize(epca.shrink(whitened, 50)))
        ranks[case.name] = {"published": np.count_nonzero(published.variances), "fit": model.rank}
        if pictures is None:
            continue
        figure = Figure(figsize=(7, 2.4), layout="constrained")
        before, after = figure.subplots(1, 2, sharey=case.name != "rays")
        if case.shown is None:
            eigenvalues = 1 + np.linalg.eigvalsh(np.asarray(whitened.matrix))[::-1]
            draw_spectrum(before, eigenvalues, (1 + np.sqrt(P / N)) ** 2)
            draw_spectrum(after, info.eigenvalues, float(info.edge))
        else:
            draw_components(before, published, case.shown)
            draw_components(after, model, case.shown)
        before.set_title("the published estimator")
        after.set(title="epca.fit", ylabel="")
        figure.savefig(pictures / f"fault_{case.name}.png", dpi=90)
    return pd.DataFrame(ranks).T


if __name__ == "__main__":
    print(tyro.cli(main))
