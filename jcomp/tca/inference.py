"""What a fitted model says about images. Each function also takes a stream, and what is `Known`."""

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base.pytree import PyTree
from .._base.types import Data
from .._data import for_each_sample
from .._poses import PoseMatch
from ..linalg import eigh, einsum, matmul, safe_sqrt
from ..transforms.sets import check_crop, middle_of, middle_weights
from .data import load_for
from .evidence import Evidence
from .model import Mixture, Model, check_model, cluster_sizes, latent_variances
from .responsibilities import shown_share
from .smoothness import held_out_scale
from .summaries import summarize


class Known(TypedDict, total=False):
    """What may be known of each image. Every inference function takes these, as `fit` does."""

    pose_prior: ArrayLike | None
    transfer: Any


class Posterior(PyTree):
    """The posterior over the factors: a weighted point for each transformation (paper, §2.2).

    For a `Mixture`, the arrays have an axis of clusters before that of the transformations. It
    covers the members of the set, also where the model goes on to refine them.

    Attributes:
        responsibilities: `(n, L)`: P(l | image).
        factors: `(n, L, rank)`: E[factors | image, l].
        log_likelihoods: `(n, L)`: log p(image | l), with no prior over l. The responsibilities are
            the softmax of these plus the log prior. Neither allows for the image's being junk.
    """

    responsibilities: Float[Array, "..."]
    factors: Float[Array, "..."]
    log_likelihoods: Float[Array, "..."]


class Match(PoseMatch):
    """Each image's most likely pose.

    Attributes:
        index: `(n,)`: the member of the set.
        probability: `(n,)`: its posterior probability, jointly with the cluster's.
        cluster: `(n,)`: the cluster that goes with it; 0 for a `Model`.
        factors: `(n, rank)`: the posterior mean of the factors, given both.
        offsets: `(n, axes)`: the shift in pixels, with the set's signs. It is continuous if the
            model refines its poses, and then includes the mean of any warp.
        stderr: `(n, axes)`: its standard error, from the posterior. Without refined poses that is
            over the set's own shifts, and leaves out their spacing.
        angles: `(n,)`: the rotation in degrees, likewise; 0 if the set has no rotations.
        params: The member's `params`, continuous likewise, if the set is a function's; or None.
        rotations: `(n, 3, 3)`: its rotation, if the set is of `slices`; or None.
        gain: `(n,)`: the factor on the mean, which fades as a movie bleaches.
        level: `(n,)`: what is added to every pixel.
        outlier: `(n,)`: the probability that the image is junk: noise, a blank or saturated.
    """

    stderr: Float[Array, "..."]
    gain: Float[Array, "..."]
    level: Float[Array, "..."]
    outlier: Float[Array, "..."]


def over_images(
    summary: Callable[[Evidence], Any], model: Model | Mixture, images: Data, **known: Any
) -> Any:
    """Summarize the evidence on each of a user's images."""
    if unknown := known.keys() - Known.__annotations__.keys():
        raise TypeError(f"Got an unexpected keyword argument {min(unknown)!r}.")
    return load_for(model, images, **known).collect(
        summarize, model, jax.tree_util.Partial(summary)
    )


@for_each_sample
def log_prob(model: Model | Mixture, images: Data, **known: Unpack[Known]) -> Float[Array, " p"]:
    """Return each image's log density, log Σ_l p(image, l), or a lower bound on it.

    It is exact for an image with no NaN whose noise stays short of the heavy tails. Continuous
    poses are integrated out approximately, about the best one.
    """
    return over_images(Evidence.log_prob, model, images, **known)


@for_each_sample
def posterior(model: Model | Mixture, images: Data, **known: Unpack[Known]) -> Posterior:
    """Return the whole posterior. It has n × L × rank entries: `match` gives just its peak."""
    result = over_images(_posterior, model, images, **known)
    return result if isinstance(model, Mixture) else jax.tree.map(lambda x: x[:, 0], result)


def _posterior(evidence: Evidence) -> Posterior:
    searcher, factors = evidence.searcher, evidence.every_factors()
    clusters = jax.nn.softmax(evidence.by_cluster)
    return Posterior(
        responsibilities=clusters[..., None] * jnp.exp(evidence.by_member),
        factors=searcher.poses.by_member(factors).swapaxes(2, 3),
        log_likelihoods=evidence.log_likelihoods,
    )


@for_each_sample
def match(model: Model | Mixture, images: Data, **known: Unpack[Known]) -> Match:
    """Return each image's most likely pose, and how probable it is."""
    return over_images(match_of, model, images, **known)


