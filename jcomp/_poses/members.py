"""The members that images took: their parameters, and whether they crowd at the set's edge."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._base.advice import Advice
from ..transforms import Transforms
from ..transforms.maps import Affine


def offsets_and_angles(transforms: Transforms) -> tuple[Float[Array, "l d"], Float[Array, " l"]]:
    """Return each member's shift and turn; 0 where the set has none, and the sum if several."""
    known, zeros = transforms.parameters, jnp.zeros((len(transforms), len(transforms.shape)))

    def total(kind: str, none: Array) -> Array:
        return sum((each for name, each in known.items() if name.startswith(kind)), none)

    return total("offsets", zeros), total("angles", zeros[:, 0])


def squared_distances(transforms: Transforms, member: Int[Array, ""]) -> Float[Array, " l"]:
    """Return the mean square by which each member moves a pixel from where this one puts it.

    Members that are not affine maps are taken to lie a whole image apart.
    """
    maps, size = transforms.maps, max(transforms.shape)
    if not isinstance(maps, Affine):
        return size**2 * (1.0 - (jnp.arange(len(transforms)) == member))
    matrices, moves = (x - x[member][None] for x in (maps.matrices, maps.translations))
    if transforms.boundary == "wrap":
        periods = jnp.array(transforms.latent_shape)[None]
        moves -= periods * jnp.round(moves / periods)
    return (matrices**2).sum((1, 2)) * size**2 / 12 + (moves**2).sum(1)


def crowding(
    transforms: Transforms, index: Int[Array, " n"], counted: Bool[Array, " n"]
) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, ""]]:
    """Return the shares of images at the largest shift, the largest angle, and the usual shift.

    Each is 0 unless it is more than a spread of poses would give.
    """
    offsets, angles = offsets_and_angles(transforms)
    piled, pinned = jax.vmap(_crowding, (1, None, None))(offsets, index, counted)
    full_turn = jnp.ptp(angles) + _step(angles) > 359
    turned = _crowding(angles, index, counted)[0] * ~full_turn
    return piled.max() * (not transforms.every_shift), turned, pinned.max()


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


def _crowding(values: Array, index: Array, counted: Array) -> tuple[Array, Array]:
    """Return the shares of the images at an end of one parameter's range, and at its usual one."""
    total, taken = jnp.maximum(counted.sum(), 1), values[index]
    levels = jnp.ptp(values) / jnp.maximum(_step(values), 1e-6) + 1

    def count(value: Array) -> Array:
        return (counted & (abs(taken - value) < 1e-3)).sum()

    def pile(end: Array, inner: Array) -> Array:
        return count(end) * (count(end) > 1.5 * count(inner) + 3 * jnp.sqrt(count(inner) + 1))

    high, low = values.max(), values.min()
    piled = pile(high, high - _step(values)) + pile(low, low + _step(-values))
    usual = count(jnp.nanquantile(jnp.where(counted, taken, jnp.nan), 0.5, method="lower")) / total
    return piled / total * (levels > 2.5), usual * (usual > jnp.maximum(0.5, 2.4 / levels))
