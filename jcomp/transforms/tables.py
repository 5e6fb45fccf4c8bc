"""Transformations as tables of indices and shares."""

import itertools
import math
from functools import partial, reduce
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base.advice import Advice
from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from ..linalg import safe_divide
from .loading import SNAP, namespace, on_pixels, only_copies
from .maps import center

_MAX_ENTRIES = 2**27  # 1 GiB of indices and shares
MAX_TABLE_BYTES = 8 * _MAX_ENTRIES
_FEW_TAPS = 4  # a reduction over so short an axis is far slower than adding them in turn


class Table(PyTree):
    """Observed pixel i of transformation l is Σ_j shares[l, i, j] · latent[indices[l, i, j]]."""

    indices: Int[Array, "..."]
    shares: Float[Array, "..."]
    latent_size: int = static()
    copies: bool = static()  # each transformation copies each latent pixel at most once, unscaled
    signed: ClassVar[bool] = False
    power: ClassVar[int] = 1  # as in `Averaging`

    @classmethod
    def of(cls, indices: Any, shares: Any, latent_size: int) -> "Table":
        """Make a table, and find out whether it only copies."""
        copies = only_copies(indices, shares)
        with jax.ensure_compile_time_eval():
            indices, shares = jnp.asarray(indices, jnp.int32), jnp.asarray(shares)
        return cls(indices=indices, shares=shares, latent_size=latent_size, copies=copies)

    @classmethod
    def identity(cls, size: int) -> "Table":
        """Make the table of one transformation that changes nothing."""
        indices = jnp.arange(size, dtype=jnp.int32)[None, :, None]
        return cls(indices=indices, shares=jnp.ones(indices.shape), latent_size=size, copies=True)

    @property
    def count(self) -> int:
        """The number of transformations."""
        return self.indices.shape[-3]

    @property
    def pixels(self) -> int:
        """The number of observed pixels."""
        return self.indices.shape[-2]

    def select(self, chosen: Int[Array, " n"]) -> Self:
        """Keep these transformations."""
        return jax.tree.map(lambda leaf: leaf[chosen], self)

    def one(self, index: Int[Array, ""], latent: Float[Array, " m"]) -> Float[Array, " p"]:
        """Apply one transformation."""
        return self.select(index[None]).gather(latent[:, None])[0, :, 0]

    def gather(self, latent: Float[Array, "m c"]) -> Float[Array, "l p c"]:
        """Return Γ_l latent for every l."""
        taps = latent.at[self.indices].get(mode="promise_in_bounds")
        terms = self.shares.astype(latent.dtype)[..., None] * taps
        if terms.shape[2] > _FEW_TAPS:
            return terms.sum(2)
        return reduce(jnp.add, jnp.unstack(terms, axis=2))

    def scatter(self, observed: Float[Array, "l p c"]) -> Float[Array, "m c"]:
        """Return Σ_l Γ_lᵀ observed[l]."""
        taps = self.shares.astype(observed.dtype)[..., None] * observed[:, :, None]
        latent = jnp.zeros((self.latent_size, observed.shape[-1]), observed.dtype)
        return latent.at[self.indices].add(taps, mode="promise_in_bounds")

    def gather_each(self, latents: Float[Array, "l m"]) -> Float[Array, "l p"]:
        """Return Γ_l latents[l] for every l."""
        starts = self.latent_size * jnp.arange(len(latents))[:, None, None]
        return self.replace(indices=self.indices + starts).gather(latents.reshape(-1, 1))[..., 0]

    def scatter_each(self, observed: Float[Array, "l p"]) -> Float[Array, "l m"]:
        """Return Γ_lᵀ observed[l] for every l."""

        def one(indices: Array, shares: Array, image: Array) -> Array:
            latent = jnp.zeros(self.latent_size, image.dtype)
            taps = shares.astype(image.dtype) * image[:, None]
            return latent.at[indices].add(taps, mode="promise_in_bounds")

        return jax.vmap(one)(self.indices, self.shares, observed)

    def totals(self, dtype: Any) -> Float[Array, "l p"]:
        """Return Γ_l 1."""
        return self.shares.sum(-1).astype(dtype)

    def averaging(self, dtype: Any) -> Self:
        """Return the maps that carry a variance: these themselves."""
        return self

    def undone(
        self, observed: Float[Array, "l p"], weights: Float[Array, "l p"]
    ) -> tuple[Float[Array, "l m"], Float[Array, "l m"]]:
        """Carry each image back. Return the latent images, and how much of each pixel was seen."""
        coverage = self.scatter_each(weights)
        return safe_divide(self.scatter_each(weights * observed), coverage), coverage


