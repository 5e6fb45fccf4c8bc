"""The set of transformations, and its action on images."""

import math
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from .._base.advice import Advice
from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from .chains import Chain
from .maps import Affine, Field
from .tables import Table, check_size, shift_table, window_table


class Transforms(PyTree):
    """L transformations Γ_l, each a linear map from a latent image to an observed one.

    Make one with the functions of this module. Each transformation's parameters are arrays with a
    leading axis of L, and can be read as attributes: `.offsets`, `.angles`, `.scales`, `.shears`,
    `.flipped`, `.rotations`, `.params`.

    Attributes:
        shape: The shape of an observed image.
        latent_shape: The shape of the latent image.
        parameters: The transformations' parameters, by name.
        boundary: `"pad"`, `"wrap"` or `"zero"`.
        interpolation: `"nearest"` or `"linear"`.
    """

    shape: tuple[int, ...] = static()
    latent_shape: tuple[int, ...] = static()
    parameters: dict[str, Any]
    boundary: str = static()
    interpolation: str = static()
    maps: Affine | Field | None  # None for a set given as matrices or as a function
    table: Table | Chain | None  # whole-pixel shifts do without, also as the last part of a product
    frames: Table | Chain | None = None  # that product with no shift, on a canvas with a margin
    every_shift: bool = static(default=False)
    radius: tuple[int, ...] | None = static(default=None)  # of all whole-pixel shifts up to it
    layout: str = static(default="table")  # which back end a model uses

    def __len__(self) -> int:
        return self.offsets.shape[-2] if self.table is None else self.table.count

    def __getattr__(self, name: str) -> Array:
        parameters = vars(self).get("parameters") or {}
        if name not in parameters:
            raise AttributeError(f"This set has no {name!r}. Its parameters: {list(parameters)}.")
        return parameters[name]

    def __repr__(self) -> str:
        return (
            f"Transforms({len(self)} members, shape={self.shape}, latent_shape="
            f"{self.latent_shape}, boundary={self.boundary!r}, parameters={list(self.parameters)})"
        )

    def apply(self, latent: ArrayLike, index: ArrayLike | None = None) -> Float[Array, "..."]:
        """Transform a latent image by every transformation, or by those that `index` selects.

        Returns:
            An array of shape `(L, *shape)`, or `(*index.shape, *shape)`.

        Examples:
            >>> from jcomp import transforms
            >>> transforms.shifts((3,), 1, boundary="wrap").apply([1, 2, 3]).tolist()
            [[2.0, 3.0, 1.0], [1.0, 2.0, 3.0], [3.0, 1.0, 2.0]]
        """
        latent = _as_float(latent)
        if latent.shape != self.latent_shape:
            raise ValueError(
                f"The latent image must have shape {self.latent_shape}, not {latent.shape}."
            )
        chosen = jnp.arange(len(self)) if index is None else jnp.asarray(index)
        return _applied(self, latent, chosen)

    def adjoint(self, images: ArrayLike, index: ArrayLike | None = None) -> Float[Array, "..."]:
        """Return Σ_l Γ_lᵀ images[l], the transpose of `apply` with the same `index`."""
        images = _as_float(images)
        chosen = jnp.arange(len(self)) if index is None else jnp.asarray(index)
        if images.shape != (expected := (*chosen.shape, *self.shape)):
            raise ValueError(f"The images must have shape {expected}, not {images.shape}.")
        return _adjoint(self, images, chosen)

    @property
    def _chained(self) -> bool:
        """Whether the transformations are applied as functions."""
        return isinstance(self.table, Chain)

    @property
    def _sections(self) -> bool:
        """Whether the latent image is a volume, of which the images are central sections."""
        return self._chained and "rotations" in self.parameters

    @property
    def _translations(self) -> Float[Array, "l d"] | None:
        """Where the sensor's center lies in the latent image, if that is known.

        A function is taken to leave it in place.
        """
        if isinstance(self.maps, Affine):
            return self.maps.translations
        shifted = self._chained and "offsets" in self.parameters
        return (
            -1.0 * self.offsets if shifted and len(self.shape) == len(self.latent_shape) else None
        )

    def _power(self, dtype: Any) -> Any:
        """Return about the factor by which the transformations multiply an image's power."""
        if not self._chained:
            return 1
        return jnp.mean((self.frames or self._tabulated()).averaging(dtype).power)

    def _tabulated(self) -> Table | Chain:
        """Return the table of all the transformations."""
        return _whole_table(self) if self.table is None else self.table

    def _select(self, chosen: Array) -> Table | Chain:
        """Return the table of these transformations."""
        if self.table is not None:
            return self.table.select(chosen)
        if isinstance(self.frames, Table):
            check_size(len(chosen), math.prod(self.shape), self.frames.shares.shape[-1])
            return window_table(self.frames, chosen, self.shape, self.radius)
        check_size(len(chosen), math.prod(self.shape), 1)
        return shift_table(self.offsets[chosen], self.shape, self.latent_shape, self.boundary)


