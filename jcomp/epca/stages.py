"""The paper's six covariance estimators, each a pure function of the one before."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.control import cond, iterate
from .._base.pytree import PyTree, static
from .._base.types import Data, Sizes
from .._counts.loading import measure, read
from .._counts.moments import FeatureMoments
from .._counts.residuals import Residuals
from .._data import Samples, over_samples
from ..families import Family
from ..linalg import (
    eigh,
    matmul,
    orthonormalize,
    positive_peak,
    right_singular,
    safe_divide,
    safe_sqrt,
)
from .bright import dimmed
from .shrinkage import Shrinker
from .spikes import Spikes


class Estimate(PyTree):
    """A covariance estimate at some stage. `matrix` gives it as p×p, with the features flattened.

    Attributes:
        stage: The name of the function that made it.
        components: From `shrink` on, the eigenvectors as rows, `(rank, p)`.
        variances: From `shrink` on, the eigenvalues, descending.
    """

    stage: str = static()
    components: Float[Array, "..."] | None = None
    variances: Float[Array, "..."] | None = None
    _moments: FeatureMoments
    _dense: Float[Array, "..."] | None = None
    _spikes: Spikes | None = None
    _mixing: Float[Array, "..."] | None = None  # each component's share of each spike
    _cosines: Float[Array, "..."] | None = None
    _limit: Float[Array, "..."] | None = None  # from `equalize`: what an eigenvalue must pass
    _gain: Float[Array, "..."] | None = None  # and what the weights have taken from each spike
    _dimming: Float[Array, "..."] | None = None  # of the bright features, until `scale`

    @property
    def matrix(self) -> Float[Array, "p p"]:
        """The estimate itself."""
        if self._dense is not None:
            return self._dense
        assert self.components is not None
        assert self.variances is not None
        return matmul(self.components.T * self.variances[None], self.components)

    @property
    def mean(self) -> Float[Array, " p"]:
        """Ȳ."""
        return self._moments.mean

    @property
    def noise_var(self) -> Float[Array, " p"]:
        """D: the noise on the sample covariance's diagonal."""
        return self._moments.effective_noise

    @property
    def gamma(self) -> Float[Array, ""]:
        """γ = p / n, without the features whose D is 0."""
        return self._moments.gamma

    @property
    def spikes(self) -> Float[Array, " k"] | None:
        """ℓ, from `shrink` on."""
        return None if self._spikes is None else self._spikes.sizes


