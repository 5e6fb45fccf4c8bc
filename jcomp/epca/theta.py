"""An estimate of the negative binomial's θ."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.compiling import compiled
from .._base.types import Data, Sizes
from .._counts.loading import check_rank, measure, random_start, read
from .._counts.moments import FeatureMoments
from .._data import over_samples
from ..families import NegativeBinomial, Poisson
from ..linalg import Eigenpairs, block_width, safe_divide
from .shrinkage import edge
from .spectrum import Solver

_ROUNDS = 4
_LARGEST = 1e6


@over_samples
def estimate_theta(
    counts: Data,
    rank: int = 10,
    *,
    size_factors: Sizes = None,
    mask: ArrayLike | None = None,
    **options: Any,
) -> Float[Array, ""]:
    """Estimate θ for `families.NegativeBinomial`, from the residual variance.

    This is a method of moments: the variance outside the top components is regressed on
    μ + μ² / θ across features, and the data is whitened again with the new θ, a few times over.

    Args:
        counts: As in `fit`.
        rank: At least the signal's rank, since any remaining signal is taken for noise.
        size_factors: As in `fit`.
        mask: As in `fit`.
        **options: `batch_size` and `mesh`, as in `fit`.

    Returns:
        θ, at most 1e6, which means that the counts are no noisier than Poisson ones.

    Examples:
        >>> import numpy as np
        >>> from jcomp import epca
        >>> counts = np.random.default_rng(0).negative_binomial(4, 0.5, (2000, 100))
        >>> round(float(epca.estimate_theta(counts)))
        4
    """
    rank = checks.whole("rank", rank, 1)
    samples, moments = measure(*read(counts, Poisson(), size_factors, mask, **options))
    check_rank(rank, samples, moments)
    theta = _regress(moments, moments.variance)
    start = random_start(None, samples, block_width(rank))
    solver = Solver(rank=rank, kept=rank, max_passes=200, tol=1e-3, start=start)
    for _ in range(_ROUNDS):
        noise = NegativeBinomial(theta).variance(moments.mean) * moments.live
        moments = moments.replace(noise=noise, noise_var=noise)
        pairs = solver.solve(samples, moments)
        pairs = pairs.replace(values=pairs.values[:rank], vectors=pairs.vectors[:, :rank])
        theta = _regress(moments, _residual_variance(moments, pairs))
    return theta


@compiled
def _residual_variance(moments: FeatureMoments, pairs: Eigenpairs) -> Float[Array, " p"]:
    """Return each feature's variance less the signal's part in it."""
    used = pairs.values > edge(moments.gamma)
    loadings = pairs.vectors**2 * used[None]
    noise = moments.effective_noise
    outside = safe_divide(moments.variance, moments.observed * noise) - (
        loadings * pairs.values[None]
    ).sum(1)
    freedom = (1 - loadings.sum(1)) * (1 - (used.sum() + 1) / moments.count)
    whitened = jnp.where(freedom > 0.1, safe_divide(outside, freedom), 1)
    return moments.noise + (whitened - 1) * noise * moments.observed


@compiled
def _regress(moments: FeatureMoments, variance: Float[Array, " p"]) -> Float[Array, ""]:
    """Fit variance = μ + μ² / θ, weighting each feature by the precision of its variance."""
    precision = moments.observed * safe_divide(moments.mean, moments.noise) ** 2
    excess = (precision * (variance - moments.mean)).sum()
    return 1 / jnp.maximum(safe_divide(excess, (precision * moments.mean**2).sum()), 1 / _LARGEST)