def match_of(evidence: Evidence) -> Match:
    """Return the match of a chunk."""
    (offsets, angles), (gain, level) = evidence.parameters(), evidence.brightness()
    return Match(
        index=evidence.index,
        probability=evidence.probability(),
        cluster=evidence.best.cluster,
        factors=evidence.best.factors[:, : evidence.mixture.rank],
        offsets=offsets,
        stderr=safe_sqrt(evidence.offset_variances()),
        angles=angles,
        gain=gain,
        level=level,
        outlier=evidence.density.junk,
        **evidence.own_parameters(),
    )


@for_each_sample
def scores(
    model: Model | Mixture, images: Data, *, in_sample: bool = False, **known: Unpack[Known]
) -> Float[Array, "p rank"]:
    """Return each image's factors in its most likely pose.

    A mean over the poses would blur a posterior with several peaks.

    Args:
        model: A fitted model.
        images: `(n, *shape)`, or a stream.
        in_sample: Whether these are the images that were fitted. The components lean toward their
            noise, so their scores are corrected to the scale of new images'.
        **known: What is `Known` of each image.
    """
    if not in_sample:
        return match(model, images, **known).factors
    check_model(model)
    if model.smoothness is None or model.count is None:
        raise ValueError("in_sample needs a model that this version fitted with method='fast'.")
    return over_images(_in_sample, model, images, **known)


def _in_sample(evidence: Evidence) -> Float[Array, "n k"]:
    """Shrink the factors along each principal axis, as leaving the image out would."""
    mixture, best = evidence.mixture, evidence.best
    factors = best.factors[:, : mixture.rank]
    if mixture.rank == 0:
        return factors
    middle = middle_weights(mixture.transforms).ravel()

    def shrinkage(loadings: Array, noise: Array, smoothness: Array, count: Array) -> Array:
        loadings, shown = loadings.reshape(mixture.rank, -1), shown_share(mixture)
        strengths, axes = eigh(matmul(loadings * (middle / noise)[None], loadings.T))
        known = smoothness[0], jnp.maximum(count, 1), shown, mixture.transforms.latent_shape
        kept = held_out_scale(matmul(axes.T, loadings), 1 / (1 + strengths), *known)
        return matmul(axes * kept[None], axes.T)

    assert mixture.smoothness is not None
    each = mixture.loadings, latent_variances(mixture), mixture.smoothness, cluster_sizes(mixture)
    return einsum("njk,nk->nj", jax.vmap(shrinkage)(*each)[best.cluster], factors)


@for_each_sample
def denoise(model: Model | Mixture, images: Data, **known: Unpack[Known]) -> Float[Array, "p ..."]:
    """Return each image as the model predicts it: in its pose and brightness, on the background."""
    return over_images(_denoise, model, images, **known)


def _denoise(evidence: Evidence) -> Float[Array, "n ..."]:
    model = evidence.mixture
    images = model.center + model.scale * evidence.predicted().reshape(-1, *model.transforms.shape)
    return images if model.background is None else images + model.background[None]


@for_each_sample
def align(
    model: Model | Mixture, images: Data, *, crop: bool = False, **known: Unpack[Known]
) -> Float[Array, "p ..."]:
    """Return the images in the latent frame, with their pose undone.

    The measured pixels are moved, and none is mended. The background is taken away only if the fit
    had `background=True`. Latent pixels that an image does not show, or that are masked or missing,
    take the model's prediction. Under interpolation only the residual is resampled, so structure
    is not blurred. With `transfer`, the images are phase-flipped first.

    Args:
        model: A fitted model.
        images: `(n, *shape)`, or a stream.
        crop: Leave out the latent image's margin, so that the result has the images' own shape.
        **known: What is `Known` of each image.
    """
    check_model(model)
    if crop:
        check_crop(model.transforms)
    return over_images(_cropped if crop else _align, model, images, **known)


def _align(evidence: Evidence) -> Float[Array, "n ..."]:
    model, kept = evidence.mixture, jnp.zeros((), evidence.images.dtype)
    if model.background is not None and model.background_var is not None:
        kept = model.background.reshape(1, -1) / model.scale
    aligned = evidence.aligned(kept).reshape(-1, *model.transforms.latent_shape)
    return model.center + model.scale * aligned


def _cropped(evidence: Evidence) -> Float[Array, "n ..."]:
    return _align(evidence)[:, *(middle_of(evidence.mixture.transforms) or ())]
