"""ePCA for images whose orientation in the plane is uniformly random.

The idea is from Zhao, Liu and Singer, "Steerable ePCA: Rotationally Invariant Exponential Family
PCA". If the distribution does not change under rotation and reflection, the mean depends on the
radius alone, and the covariance splits into one small block for each angular frequency.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.compiling import compiled
from .._base.pytree import PyTree
from .._base.types import Data, Sizes
from .._counts.loading import check_rank, measure, read
from .._counts.moments import FeatureMoments
from .._counts.residuals import Residuals
from .._data import over_samples
from ..families import Family
from ..linalg import eigh, einsum, matmul, safe_divide, solve_spd
from .diagnostics import Info
from .loading import Basis, basis_for, check_options
from .model import Model
from .shrinkage import Shrinker, edge, finite_edge
from .spikes import Spikes
from .summary import dispersion, summarize

_SAMPLED = 2.0  # a ring of radius r resolves angular frequencies up to this times r


class Polar:
    """The radius and angle of each pixel about a center."""

    def __init__(self, shape: tuple[int, ...], center: Any) -> None:
        if len(shape) != 2:
            raise ValueError(f"fit_steerable needs (n, rows, columns), not samples of {shape}.")
        last = np.array(shape) - 1
        center = last / 2 if center is None else np.asarray(center, float)
        if center.shape != (2,) or not ((center >= 0) & (center <= last)).all():
            raise ValueError(
                f"center must be (row, column) within the image {shape}, not {center}."
            )
        rows, columns = np.indices(shape).reshape(2, -1) - center[:, None]
        self.radius, self.angle = np.hypot(rows, columns), np.arctan2(rows, columns)
        self.reach = min(*center, *(last - center)) + 0.5  # of the largest whole circle

    def hats(self, spacing: float, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the radii of evenly spaced triangular functions, and their values as columns."""
        knots = spacing * np.arange(math.ceil(reach / spacing) + 1)
        return knots, np.maximum(1 - np.abs(self.radius[:, None] - knots) / spacing, 0)

    def functions(self, spacing: float, max_frequency: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the radial functions for each frequency k, and cos kθ and sin kθ."""
        knots, hats = self.hats(spacing, self.reach)
        k = np.arange(min(max_frequency, int(_SAMPLED * knots[-1])) + 1)
        inside = (self.radius <= self.reach)[:, None] & ((self.radius > 0)[:, None] | (k == 0))
        radial = inside[..., None] * hats[:, None] * (k[:, None] <= _SAMPLED * knots)
        waves = np.stack([wave(np.outer(self.angle, k)) for wave in (np.cos, np.sin)], -1)
        return radial, waves


class RadialAverage(PyTree):
    """Pools sums and exposure into a function of radius, linear between knots."""

    hats: Any

    def __call__(
        self, sums: Float[Array, " p"], exposure: Float[Array, " p"]
    ) -> Float[Array, " p"]:
        """Fit by least squares, which keeps a central peak, staying near each ring's own mean."""
        totals, mass = matmul(sums, self.hats), matmul(exposure, self.hats)
        local = safe_divide(totals, mass)
        normal = matmul(self.hats.T * exposure[None], self.hats)
        precision = 1e-2 * mass + (mass <= 0)
        knots = solve_spd(normal + jnp.diag(precision), totals + precision * local)
        # Least squares can overshoot past zero where counts are rare.
        ends = local / 2, local * 2
        return matmul(self.hats, jnp.clip(knots, jnp.minimum(*ends), jnp.maximum(*ends)))


@over_samples
def fit_steerable(
    counts: Data,
    family: Family,
    rank: int | None = None,
    *,
    center: tuple[float, float] | None = None,
    max_frequency: int = 16,
    spacing: float = 1.5,
    size_factors: Sizes = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    shrinker: Shrinker = "operator",
    max_rank: int = 50,
    batch_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> tuple[Model, Info]:
    """Fit images of randomly oriented objects, as if every rotation of each had been seen.

    Components come in pairs that are rotations of each other, except the round ones. They cover
    the largest whole circle about the center; beyond it the model is the mean alone.

    Args:
        counts: `(n, rows, columns)`, or a stream of such batches. NaN is missing.
        family: The noise model.
        rank: The number of components. None keeps those above the noise of their own block.
        center: The axis of rotation as (row, column) indices; by default the middle of the image.
        max_frequency: The highest angular frequency k, in cycles per revolution.
        spacing: The distance between radial functions, in pixels.
        size_factors: As in `fit`.
        mask: False at pixels to ignore. Exact for a round beam stop; a few dead pixels do no harm.
        weights: As in `fit`.
        shrinker: As in `fit`.
        max_rank: As in `fit`.
        batch_size: As in `fit`.
        mesh: As in `fit`.

    Returns:
        A `Model` and an `Info`, whose eigenvalues are scaled to the edge of the round components'
        block, so that they compare with one another.
    """
    rank, max_rank = check_options(rank, max_rank, shrinker)
    max_frequency = checks.whole("max_frequency", max_frequency)
    checks.in_range("spacing", spacing, 0.5)

    samples, design = read(
        counts, family, size_factors, mask, weights=weights, batch_size=batch_size, mesh=mesh
    )
    polar = Polar(samples.shape, center)
    rings = RadialAverage(hats=polar.hats(1.0, polar.radius.max())[1].astype(np.float32))
    samples, moments = measure(samples, design, rings)
    basis = basis_for(*polar.functions(spacing, max_frequency), mask, samples.dtype)
    if rank is None:
        check_rank(rank, samples, moments)
    elif rank > (most := basis.capacity):
        raise ValueError(f"rank is {rank}, but the basis has only {most} functions. Lower it.")
    blocks = samples.sum(_block_covariances, moments, basis)
    model, info = _select(moments, basis, blocks, rank, max_rank, shrinker)
    checks.announce(info)
    return model.replace(family=family), info


def _block_covariances(
    residuals: Residuals, moments: FeatureMoments, basis: Basis
) -> Float[Array, "k m m"]:
    functions = moments.whitener[:, None] * jax.lax.collapse(basis.functions, 1)
    coefficients = residuals.dot(functions).reshape(-1, *basis.functions.shape[1:])
    parts = np.array(basis.parts, coefficients.dtype)[:, None, None]
    return einsum("nkci,nkcj->kij", coefficients, coefficients) / parts


def _select(
    moments: FeatureMoments,
    basis: Basis,
    blocks: Array,
    rank: int | None,
    max_rank: int,
    shrinker: Shrinker,
) -> tuple[Model, Info]:
    values, vectors = _decompose(blocks)
    if rank is not None:
        return _finish(moments, basis, values, vectors, 0.0, False, rank, max_rank, shrinker)
    parts = np.array(basis.parts)[:, None]
    limits = finite_edge(np.maximum(basis.sizes, 1)[:, None], parts * float(moments.count))
    above = int(((np.asarray(values) > limits) * parts).sum())
    rank, capped = min(above, max_rank), above > max_rank
    return _finish(moments, basis, values, vectors, limits, capped, rank, max_rank, shrinker)


@compiled
def _decompose(blocks: Float[Array, "k m m"]) -> tuple[Float[Array, "k m"], Float[Array, "k m m"]]:
    return jax.lax.map(eigh, blocks)


@partial(compiled, static=(6, 7, 8))
def _finish(
    moments: FeatureMoments,
    basis: Basis,
    values: Float[Array, "k m"],
    vectors: Float[Array, "k m m"],
    limits: Any,
    capped: Any,
    rank: int,
    max_rank: int,
    shrinker: Shrinker,
) -> tuple[Model, Info]:
    """Pool the blocks' eigenpairs, each with its block's own γ and noise, and take the best."""
    sizes, parts = (
        jnp.maximum(basis.sizes, 1).astype(values.dtype),
        np.array(basis.parts, values.dtype),
    )
    gamma = sizes / (parts * moments.count)
    noise = einsum("p,pkci->k", moments.effective_noise, basis.functions**2) / (sizes * parts)
    relative = values / edge(gamma)[:, None]

    slots = np.arange(2)[None, :, None] < parts[:, None, None] + np.zeros(values.shape[1])
    k, part, i = map(jnp.asarray, np.nonzero(slots))
    merit = jnp.where(values > limits, relative, relative - relative.max())[k, i]
    merit = jnp.where(i < basis.sizes[k], merit, -jnp.inf)
    best = jnp.argsort(-merit, stable=True)
    shown = jnp.sort(relative[k, i], descending=True)[
        : min(max(rank, max_rank + 1), basis.capacity)
    ]
    k, part, i = (index[best[: max(rank, 1)]] for index in (k, part, i))

    images = einsum("prm,rm->pr", basis.functions[:, k, part], vectors[k, :, i])
    spikes = Spikes.of(values[k, i], images * moments.live[:, None], gamma[k], noise[k], shrinker)
    used = (relative[k, i] > 1).astype(values.dtype)
    return summarize(
        moments,
        spikes,
        rank,
        jnp.any(limits > 0),
        **dispersion(moments, values[k, i][:rank], used[:rank]),
        eigenvalues=shown * edge(gamma[0]),
        edge=edge(gamma[0]),
        capped=jnp.asarray(capped),
        converged=jnp.array(True),
        residual=jnp.zeros((), values.dtype),
        passes=jnp.ones((), jnp.int32),
    )
