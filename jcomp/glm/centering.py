"""Moves of the latent images within their frame, during the start.

Off center, an image cannot reach the frames at one end of the set. A sharp one then grows a second
copy of itself for them, after which the poses look evenly used. Only the likelihood shows that, so
moves of one pixel are tried too.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._data import Samples
from .._poses import centering_move, moved
from .model import Model
from .state import Params, Rows, State, where
from .steps import expect

_CLEAR = 10  # nats, that a move must gain


@compiled
def centered(model: Model, state: State, turn: Any) -> State:
    """Each way to center a latent image has its turn."""
    transforms, sure = model.transforms, turn % 2 == 0
    assert transforms is not None

    def one(basis: Float[Array, "m j"], usage: Float[Array, " l"]) -> Array:
        energy = (jnp.exp(basis[:, 0]) - jnp.exp(jnp.median(basis[:, 0]))) ** 2
        usage = jnp.where(usage > 0.002 * usage.sum(), usage, 0)  # less is doubt, and no pose
        return moved(basis, centering_move(transforms, usage, energy, sure), transforms)

    return state.restarted(
        state.target.replace(basis=jax.vmap(one)(state.target.basis, state.usage))
    )


def nudged(samples: Samples, model: Model, state: State, turn: Any) -> State:
    """Try the next of the moves by one pixel, and keep it for the clusters that gain."""
    params = _nudged(model, state.params, turn)
    return _kept(state, params, samples.collect_and_sum(expect, model, params, state.rows)[0])


@compiled
def _nudged(model: Model, params: Params, turn: Any) -> Params:
    transforms = model.transforms
    assert transforms is not None
    axes = jnp.eye(len(transforms.latent_shape), dtype=jnp.int32) * transforms.offsets.any(0)[None]
    move = jnp.concatenate([axes, -axes])[turn % (2 * len(axes))]
    return params.replace(basis=jax.vmap(lambda x: moved(x, move, transforms))(params.basis))


@compiled
def _kept(state: State, params: Params, rows: Rows) -> State:
    before, after = (each.value + params.log_weights[None] for each in (state.rows, rows))
    swapped = jnp.where(jnp.eye(before.shape[1], dtype=bool)[None], after[:, None], before[:, None])
    gains = jax.nn.logsumexp(swapped, 2) - jax.nn.logsumexp(before, 1, keepdims=True)
    better = (rows.share.sum(1, keepdims=True) * gains).sum(0) > _CLEAR
    params = params.replace(basis=where(better, params.basis, state.params.basis))
    return where(better.any(), state.restarted(params), state)
