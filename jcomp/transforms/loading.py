"""A set's parameters on their way into its table: the checks, and the shapes that values decide.

Concrete parameters are worked on with NumPy, in float64 and without compiling, and their values
choose the padding and the table's depth. Traced ones go through JAX, so that they can be
differentiated, and get the table that suits any values.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from .._base import checks
from .._base.pytree import is_traced
from ..linalg import einsum

SNAP = 1e-4  # a position this close to a pixel is that pixel: cos 90° is not exactly 0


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


def per_transformation(name: str, values: Any, each: tuple[int, ...] = ()) -> Any:
    """Return a finite parameter that has an entry of shape `each` for each transformation."""
    array = as_array(values)
    if array.ndim == 0 or array.shape[1:] != each or len(array) == 0:
        expected = ", ".join(["L", *map(str, each)])
        raise ValueError(
            f"{name} must have shape ({expected}), one entry for each of L ≥ 1 transformations, "
            f"not {array.shape}."
        )
    checks.in_range(name, array)
    return array


def check_invertible(matrices: Any) -> None:
    """Refuse a singular matrix."""
    if is_traced(matrices):
        return
    if (flat := np.linalg.matrix_rank(matrices) < matrices.shape[-1]).any():
        raise ValueError(f"Matrix {flat.argmax()} is singular, so it cannot be undone.")


def extent(sources: Any) -> np.ndarray:
    """Return how far (L, pixels, d) positions reach along each axis, which sets the padding."""
    if is_traced(sources):
        raise ValueError(
            "The padding depends on parameters that are being traced. "
            "Use affine, warps or product with latent_shape=, or another boundary."
        )
    return np.abs(sources).max(axis=(0, 1))


def on_pixels(indices: Any) -> bool:
    """Tell whether positions along an axis are known to be whole, and so need no interpolation."""
    return not is_traced(indices) and bool(np.abs(indices - indices.round()).max() <= SNAP)


def only_copies(indices: Any, shares: Any) -> bool:
    """Tell whether a table is known to copy each latent pixel once at most for each l, unscaled."""
    if is_traced(indices, shares):
        return False
    if shares.shape[-1] > 1 or not ((shares == 0) | (shares == 1)).all():
        return False
    read = np.sort(np.where(shares == 1, indices, -1)[..., 0], axis=1)
    return not ((read[:, 1:] == read[:, :-1]) & (read[:, 1:] >= 0)).any()


def check_linear(faults: Any) -> None:
    """Refuse a function that has one of three faults, given for each of its transformations."""
    if is_traced(faults):
        return
    causes = (
        "gives NaN or infinity",
        "turns an image of zeros into one that is not. Subtract that offset from the data",
        "does not turn a weighted sum of two images into the same sum of their results. Take out "
        "any clipping, power, abs or normalization",
    )
    for found, cause in zip(np.asarray(faults).T, causes, strict=True):
        if found.any():
            raise ValueError(
                f"apply must be linear in the latent image, but with params[{found.argmax()}] it "
                f"{cause}."
            )


def checked_rotations(matrices: Any) -> Any:
    """Return (L, 3, 3) matrices, unless one is not orthogonal."""
    if not is_traced(matrices):
        errors = abs(matrices @ matrices.swapaxes(1, 2) - np.eye(3)).max((1, 2))
        if errors.max() > 1e-3:
            raise ValueError(f"rotations[{errors.argmax()}] is not orthogonal, so is no rotation.")
    return matrices
