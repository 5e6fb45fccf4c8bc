"""What a back end provides, and what follows from that.

A *frame* is one view of the latent image, on a canvas of q pixels. A *lag* is a whole-pixel shift
of the sensor's p pixels across that canvas. Every set is f frames times s lags: a table has a frame
for each member and one lag, and plain shifts have one frame. A model does not need to know which.
There is a window for each lag, or just one where all the lags see the same part of the canvas.
"""

import abc
from typing import ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from .._base.control import transposed
from ..linalg import einsum, matmul
from ..transforms import Transforms
from .windows import Windows


class Poses(Windows):
    """A back end. It supplies the four abstract methods, and inherits the rest."""

    name: ClassVar[str]  # as `fit` takes it and reports it
    layout: ClassVar[str]  # as a set remembers it
    on_sensor: ClassVar[bool] = False  # whether the canvas is the sensor itself

    @classmethod
    @abc.abstractmethod
    def serves(cls, transforms: Transforms) -> bool:
        """Tell whether a set has the structure that this back end needs."""

    @classmethod
    @abc.abstractmethod
    def of(cls, transforms: Transforms, usable: Float[Array, " p"], masked: bool) -> Self:
        """Return the back end for such a set."""

    @abc.abstractmethod
    def correlate(
        self, filters: Float[Array, "f c q"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c n s"]:
        """Return the inner product of each filter with each image, at each lag."""

    @abc.abstractmethod
    def accumulate(
        self, amounts: Float[Array, "f c n s"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c q"]:
        """Add up the images on the canvas, multiplied by amounts: `correlate` transposed."""

    def render(
        self, filters: Float[Array, "f c q"], amounts: Float[Array, "f c n s"]
    ) -> Float[Array, "n p"]:
        """Add up the filters on the sensor, multiplied by amounts: the other transpose."""
        shape = amounts.shape[2], len(self.usable)
        return transposed(lambda each: self.correlate(filters, each), shape, amounts)

    @property
    def entries(self) -> int:
        """The size of the largest array that `correlate` makes, for one filter and one image."""
        return self.frames.count * self.frames.pixels

    def coarse(self) -> Self:
        """Return a back end for a first search, which may gain speed by ignoring fine detail."""
        return self

    def by_slot(self, members: Shaped[Array, "*b l"]) -> Shaped[Array, "*b f s"]:
        """Lay out a value for each member by frame and lag."""
        return members.reshape(*members.shape[:-1], self.frames.count, -1)

    def by_member(self, slots: Shaped[Array, "*b f s"]) -> Shaped[Array, "*b l"]:
        """Undo `by_slot`."""
        return slots.reshape(*slots.shape[:-2], slots.shape[-2] * slots.shape[-1])

    def best(self, slots: Float[Array, "*b f s"]) -> tuple[Float[Array, "*b"], Int[Array, "*b"]]:
        """Return the largest value and its member: in two stages, as `argmax` is slow."""
        frame = slots.max(-1).argmax(-1)
        lags = jnp.take_along_axis(slots, frame[..., None, None], -2)[..., 0, :]
        return lags.max(-1), frame * slots.shape[-1] + lags.argmax(-1)

    def seen(self, maps: Float[Array, "f c q"]) -> Float[Array, "f c w"]:
        """Add up maps on the canvas over each window."""
        if self.one_window:
            return matmul(maps, self.usable[:, None])
        return self.correlate(maps, self.usable[None])[:, :, 0]

    def spread(self, amounts: Float[Array, "f c w"]) -> Float[Array, "f c q"]:
        """Give each window's amount to all of its pixels: `seen` transposed."""
        if self.one_window:
            return amounts * self.usable[None, None]
        return self.accumulate(amounts[:, :, None], self.usable[None])

    def gram(
        self, left: Float[Array, "f q j"], right: Float[Array, "f q k"]
    ) -> Float[Array, "f w j k"]:
        """Return leftᵀ right over each window."""
        if self.one_window:
            return einsum("fqj,fqk->fjk", left * self.usable[None, :, None], right)[:, None]
        (f, q, j), k = left.shape, right.shape[2]
        products = left.swapaxes(1, 2)[:, :, None] * right.swapaxes(1, 2)[:, None]
        return self.seen(products.reshape(f, j * k, q)).swapaxes(1, 2).reshape(f, -1, j, k)
