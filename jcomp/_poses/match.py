"""What every method says of a sample's most likely pose."""

from typing import Any

import jax
from jaxtyping import Array, Float, Int

from .._base.pytree import PyTree
from ..transforms import Transforms


class PoseMatch(PyTree):
    """The fields that TCA's `Match` and glm's share. Each describes them for its own model."""

    index: Int[Array, "..."]
    probability: Float[Array, "..."]
    cluster: Int[Array, "..."]
    factors: Float[Array, "..."]
    offsets: Float[Array, "..."]
    angles: Float[Array, "..."]
    params: Any = None
    rotations: Float[Array, "..."] | None = None


def own_parameters(transforms: Transforms, index: Int[Array, " n"]) -> dict[str, Any]:
    """Return the `params` and `rotations` of some members, where the set has them."""
    own = {name: transforms.parameters.get(name) for name in ("params", "rotations")}
    return jax.tree.map(lambda leaf: leaf[index], own)
