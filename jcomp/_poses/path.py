"""The best warp of a trace on a grid of displacements, by dynamic programming.

Each stretch of the reference votes by how well it agrees with the trace, whatever its height. So a
small peak holds its own place, where least squares would let a tall neighbour drag it along.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.control import scan
from ..linalg import safe_divide

_STATES, _NODES = 64, 256  # the most displacements each way, and the most stretches
_SHORTEST = 8  # points in a stretch
_VOTE = 8  # nats, beyond which a stretch's evidence grows only as its logarithm
_STEEPEST = 0.75  # of a warp's slope
_DOF = 4  # of the prior on that slope


def node_count(size: int, radius: int) -> int:
    """Return how many evenly spaced nodes the path of a trace has."""
    return int(np.clip(size // max(_SHORTEST, 4 * _stride(radius)), 1, _NODES)) + 1


def loose_prior(size: int, radius: int) -> tuple[float, float]:
    """Return the deviation and the correlation length of a warp that lets each peak move alone."""
    return radius / 2, size / 8


def best_path(
    trace: Float[Array, "c p"],
    reference: Float[Array, "c p"],
    radius: int,
    nodes: int,
) -> Float[Array, " nodes"]:
    """Return where each node of the reference lies in the trace, less its own place."""
    size, stride = trace.shape[1], _stride(radius)
    spacing = max(size - 1, 1) / (nodes - 1)
    deviation, length = loose_prior(size, radius)
    states = stride * np.arange(-(radius // stride), radius // stride + 1)
    near = stride * np.arange(-int(spacing / stride), int(spacing / stride) + 1)
    places = np.linspace(0, size - 1, nodes).round().astype(int)[:, None] + near[None]
    weights = (1 - abs(near) / (spacing + stride)).astype(trace.dtype)[None, None]
    both = jnp.pad(jnp.stack([trace, reference]), [(0, 0), (0, 0), (stride // 2,) * 2], "edge")
    both = sum((both[..., k : k + size] for k in range(1, stride // 2 * 2 + 1)), both[..., :size])

    def stretches(values: Array, shift: Any) -> Array:
        values = values[:, jnp.clip(places + shift, 0, size - 1)]
        return values - (weights * values).sum(2, keepdims=True) / weights.sum()

    expected = stretches(both[1], 0)

    def cost(shift: Array) -> Float[Array, " nodes"]:
        found = stretches(both[0], shift)
        shared, total = (
            (weights * x).sum((0, 2)) for x in (found * expected, found**2 + expected**2)
        )
        mismatch = jnp.maximum(1 - 2 * safe_divide(shared, total), 1e-4)
        return _VOTE * jnp.arcsinh(weights.sum() / (2 * _VOTE) * jnp.log(mismatch))

    moves = states.astype(trace.dtype)
    pull = moves**2 / (2 * deviation**2)
    costs = jax.lax.map(cost, states).T + (pull * math.tanh(spacing / (2 * length)))[None]
    jumps = moves[:, None] - moves[None]
    variance = stride**2 / 4 - 2 * deviation**2 * math.expm1(-spacing / length)
    steps = (_DOF + 1) / 2 * jnp.log1p(jumps**2 / (_DOF * variance))
    steps = jnp.where(abs(jumps) > _STEEPEST * spacing, jnp.inf, steps)

    def forward(total: Array, own: Array) -> tuple[Array, Array]:
        return (total[None] + steps).min(1) + own, total

    def backward(state: Array, total: Array) -> tuple[Array, Array]:
        return (total + steps[state]).argmin(), state

    last, totals = scan(forward, jnp.asarray(pull / 2), costs)
    return jnp.asarray(moves)[scan(backward, last.argmin(), totals[::-1])[1][::-1]]


def _stride(radius: int) -> int:
    return max(math.ceil(radius / _STATES), 1)
