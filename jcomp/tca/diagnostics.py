"""What a fit reports beside its model."""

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

_LINGERING, _DRAGGED = 3, 7  # times chance
POOR = 10  # times the usual squared residual
_AMBIGUOUS = 0.25
_BANDS = 0.05  # of the mean's power
_AGREEING = 3e-3  # nats a pixel


class Candidates(PyTree):
    """The sizes that were tried. Those of a size that was given are None.

    Attributes:
        ranks: The ranks, rising.
        by_rank: The held-out images' mean log-likelihood under each.
        chosen_rank: The smallest that is within a standard error of the best.
        clusters: The numbers of clusters, rising. With no rank given, they are tried at rank 2.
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
    """What the fit found in the images, and in its own result.

    Attributes:
        match: The fitted images' `Match`, which spares a pass with `match`. It has no derivative.
        stuck: `shape`: the pixels that never change with the scene, or are outliers in most images.
        rays: `(n,)`: how many other pixels of each image are far out in the noise's tails.
        spoiled: `(n,)`: the images that count as junk: blank, saturated or noise.
        outliers: `(n,)`: those that were fitted, but with many times the usual residual.
        empty: `(clusters,)`: those with one image or none.
        faint: Whether noise of the residuals' spectrum would have given as strong a model.
        piled_shifts: The share of the images that pile up at the largest shift, or 0.
        piled_angles: The same for the largest angle.
        pinned: The share that has one shift along some axis, if that is most of them; or 0.
        lingering: The squared mean of what the model leaves at a pixel of the sensor, over what
            chance would give.
        dragged: How far the aligned images change with their offsets, likewise.
        bands: The power of a plane wave that makes up most of the components, over the mean's.
        dropped: The mean probability that refining left out. It follows only the best member of
            each of an image's two likeliest clusters, which stands for the members around it.
        stops: Whether `tol` was above 0, so that the fit could converge.
        background_gain: About how many nats an image the background adds; None without one.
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
    """How a fit went. `warnings` puts whatever is amiss in plain words.

    Attributes:
        log_likelihood: `(steps,)`: the mean for a sample after each step. Once the fit has
            converged, the last value repeats.
        objective: The same, less what the priors take from the ELBO. It never falls under
            `method="paper"`. Otherwise it can, during annealing, and a little as the priors are
            learned.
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
        """What is amiss, if anything. Outside `jit`, `fit` also issues these as warnings."""
        info = jax.device_get(self)
        if np.ndim(info.valid):
            return of_each_fit(info)
        if not info.valid:
            return [Advice("The images hold infinity.", "put NaN there", code="invalid_data")]
        if info.survey is None:
            return []
        return [*_of_poses(info.survey), *_of_images(info.survey), *_of_search(info, info.survey)]


def too_faint() -> Advice:
    """Say that the images share no more than noise would."""
    return Advice(
        "There is too little signal to align: noise of the same spectrum, registered to itself, "
        "would agree as well, so the poses may mean nothing.",
        "check that the images show the same scene",
        "sum neighbouring frames",
        "add images",
        code="faint",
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
    if survey.background_gain is None and survey.lingering > _LINGERING:
        yield Advice(
            "The residuals have a pattern that stays with the sensor, such as a glow, stripes or "
            "dust. The model has no term for it, so it may pull the shifts toward zero.",
            "subtract it first",
            "learn it in a fit by the default method, with {background:background=True}",
            code="sensor_pattern",
        )
    elif survey.bands > _BANDS:
        yield Advice(
            f"The images differ mostly by a wave that has {survey.bands:.0%} of the scene's power, "
            "as when interference bands scroll over a movie. Such bands can pull the shifts.",
            "remove the wave with a notch filter, and compare the shifts",
            code="scrolling_bands",
        )
    elif survey.dragged > _DRAGGED and not survey.piled_shifts:
        yield Advice(
            "The aligned images change with their shifts. Either they really do, as when both "
            "drift over time, or the shifts are pulled by something that does not move with the "
            "scene, such as a very strong pattern on the sensor.",
            "look at the components",
            "compare fits with and without {background:background=True}",
            code="shifts_dragged",
        )
    yield from advice_on_piles(survey.piled_shifts, survey.piled_angles)


def _of_images(survey: Survey) -> Iterator[Advice]:
    if survey.stuck.any():
        yield Advice(
            "Some pixels are stuck. The fit gives them little weight, but the aligned images "
            f"keep them: {listed(np.argwhere(survey.stuck).tolist())}.",
            "to have the model fill them in, use {mask}",
            code="stuck_pixels",
        )
    yield from advice_on_images(survey.spoiled, survey.outliers & ~survey.faint)


def advice_on_images(spoiled: Any, outliers: Any) -> Iterator[Advice]:
    """Name the images that are junk, and those that fit poorly."""
    if spoiled.any():
        yield Advice(
            "Images that are blank, saturated or only noise count as junk: {samples}.",
            "ignore their poses and scores",
            code="spoiled_images",
            samples=np.flatnonzero(spoiled).tolist(),
        )
    if outliers.any():
        yield Advice(
            "Some images fit far worse than the rest, and count for less: {samples}.",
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
            f"The restarts disagree: the best of {len(finals)} is {gap:.3g} nats an image ahead of "
            "the next, so a better fit may exist.",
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
                f"if more are wanted, give {{{name}}}",
                code="choice_capped",
            )
