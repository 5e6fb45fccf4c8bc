"""The members that images took: their parameters, and whether they crowd at the set's edge."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._base.advice import Advice
from ..linalg import safe_divide
from ..transforms import Transforms
from ..transforms.maps import Affine


def offsets_and_angles(transforms: Transforms) -> tuple[Float[Array, "l d"], Float[Array, " l"]]:
    """Return each member's shift and turn; 0 where the set has none, and the sum if several."""
    known, zeros = transforms.parameters, jnp.zeros((len(transforms), len(transforms.shape)))

    def total(kind: str, none: Array) -> Array:
        return sum((each for name, each in known.items() if name.startswith(kind)), none)

    return total("offsets", zeros), total("angles", zeros[:, 0])


def middle_member(transforms: Transforms) -> Int[Array, ""]:
    """Return the transformation whose parameters are nearest their means."""
    distance = jnp.zeros(len(transforms))
    for values in jax.tree.leaves(transforms.parameters):
        values = 1.0 * values.reshape(len(values), -1)
        squares = (values - values.mean(0, keepdims=True)) ** 2
        distance += safe_divide(squares, squares.mean(0, keepdims=True)).sum(1)
    return distance.argmin()


def squared_distances(transforms: Transforms, member: Int[Array, ""]) -> Float[Array, " l"]:
    """Return the mean square by which each member moves a pixel from where this one puts it.

    Members that differ by more than an affine map are taken to lie a whole image apart.
    """
    maps, size = transforms.maps, max(transforms.shape)
    if not isinstance(maps, Affine):
        lags = math.prod(2 * r + 1 for r in transforms.radius or ())
        offsets, frames = offsets_and_angles(transforms)[0], jnp.arange(len(transforms)) // lags
        apart = ((offsets - offsets[member][None]) ** 2).sum(1)
        return size**2 * (frames != frames[member]) + apart
    matrices, moves = (x - x[member][None] for x in (maps.matrices, maps.translations))
    if transforms.boundary == "wrap":
        periods = jnp.array(transforms.latent_shape)[None]
        moves -= periods * jnp.round(moves / periods)
    # Written out, since a reduction over so short an axis is several times as slow.
    squares = *(size**2 / 12 * matrices.reshape(len(moves), -1).T ** 2), *moves.T**2
    return reduce(jnp.add, squares)


def crowding(
    transforms: Transforms, index: Int[Array, " n"], counted: Bool[Array, " n"]
) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, ""]]:
    """Return the shares of images at the largest shift, the largest angle, and the usual shift.

    Each is 0 unless it is more than a spread of poses would give.
    """
    offsets, angles = offsets_and_angles(transforms)
    ends, pinned = jax.vmap(_counts, (1, None, None))(offsets, index, counted)
    full_turn = jnp.ptp(angles) + _step(angles) > 359
    turned = _piled(_counts(angles, index, counted)[0][None], counted) * ~full_turn
    return _piled(ends, counted) * (not transforms.every_shift), turned, pinned.max()


def advice_on_piles(shifts: Any, angles: Any) -> Iterator[Advice]:
    """Put the first two shares of `crowding` in words."""
    for share, name, remedy in (
        (shifts, "shift", "raise {shifts:the radius of the shifts}"),
        (angles, "angle", "widen {angles:the range of the rotations}"),
    ):
        if share > 0:
            yield Advice(
                f"{share:.0%} of the images pile up at the edge of the set, with the largest "
                f"{name} allowed, so some probably lie beyond it.",
                remedy,
                code=f"{name}s_at_edge",
            )


def _step(values: Float[Array, " l"]) -> Float[Array, ""]:
    """Return how far the largest value lies from the next."""
    return values.max() - jnp.where(values < values.max(), values, values.min()).max()


def _counts(values: Array, index: Array, counted: Array) -> tuple[Int[Array, "2 2"], Array]:
    """Count the images at each end of one parameter's range, and one step inside it.

    Return also the share that has its usual value, if that is most of them.
    """
    total, taken = jnp.maximum(counted.sum(), 1), values[index]
    levels = jnp.ptp(values) / jnp.maximum(_step(values), 1e-6) + 1

    def count(value: Array) -> Array:
        return (counted & (abs(taken - value) < 1e-3)).sum()

    high, low = values.max(), values.min()
    places = jnp.array([[high, low], [high - _step(values), low + _step(-values)]])
    usual = count(jnp.nanquantile(jnp.where(counted, taken, jnp.nan), 0.5, method="lower")) / total
    ends = jax.vmap(jax.vmap(count))(places) * (levels > 2.5)
    return ends, usual * (usual > jnp.maximum(0.5, 2.4 / levels))


def _piled(ends: Int[Array, "d 2 2"], counted: Bool[Array, " n"]) -> Float[Array, ""]:
    """Return the largest share at the ends of an axis, if all the full ends are beyond chance."""
    outer, inner = (ends * (ends[:, :1] > 1.5 * ends[:, 1:])).sum(2).T
    clear = (outer - inner).sum() > 3 * jnp.sqrt(2 * inner.sum() + 1)
    return clear * outer.max() / jnp.maximum(counted.sum(), 1)
