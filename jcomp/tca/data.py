"""Images on their way into a model: checked, screened and standardized."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCSR
from jaxtyping import Array, Float

from .._base.advice import Advice
from .._base.compiling import compiled, seldom
from .._base.pytree import is_traced
from .._data import Batch, Samples, load, padded_rows, per_sample
from ..transforms import Transforms
from .model import Mixture, Model, check_model
from .screening import Screen

JUNK_SHARE = 0.01  # the prior probability that an image belongs to no pose or cluster


def load_images(
    images: Any, transforms: Transforms, mask: Any, weights: Any = None, **options: Any
) -> Samples:
    """Wrap images as `Samples`, checking each block as it is read."""
    return load(
        images,
        partial(_clean, shape=transforms.shape, mask=mask),
        {"weights": per_sample("weights", weights)},
        **options,
    )


def load_for(model: Model | Mixture, images: Any, weights: Any = None) -> Samples:
    """Wrap images as a model is to see them."""
    check_model(model)
    samples = load_images(images, model.transforms, model.mask, weights, dtype=model.mean.dtype)
    return samples if model.screen is None else samples.map(screened, model.screen, model.mask)


@seldom
def screened(batch: Batch, screen: Screen, mask: Any) -> Batch:
    """Repair the images, and give no weight to those that are beyond repair."""
    images, rays, spoiled = screen.apply(batch.values.entries, mask)
    weights = weights_of(batch)
    extras = {"weights": weights * ~spoiled, "rays": rays * (weights > 0) * ~spoiled}
    extras["spoiled"] = spoiled & (weights > 0)
    return batch.replace(values=batch.values.replace(array=images), extras=extras)


def draw(samples: Samples, fractions: Any) -> Float[Array, "j p"]:
    """Return the images at these fractions of the way through those that count."""
    return samples.take(_numbers(padded_rows(samples.collect(weights_of)), fractions), _pixels)


@compiled
def _numbers(weights: Float[Array, " n"], fractions: Float[Array, " j"]) -> Array:
    counted = jnp.cumsum(weights > 0)
    places = jnp.minimum((fractions * counted[-1]).astype(int), counted[-1] - 1)
    return (counted[None] <= places[:, None]).sum(1)


def _pixels(batch: Batch) -> Float[Array, "n p"]:
    return batch.values.entries


def _clean(block: Any, first: int, *, shape: tuple[int, ...], mask: Any) -> Any:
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
    bad = ~np.isfinite(block)
    if mask is not None:
        bad &= np.asarray(mask)
    if bad.any():
        row, *pixel = np.argwhere(bad)[0].tolist()
        value = block[row, *pixel]
        raise ValueError(
            Advice(
                f"Image {first + row} holds {'NaN' if np.isnan(value) else 'infinity'} at pixel "
                f"{tuple(pixel)}.",
                "remove the image",
                "leave the pixel out with {mask}",
            )
        )
    return block


def weights_of(batch: Batch) -> Float[Array, " n"]:
    """Return how much each image counts: 0 for padding."""
    given = batch.extras["weights"]
    return batch.present.astype(batch.values.entries.dtype) if given is None else given


def standard_images(images: Float[Array, "n p"], center: Any, scale: Any, mask: Any) -> Array:
    """Return images in units of the data's scale, with 0 at masked pixels."""
    if mask is not None:
        images = jnp.where(mask.reshape(1, -1), images, center)
    return (images - center) / scale


def for_model(images: Float[Array, "n p"], mixture: Mixture) -> Array:
    """Return standard images without the model's background."""
    center: Any = mixture.center
    if mixture.background is not None:
        center = center + mixture.background.reshape(1, -1)
    return standard_images(images, center, mixture.scale, mixture.mask)
