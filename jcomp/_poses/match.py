"""What every method says of a sample's most likely pose."""

from jaxtyping import Array, Float, Int

from .._base.pytree import PyTree


class PoseMatch(PyTree):
    """The fields that TCA's `Match` and glm's share. Each describes them for its own model."""

    index: Int[Array, "..."]
    probability: Float[Array, "..."]
    cluster: Int[Array, "..."]
    factors: Float[Array, "..."]
    offsets: Float[Array, "..."]
    angles: Float[Array, "..."]
