"""Checks of a fit's arguments, and the steerable basis, whose size depends on the mask."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base import checks
from .._base.pytree import PyTree, is_traced, static
from ..linalg import eigh, einsum
from .shrinkage import LOSSES, Shrinker

_FAINTEST = 0.05  # squared norm of a function that is kept


def check_options(rank: int | None, max_rank: int, shrinker: Shrinker) -> tuple[int | None, int]:
    """Check what can be checked before the data is read."""
    if not callable(shrinker):
        checks.one_of("shrinker", shrinker, LOSSES)
    if rank is not None:
        rank = checks.whole("rank", rank)
    return rank, checks.whole("max_rank", max_rank)


class Basis(PyTree):
    """Functions as (pixel, frequency, cosine or sine, radial index), padded with zeros."""

    functions: Float[Array, "..."]
    sizes: Int[Array | np.ndarray, "..."]  # radial functions for each frequency
    parts: tuple[int, ...] = static()  # 1 for frequency 0, and 2 for the others
    capacity: int = static()  # functions in all; under a traced mask, the most that there can be


def basis_for(
    radial: Float[Any, "p k m"], waves: Float[np.ndarray, "p k 2"], mask: Any, dtype: Any
) -> Basis:
    """Return the radial functions times the waves, orthonormal within the mask for each k."""
    _, frequencies, knots = radial.shape
    parts = np.minimum(np.arange(frequencies) + 1, 2)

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
    capacity = int(parts.sum() * knots if is_traced(mask) else keep.sum(1) @ parts)
    if capacity == 0:
        raise ValueError(
            "No unmasked ring of pixels fits around the center. Check center and mask."
        )
    return Basis(
        functions=jax.device_put(functions.astype(dtype)),
        sizes=keep.sum(1),
        parts=tuple(parts.tolist()),
        capacity=capacity,
    )