@over_samples
def sample_covariance(
    counts: Data,
    family: Family,
    *,
    size_factors: Sizes = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Estimate:
    """Return S = Σ (Y − Ȳ)(Y − Ȳ)ᵀ / n. The arguments are those of `fit`.

    Examples:
        >>> from jcomp import epca, families
        >>> sample = epca.sample_covariance([[0, 1], [4, 1]], families.Poisson())
        >>> sample.matrix.tolist(), epca.debias(sample).matrix.tolist()
        ([[4.0, 0.0], [0.0, 0.0]], [[2.0, 0.0], [0.0, -1.0]])
    """
    return covariance_of(*measure(*read(counts, family, size_factors, mask, weights=weights)))


def covariance_of(samples: Samples, moments: FeatureMoments) -> Estimate:
    """Return the first stage, given the residuals."""
    gram = samples.sum(Residuals.gram, np.eye(math.prod(samples.shape), dtype=samples.dtype))
    matrix = _scaled(gram, safe_divide(1, moments.observed)) / moments.count
    return Estimate(stage="sample_covariance", _moments=moments, _dense=matrix)


def debias(estimate: Estimate) -> Estimate:
    """Return S_d = S − D: the noise sits on the diagonal, and is known from the mean."""
    _expect(estimate, "sample_covariance")
    return estimate.replace(stage="debias", _dense=estimate.matrix - jnp.diag(estimate.noise_var))


def homogenize(estimate: Estimate) -> Estimate:
    """Return S_h = D^-½ S_d D^-½, whose noise follows the Marchenko–Pastur law."""
    _expect(estimate, "debias")
    whitener = safe_divide(1, safe_sqrt(estimate.noise_var))
    return estimate.replace(stage="homogenize", _dense=_scaled(estimate.matrix, whitener))


def shrink(estimate: Estimate, rank: int, *, shrinker: Shrinker = "operator") -> Estimate:
    """Return η(S_h): the top `rank` eigenvalues shrunk by `shrink_eigenvalues`, and the rest 0."""
    _expect(estimate, "homogenize")
    if checks.whole("rank", rank, 1) > len(estimate.mean):
        raise ValueError(f"rank is {rank}, but must be at most the {len(estimate.mean)} features.")
    values, vectors = eigh(estimate.matrix + jnp.diag(estimate._moments.live))
    moments = estimate._moments
    values, vectors = values[:rank], vectors[:, :rank]
    if estimate._gain is None or estimate._limit is None:
        return from_spikes(moments, spikes_of(moments, values, vectors, shrinker))
    gain = jnp.pad(estimate._gain, (0, rank), constant_values=1)[:rank]
    spikes = spikes_of(moments, values * (values > estimate._limit), vectors, shrinker, gain)
    return from_spikes(*dimmed(moments, spikes))


def spikes_of(
    moments: FeatureMoments, values: Array, vectors: Array, shrinker: Shrinker, gain: Any = 1
) -> Spikes:
    """Shrink the top eigenpairs of S_h + I."""
    noise = moments.effective_noise.sum() / jnp.maximum(moments.live.sum(), 1)
    vectors = vectors * moments.live[:, None]
    return Spikes.of(values, vectors, moments.gamma, noise, shrinker, gain)


def from_spikes(moments: FeatureMoments, spikes: Spikes, dimming: Any = None) -> Estimate:
    """Return the result of `shrink`, given its spikes."""
    return Estimate(
        stage="shrink",
        components=spikes.vectors.T,
        variances=spikes.shrunk,
        _moments=moments,
        _spikes=spikes,
        _dimming=dimming,
    )


@jax.jit
def heterogenize(estimate: Estimate) -> Estimate:
    """Return S_he = D^½ η(S_h) D^½, back in the data's units.

    Each component has its largest entry positive. One below the noise edge gets variance 0 and
    an arbitrary unit vector on the features in use, orthogonal to the rest.
    """
    _expect(estimate, "shrink")
    spikes = estimate._spikes
    assert spikes is not None
    tall = safe_sqrt(estimate.noise_var)[:, None] * spikes.vectors * safe_sqrt(spikes.shrunk)[None]
    components, variances, mixing = diagonalize(tall, spikes.shrunk > 0, estimate._moments.live)
    return estimate.replace(
        stage="heterogenize", components=components, variances=variances, _mixing=mixing
    )


def diagonalize(
    tall: Float[Array, "p k"], found: Bool[Array, " k"], live: Bool[Array, " p"]
) -> tuple[Float[Array, "k p"], Float[Array, " k"], Float[Array, "k k"]]:
    """Return the eigenvectors and eigenvalues of tall · tallᵀ, and each one's share of each column.

    The columns that are not `found` come last, and are 0.
    """
    variances, rotation = right_singular(tall)
    variances, rotation = variances * found, rotation * found[None]
    columns = matmul(tall, rotation) * safe_divide(1, safe_sqrt(variances))[None]

    arbitrary = np.random.default_rng(0).standard_normal(tall.shape[::-1], np.float32).T
    columns = jnp.where(found[None], columns, arbitrary * live[:, None])
    columns = iterate(orthonormalize, columns, 2)
    return positive_peak(columns.T), variances, rotation.T**2


@jax.jit
def scale(estimate: Estimate) -> Estimate:
    """Return S_s, whose eigenvalues are corrected for the bias that heterogenizing adds.

    The published rule pairs the i-th component with the i-th spike. Heterogenizing can reorder and
    mix the spikes, so here each component takes its own share of every spike.
    """
    _expect(estimate, "heterogenize")
    spikes, inflated = estimate._spikes, estimate.variances
    assert spikes is not None
    assert inflated is not None
    share = partial(matmul, estimate._mixing)
    signal = inflated - share(spikes.noise * (1 - spikes.cosines) * spikes.shrunk)
    # Just above the edge c² → 0, so the quotient is held to what D could possibly give.
    most = share(spikes.shrunk) * estimate.noise_var.max()
    variances = jnp.clip(safe_divide(signal, share(spikes.cosines)), 0, most)
    variances = jnp.where(variances > 0, variances, share(spikes.least))
    order = jnp.argsort(-variances, stable=True)
    assert estimate.components is not None
    found = (
        estimate.components[order],
        variances[order],
        jnp.clip(safe_divide(signal, inflated), 0, 1)[order],
    )
    if (dimming := estimate._dimming) is not None:
        live = estimate._moments.live
        found = cond((dimming != 1).any(), partial(_undimmed, *found, dimming, live), lambda: found)
    named = dict(zip(("components", "variances", "_cosines"), found, strict=True))
    return estimate.replace(stage="scale", _mixing=None, _dimming=None, **named)


def _undimmed(
    components: Array, variances: Array, cosines: Array, dimming: Array, live: Array
) -> tuple[Array, Array, Array]:
    loadings = components.T * safe_sqrt(variances)[None] / jnp.sqrt(dimming)[:, None]
    components, variances, shares = diagonalize(loadings, variances > 0, live)
    return components, variances, (shares * cosines[None]).sum(1)


def _scaled(matrix: Float[Array, "p p"], factors: Float[Array, " p"]) -> Float[Array, "p p"]:
    return factors[:, None] * matrix * factors[None]


def _expect(estimate: Estimate, stage: str) -> None:
    found = estimate.stage if isinstance(estimate, Estimate) else type(estimate).__name__
    if found != stage:
        raise ValueError(f"This stage takes the result of {stage}, not of {found}.")
