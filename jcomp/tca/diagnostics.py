"""What a fit reports beside its model."""

import math
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.advice import Advice, listed
from .._base.checks import of_each_fit
from .._base.pytree import PyTree, static
from .._em import Record
from .._poses import advice_on_piles
from .inference import Match

_PINNED, _LINGERING = 0.9, 3  # signs of a background that are worth a word, if none was tried
_AMBIGUOUS = 0.25
_AGREEING = 3e-3  # nats a pixel


class Candidates(PyTree):
    """The sizes that were tried. Those of a size that was given are None.

    Attributes:
        ranks: The ranks, rising.
        by_rank: The held-out images' mean log-likelihood under each, its noise rescaled to them.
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
        stuck: `shape`: the pixels that were replaced by their neighbours in every image.
        rays: `(n,)`: how many more were, in each image.
        spoiled: `(n,)`: the images that were left out, as blank, saturated or like no other.
        outliers: `(n,)`: those that were fitted, but fit no pose.
        empty: `(clusters,)`: those with one image or none.
        faint: Whether noise alone would have given as strong a model.
        piled_shifts: The share of the images that pile up at the largest shift, or 0.
        piled_angles: The same for the largest angle.
        pinned: The share that has one shift along some axis, if that is most of them; or 0.
        lingering: The squared mean of what the model leaves at a pixel of the sensor, over what
            chance would give.
        dragged: How far the aligned images change with their offsets, likewise.
        dropped: The mean probability that refining left out. It follows only the best member of
            each of an image's two likeliest clusters, which stands for the members around it.
        stops: Whether `tol` was above 0, so that the fit could converge.
        background_gain: The nats an image that a background would add. It is tried where those
            three suggest one, but not under `jit`.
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
    dropped: Float[Array, "..."]
    stops: Bool[Array, "..."]
    background_gain: Float[Array, "..."] | None = None


class Info(Record):
    """How a fit went. `warnings` puts whatever is amiss in plain words.

    Attributes:
        log_likelihood: `(steps,)`: the mean for a sample after each step. Once the fit has
            converged, the last value repeats.
        objective: The same with the regularizer. It never falls, unless poses are refined.
        converged: Whether a step raised the objective by less than `tol`.
        steps: How many steps were taken.
        restarts: The final log-likelihood of each restart.
        valid: False if the data held NaN or infinity, which under `jit` cannot raise an error.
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
            return [Advice("The images hold NaN or infinity.", "leave those out with {mask}")]
        if info.survey is None:
            return []
        return [*_of_poses(info.survey), *_of_images(info.survey), *_of_search(info, info.survey)]


def _of_poses(survey: Survey) -> Iterator[Advice]:
    if survey.faint:
        yield Advice(
            "There is too little signal to align: pure noise, matched to itself, would give as "
            "strong a model, so the poses may mean nothing.",
            "bin the pixels",
            "sum neighbouring frames",
            "add images",
        )
        return
    if survey.dropped > _AMBIGUOUS:
        yield Advice(
            f"The poses are ambiguous: {survey.dropped:.0%} of the probability lies far from those "
            "that were refined. Unless the object is symmetric, many of them are wrong.",
            "leave out {refine}, so that the fit weighs every pose",
        )
    pattern = "pattern that stays with the sensor, such as a glow, stripes or dust"
    gain, held = survey.background_gain, survey.pinned > _PINNED or survey.lingering > _LINGERING
    if gain is not None and gain > 0:
        cause = (
            f"{pattern}, pulls the shifts toward zero: a scene that moves behind one fits "
            f"{gain:,.0f} nats an image better."
        )
        if held:
            yield Advice(f"A {cause}", "pass {background:background=True}")
        else:
            yield Advice(
                "The aligned images change with their shifts. Either they really do, as when both "
                f"drift over time, or a {cause}",
                "compare a fit with {background:background=True}",
            )
    elif gain is None and held:
        yield Advice(
            f"Unless the images were aligned already, a {pattern}, may hold them in place.",
            "try {background:background=True}",
        )
    yield from advice_on_piles(survey.piled_shifts, survey.piled_angles)


def _of_images(survey: Survey) -> Iterator[Advice]:
    if survey.stuck.any():
        yield Advice(
            "Stuck pixels were replaced by the median of their neighbours: "
            f"{listed(np.argwhere(survey.stuck).tolist())}.",
            "to ignore them instead, use {mask}",
        )
    if count := survey.rays.sum():
        yield Advice(
            f"{count:,} isolated {'spike was' if count == 1 else 'spikes were'} taken for cosmic "
            "rays, and replaced by the median of the neighbours, in these images: "
            f"{listed(np.flatnonzero(survey.rays).tolist())}.",
            "if they are signal, look for them in the original images",
        )
    if spoiled := np.flatnonzero(survey.spoiled).tolist():
        yield Advice(
            f"Images that are blank, saturated or like no other were left out: {listed(spoiled)}.",
            "ignore their poses and scores",
        )
    if not survey.faint and (outliers := np.flatnonzero(survey.outliers).tolist()):
        yield Advice(
            f"Some images fit no pose of the model: {listed(outliers)}.",
            "remove them",
            "if they have moved farther, raise {shifts:the radius of the shifts}",
        )


def _of_search(info: Info, survey: Survey) -> Iterator[Advice]:
    yield from info._of_ending(survey.stops, survey.empty)
    finals = np.sort(info.restarts)[::-1]
    if (gap := np.ptp(finals[:2])) > _AGREEING * max(math.prod(survey.stuck.shape), 1000):
        yield Advice(
            f"The restarts disagree: the best of {len(finals)} is {gap:.3g} nats an image ahead of "
            "the next, so a better fit may exist.",
            "raise {restarts}",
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
            )
