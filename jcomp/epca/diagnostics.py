"""What a fit reports beside its model: how much it found, and whether to believe it."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.advice import Advice
from .._base.checks import of_each_fit
from .._base.pytree import PyTree, static
from .._counts.advice import (
    DISPERSION_RANGE,
    MISFIT,
    advice_on_totals,
    advice_on_values,
    rank_capped,
    underdispersed,
)

_OVERDISPERSED = 1.05  # the level of equalized noise that is worth a warning
_WILD = 3  # times the family's noise: a feature that is noisy by itself
_COARSE = 0.03
_LOGARITHM = "if it is the logarithm of the mean that has low rank, use jcomp's glm"


class Noise(PyTree):
    """How the noise departed from the family's, and what `fit` did about it.

    Attributes:
        equalized: Whether the data was whitened by the next two. If not, they are 1.
        samples: `(n,)`: each sample's noise, relative to the others'.
        features: `shape`: each feature's noise, over the family's.
        level: The features' noise over the family's on the whole, whether equalized or not.
        theta: For counts, the θ of the negative binomial with that much noise, or 0 if none has.
        rounding: The whitened eigenvalue that the floating-point type's rounding could give.
        outliers: How many entries were set aside as missing.
        outlier_places: `(10, 1 + axes)`: the index of the worst of them, one for each sample at
            most. The spare rows are -1.
    """

    equalized: Bool[Array, "..."]
    samples: Float[Array, "..."]
    features: Float[Array, "..."]
    level: Float[Array, "..."]
    theta: Float[Array, "..."]
    rounding: Float[Array, "..."]
    outliers: Int[Array, "..."]
    outlier_places: Int[Array, "..."]


class Info(PyTree):
    """How a fit went. `warnings` puts whatever is amiss in plain words.

    Attributes:
        rank: How many components have a variance above 0.
        capped: Whether the search for the rank stopped at `max_rank`.
        eigenvalues: The top eigenvalues after whitening, where the noise has variance 1. Those
            under the Marchenko–Pastur edge are approximate.
        edge: The largest eigenvalue expected of noise. It is worked out from the noise that was
            found; but with a given rank and nothing to mend, it is Marchenko and Pastur's.
        explained: `(rank,)`: each component's share of the signal's variance, noise excluded.
        squared_cosines: `(rank,)`: each component's expected squared cosine with the true one.
        dispersion: The variance left outside the components over the family's noise: 1 if the
            family fits and the rank is enough.
        dispersion_error: Its standard error if so, as for Gaussian noise.
        fractional: For a family of counts, the share of non-zero entries that are not whole.
        converged: Whether the eigensolver reached `tol`.
        residual: Its largest relative residual.
        passes: How many times it multiplied by the data.
        valid: False if the data was outside the family's bounds or infinite, which under `jit`
            cannot raise an error.
        bright: `shape`: the features so much brighter than the signal that they were treated apart.
        along_mean: `(rank,)`: for counts without sizes, each direction's squared cosine with the
            mean, after whitening. It is near 1 for one that measures the samples' totals.
        noise: A `Noise`; None from `fit_steerable`, which takes the family at its word.
    """

    rank: Int[Array, "..."]
    capped: Bool[Array, "..."]
    eigenvalues: Float[Array, "..."]
    edge: Float[Array, "..."]
    explained: Float[Array, "..."]
    squared_cosines: Float[Array, "..."]
    dispersion: Float[Array, "..."]
    dispersion_error: Float[Array, "..."]
    fractional: Float[Array, "..."]
    converged: Bool[Array, "..."]
    residual: Float[Array, "..."]
    passes: Int[Array, "..."]
    valid: Bool[Array, "..."]
    bright: Bool[Array, "..."] | None = None
    along_mean: Float[Array, "..."] | None = None
    noise: Noise | None = None
    _unbounded: bool = static(default=True)  # counts, which a negative binomial might suit

    @property
    def warnings(self) -> list[Advice]:
        """What is amiss, if anything. Outside `jit`, `fit` also issues these as warnings."""
        if np.ndim(self.valid):
            return of_each_fit(self)
        return [
            *self._of_values(),
            *self._of_noise(),
            *advice_on_totals(self.along_mean),
            *self._of_search(),
        ]

    def _of_values(self) -> Iterator[Advice]:
        yield from advice_on_values(self.valid, self.fractional)
        if self.noise is not None and float(self.noise.rounding) > _COARSE:
            yield Advice(
                f"The values are so large beside their noise that {self.edge.dtype} cannot tell "
                "weak components from rounding.",
                "fit them in float64, with the environment variable JAX_ENABLE_X64=1",
                code="low_precision",
            )
        if self.noise is not None and (count := int(self.noise.outliers)):
            places = [row for row in np.asarray(self.noise.outlier_places).tolist() if row[0] >= 0]
            yield Advice(
                f"Set aside {count:,} {'entry' if count == 1 else 'entries'} far above what the "
                "components predict, as cosmic rays would be. Counting from 0, with the sample "
                f"first, the worst are at {', '.join(map(str, places))}.",
                "if they are signal, raise {rank}",
                code="outliers",
            )

    def _of_noise(self) -> Iterator[Advice]:
        dispersion, (low, high) = float(self.dispersion), DISPERSION_RANGE
        clear = math.fabs(dispersion - 1) > 4 * float(self.dispersion_error)
        noise = self.noise if self.noise is not None and self.noise.equalized else None
        if noise is not None and (level := float(noise.level)) > _OVERDISPERSED:
            yield self._overdispersed(
                level, float(noise.theta), "The fit used the noise that it found."
            )
        elif noise is None and clear and dispersion > high:
            yield self._overdispersed(dispersion, 0, "Or else the rank is too low.")
        elif clear and dispersion < low:
            yield underdispersed(dispersion)
        if noise is None or float(noise.level) > _OVERDISPERSED:
            return
        if wild := np.argwhere(np.asarray(noise.features) > _WILD).tolist():
            yield Advice(
                f"{len(wild):,} of the features, such as {wild[0]} counting from 0, vary by "
                "themselves far more than the family allows. The fit took that for noise.",
                "if they are faulty, leave them out with {mask}",
                code="noisy_features",
            )

    def _of_search(self) -> Iterator[Advice]:
        if self.capped:
            yield rank_capped(_LOGARITHM)
        if not self.converged:
            yield Advice(
                f"The eigensolver stopped at a residual of {float(self.residual):.1e}, so the "
                "weakest components are approximate.",
                "if they matter, raise {max_passes}",
                code="not_converged",
            )

    def _overdispersed(self, level: float, theta: float, outcome: str) -> Advice:
        family = "the negative binomial" + (f", NegativeBinomial({theta:.2g})" * (theta > 0))
        return Advice(
            f"{MISFIT} the data is overdispersed, with {level:.3g} times the family's variance. "
            + outcome,
            *[f"try {{family:{family}}}"] * self._unbounded,
            "if the samples differ in size, {size_factors:size factors}",
            _LOGARITHM,
            code="overdispersed",
        )
