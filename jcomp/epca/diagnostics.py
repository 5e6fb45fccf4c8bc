"""The diagnostics and the warnings of a fit."""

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
_NOISY_FEATURE = 3  # times the family's noise
_MAX_ROUNDING = 0.03  # of the noise's variance
_LOGARITHM = "if the logarithm of the mean has low rank, use jcomp's glm"


class Noise(PyTree):
    """How the noise departed from the family's, and what `fit` did about it.

    Attributes:
        equalized: Whether the data was whitened by `samples` and `features`. If not, they are 1.
        samples: `(n,)`: each sample's noise variance, relative to the other samples'.
        features: `shape`: each feature's noise variance, relative to the family's.
        level: The overall noise variance relative to the family's, whether equalized or not.
        theta: For counts, the θ of a negative binomial with that much noise, or 0 if there is none.
        rounding: The whitened eigenvalue that rounding errors alone could produce.
        imputed: Whether the signal in the missing entries was imputed before the fit.
        outliers: The number of entries that were treated as missing.
        outlier_places: `(10, 1 + axes)`: the indices of the largest outliers, at most one for each
            sample. Unused rows are -1.
    """

    equalized: Bool[Array, "..."]
    samples: Float[Array, "..."]
    features: Float[Array, "..."]
    level: Float[Array, "..."]
    theta: Float[Array, "..."]
    rounding: Float[Array, "..."]
    imputed: Bool[Array, "..."]
    outliers: Int[Array, "..."]
    outlier_places: Int[Array, "..."]


class Info(PyTree):
    """The diagnostics of a fit. `warnings` describes any problems.

    Attributes:
        rank: How many components have a variance above 0.
        capped: Whether the search for the rank stopped at `max_rank`.
        eigenvalues: The scree plot's eigenvalues, after whitening the noise to variance 1. Those
            below the Marchenko–Pastur edge are approximate.
        edge: The largest eigenvalue expected from the measured noise. With a given rank and noise
            that follows the family, it is the Marchenko–Pastur edge.
        explained: `(rank,)`: the explained variance ratio, of the signal without its noise.
        squared_cosines: `(rank,)`: each component's expected squared cosine with the true one.
        dispersion: The residual variance divided by the family's. It is 1 if the family fits and
            the rank is high enough.
        dispersion_error: The standard error of `dispersion`, assuming Gaussian noise.
        fractional: For a family of counts, the fraction of non-zero entries that are not integers.
        converged: Whether the eigensolver reached `tol`.
        residual: Its largest relative residual.
        passes: How many times it multiplied by the data.
        valid: False if the data was outside the family's bounds or infinite, which under `jit`
            cannot raise an error.
        bright: `shape`: the features, such as hot pixels, that were scaled down for the fit.
        along_mean: `(rank,)`: without size factors, each direction's squared cosine with the
            whitened mean. It is near 1 for a direction that measures the total count.
        noise: A `Noise`, or None from `fit_steerable`, which does not correct the noise.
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
        """The problems that were found. Outside `jit`, `fit` also issues them as warnings."""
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
        if self.noise is not None and float(self.noise.rounding) > _MAX_ROUNDING:
            yield Advice(
                f"The values are so large relative to their noise that {self.edge.dtype} rounding "
                "errors hide weak components.",
                "fit them in float64, with the environment variable JAX_ENABLE_X64=1",
                code="low_precision",
            )
        if self.noise is not None and (count := int(self.noise.outliers)):
            places = [row for row in np.asarray(self.noise.outlier_places).tolist() if row[0] >= 0]
            yield Advice(
                f"The fit treated {count:,} outlying {'entry' if count == 1 else 'entries'} as "
                "missing. Such values, far above the prediction, are often cosmic rays. The "
                f"largest are at {', '.join(map(str, places))} (sample first, counting from 0).",
                "if they are signal, raise {rank}",
                code="outliers",
            )

    def _of_noise(self) -> Iterator[Advice]:
        dispersion, (low, high) = float(self.dispersion), DISPERSION_RANGE
        clear = math.fabs(dispersion - 1) > 4 * float(self.dispersion_error)
        noise = self.noise if self.noise is not None and self.noise.equalized else None
        if noise is not None and (level := float(noise.level)) > _OVERDISPERSED:
            yield self._overdispersed(
                level, float(noise.theta), "The fit used the measured noise instead."
            )
        elif noise is None and clear and dispersion > high:
            yield self._overdispersed(dispersion, 0, "Too low a rank has the same effect.")
        elif clear and dispersion < low:
            yield underdispersed(dispersion)
        if noise is None or float(noise.level) > _OVERDISPERSED:
            return
        if noisy := np.argwhere(np.asarray(noise.features) > _NOISY_FEATURE).tolist():
            yield Advice(
                f"{len(noisy):,} of the features, such as {noisy[0]} counting from 0, are far "
                "noisier than the family allows. The fit gave them less weight.",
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
            "if the samples differ in size, use {size_factors:size factors}",
            _LOGARITHM,
            code="overdispersed",
        )
