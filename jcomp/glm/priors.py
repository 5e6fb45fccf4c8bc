"""The smoothness prior on latent images, and the rule by which any prior's strength is learned.

The prior is normal, with a precision that adds up a few penalties. They are on the values, and on
the first and the second differences along each axis. The data sets the strength of each, so
features in no meaningful order are not smoothed. A volume of which the images are central sections
has one more, on its part that is odd about the center: by Friedel's law, an intensity has none.
"""

import math
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..linalg import einsum, safe_divide

_LEVELS = 16  # quantiles of the data's precision that stand for all the pixels
_WEAKEST, _STRONGEST = 1e-4, 1e6
_FRIEDEL = 100.0


class Grid(NamedTuple):
    """The latent image's shape, and whether its odd part has a penalty."""

    shape: tuple[int, ...]
    friedel: bool


def first_strengths(grid: Grid) -> np.ndarray:
    """Return weak ones."""
    return np.array([0.01] + [0.1, 0.1] * len(grid.shape) + [_FRIEDEL] * grid.friedel)


def _penalties(images: Float[Array, "c m j"], grid: Grid) -> list[Float[Array, "c m j"]]:
    """Multiply by each penalty's matrix. The level of the first column, the intercept, is free."""
    shaped = images.reshape(len(images), *grid.shape, images.shape[-1])
    level = images.mean(1, keepdims=True) * (jnp.arange(images.shape[-1]) == 0)[None, None]
    terms = [images - level]
    for axis in range(1, len(grid.shape) + 1):
        terms += [once := _laplacian(shaped, axis), _laplacian(once, axis)]
    if grid.friedel:
        terms.append((images - images[:, ::-1]) / 2)
    return [term.reshape(images.shape) for term in terms]


def times_precision(
    images: Float[Array, "c m j"], strengths: Float[Array, "j t"], grid: Grid
) -> Float[Array, "c m j"]:
    """Multiply by the precision. A sum over a stack of the terms takes XLA ten times as long."""
    pairs = zip(_penalties(images, grid), strengths.T, strict=True)
    return reduce(jnp.add, (term * strength[None, None] for term, strength in pairs))


def energies_of(images: Float[Array, "c m j"], grid: Grid) -> Float[Array, "t c j"]:
    """Return each penalty's quadratic form of each image."""
    return jnp.stack([(images * term).sum(1) for term in _penalties(images, grid)])


def spectra(grid: Grid, dtype: np.dtype) -> Float[Array, "t m"]:
    """Return each penalty's eigenvalues. They share their eigenvectors, which are cosines."""
    terms, indices = [jnp.ones(math.prod(grid.shape), dtype)], jnp.indices(grid.shape, dtype)
    for size, index in zip(grid.shape, indices, strict=True):
        once = 2 - 2 * jnp.cos(math.pi * index.ravel() / size)
        terms += [once, once**2]
    return jnp.stack(terms + [indices.sum(0).ravel() % 2] * grid.friedel)


def levels_of(precision: Float[Array, "c m j"]) -> Float[Array, "q j"]:
    """Return the quantiles of the data's precision that stand for all the pixels."""
    pooled = jnp.sort(precision.reshape(-1, precision.shape[-1]), 0)
    return pooled[((np.arange(_LEVELS) + 0.5) * len(pooled) / _LEVELS).astype(int)]


def evidence(
    levels: Float[Array, "q j"], strengths: Float[Array, "j t"], grid: Grid
) -> tuple[Float[Array, "j t"], Float[Array, " j"]]:
    """Return each penalty's effective number of parameters for one image, and Occam's factor.

    Both are as if the data's precision were even in each pixel's neighbourhood.
    """
    eigenvalues, each = spectra(grid, levels.dtype), levels[..., None]
    prior = einsum("jt,tm->jm", strengths, eigenvalues)
    determined = (each / (each + prior[None])).mean(0) / prior
    occam = jnp.log1p(each / prior[None]).mean(0).sum(1) / 2
    return strengths * einsum("jm,tm->jt", determined, eigenvalues), occam


def relearned(
    images: Float[Array, "c m j"],
    levels: Float[Array, "q j"],
    strengths: Float[Array, "j t"],
    grid: Grid,
) -> Float[Array, "j t"]:
    """Return the strengths after one step of MacKay's rule."""
    energies = energies_of(images, grid).mean(1).T
    best = mackay_step(strengths, evidence(levels, strengths, grid)[0], energies)
    return jnp.clip(best, _WEAKEST, _STRONGEST)


def mackay_step(
    strengths: Float[Array, "*shape"],
    determined: Float[Array, "*shape"],
    energies: Float[Array, "*shape"],
) -> Float[Array, "*shape"]:
    """Move each strength toward its number of well-determined values, over their energy.

    The rule is from MacKay, "Bayesian Interpolation". A step is a factor of 4 at most.
    """
    best = jnp.where(energies > 0, safe_divide(determined, energies), strengths)
    return jnp.clip(best, strengths / 4, strengths * 4)


def _laplacian(grid: Array, axis: int) -> Array:
    ends = [(1, 1) if each == axis else (0, 0) for each in range(grid.ndim)]
    return -jnp.diff(jnp.pad(jnp.diff(grid, axis=axis), ends), axis=axis)
