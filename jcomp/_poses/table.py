"""Any set, with a frame for each member: every product is a plain matrix product."""

from typing import Self

import jax
from jaxtyping import Array, Float

from ..linalg import matmul
from ..transforms import Transforms
from .operator import Poses


class Tabled(Poses):
    """The back end `"table"`."""

    name = layout = "table"
    on_sensor = True

    @classmethod
    def serves(cls, transforms: Transforms) -> bool:
        """Take any set."""
        return True

    @classmethod
    def of(cls, transforms: Transforms, usable: Float[Array, " p"], masked: bool) -> Self:
        """Tabulate the set, if that has not been done."""
        return cls(frames=transforms._tabulated(), usable=usable, one_window=True)

    @property
    def entries(self) -> int:
        """One for each member."""
        return self.frames.count

    def correlate(
        self, filters: Float[Array, "f c q"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c n s"]:
        """Multiply the filters by the images."""
        f, c, q = filters.shape
        return matmul(filters.reshape(f * c, q), images.T).reshape(f, c, len(images), 1)

    def accumulate(
        self, amounts: Float[Array, "f c n s"], images: Float[Array, "n p"]
    ) -> Float[Array, "f c q"]:
        """Multiply the amounts by the images."""
        f, c, n, _ = amounts.shape
        # XLA's GPU compiler fails where it fuses a large product with the transposes around it.
        apart = jax.lax.optimization_barrier
        sums = apart(matmul(apart(amounts.reshape(f * c, n)), apart(images)))
        return sums.reshape(f, c, images.shape[1])
