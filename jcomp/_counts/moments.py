"""Each feature's mean, variance and noise, corrected for size factors and missing entries."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.compiling import compiled, seldom
from .._base.control import branch, if_needed
from .._base.pytree import PyTree, foreign, static
from .._data import Samples
from ..families import Declared, Family, declared
from ..linalg import safe_divide, safe_sqrt
from .batch import Counts, sized_by_total, sized_relative
from .residuals import LARGE, Residuals, Squares

Average = Callable[[Array, Array], Array]  # a pytree that pools (sums, exposures) into averages


class Design(PyTree):
    """What is known about the data beforehand."""

    family: Family = foreign()
    mask: Bool[Array, "..."] | None
    shape: tuple[int, ...] = static()
    sizing: str = static()  # "none", "given" or "auto"
    weighted: bool = static()

    @property
    def noise(self) -> Declared:
        """The family, with all that it offers."""
        return declared(self.family)


class FeatureMoments(PyTree):
    """Flat summaries of the features, for a sample of size 1.

    A feature is *live* if its noise is positive. The others keep their place with zero weight.
    """

    design: Design
    count: Float[Array, ""]  # n: the samples' total weight, without empty ones
    size_reference: Float[Array, ""]
    mean: Float[Array, " p"]
    variance: Float[Array, " p"]  # v, over the observed entries
    observed: Float[Array, " p"]  # δ, the fraction observed
    noise_var: Float[Array, " p"]  # V(Ȳ)
    noise: Float[Array, " p"]  # the same, averaged over the samples' sizes and weights
    inflation: Float[Array, " p"]  # the noise that is found, over the family's
    nonzero: Float[Array, ""]  # entries in a sample, on average
    fractional: Float[Array, ""]  # the share of non-zero entries that are not whole numbers
    imputed: Bool[Array, ""]  # the gaps hold their predicted signal, so that they lose none
    in_range: Bool[Array, ""]  # the values are within the family's bounds, and no size is negative
    valid: Bool[Array, ""]  # besides, there are two samples or more, and the moments are finite

    @property
    def live(self) -> Bool[Array, " p"]:
        """The features that count."""
        return self.noise_var > 0

    @property
    def terms(self) -> Float[Array, "3 p"]:
        """The constant, linear and quadratic parts of V(Ȳ)."""
        return self.design.noise._variance_terms(self.mean.reshape(self.design.shape)).reshape(
            3, -1
        )

    @property
    def effective_noise(self) -> Float[Array, " p"]:
        """D: the noise of Z / δ, in which a missing entry loses signal as well as noise."""
        noise = self.noise * self.inflation
        lost = ~self.imputed * (1 - self.observed) * jnp.maximum(self.variance - noise, -noise)
        return safe_divide(noise + lost, self.observed * self.live)

    @property
    def whitener(self) -> Float[Array, " p"]:
        """The scaling of Z's columns for which ZᵀZ is D^-½ S D^-½."""
        return safe_divide(1, self.observed * safe_sqrt(self.count * self.effective_noise))

    @property
    def rounding(self) -> Float[Array, ""]:
        """The whitened eigenvalue that an error of one epsilon in every entry could give."""
        epsilon = jnp.finfo(self.mean.dtype).eps
        return jax.lax.stop_gradient(safe_divide((epsilon * self.mean) ** 2, self.noise).sum())

    @property
    def gamma(self) -> Float[Array, ""]:
        """The aspect ratio p / n, counting live features only."""
        return self.live.sum() / self.count


class _Sums(PyTree):
    count: Array
    size: Array
    rows: Array
    powers: Array  # Σ weight · share observed · (1/s, 1, s), and Σ share observed
    totals: Array
    exposure: Array
    observed: Array
    nonzero: Array
    fractional: Array
    invalid: Array


def centered_with_moments(
    samples: Samples, design: Design, average: Average
) -> tuple[Samples, FeatureMoments]:
    """Return the batches as `Residuals`, and the moments: in two passes, or three for totals."""
    sums = samples.sum(_sums, design)
    if design.sizing == "auto":
        samples = samples.map(sized_by_total, _first_moments(sums, design, average).mean)
        sums = samples.sum(_sums, design)
    first = _first_moments(sums, design, average)
    coarse, large = _hazards(first)
    moments = branch(
        coarse, lambda: _refined(first, samples.sum(_remainders, first), average), lambda: first
    )
    center = if_needed(large, lambda: _center, lambda: _center_small)
    samples = samples.map(center, moments.mean, moments.size_reference)
    return samples, with_variance(samples, moments, average)


def with_variance(residuals: Samples, moments: FeatureMoments, average: Average) -> FeatureMoments:
    """Measure the variance, in one pass."""
    return _with_variance(moments, residuals.sum(Residuals.column_squares), average)


