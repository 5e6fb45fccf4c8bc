"""Central sections of a volume, such as the diffraction patterns of one 3-D intensity."""

import itertools
import math
from collections.abc import Sequence
from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from .._base import checks
from .._base.pytree import PyTree, static
from .compose import as_shape, on_device
from .functions import of_link
from .loading import checked_rotations, per_transformation
from .maps import grid
from .sets import Transforms

_PHI, _PSI = math.sqrt(2), 1.533751168755204  # ψ⁴ = ψ + 4


class Sections(PyTree):
    """A link of a `Chain`, which reads a cube along planes by trilinear interpolation."""

    rotations: Float[Array, "..."]
    shape: tuple[int, ...] = static()
    size: int = static()  # of the cube's side
    spacing: float = static()

    @property
    def latent_size(self) -> int:
        """The number of voxels."""
        return self.size**3

    @property
    def pixels(self) -> int:
        """The number of observed pixels."""
        return math.prod(self.shape)

    def one(self, index: Int[Array, ""], latent: Float[Array, " m"]) -> Float[Array, " p"]:
        """Return one section."""
        rotation, size = self.rotations[index].astype(latent.dtype), self.size
        rows, columns = jnp.asarray(grid(self.shape).T / self.spacing, latent.dtype)
        places = [rows * axis[1] + columns * axis[2] + (size - 1) / 2 for axis in rotation]
        below = [jnp.clip(jnp.floor(place), 0, size - 2) for place in places]
        strides = size**2, size, 1
        cell = sum(low.astype(jnp.int32) * step for low, step in zip(below, strides, strict=True))
        # One index for all eight corners, each of which reads its own view of the volume.
        cell, length = jax.lax.optimization_barrier(cell), len(latent) - sum(strides)
        corners = map(sum, itertools.product(*((0, step) for step in strides)))
        views = [latent[corner : corner + length].at[cell] for corner in corners]
        values = [view.get(mode="promise_in_bounds", wrap_negative_indices=False) for view in views]
        for place, low in zip(places[::-1], below[::-1], strict=True):
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [near + (place - low) * (far - near) for near, far in pairs]
        return values[0]


def slices(shape: Sequence[int], rotations: int | ArrayLike, spacing: float = 2) -> Transforms:
    """Make the central sections of a volume, each through its center and at one rotation.

    The pixel at (row, column) from the image's center shows the volume at
    `rotations[l] @ (0, row, column) / spacing` voxels from its own, so the identity gives
    `volume[middle]`. The volume is the smallest cube of odd size that holds every section.

    Args:
        shape: The shape of an image, with the beam at its center.
        rotations: `(L, 3, 3)` matrices, or how many to spread evenly over all orientations.
        spacing: The width of a voxel, in pixels.

    Examples:
        >>> from jcomp import transforms
        >>> sections = transforms.slices((64, 64), 8000)
        >>> sections.latent_shape, sections.rotations.shape
        ((47, 47, 47), (8000, 3, 3))
    """
    if len(shape := as_shape(shape)) != 2:
        raise ValueError(f"slices needs a shape with two axes, not {shape}.")
    checks.in_range("spacing", spacing, 0, strict=True)
    if isinstance(rotations, Integral):
        rotations = _spiral(checks.whole("rotations", rotations, 1))
    rotations = on_device(checked_rotations(per_transformation("rotations", rotations, (3, 3))))
    size = 2 * max(math.ceil(math.hypot(*np.subtract(shape, 1)) / 2 / spacing), 1) + 1
    link = Sections(rotations=rotations, shape=shape, size=size, spacing=float(spacing))
    return of_link(link, {"rotations": rotations}, shape, (size,) * 3, False)


def _spiral(count: int) -> Float[np.ndarray, "l 3 3"]:
    """Spread rotations as in Alexa, "Super-Fibonacci Spirals"."""
    steps = np.arange(count) + 0.5
    first = np.sqrt(steps / count) * np.exp(2j * np.pi * steps / _PHI)
    second = np.sqrt(1 - steps / count) * np.exp(2j * np.pi * steps / _PSI)
    quaternions = np.stack([first.imag, first.real, second.imag, second.real], 1)
    return scipy.spatial.transform.Rotation.from_quat(quaternions).as_matrix()
