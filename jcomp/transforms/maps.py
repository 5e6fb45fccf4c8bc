"""Coordinate maps: for each observed position, the latent position that it shows.

Positions are measured from the image's center. Concrete maps are computed with NumPy, in float64
and without compiling; traced ones with JAX, so that they can be differentiated.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from .._base.pytree import PyTree, is_traced
from ..linalg import einsum


def namespace(*arrays: Any) -> Any:
    """Return `jax.numpy` if anything is traced, and `numpy` otherwise."""
    return jnp if is_traced(arrays) else np


def as_array(values: Any) -> Any:
    """Return a float array: NumPy's if the values are concrete."""
    return jnp.asarray(values, float) if is_traced(values) else np.asarray(values, float)


def contract(subscripts: str, *operands: Any) -> Any:
    """Evaluate an einsum, with NumPy if the operands are concrete."""
    if is_traced(operands):
        return einsum(subscripts, *operands)
    return np.einsum(subscripts, *map(as_array, operands), optimize=True)


def inverse(matrices: Any) -> Any:
    """Invert matrices of up to 3×3 by cross products, which keeps LAPACK out of traced code."""
    xp, d = namespace(matrices), matrices.shape[-1]
    full = xp.pad(matrices, [(0, 0), (0, 3 - d), (0, 3 - d)]) + np.diag(np.arange(3) >= d)[None]
    cofactors = xp.cross(xp.roll(full, -1, 1), xp.roll(full, -2, 1))
    determinants = (full[:, 0] * cofactors[:, 0]).sum(-1)
    return (cofactors.swapaxes(1, 2) / determinants[:, None, None])[:, :d, :d]


def center(shape: tuple[int, ...]) -> np.ndarray:
    """Return the index of an image's center."""
    return (np.array(shape) - 1) / 2


def grid(shape: tuple[int, ...]) -> np.ndarray:
    """Return the positions of all pixels, as (N, d)."""
    return np.indices(shape).reshape(len(shape), -1).T - center(shape)


class Affine(PyTree):
    """source = matrix @ position + translation, with arrays of (L, d, d) and (L, d)."""

    matrices: Any
    translations: Any

    def sources(self, shape: tuple[int, ...]) -> Any:
        """Return the source of every pixel under every member, as (L, N, d)."""
        return self.at(grid(shape))

    def at(self, positions: Any) -> Any:
        """Map (P, d) positions by every member, giving (L, P, d)."""
        moved = contract("lij,pj->lpi", self.matrices, positions)
        return moved + as_array(self.translations)[:, None]


class Field(PyTree):
    """source = position − displacement, with an array of (L, *shape, d)."""

    displacements: Any

    def sources(self, shape: tuple[int, ...]) -> Any:
        """Return the source of every pixel under every member, as (L, N, d)."""
        flat = as_array(self.displacements).reshape(len(self.displacements), -1, len(shape))
        return grid(shape)[None] - flat

    def at(self, positions: Any) -> Any:
        """Map (P, d) positions by every member; the field is linear between pixels."""
        indices = list((positions + center(self.displacements.shape[1:-1])[None]).T)

        def look_up(component: Any) -> Any:
            return map_coordinates(component, indices, order=1, mode="nearest")

        with jax.ensure_compile_time_eval():
            moves = jax.vmap(jax.vmap(look_up, -1, -1))(jnp.asarray(self.displacements))
        return positions[None] - as_array(moves)
