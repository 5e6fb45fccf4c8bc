"""Transformations that are applied as functions, a few at a time, and so are never stored.

A `Chain` does all that a `Table` does. JAX supplies its adjoint.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.control import join_and_sum, updated_if
from .._base.pytree import PyTree, static
from .._base.sizes import chunk_entries, in_chunks
from .._base.varying import varying_as
from ..linalg import conjugate_gradients, safe_divide

FAINT = 1e-3  # an operator's gain on a constant image, up to which it may be rounding
_CHUNK_ENTRIES = 2**17
_ITERATIONS = 8  # of least squares. More would amplify the noise that a blur has spared.


class Chain(PyTree):
    """Transformation l applies each link in turn, as `link.one(rows[l, k], image)`."""

    links: tuple[Any, ...]
    rows: Int[Array, "..."]
    signed: Bool[Array, "..."]  # whether a positive image can give a negative pixel
    latent_size: int = static()
    pixels: int = static()
    copies: ClassVar[bool] = False

    @classmethod
    def of(cls, link: Any, count: int, signed: Any = False) -> Self:
        """Return the chain of one link, which has this many transformations."""
        return cls(
            links=(link,),
            rows=jnp.arange(count, dtype=jnp.int32)[:, None],
            signed=jnp.asarray(signed),
            latent_size=link.latent_size,
            pixels=link.pixels,
        )

    def then(self, other: Self) -> Self:
        """Follow each transformation by each of another chain's."""
        rows = jnp.repeat(self.rows, other.count, 0), jnp.tile(other.rows, (self.count, 1))
        return self.replace(
            links=self.links + other.links,
            rows=jnp.concatenate(rows, 1),
            signed=self.signed | other.signed,
            pixels=other.pixels,
        )

    @property
    def count(self) -> int:
        """The number of transformations."""
        return self.rows.shape[-2]

    def select(self, chosen: Int[Array, " n"]) -> Self:
        """Keep these transformations."""
        return self.replace(rows=self.rows[chosen])

    def one(self, row: Int[Array, " links"], latent: Float[Array, " m"]) -> Float[Array, " p"]:
        """Apply one transformation."""
        for place, link in enumerate(self.links):
            latent = link.one(row[place], latent)
        return latent

    def gather(self, latent: Float[Array, "m c"]) -> Float[Array, "l p c"]:
        """Return Γ_l latent for every l."""
        return self._mapped(lambda rows: (self._all(rows, latent), None), latent.shape[1])[0]

    def scatter(self, observed: Float[Array, "l p c"]) -> Float[Array, "m c"]:
        """Return Σ_l Γ_lᵀ observed[l]."""
        shape = self.latent_size, observed.shape[2]

        def part(rows: Array, images: Array) -> tuple[None, Array]:
            return None, self._adjoint(lambda latent: self._all(rows, latent), shape, images)

        return self._mapped(part, shape[1], observed)[1]

    def gather_each(self, latents: Float[Array, "l m"]) -> Float[Array, "l p"]:
        """Return Γ_l latents[l] for every l."""
        return self._mapped(lambda *both: (jax.vmap(self.one)(*both), None), 1, latents)[0]

    def scatter_each(self, observed: Float[Array, "l p"]) -> Float[Array, "l m"]:
        """Return Γ_lᵀ observed[l] for every l."""

        def part(rows: Array, images: Array) -> tuple[Array, None]:
            shape = len(rows), self.latent_size
            return self._adjoint(lambda each: jax.vmap(self.one)(rows, each), shape, images), None

        return self._mapped(part, 1, observed)[0]

    def totals(self, dtype: Any) -> Float[Array, "l p"]:
        """Return Γ_l 1."""
        return self.gather(jnp.ones((self.latent_size, 1), dtype))[..., 0]

    def averaging(self, dtype: Any) -> "Averaging":
        """Return the maps that carry a variance."""
        signs = np.random.default_rng(0).choice([-1, 1], self.latent_size)
        probes = jnp.asarray(np.stack([np.ones_like(signs), signs], 1), dtype)
        totals, white = jnp.unstack(self.gather(probes), axis=2)
        gains = jnp.maximum(totals, 1)
        power = jnp.where(self.signed, (white**2).mean(1, keepdims=True), totals * gains)
        return Averaging(chain=self, scale=1 / gains, power=power)

    def undone(
        self, observed: Float[Array, "l p"], weights: Float[Array, "l p"]
    ) -> tuple[Float[Array, "l m"], Float[Array, "l m"]]:
        """Carry each image back. Return the latent images, and how much of each pixel was seen.

        A latent pixel is the average of those that show it. Signed maps take least squares.
        """
        coverage = self.averaging(observed.dtype).scatter_each(weights)
        sums = self.scatter_each(weights * observed)

        def times(latents: Float[Array, "l m 1"]) -> Float[Array, "l m 1"]:
            return self.scatter_each(weights * self.gather_each(latents[..., 0]))[..., None]

        def solved(_: Array) -> Float[Array, "l m"]:
            return conjugate_gradients(times, lambda x: x, sums[..., None], _ITERATIONS)[..., 0]

        average = safe_divide(sums, self.scatter_each(weights * self.totals(observed.dtype)))
        return updated_if(self.signed, solved, average), coverage

    def _all(self, rows: Int[Array, "n links"], latent: Float[Array, "m c"]) -> Array:
        return jax.vmap(jax.vmap(self.one, (None, 1), 1), (0, None))(rows, latent)

    def _adjoint(self, linear: Callable, shape: tuple[int, ...], images: Array) -> Array:
        # Unlike `linear_transpose`, this takes any function that JAX can differentiate.
        zeros, images = varying_as((jnp.zeros(shape, images.dtype), images), (self, images))
        return jax.vjp(linear, zeros)[1](images)[0]

    def _mapped(self, function: Callable, columns: int, *each: Array) -> tuple[Any, Any]:
        """Do as `join_and_sum` does, over chunks of the transformations."""
        most = chunk_entries(_CHUNK_ENTRIES) // (max(columns, 1) * self.pixels)
        chunks = [in_chunks(part, most) for part in (self.rows, *each)]
        joined, total = join_and_sum(lambda chunk: function(*chunk), chunks)
        return jax.tree.map(lambda leaf: leaf[: self.count], joined), total


