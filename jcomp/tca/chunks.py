"""A batch of images, a few at a time, so that memory does not grow with their number."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.control import blank, unless_idle
from .._base.pytree import PyTree
from .._base.sizes import chunk_entries, in_chunks
from .._data import Batch
from .._poses import Poses
from .data import gains_of, log_pose_prior, weights_of
from .model import Mixture, Model, as_mixture
from .rings import Rings

_RIVALS = 2
_CHUNK_ENTRIES = 2**22  # of the largest array in a chunk: samples × L × (rank + 4) × clusters
_CPU_BLOCK = 8  # images that are resampled at once, and stay in cache
_ROWS = 512  # enough for fast products, and few enough to stay in a CPU's cache
_FEWEST_CHUNKS = 32


def rivals(mixture: Mixture) -> int:
    """Return in how many clusters an image's pose may be refined."""
    return min(len(mixture), _RIVALS)


class Chunk(PyTree):
    """Some images as they were given, and what is known of each."""

    images: Float[Array, "*j n p"]
    weights: Float[Array, "*j n"]
    pose_prior: Float[Array, "*j n l"] | None  # as `log_pose_prior` gives it
    transfer: Any
    present: Bool[Array, "*j n"]

    def gains(self, rings: Rings) -> Float[Array, "n h"]:
        """Return the images' filters."""
        return jnp.nan_to_num(gains_of(self.transfer, self.present, rings))

    def log_prior(self, poses: Poses) -> Any:
        """Return what the images add to the model's log prior, by cluster, frame, image and lag."""
        return 0 if self.pose_prior is None else poses.by_slot(self.pose_prior).swapaxes(0, 1)[None]


def for_batch(model: Model | Mixture, batch: Batch) -> Mixture:
    """Return a model as a mixture, without its prior over the poses if the images have theirs."""
    mixture = as_mixture(model)
    if batch.extras["pose_prior"] is None:
        return mixture
    return mixture.replace(log_prior=jnp.zeros_like(mixture.log_prior))


def chunks(batch: Batch, mixture: Mixture, poses: Poses) -> Chunk:
    """Cut a batch into equal chunks, so that memory does not grow with n."""
    entries = len(mixture) * poses.entries
    if mixture.refine:
        entries = max(entries, rivals(mixture) * poses.frames.latent_size)
    entries = max(entries * (mixture.rank + 4), 4 * poses.frames.latent_size)
    most = chunk_entries(_CHUNK_ENTRIES) // entries
    # A chunk takes some hundred arrays of its size, so a large share of the data would dwarf it.
    share = 0 if jax.default_backend() == "cpu" else len(batch.index) // _FEWEST_CHUNKS
    most = min(most, max(_ROWS, share))
    rows: dict[str, Any] = {"images": batch.values.entries, "weights": weights_of(batch)}
    rows |= {"pose_prior": log_pose_prior(batch), "transfer": batch.extras["transfer"]}
    rows["present"] = batch.present
    return Chunk(**jax.tree.map(lambda leaf: in_chunks(leaf, most), rows))


def map_where(function: Callable[..., Any], needed: Bool[Array, " n"], arguments: tuple) -> Any:
    """Map over the rows that are needed, a block at a time. The others' results mean nothing."""
    order = jnp.argsort(~needed)
    rows = _CPU_BLOCK if jax.default_backend() == "cpu" else math.ceil(len(needed) / 4)
    blocks = jax.tree.map(lambda leaf: in_chunks(leaf[order], rows), (needed, *arguments))
    mapped = jax.jit(jax.vmap(function))  # so that it is traced once

    def block(rows: tuple) -> Any:
        work = partial(mapped, *rows[1:])
        return unless_idle(rows[0].any(), work, partial(blank, work))

    results, places = jax.lax.map(block, blocks), jnp.argsort(order)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[places], results)