def first_moments(samples: Samples, design: Design, average: Average) -> FeatureMoments:
    """Return the moments without the variance, for the sizes that the batches have."""
    return _first_moments(samples.sum(_sums, design), design, average)


@seldom
def _sums(counts: Counts, design: Design) -> _Sums:
    weights, entries, sizes = counts.weights, counts.values.entries, counts.sizes
    precisions = weights * counts.precisions
    exposure, observed = counts.observed_transpose_dot(
        jnp.stack([precisions * sizes, weights], 1)
    ).T
    share = counts.observed_dot(jnp.ones((len(observed), 1), sizes.dtype))[:, 0]
    powers = jnp.stack([safe_divide(precisions, sizes), precisions, precisions * sizes, weights])
    low, high = map(jnp.asarray, design.noise.bounds)
    outside = (entries != 0) & ((entries < low.min()) | (entries > high.max()))
    return _Sums(
        count=weights.sum(),
        size=(weights * sizes).sum(),
        rows=counts.counted.sum(),
        powers=(powers * share[None]).sum(1),
        totals=counts.values.transpose_dot(precisions[:, None])[:, 0],
        exposure=jnp.where(observed > 0, exposure, 0),
        observed=observed,
        nonzero=(entries != 0).sum(dtype=weights.dtype),
        fractional=(jnp.abs(entries - entries.round()) > 1e-3).sum(dtype=weights.dtype),
        invalid=(outside.any() | ~((sizes >= 0) & (weights >= 0)).all()).astype(weights.dtype),
    )


@compiled
def _first_moments(sums: _Sums, design: Design, average: Average) -> FeatureMoments:
    usable = jnp.ones(math.prod(design.shape), bool) if design.mask is None else design.mask.ravel()
    reference = sums.size / sums.count
    mean = average(sums.totals, usable * sums.exposure / reference)
    variance = design.noise.variance(mean.reshape(design.shape))
    variance = jnp.broadcast_to(variance, design.shape).ravel().astype(mean.dtype)
    noise_var = jnp.maximum(variance, 0) * (usable & (sums.observed > 0))
    # The weighted mean of V(s Ȳ) / s over the samples, which is exact for any quadratic V.
    terms = design.noise._variance_terms(mean.reshape(design.shape)).reshape(3, -1)
    powers = safe_divide(sums.powers[:3], sums.powers[3]) * reference ** jnp.array([1, 0, -1])
    noise = noise_var + (terms * (powers - 1)[:, None]).sum(0)
    return FeatureMoments(
        design=design,
        count=sums.count,
        size_reference=reference,
        mean=mean,
        variance=jnp.zeros_like(mean),
        observed=usable * sums.observed / sums.count,
        noise_var=noise_var,
        noise=jnp.maximum(noise, 1e-3 * noise_var),
        inflation=jnp.ones_like(mean),
        nonzero=sums.nonzero / sums.rows,
        fractional=safe_divide(sums.fractional, sums.nonzero),
        imputed=jnp.zeros((), bool),
        in_range=sums.invalid == 0,
        valid=(sums.invalid == 0) & jnp.isfinite(noise_var + mean**2).all() & (sums.count > 1),
    )


@seldom
def _center(counts: Counts, mean: Float[Array, " p"], reference: Float[Array, ""]) -> Residuals:
    return Residuals.of(sized_relative(counts, reference), mean)


@seldom
def _center_small(counts: Counts, mean: Array, reference: Array) -> Residuals:
    return Residuals.of(sized_relative(counts, reference), mean, large=False)


@compiled
def _hazards(moments: FeatureMoments) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Tell whether the mean is coarse, and whether it is large.

    It is coarse if the rounding of a long sum, some 100 epsilons, could pass for a component.
    """
    return 100**2 * moments.rounding > 1e-3, moments.mean.max() > LARGE


def _remainders(counts: Counts, moments: FeatureMoments) -> tuple[Array, Array]:
    residuals = _center(counts, moments.mean, moments.size_reference)
    exposure = (counts.weights * counts.precisions * residuals.counts.sizes)[:, None]
    return residuals.transpose_dot(safe_sqrt(exposure)), counts.observed_transpose_dot(exposure)


@compiled
def _refined(
    moments: FeatureMoments, remainders: tuple[Array, Array], average: Average
) -> FeatureMoments:
    """Correct the mean's rounding error by the mean of the residuals."""
    sums, exposure = remainders
    correction = average(sums[:, 0], exposure[:, 0] * moments.live)
    return moments.replace(mean=moments.mean + jax.lax.stop_gradient(correction))


@compiled
def _with_variance(moments: FeatureMoments, squares: Squares, average: Average) -> FeatureMoments:
    variance = average(squares.sums, moments.observed * moments.count)
    return moments.replace(variance=variance, valid=moments.valid & jnp.isfinite(variance).all())
