"""Coordinate maps: for each observed position, the latent position that it shows.

Positions are measured from the image's center.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from .._base.pytree import PyTree
from .loading import as_array, contract, namespace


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
        """Return the source of every pixel under every transformation, as (L, N, d)."""
        return self.at(grid(shape))

    def at(self, positions: Any) -> Any:
        """Map (P, d) positions by every transformation, giving (L, P, d)."""
        moved = contract("lij,pj->lpi", self.matrices, positions)
        return moved + as_array(self.translations)[:, None]


class Field(PyTree):
    """source = position − displacement, with an array of (L, *shape, d)."""

    displacements: Any

    def sources(self, shape: tuple[int, ...]) -> Any:
        """Return the source of every pixel under every transformation, as (L, N, d)."""
        flat = as_array(self.displacements).reshape(len(self.displacements), -1, len(shape))
        return grid(shape)[None] - flat

    def at(self, positions: Any) -> Any:
        """Map (P, d) positions by every transformation; the field is linear between pixels."""
        indices = list((positions + center(self.displacements.shape[1:-1])[None]).T)

        def look_up(component: Any) -> Any:
            return map_coordinates(component, indices, order=1, mode="nearest")

        with jax.ensure_compile_time_eval():
            moves = jax.vmap(jax.vmap(look_up, -1, -1))(jnp.asarray(self.displacements))
        return positions[None] - as_array(moves)