class Part(PyTree):
    """A link of a `Chain`: one of the built-in sets, in a product with a function."""

    transforms: Transforms

    @property
    def latent_size(self) -> int:
        """The number of latent pixels."""
        return math.prod(self.transforms.latent_shape)

    @property
    def pixels(self) -> int:
        """The number of observed pixels."""
        return math.prod(self.transforms.shape)

    def one(self, index: Int[Array, ""], latent: Float[Array, " m"]) -> Float[Array, " p"]:
        """Apply one transformation."""
        return self.transforms._select(index[None]).gather(latent[:, None])[0, :, 0]


@compiled
def _whole_table(transforms: Transforms) -> Table | Chain:
    return transforms._select(jnp.arange(len(transforms)))


def check_set(transforms: Transforms) -> None:
    """Refuse anything but a set of transformations."""
    if not isinstance(transforms, Transforms):
        raise ValueError(
            f"transforms must be a set from jcomp.transforms, not {type(transforms).__name__}."
        )


def middle_of(transforms: Transforms) -> tuple[slice, ...] | None:
    """Return the part of the latent image that an unmoved image shows, if it holds one."""
    shape, latent = transforms.shape, transforms.latent_shape
    if len(shape) != len(latent) or any(map(operator.gt, shape, latent)):
        return None
    return tuple(slice((m - n) // 2, (m + n) // 2) for m, n in zip(latent, shape, strict=True))


def check_crop(transforms: Transforms) -> None:
    """Refuse to crop a latent image that has no such part."""
    if middle_of(transforms) is None:
        shape, latent = transforms.shape, transforms.latent_shape
        cause = f"The latent image, of shape {latent}, does not hold one of shape {shape}."
        raise ValueError(Advice(cause, "leave out {crop}"))


@compiled
def _applied(transforms: Transforms, latent: Array, chosen: Array) -> Array:
    images = transforms._select(chosen.ravel()).gather(latent.reshape(-1, 1))
    return images.reshape(*chosen.shape, *transforms.shape)


@compiled
def _adjoint(transforms: Transforms, images: Array, chosen: Array) -> Array:
    table = transforms._select(chosen.ravel())
    return table.scatter(images.reshape(chosen.size, -1, 1)).reshape(transforms.latent_shape)


def _as_float(values: Any) -> Float[Array, "..."]:
    array = jnp.asarray(values)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(jnp.float32)


def middle_weights(transforms: Transforms) -> Float[np.ndarray, "..."]:
    """Spread an image's number of pixels over the latent one, but for its little-seen margin."""
    middle = np.zeros(transforms.latent_shape, np.float32)
    middle[middle_of(transforms) or ...] = 1
    return middle * (math.prod(transforms.shape) / float(middle.sum()))