class Averaging(PyTree):
    """Non-negative maps whose rows sum to at most 1, as a table's do.

    They are the chain's own, scaled. If that is signed, each takes the mean of all latent pixels.
    `power` is the factor on a pixel's precision under which they give about the diagonal of ΓᵀΓ.
    """

    chain: Chain
    scale: Float[Array, "l p"]
    power: Float[Array, "l p"]

    @property
    def latent_size(self) -> int:
        """The number of latent pixels."""
        return self.chain.latent_size

    @property
    def pixels(self) -> int:
        """The number of observed pixels."""
        return self.chain.pixels

    def gather(self, latent: Float[Array, "m c"]) -> Float[Array, "l p c"]:
        """Do as `Chain.gather` does."""
        moved = jnp.maximum(self.scale[..., None] * self.chain.gather(latent), 0)
        return jnp.where(self.chain.signed, latent.mean(0)[None, None], moved)

    def gather_each(self, latents: Float[Array, "l m"]) -> Float[Array, "l p"]:
        """Do as `Chain.gather_each` does."""
        moved = jnp.maximum(self.scale * self.chain.gather_each(latents), 0)
        return jnp.where(self.chain.signed, latents.mean(1, keepdims=True), moved)

    def scatter(self, observed: Float[Array, "l p c"]) -> Float[Array, "m c"]:
        """Do as `Chain.scatter` does."""
        even = observed.sum((0, 1))[None] / self.latent_size
        moved = self.chain.scatter(self.scale[..., None] * observed)
        return jnp.where(self.chain.signed, even, moved)

    def scatter_each(self, observed: Float[Array, "l p"]) -> Float[Array, "l m"]:
        """Do as `Chain.scatter_each` does."""
        even = observed.sum(1, keepdims=True) / self.latent_size
        return jnp.where(self.chain.signed, even, self.chain.scatter_each(self.scale * observed))
