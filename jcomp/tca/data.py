"""Images on their way into a model: checked, loaded and standardized."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCSR
from jaxtyping import Array, Bool, Float, Int

from .._base import checks
from .._base.advice import Advice
from .._base.pytree import is_traced, off_host, under_jit
from .._data import Batch, Samples, load, per_sample
from ..transforms import Transforms
from .likelihood import IMPOSSIBLE
from .model import Mixture, Model, check_model
from .rings import Rings


def load_images(
    images: Any,
    transforms: Transforms,
    mask: Any,
    weights: Any = None,
    pose_prior: Any = None,
    transfer: Any = None,
    **options: Any,
) -> Samples:
    """Wrap images as `Samples`, checking each block as it is read."""
    extras = {
        "weights": per_sample("weights", weights),
        "pose_prior": _checked(pose_prior, transforms),
        "transfer": _checked_transfer(transfer, transforms.shape),
    }
    check = partial(check_images, shape=transforms.shape, mask=mask, whole=transfer is not None)
    return load(images, check, extras, **options)


def load_for(model: Model | Mixture, images: Any, **known: Any) -> Samples:
    """Wrap images, and what is known of each, as a model is to see them."""
    check_model(model)
    if (had := model.noise_spectrum is not None) != (known.get("transfer") is not None):
        remedy = "pass these images' own" if had else "leave it out, or fit again with it"
        raise ValueError(f"This model was fitted with{'out' * (not had)} transfer: {remedy}.")
    return load_images(images, model.transforms, model.mask, dtype=model.mean.dtype, **known)


def _checked(pose_prior: Any, transforms: Transforms) -> Any:
    if pose_prior is None:
        return None
    held = is_traced(pose_prior) or off_host(pose_prior)
    pose_prior, count = (jnp if held else np).asarray(pose_prior), len(transforms)
    checks.shaped(pose_prior, (None, count), f"pose_prior must have shape (n, {count})")
    if not is_traced(pose_prior) and not (good := np.isfinite(pose_prior.max(1))).all():
        raise ValueError(
            f"Row {good.argmin()} of pose_prior holds NaN or +inf, or allows no pose. It must hold "
            "log weights, with -inf only for the poses that are ruled out."
        )
    return pose_prior


def _checked_transfer(transfer: Any, shape: tuple[int, ...]) -> Any:
    if transfer is None:
        return None
    if not callable(transfer):
        transfer = (jnp if is_traced(transfer) or off_host(transfer) else np).asarray(transfer)
        checks.shaped(
            transfer, (None, *shape), f"transfer must have the images' shape, n × {shape}"
        )
    for leaf in jax.tree.leaves(transfer):
        if not np.ndim(leaf) or np.iscomplexobj(leaf):
            raise ValueError(
                "transfer must be real gains, or a pytree of arrays with a row for each image that "
                "returns them when it is called with a shape, as tca.CTF does."
            )
        checks.in_range("transfer", leaf)
    return transfer


def gains_of(transfer: Any, present: Bool[Array, " n"], rings: Rings) -> Float[Array, "n h"]:
    """Return some images' filters. Rows that pad take the first one's, since zeros may give NaN."""
    transfer = jax.tree.map(lambda leaf: leaf[jnp.arange(len(leaf)) * present], transfer)
    return rings.halved(transfer(rings.shape) if callable(transfer) else transfer)


def log_pose_prior(batch: Batch) -> Float[Array, "n l"] | None:
    """Return the images' own log priors over the poses, less the uniform one; or None."""
    if (given := batch.extras["pose_prior"]) is None:
        return None
    return jax.nn.log_softmax(jnp.maximum(given, IMPOSSIBLE)) + math.log(given.shape[1])


def check_concrete(images: Any) -> None:
    """Refuse images under a JAX transformation, for `register`."""
    if is_traced(images) or under_jit():
        raise ValueError(
            "register chooses sizes, so it cannot be traced: use fit with refine=True."
        )


def load_labels(labels: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sorted classes, each image's number among them, and their sizes."""
    if is_traced(labels):
        raise ValueError("labels set array shapes, so they cannot be traced: close over them.")
    labels = np.asarray(labels)
    if labels.ndim != 1:
        raise ValueError(f"labels must hold one label an image, not shape {labels.shape}.")
    if absent := [i for i, label in enumerate(labels.tolist()) if label is None or label != label]:
        raise ValueError(f"Label {absent[0]} is missing. Leave unlabelled images out.")
    return np.unique(labels, return_inverse=True, return_counts=True)


def labels_of(classes: tuple, numbers: Int[Array, " n"]) -> Array | np.ndarray:
    """Undo `load_labels`, in NumPy if possible, since JAX holds no text."""
    return jnp.asarray(classes)[numbers] if is_traced(numbers) else np.array(classes)[numbers]


def check_images(
    block: Any, first: int, *, shape: tuple[int, ...], mask: Any, whole: bool = False
) -> Any:
    """Return a block of images as a dense array, unless its shape or a value is wrong."""
    if block.shape[1:] != shape:
        hint = " For a single image, pass image[None]." if block.shape == shape else ""
        raise ValueError(
            f"The transformations are for images of shape {shape}, so the data must have shape "
            f"(n, {', '.join(map(str, shape))}), not {block.shape}.{hint}"
        )
    if scipy.sparse.issparse(block):
        block = block.toarray()
    elif isinstance(block, BCSR):
        block = block.todense()
    if is_traced(block, mask):
        return block
    if whole and (gaps := ~np.isfinite(block)).any():
        raise ValueError(
            f"Image {first + np.argwhere(gaps)[0, 0]} holds NaN or infinity, and a transfer "
            "function needs every pixel. Fill them in with the image's mean, or leave it out."
        )
    bad = np.isinf(block)
    if mask is not None:
        bad &= np.asarray(mask)
    if bad.any():
        row, *pixel = np.argwhere(bad)[0].tolist()
        raise ValueError(
            Advice(
                f"Image {first + row} holds infinity at pixel {tuple(pixel)}.",
                "put NaN there, which is a missing pixel",
                "leave the pixel out with {mask}",
            )
        )
    return block


def weights_of(batch: Batch) -> Float[Array, " n"]:
    """Return how much each image counts: 0 for padding."""
    given = batch.extras["weights"]
    return batch.present.astype(batch.values.entries.dtype) if given is None else given


def for_model(images: Float[Array, "n p"], mixture: Mixture) -> Array:
    """Return images in units of the data's scale, without the background, and 0 where masked."""
    center: Any = mixture.center
    if mixture.background is not None:
        center = center + mixture.background.reshape(1, -1)
    if mixture.mask is not None:
        images = jnp.where(mixture.mask.reshape(1, -1), images, center)
    missing = jnp.isnan(images)  # which would make the derivative by the scale NaN
    return jnp.where(missing, jnp.nan, (jnp.where(missing, 0, images) - center) / mixture.scale)