def check_size(count: int, pixels: int, taps: int) -> None:
    """Refuse a table that is too large, before any of it is allocated."""
    if (entries := count * pixels * taps) > _MAX_ENTRIES:
        raise ValueError(
            Advice(
                f"{count:,} transformations of {pixels:,} pixels need a table of "
                f"{8 * entries / 2**30:.1f} GiB; the limit is {8 * _MAX_ENTRIES / 2**30:.0f} GiB. "
                "Whole-pixel shifts need none: alone (by FFT), or up to a radius as the last set "
                "of a product.",
                "use fewer transformations or smaller images",
                "{interpolation:interpolation='nearest'}",
            )
        )


@partial(compiled, static=(1, 2, 3))
def shift_table(
    offsets: Array, shape: tuple[int, ...], latent_shape: tuple[int, ...], boundary: str
) -> Table:
    """Tabulate shifts by (L, d) whole pixels, between two shapes that share their center."""
    sizes = np.reshape(latent_shape, (-1, 1, 1))
    pixels = jnp.indices(shape).reshape(len(shape), 1, -1)
    pixels += (sizes - np.reshape(shape, (-1, 1, 1))) // 2
    sources = pixels - offsets.T[..., None].astype(pixels.dtype)
    mode = "wrap" if boundary == "wrap" else "clip"
    indices = jnp.ravel_multi_index(tuple(sources), latent_shape, mode=mode)
    shown = ((sources >= 0) & (sources < sizes)).all(0) | (boundary != "zero")
    return Table(
        indices=indices[..., None].astype(jnp.int32),
        shares=shown[..., None].astype(jnp.float32),
        latent_size=math.prod(latent_shape),
        copies=True,
    )


def canvas_of(shape: tuple[int, ...], radius: Any) -> tuple[int, ...]:
    """Return the shape that holds an image under all shifts up to a radius."""
    return tuple(size + 2 * r for size, r in zip(shape, radius, strict=True))


@partial(compiled, static=(2, 3))
def window_table(frames: Table, chosen: Array, shape: tuple[int, ...], radius: Any) -> Table:
    """Tabulate some of frames × whole-pixel shifts, each a window on its frame's canvas."""
    lags, canvas = [2 * r + 1 for r in radius], canvas_of(shape, radius)
    frame, *shift = jnp.unravel_index(chosen, (len(frames.indices), *lags))

    def window(whole: Array, frame: Array, *shift: Array) -> Array:
        corner = [2 * r - each for r, each in zip(radius, shift, strict=True)]
        whole, start = whole.reshape(len(whole), *canvas, -1), (frame, *corner, 0 * frame)
        part = jax.lax.dynamic_slice(whole, start, (1, *shape, whole.shape[-1]))
        return part.reshape(math.prod(shape), -1)

    return jax.tree.map(lambda whole: jax.vmap(partial(window, whole))(frame, *shift), frames)


def sample_table(
    sources: Any, latent_shape: tuple[int, ...], boundary: str, interpolation: str
) -> Table:
    """Tabulate the reading of a latent image at (L, pixels, d) positions."""
    xp = namespace(sources)
    axes = [
        _axis_taps(sources[..., axis] + middle, size, boundary, interpolation)
        for axis, (size, middle) in enumerate(zip(latent_shape, center(latent_shape), strict=True))
    ]
    check_size(len(sources), sources.shape[1], math.prod(map(len, axes)))
    strides = [math.prod(latent_shape[axis + 1 :]) for axis in range(len(axes))]
    corners = list(itertools.product(*axes))
    indices = [sum(s * index for s, (index, _) in zip(strides, c, strict=True)) for c in corners]
    shares = [math.prod(share for _, share in corner) for corner in corners]
    return Table.of(xp.stack(indices, -1), xp.stack(shares, -1), math.prod(latent_shape))


def _axis_taps(position: Any, size: int, boundary: str, interpolation: str) -> list[tuple]:
    """Return one or two (index, share) pairs that interpolate along one axis."""
    xp = namespace(position)
    if interpolation == "nearest" or on_pixels(position):
        taps = [(xp.floor(position + 0.5 + SNAP), xp.ones_like(position))]
    else:
        below = xp.floor(position)
        taps = [(below, 1 - (position - below)), (below + 1, position - below)]
    if boundary == "wrap":
        return [((index % size).astype(np.int32), share) for index, share in taps]
    if boundary == "zero":
        taps = [(index, share * ((index >= 0) & (index < size))) for index, share in taps]
    return [(xp.clip(index, 0, size - 1).astype(np.int32), share) for index, share in taps]
