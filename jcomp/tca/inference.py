"""What a fitted model says about images. Each function also takes a stream."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.pytree import PyTree
from .._base.types import Data
from ..linalg import einsum
from ..transforms.sets import check_crop, middle_of
from .data import load_for
from .evidence import Evidence, summarize
from .model import Mixture, Model, check_model

_ABSENT: Any = None


class Posterior(PyTree):
    """The posterior over the factors: a weighted point for each transformation (paper, §2.2).

    For a `Mixture`, both arrays have an axis of clusters before that of the transformations. It
    covers the members of the set, also where the model goes on to refine them.

    Attributes:
        responsibilities: `(n, L)`: P(l | image).
        factors: `(n, L, rank)`: E[factors | image, l].
    """

    responsibilities: Float[Array, "..."]
    factors: Float[Array, "..."]


class Match(PyTree):
    """Each image's most likely pose.

    Attributes:
        index: `(n,)`: the member of the set.
        probability: `(n,)`: its posterior probability, jointly with the cluster's.
        cluster: `(n,)`: the cluster that goes with it; 0 for a `Model`.
        factors: `(n, rank)`: the posterior mean of the factors, given both.
        offsets: `(n, axes)`: the shift in pixels, with the set's signs. It is continuous if the
            model refines its poses, and then includes the mean of any warp.
        angles: `(n,)`: the turn in degrees, likewise; 0 if the set has no rotations.
        outlier: `(n,)`: the probability that the image belongs to no pose or cluster.
    """

    index: Int[Array, "..."]
    probability: Float[Array, "..."]
    cluster: Int[Array, "..."]
    factors: Float[Array, "..."]
    offsets: Float[Array, "..."] = _ABSENT
    angles: Float[Array, "..."] = _ABSENT
    outlier: Float[Array, "..."] = _ABSENT


def over_images(summary: Callable[[Evidence], Any], model: Model | Mixture, images: Data) -> Any:
    """Summarize the evidence on each of a user's images."""
    return load_for(model, images).collect(summarize, model, jax.tree_util.Partial(summary))


def log_prob(model: Model | Mixture, images: Data) -> Float[Array, " p"]:
    """Return each image's log density, log Σ_l p(image, l), with the exact determinant.

    Continuous poses are integrated out approximately, about the best one.
    """
    return over_images(Evidence.log_prob, model, images)


def posterior(model: Model | Mixture, images: Data) -> Posterior:
    """Return the whole posterior. It has n × L × rank entries: `match` gives just its peak."""
    result = over_images(_posterior, model, images)
    return result if isinstance(model, Mixture) else jax.tree.map(lambda x: x[:, 0], result)


def _posterior(evidence: Evidence) -> Posterior:
    factors = einsum("cfsjk,cfjns->nckfs", evidence.whitener, evidence.whitened)
    clusters = jax.nn.softmax(evidence.by_cluster)
    return Posterior(
        responsibilities=clusters[..., None] * jnp.exp(evidence.by_member),
        factors=evidence.poses.by_member(factors).swapaxes(2, 3),
    )


def match(model: Model | Mixture, images: Data) -> Match:
    """Return each image's most likely pose, and how probable it is."""
    return over_images(match_of, model, images)


def match_of(evidence: Evidence) -> Match:
    """Return the match of a chunk."""
    offsets, angles = evidence.parameters()
    return Match(
        index=evidence.index,
        probability=evidence.probability(),
        cluster=evidence.cluster,
        factors=evidence.factors(),
        offsets=offsets,
        angles=angles,
        outlier=evidence.outlier(),
    )


def scores(model: Model | Mixture, images: Data) -> Float[Array, "p rank"]:
    """Return each image's factors in its most likely pose.

    A mean over the poses would blur a posterior with several peaks.
    """
    return match(model, images).factors


def denoise(model: Model | Mixture, images: Data) -> Float[Array, "p ..."]:
    """Return each image's low-rank part, Γ_l (mean + factors · loadings), on any background."""
    return over_images(_denoise, model, images)


def _denoise(evidence: Evidence) -> Float[Array, "n ..."]:
    background = evidence.mixture.background
    return evidence.observed() + (0 if background is None else background[None])


def align(model: Model | Mixture, images: Data, *, crop: bool = False) -> Float[Array, "p ..."]:
    """Return the images in the latent frame, with their pose undone and any background removed.

    Latent pixels that an image does not show, or shows through the mask, take the model's
    prediction. Under interpolation only the residual is resampled, so structure is not blurred.

    Args:
        model: A fitted model.
        images: `(n, *shape)`, or a stream.
        crop: Leave out the latent image's margin, so that the result has the images' own shape.
    """
    check_model(model)
    if crop:
        check_crop(model.transforms)
    return over_images(_cropped if crop else _align, model, images)


def _align(evidence: Evidence) -> Float[Array, "n ..."]:
    return evidence.latent() + evidence.residual()


def _cropped(evidence: Evidence) -> Float[Array, "n ..."]:
    return _align(evidence)[:, *(middle_of(evidence.mixture.transforms) or ())]
