"""The diagnostics and the warnings of a fit."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.advice import Advice, listed
from .._base.checks import of_each_fit
from .._base.pytree import PyTree, static
from .._em import Record
from .._poses import advice_on_piles
from .inference import Match

_FIXED_PATTERN, _DRAGGED = 3, 7  # times chance
POOR = 10  # times the usual squared residual
_AMBIGUOUS = 0.25
_STRONG_BANDS = 0.05  # of the scene's variance
_AGREEING = 3e-3  # nats a pixel


class Candidates(PyTree):
    """The ranks and numbers of clusters that were tried. They are None where one was given.

    Attributes:
        ranks: The ranks, in ascending order.
        by_rank: The held-out images' mean log-likelihood under each.
        chosen_rank: The smallest that is within a standard error of the best.
        clusters: The numbers of clusters, ascending. Without a rank, they are tried at rank 2.
        by_clusters: Their mean held-out log-likelihoods.
        chosen_clusters: The one that was chosen.
    """

    ranks: Int[Array, "..."] | None = None
    by_rank: Float[Array, "..."] | None = None
    chosen_rank: Int[Array, "..."] | None = None
    clusters: Int[Array, "..."] | None = None
    by_clusters: Float[Array, "..."] | None = None
    chosen_clusters: Int[Array, "..."] | None = None


class Survey(PyTree):
    """The measurements behind the warnings.

    Attributes:
        match: The fitted images' `Match`. It has no derivative.
        stuck: `shape`: the pixels that never change with the scene, or are outliers in most images.
        rays: `(n,)`: the number of other outlying pixels, such as cosmic rays, in each image.
        spoiled: `(n,)`: the junk images, which are blank, saturated or pure noise.
        outliers: `(n,)`: the images that were fitted, but have many times the usual residual.
        empty: `(clusters,)`: the clusters with at most one image.
        faint: Whether noise with the residuals' spectrum would have given as strong a model.
        piled_shifts: The fraction of images at the largest shift allowed, if they pile up there.
        piled_angles: The same for the largest angle.
        pinned: The fraction that has the same shift along some axis, if that is most of them; or 0.
        lingering: The fixed-pattern noise in the residuals: their squared mean at a sensor pixel,
            relative to chance.
        dragged: The dependence of the registered images on their shifts, relative to chance.
        bands: The variance of a plane wave whose phase differs between images, over the mean's.
        dropped: The mean posterior probability of poses that refinement ignored. It refines only
            the best pose in each of an image's two likeliest clusters.
        stops: Whether `tol` was above 0, so that the fit could converge.
        background_gain: The approximate log-likelihood per image that the background adds, or None.
    """

    match: Match
    stuck: Bool[Array, "..."]
    rays: Int[Array, "..."]
    spoiled: Bool[Array, "..."]
    outliers: Bool[Array, "..."]
    empty: Bool[Array, "..."]
    faint: Bool[Array, "..."]
    piled_shifts: Float[Array, "..."]
    piled_angles: Float[Array, "..."]
    pinned: Float[Array, "..."]
    lingering: Float[Array, "..."]
    dragged: Float[Array, "..."]
    bands: Float[Array, "..."]
    dropped: Float[Array, "..."]
    stops: Bool[Array, "..."]
    background_gain: Float[Array, "..."] | None = None


class Info(Record):
    """The diagnostics of a fit. `warnings` describes any problems.

    Attributes:
        log_likelihood: `(steps,)`: the mean per image after each step. Once the fit has
            converged, the last value repeats.
        objective: The same, minus the priors' penalty. It never falls with `method="paper"`.
            Otherwise it can fall during annealing, and a little as the priors are learned.
        converged: Whether a step raised the objective by less than `tol`.
        steps: How many steps the best restart took, those of annealing included.
        restarts: The final log-likelihood of each restart.
        valid: False if the data held infinity, which under `jit` cannot raise an error.
        backend: `"table"`, `"fft"` or `"bank"`.
        sensor_noise: `"pixel"` or `"scalar"`.
        survey: A `Survey`; None in a `Progress`.
        candidates: The `Candidates`, if the fit chose its rank or its clusters.
    """

    backend: str = static()
    sensor_noise: str = static()
    survey: Survey | None = None
    candidates: Candidates | None = None

    @property
    def warnings(self) -> list[Advice]:
        """The problems that were found. Outside `jit`, `fit` also issues them as warnings."""
        info = jax.device_get(self)
        if np.ndim(info.valid):
            return of_each_fit(info)
        if not info.valid:
            cause = "The images contain infinity."
            return [Advice(cause, "replace it with NaN", code="invalid_data")]
        if info.survey is None:
            return []
        return [*_of_poses(info.survey), *_of_images(info.survey), *_of_search(info, info.survey)]


def too_faint() -> Advice:
    """Say that the images share no more than noise would."""
    return Advice(
        "There is too little signal to align the images, so the poses are unreliable. Pure noise, "
        "registered to itself, would agree as well as they do.",
        "check that the images show the same scene",
        "sum neighbouring frames",
        "add images",
        code="faint",
    )


def advice_on_bands(strength: Any) -> Iterator[Advice]:
    """Name a wave that may be bands."""
    if strength > _STRONG_BANDS:
        yield Advice(
            f"One wave, with {strength:.0%} of the scene's variance, changes its phase from image "
            "to image. The data cannot tell whether it is part of the scene, or interference bands "
            "that scroll over the movie. Bands take up two components, and can bias the shifts of "
            "a fit that lacks them.",
            "if it is bands, add 2 to the rank that the scene needs",
            code="scrolling_bands",
        )


def _of_poses(survey: Survey) -> Iterator[Advice]:
    if survey.faint:
        yield too_faint()
        return
    if survey.dropped > _AMBIGUOUS:
        yield Advice(
            f"The poses are ambiguous: {survey.dropped:.0%} of the probability lies far from those "
            "that were refined. Unless the object is symmetric, many of them are wrong.",
            "leave out {refine}, so that the fit weighs every pose",
            code="ambiguous_poses",
        )
    if survey.background_gain is None and survey.lingering > _FIXED_PATTERN:
        yield Advice(
            "The residuals show fixed-pattern noise on the sensor, such as a glow, stripes or "
            "dust. The model has no background, so the shifts may be biased toward zero.",
            "subtract it first",
            "learn it with {background:background=True}, if the fit uses the default method and "
            "has no transfer function or custom operator",
            code="sensor_pattern",
        )
    elif bands := list(advice_on_bands(survey.bands)):
        yield from bands
    elif survey.dragged > _DRAGGED and not survey.piled_shifts:
        yield Advice(
            "The registered images change with their shifts. Either the scene changes as it "
            "drifts, or the shifts are biased by something that does not move with it, such as "
            "very strong fixed-pattern noise.",
            "look at the components",
            "compare fits with and without {background:background=True}",
            code="shifts_dragged",
        )
    yield from advice_on_piles(survey.piled_shifts, survey.piled_angles)


def _of_images(survey: Survey) -> Iterator[Advice]:
    if survey.stuck.any():
        yield Advice(
            "Some pixels are stuck. The fit gives them little weight, but the registered images "
            f"keep them: {listed(np.argwhere(survey.stuck).tolist())}.",
            "to have the model fill them in, use {mask}",
            code="stuck_pixels",
        )
    yield from advice_on_images(survey.spoiled, survey.outliers & ~survey.faint)


def advice_on_images(spoiled: Any, outliers: Any) -> Iterator[Advice]:
    """Name the images that are junk, and those that fit poorly."""
    if spoiled.any():
        yield Advice(
            "The fit ignored images that are blank, saturated or pure noise as junk: {samples}.",
            "ignore their poses and scores",
            code="spoiled_images",
            samples=np.flatnonzero(spoiled).tolist(),
        )
    if outliers.any():
        yield Advice(
            "Some images fit far worse than the rest, and got less weight: {samples}.",
            "look at them",
            "if they have moved farther, raise {shifts:the radius of the shifts}",
            code="poor_fits",
            samples=np.flatnonzero(outliers).tolist(),
        )


def _of_search(info: Info, survey: Survey) -> Iterator[Advice]:
    yield from info._of_ending(survey.stops, survey.empty)
    finals = np.sort(info.restarts)[::-1]
    gap = np.ptp(finals[:2]) * (len(finals) > 2)  # the first two starts are meant to differ
    if gap > _AGREEING * max(math.prod(survey.stuck.shape), 1000):
        yield Advice(
            f"The restarts disagree: the best of {len(finals)} leads by {gap:.3g} in "
            "log-likelihood per image, so a better fit may exist.",
            "raise {restarts}",
            code="restarts_disagree",
        )
    tried = info.candidates or Candidates()
    for sizes, chosen, name in (
        (tried.ranks, tried.chosen_rank, "rank"),
        (tried.clusters, tried.chosen_clusters, "clusters"),
    ):
        if sizes is not None and chosen == sizes[-1] > 1:
            yield Advice(
                f"The choice of {name} ended at {chosen}, the most that was tried.",
                f"to get more, set {{{name}}} yourself",
                code="choice_capped",
            )
