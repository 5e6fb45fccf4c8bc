"""Functions of radius and angle on a pixel grid, for the rotation-invariant fit."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base.pytree import PyTree, is_traced, static
from ..linalg import eigh, einsum, matmul, safe_divide, solve_spd

_SAMPLED = 2.0  # a ring of radius r resolves angular frequencies up to this times r
_FAINTEST = 0.05  # squared norm of a function that is kept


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

    def basis(self, spacing: float, max_frequency: int, mask: Any, dtype: Any) -> "Basis":
        """Return radial functions times cos kθ and sin kθ, orthonormal for each k."""
        knots, hats = self.hats(spacing, self.reach)
        k = np.arange(min(max_frequency, int(_SAMPLED * knots[-1])) + 1)
        inside = (self.radius <= self.reach)[:, None] & ((self.radius > 0)[:, None] | (k == 0))
        radial = inside[..., None] * hats[:, None] * (k[:, None] <= _SAMPLED * knots)
        waves = np.stack([wave(np.outer(self.angle, k)) for wave in (np.cos, np.sin)], -1)
        parts = np.minimum(k + 1, 2)

        # A concrete basis is made by NumPy, in float64 and without compiling.
        xp, contract = (jnp, einsum) if is_traced(mask) else (np, partial(np.einsum, optimize=True))
        if mask is not None:
            radial = xp.asarray(mask, bool).reshape(-1, 1, 1) * radial
        # cos² + sin² = 1, so noise pooled over the pair is white whatever the grid or the mask.
        grams = contract("pki,pkj->kij", radial, radial) / parts[:, None, None]
        if is_traced(mask):
            values, vectors = jax.lax.map(eigh, grams)
        else:
            values, vectors = (part[..., ::-1] for part in np.linalg.eigh(grams))
        keep = values > _FAINTEST
        vectors = vectors * (keep / xp.sqrt(xp.maximum(values, _FAINTEST)))[:, None]
        functions = contract("pki,kij->pkj", radial, vectors)[:, :, None] * waves[..., None]
        capacity = int(parts.sum() * len(knots) if is_traced(mask) else keep.sum(1) @ parts)
        if capacity == 0:
            raise ValueError("No usable ring fits around the center: check center and mask.")
        return Basis(
            functions=jax.device_put(functions.astype(dtype)),
            sizes=keep.sum(1),
            parts=tuple(parts.tolist()),
            capacity=capacity,
        )


class Basis(PyTree):
    """Functions as (pixel, frequency, cosine or sine, radial index), padded with zeros."""

    functions: Float[Array, "..."]
    sizes: Int[Array | np.ndarray, "..."]  # radial functions for each frequency
    parts: tuple[int, ...] = static()  # 1 for frequency 0, and 2 for the others
    capacity: int = static()  # functions in all; under a traced mask, the most that there can be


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
        pull = 1e-2 * mass + (mass <= 0)
        knots = solve_spd(normal + jnp.diag(pull), totals + pull * local)
        # Least squares can overshoot past zero where counts are rare.
        ends = local / 2, local * 2
        return matmul(self.hats, jnp.clip(knots, jnp.minimum(*ends), jnp.maximum(*ends)))
