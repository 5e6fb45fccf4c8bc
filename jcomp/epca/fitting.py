"""`fit`: the six stages, without a p×p matrix."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from .._base import checks
from .._base.compiling import compiled, seldom
from .._base.types import Data, Key, Sizes
from .._counts.loading import check_rank, measure, random_start, read
from .._counts.moments import FeatureMoments
from .._data import Samples, first_rows, over_samples
from ..families import Family
from ..linalg import Eigenpairs, block_width
from .bright import find_bright
from .corrections import Spectrum, corrected, corrected_residuals, published
from .diagnostics import Info, Noise
from .loading import check_options
from .model import Model
from .shrinkage import Shrinker, edge
from .spectrum import Solver, noise_edge
from .stages import Estimate, covariance_of, spikes_of
from .summary import dispersion, summarize

_SPARE = 6  # the fewest extra components that are removed before the noise is measured
_FIRST_REACH = 32  # pairs that an automatic rank looks at first: they cost no more than ten
_MOST_PASSES = 200
_TOL = {"float32": 1e-3, "float64": 1e-8}
_SLACK = 9.0  # near the edge, a vector's sampling error far exceeds the solver's


@over_samples
def fit(
    counts: Data,
    family: Family,
    rank: int | None = None,
    *,
    size_factors: Sizes = None,
    key: Key | None = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    shrinker: Shrinker = "operator",
    max_rank: int = 50,
    tol: float | None = None,
    max_passes: int = _MOST_PASSES,
    batch_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> tuple[Model, Info]:
    """Estimate the mean and the low-rank covariance of the signal behind noisy counts.

    The counts are whitened by the family's noise, the top eigenvalues are shrunk under the spiked
    covariance model, and the result is transformed back to the data's units. With an integer rank
    it works under `jit`, `vmap` and `grad`.

    If the noise follows the family, this is the published estimator. Otherwise the data is
    whitened by the measured noise, and outliers are treated as missing. Where gaps would bias the
    covariance, their signal is imputed. `info.noise` records these corrections.

    Args:
        counts: `(n, *shape)`: dense, SciPy sparse or BCSR; or a stream: a memory map, an HDF5
            dataset, or a function that returns a fresh iterator over batches. NaN is missing.
        family: The noise model, from `jcomp.families`.
        rank: The number of components. Those below the noise edge get variance 0. None keeps
            exactly those above it.
        size_factors: `(n,)`: each sample's depth or exposure, on any scale; or `"auto"`, for its
            total. Samples of size 0 are ignored.
        key: Seeds the eigensolver. Without one, the result is deterministic.
        mask: `shape`: False at the features to ignore.
        weights: `(n,)`: frequency weights, which should add up to about n. A weight of 0 leaves a
            sample out, so data sets can be padded to one size for `vmap`.
        shrinker: `"operator"`, `"frobenius"`, `"stein"` or a function: see `shrink_eigenvalues`.
        max_rank: The most components that `rank=None` keeps.
        tol: The eigensolver's relative residual: by default 1e-3 in float32 and 1e-8 in float64,
            and up to ten times that for components near the noise, which sampling blurs far more.
            Eigenvalues are accurate to about its square.
        max_passes: The most passes over the data that the eigensolver takes.
        batch_size: Read an array this many samples at a time, as a stream.
        mesh: Split the samples over these devices. If they span processes, each process passes
            its own samples.

    Returns:
        The model, and an `Info`.

    Examples:
        >>> import numpy as np
        >>> from jcomp import epca, families
        >>> rng = np.random.default_rng(0)
        >>> rates = 1 + rng.uniform(-1, 1, (2000, 1)) * np.sin(np.arange(60))
        >>> model, info = epca.fit(rng.poisson(rates), families.Poisson())
        >>> int(info.rank), round(float(model.variances[0]))  # the truth is 60 / 6
        (1, 10)
    """
    rank, max_rank = check_options(rank, max_rank, shrinker)
    key = checks.random_key(key)
    max_passes = checks.whole("max_passes", max_passes, 1)
    checks.in_range("tol", tol or 0, 0)
    samples, design = read(
        counts, family, size_factors, mask, weights=weights, batch_size=batch_size, mesh=mesh
    )
    residuals, moments = measure(samples, design)
    most = check_rank(rank, residuals, moments, key)
    solver_for = partial(_solver, samples, key, tol, max_passes)
    spectrum_of = partial(_spectrum, samples, residuals, moments)
    wanted, spectrum = min(max_rank + 1, most) if rank is None else rank, None
    if rank is None and wanted > _FIRST_REACH:
        solver = solver_for(_FIRST_REACH)
        pairs = solver.solve(residuals, moments, stop_early=True)
        if _above(pairs, noise_edge(moments)) < _FIRST_REACH:
            spectrum = spectrum_of(pairs, solver)
    if spectrum is None or _above(spectrum.pairs, spectrum.noise.threshold) >= _FIRST_REACH:
        solver = solver_for(wanted)
        spectrum = spectrum_of(solver.solve(residuals, moments), solver)
    chosen, capped = rank is None, False
    if rank is None:
        above = min(_above(spectrum.pairs, spectrum.noise.threshold), wanted)
        rank, capped = min(above, max_rank), above > max_rank
    model, info = _finish(spectrum, solver, chosen, capped, rank, shrinker)
    assert info.noise is not None
    by_sample = first_rows(info.noise.samples, samples.counted())
    info = info.replace(noise=info.noise.replace(samples=by_sample))
    checks.announce(info)
    return model.replace(family=family), info


@over_samples
def equalize(
    counts: Data,
    family: Family,
    rank: int,
    *,
    size_factors: Sizes = None,
    key: Key | None = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Estimate:
    """Return the sample covariance with `fit`'s noise corrections. The arguments are `fit`'s.

    Use it instead of `sample_covariance` as the first stage. Samples and features are weighted by
    their measured noise, outliers are treated as missing, and the signal in gaps is imputed. The
    later stages then also scale down very bright features, as `fit` does.

    Examples:
        >>> import numpy as np
        >>> from jcomp import epca, families
        >>> rng = np.random.default_rng(0)
        >>> counts = rng.poisson(3 + rng.uniform(-2, 2, (300, 1)) * np.sin(np.arange(50)))
        >>> whitened = epca.homogenize(epca.debias(epca.equalize(counts, families.Poisson(), 1)))
        >>> last = epca.scale(epca.heterogenize(epca.shrink(whitened, 1)))
        >>> model, _ = epca.fit(counts, families.Poisson(), 1)
        >>> bool(np.allclose(last.variances, model.variances, rtol=1e-4))
        True
    """
    rank, key = checks.whole("rank", rank, 1), checks.random_key(key)
    samples, design = read(counts, family, size_factors, mask, weights=weights)
    residuals, moments = measure(samples, design)
    check_rank(rank, residuals, moments, key)
    solver = _solver(samples, key, None, _MOST_PASSES, rank)
    spectrum = _spectrum(samples, residuals, moments, solver.solve(residuals, moments), solver)
    estimate = covariance_of(*corrected_residuals(samples, spectrum, solver))
    return estimate.replace(_limit=_limit(spectrum, False), _gain=spectrum.noise.understated)


def _solver(samples: Samples, key: Any, tol: float | None, max_passes: int, rank: int) -> Solver:
    kept = min(max(rank + _SPARE, 16), math.prod(samples.shape))
    return Solver(
        rank=max(rank, 1),
        kept=kept,
        max_passes=max_passes,
        tol=_TOL[samples.dtype.name] if tol is None else float(tol),
        slack=_SLACK if tol is None else 0.0,
        start=random_start(key, samples, block_width(kept)),
    )


def _spectrum(
    samples: Samples, residuals: Samples, moments: FeatureMoments, pairs: Eigenpairs, solver: Solver
) -> Spectrum:
    first = published(residuals, moments, pairs, solver)
    by_sample = samples.may_shuffle and (first.noise.uneven or first.noise.gaps)
    if by_sample and samples.follow_shuffles():
        first = published(residuals, moments, pairs, solver)
    return corrected(samples, residuals, first, solver)


def _limit(spectrum: Spectrum, chosen: Any) -> Array:
    """Return what an eigenvalue must pass: for the published estimator, the large-n edge."""
    bright = find_bright(spectrum.moments.effective_noise).any()
    departs = spectrum.equalized | spectrum.moments.imputed | bright
    return jnp.where(chosen | departs, spectrum.noise.threshold, edge(spectrum.moments.gamma))


def _above(pairs: Eigenpairs, limit: Array) -> int:
    return int(np.count_nonzero(np.asarray(pairs.values) > np.asarray(limit)))


@partial(compiled, static=(4, 5))
@seldom
def _finish(
    spectrum: Spectrum, solver: Solver, chosen: Any, capped: Any, rank: int, shrinker: Shrinker
) -> tuple[Model, Info]:
    moments, pairs, found = spectrum.moments, spectrum.pairs, spectrum.noise
    shape, values = moments.design.shape, pairs.values[: max(rank, 1)]
    limit = _limit(spectrum, chosen)
    used = values > limit
    vectors, gain = pairs.vectors[:, : len(values)], found.understated[: len(values)]
    spikes = spikes_of(moments, values * used, vectors, shrinker, gain)
    sample, feature = spectrum.outlier_places.T
    places = jnp.stack([sample, *jnp.unravel_index(feature, shape)], 1)
    return summarize(
        moments,
        spikes,
        rank,
        chosen,
        **dispersion(moments, values[:rank], used[:rank].astype(values.dtype)),
        eigenvalues=pairs.values[: solver.rank],
        edge=limit,
        capped=jnp.asarray(capped),
        converged=pairs.residual <= solver.tol,
        residual=pairs.residual,
        passes=pairs.passes,
        outlier_limit=spectrum.outlier_limit,
        noise=Noise(
            equalized=spectrum.equalized,
            samples=1 / spectrum.sample_weights,
            features=moments.inflation.reshape(shape),
            level=found.level,
            theta=found.theta,
            rounding=moments.rounding,
            imputed=moments.imputed,
            outliers=spectrum.outliers,
            outlier_places=jnp.where(sample[:, None] >= 0, places, -1),
        ),
    )
